"""From images of touching discs and their numbered masks to outlines with a probability."""

import json

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import errorbar as eb
from errorbar.cli import main

TINY = {"head": eb.heads.StarConvex(rays=4), "net": eb.nets.UNet(widths=(4, 4))}
TINY |= {"task": "instances", "training": eb.Training(epochs=1), "calibrate": False}


def drawn(centres, shape, rng, radius=5):
    """Return an image in which touching discs are one flat blob, and its mask."""
    distances = np.linalg.norm(
        np.indices(shape).transpose(1, 2, 0) - centres[:, None, None], axis=3
    )
    mask = np.where(distances.min(0) < radius, distances.argmin(0) + 1, 0).astype(np.uint8)
    return (60 + 120 * (mask > 0) + rng.normal(0, 10, shape)).astype(np.uint8), mask


def pairs(n, seed):
    rng, found = np.random.default_rng(seed), []
    for angle in rng.uniform(0, np.pi, n):
        centres = rng.uniform(10, 22, 2) + np.outer([4.5, -4.5], [np.sin(angle), np.cos(angle)])
        found.append(drawn(centres, (32, 32), rng))
    return map(np.stack, zip(*found, strict=True))


X, Y = pairs(60, 0)
NEW_X, NEW_Y = pairs(12, 1)


@pytest.fixture(scope="module")
def model():
    return eb.fit(
        X,
        Y,
        head=eb.heads.StarConvex(rays=16),
        method=eb.methods.CVEnsemble(repeats=2),
        net=eb.nets.UNet(widths=(8, 16)),
        images=eb.Images(augment=["flip", "rotate"]),
        training=eb.Training(epochs=20, batch_size=4),
    )


def test_discs_that_touch_come_apart(model):
    found = model.predict(NEW_X)
    matches = [eb.instances.match(*pair, iou=0.6) for pair in zip(found, NEW_Y, strict=True)]
    assert model.task == "instances"
    assert all(len(one) == one.correct.sum() == 2 for one in matches)
    # All 24 held-out discs were right, and the calibration imagines one more that is wrong.
    assert model.held_out.n == 24
    assert all((one.probability > 0.9).all() and (one.probability < 1).all() for one in found)
    assert model.evaluate(NEW_X, NEW_Y)["recall"].value == 1
    assert all((draws.max((1, 2)) == 2).all() for draws in model.draws(NEW_X))


def test_objects_across_the_edges_of_tiles_are_whole(model):
    # Discs lie at every phase of the tiles, whose own parts are about 16 pixels wide.
    centres = 10 + 19.0 * np.indices((5, 7)).reshape(2, -1).T
    image, mask = drawn(centres, (96, 135), np.random.default_rng(0))
    (found,) = model.predict(image[None])
    matched = eb.instances.match(found, mask, iou=0.65)
    assert len(found) == matched.correct.sum() == 35


def test_an_image_of_nothing_or_of_another_kind(model):
    empty, inverted = model.predict(np.stack([np.full_like(X[0], 60), 255 - X[0]]))
    assert len(empty) == len(empty.probability) == len(empty.to_frame()) == 0
    assert inverted.flag
    assert not model.predict(X[:1])[0].flag


def test_the_command_writes_what_python_predicts(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("discs.errorbar")
    for folder, arrays in {"images": NEW_X[:2], "masks": NEW_Y[:2]}.items():
        (tmp_path / folder).mkdir()
        for name, array in zip("ab", arrays, strict=True):
            Image.fromarray(array).save(f"{folder}/{name}.png")
    assert not main(["predict", "discs.errorbar", "images", "--draws", "--out", "found"])
    found, table = model.predict(NEW_X[:2]), pd.read_csv("found/instances.csv")
    assert table["image"].tolist() == [*"aabb"]
    expected = np.concatenate([one.probability for one in found])
    np.testing.assert_allclose(table["probability"], expected, atol=1e-6)
    np.testing.assert_array_equal(Image.open("found/consensus/b.tif"), found[1].labels)
    outlines = json.loads((tmp_path / "found/outlines/a.geojson").read_text())
    assert outlines["features"][0]["properties"]["probability"] == table["probability"][0]
    assert not main(["instances", "found/draws", "--out", "by_pixels"])
    assert pd.read_csv("by_pixels/counts.csv")["consensus"].tolist() == [2, 2]


def save_with_nodata(path, image):
    tifffile.imwrite(path, image, extratags=[(42113, "s", 0, "0")])  # GDAL's tag
    return path


def test_counts_keep_the_flag_of_an_image_with_no_instance(model, tmp_path):
    images = {"a": NEW_X[0], "flat": np.full_like(X[0], 60), "nodata": 0 * X[0]}
    paths = [save_with_nodata(tmp_path / f"{name}.tif", x) for name, x in images.items()]
    for _ in range(2):  # It knows the table as its own, and so replaces it.
        with pytest.warns(eb.ErrorbarWarning, match="counts.csv"):
            eb.files.write_predictions(model, paths, tmp_path / "found")
    table = pd.read_csv(tmp_path / "found/counts.csv", dtype=str, keep_default_na=False)
    assert table["consensus"].tolist() == ["2", "0", ""]
    assert table["flag"].tolist() == ["", model.predict(paths)[1].flag, "the image has no data"]
    assert table["flag"][1]


def test_pixels_with_no_data_belong_to_no_instance(model, tmp_path):
    image, mask = drawn(np.array([[16.0, 16.0]]), (32, 32), np.random.default_rng(0))
    image[13:20, 19] = 0
    (found,) = model.predict(path := save_with_nodata(tmp_path / "a.tif", image))
    assert image[found.pixels(0, "outer")].all()
    assert not next(model.draws(path))[:, image == 0].any()
    assert found.area[0] == pytest.approx(mask[image > 0].sum(), rel=0.25)


def test_masks_of_the_foreground_or_in_colour_mean_the_same(tmp_path):
    masks = np.zeros((12, 16, 16), np.uint8)
    masks[:, 1:6, 1:6], masks[:, 8:15, 7:15] = 1, 2
    colours = np.array([[0, 0, 0], [255, 0, 0], [0, 90, 200]], np.uint8)
    x = np.random.default_rng(0).normal(masks > 0, 0.1)
    files = [tmp_path / f"{index:02}.png" for index in range(12)]
    for file, mask in zip(files, colours[masks], strict=True):
        Image.fromarray(mask).save(file)
    first, *others = (next(eb.fit(x, y, **TINY).draws(x[:1])) for y in (masks, masks > 0, files))
    assert first.any()
    assert all((first == other).all() for other in others)


def test_tiles_are_twice_as_wide_as_the_objects():
    image, mask = drawn(np.array([[70, 70]]), (140, 140), np.random.default_rng(0), radius=25)
    noisy = image + np.arange(5, dtype=np.uint8)[:, None, None]
    assert "128 by 128" in str(eb.fit(noisy, np.stack([mask] * 5), **TINY))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mc_dropout", "laplace", "swag", "vi", "snapshot"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_other_methods_give_their_draws(method, tmp_path):
    settings = {"method": method, "training": eb.Training(epochs=30, batch_size=4)}
    settings |= {"head": eb.heads.StarConvex(rays=8), "net": eb.nets.UNet(widths=(8, 16))}
    eb.fit(X, Y, **settings).save(tmp_path / "discs.errorbar")
    scores = eb.load(tmp_path / "discs.errorbar").evaluate(NEW_X, NEW_Y)
    assert min(scores["recall"].value, scores["precision"].value) > 0.85


def test_with_no_held_out_images_there_is_no_probability():
    method = eb.methods.CVEnsemble(folds=2, repeats=2, rotate=True)
    with pytest.warns(UserWarning, match="no calibrated probability"):
        model = eb.fit(X[:12], Y[:12], method=method, **TINY | {"calibrate": True})
    assert model.predict(X[:1])[0].probability is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": 0 * Y}, "mark no pixel"),
        ({"y": Y / 4}, "fractions"),
        ({"y": np.arange(60)}, "target for each pixel"),
        ({"method": "single"}, "one draw"),
        ({"method": "tta"}, "cannot do instances"),
        ({"method": "sngp"}, "Use another method"),
        ({"head": "normal"}, "star_convex"),
        ({"task": "segmentation"}, "cannot do segmentation"),
    ],
)
def test_what_has_no_meaning_is_refused(changes, message):
    with pytest.raises(eb.InputError, match=message):
        eb.fit(X, **{"y": Y} | TINY | changes)


def test_calls_for_pixels_are_refused(model):
    for call in (lambda: model.calibrate(NEW_X, NEW_Y), lambda: model.measure(NEW_X)):
        with pytest.raises(eb.InputError, match="finds instances"):
            call()
