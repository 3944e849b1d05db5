"""One target for each image: every source gives the same model, and bad ones are named."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from contract_cases import summary
from image_cases import BRIEF, CNN, Items, spots, write
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from torch.utils.data import DataLoader, default_collate

import errorbar as eb
from errorbar.data import lazy
from errorbar.data.images import survey
from errorbar.nets.surgery import feature_cache

X, _, COUNTS = spots(24)
Y = COUNTS + 0.5


def fit(*data, **settings):
    return eb.fit(*data, **BRIEF | {"net": CNN} | settings)


@pytest.fixture(scope="module")
def model():
    return fit(X, Y)


def table(folder):
    names = [f"frames/{path.name}" for path in write(folder / "frames", X)]
    pd.DataFrame({"file": names, "count": Y}).to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv", "count"


def archive(folder):
    np.savez(folder / "set.npz", x_train=X, y_train=Y, x_test=X[:2], y_test=Y[:2])
    return (folder / "set.npz",)


def into_lists(items):
    return tuple(zip(*items, strict=True))


SOURCES = {
    "bands last": lambda _: (X[..., None], Y),
    "bands first": lambda _: (torch.from_numpy(X[:, None]), Y),
    "files": lambda folder: (write(folder, X, ".tif"), Y),
    "folder": lambda folder: (write(folder, X)[0].parent, Y),
    "table": table,
    "npz": archive,
    "pillow": lambda _: (Items(map(Image.fromarray, X), Y),),
    "dicts": lambda _: (Items(X, Y, make=lambda row: {"image": row[0], "label": row[1]}),),
    "shuffled loader": lambda _: (DataLoader(Items(X, Y), batch_size=5, shuffle=True),),
    "collating object": lambda _: (
        DataLoader(Items(X, Y), 5, collate_fn=partial(default_collate)),
    ),
    "collated into lists": lambda _: (DataLoader(Items(X, Y), 5, collate_fn=into_lists),),
    "not collated": lambda _: (DataLoader(Items(X, Y), 5, collate_fn=list),),
    "loader of pillow": lambda _: (DataLoader(Items(map(Image.fromarray, X), Y), 5),),
    "big-endian": lambda _: ((257 * X.astype(int)).astype(">u2"), Y),
    "generator": lambda _: (((X[i : i + 8], Y[i : i + 8]) for i in (0, 8, 16)),),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same_model_and_prediction(source, model, tmp_path):
    expected = summary(model.predict(X))
    assert expected.std(0).max() > 1e-4
    assert_allclose(summary(fit(*SOURCES[source](tmp_path)).predict(X)), expected, 1e-5)
    assert_allclose(summary(model.predict(SOURCES[source](tmp_path)[0])), expected, 1e-5)


def test_images_beyond_memory_are_read_again_and_give_the_same_model(model, monkeypatch):
    few, many = Items(X, Y), Items(X, Y)
    fit(few)
    monkeypatch.setattr(lazy, "MOST_IN_MEMORY", 0)
    monkeypatch.setattr(survey, "MOST_KEPT", 0)
    assert_array_equal(summary(fit(many).predict(X)), summary(model.predict(X)))
    assert many.reads > few.reads + 2 * len(X)


@pytest.mark.slow
def test_the_default_counts_with_honest_intervals():
    (x, _, y), (x_new, _, y_new) = spots(200), spots(400, seed=1)
    noise = np.random.default_rng(0).normal(0, 0.3, 600)
    model = eb.fit(x, y + noise[:200], net=CNN, training=eb.Training(epochs=20, batch_size=32))
    scores = model.evaluate(x_new, y_new + noise[200:])
    assert scores["rmse"].value < 0.4  # Ignoring the image gives 1.16.
    assert 0.82 < scores["coverage"].value < 0.97


def test_class_folders_of_mixed_sizes_depths_and_colours(tmp_path):
    rng = np.random.default_rng(0)
    for name, level in {"dark": 60, "light": 190}.items():
        shapes = [(8, 8), (12, 9, 3), (20, 16)] * 4
        images = [rng.integers(level - 30, level + 30, shape, np.uint8) for shape in shapes]
        write(tmp_path / name, [*images, np.full((9, 9), 257 * level, np.uint16)])
    model = fit(tmp_path, training=eb.Training(epochs=30))
    new = [np.full((30, 5), 60, np.uint8), np.full((7, 7, 3), 257 * 190, np.uint16)]
    assert model.predict(new).label.tolist() == ["dark", "light"]
    assert model.evaluate(tmp_path)["accuracy"].value == 1


def test_an_image_is_turned_upright_as_its_exif_says(model, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(X[0])).save(tmp_path / "a.png", exif=exif)
    assert_allclose(model.predict(tmp_path / "a.png").mean, model.predict(X[:1]).mean)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "1", "CMYK", "I;16B"])
def test_a_pillow_image_is_read_as_its_file_is(mode, model, tmp_path):
    image = Image.fromarray(np.stack([X[0], X[1], X[2], X[3]], -1))
    wide = Image.frombytes("I;16B", (16, 12), (200 * X[0].astype(int)).astype(">u2").tobytes())
    path = tmp_path / ("a.png" if mode in ("RGBA", "LA", "P") else "a.tif")
    (wide if mode == "I;16B" else image.convert(mode)).save(path)
    with Image.open(path) as opened:
        assert_array_equal(model.predict([opened]).mean, model.predict(path).mean)


def test_one_image_is_not_taken_for_a_stack_of_grey_ones():
    colour = np.stack([X, X, X], -1)
    model = fit(colour, Y)
    for one in (colour[0], colour[0].transpose(2, 0, 1), iter(colour)):
        with pytest.raises(eb.InputError, match=r"one image .* x\[None\]"):
            model.predict(one)
    assert_allclose(model.predict(list(X[:3])).mean, model.predict(colour[:3]).mean)


def test_bytes_reach_your_own_network_bands_first():
    def net(bands, outputs):
        assert bands == 3
        return CNN.sized(12, 16).build(bands, outputs)

    last, first = (fit(np.stack([X, X // 2, X], axis), Y, net=net) for axis in (3, 1))
    assert_allclose(last.predict(X).mean, first.predict(X).mean)


def test_a_series_of_files_keeps_its_index(model, tmp_path):
    files = pd.Series(write(tmp_path, X))[::-1]
    assert_allclose(
        model.predict(files).to_frame()["mean"].sort_index(), model.predict(X).mean, 1e-6
    )
    with pytest.raises(eb.InputError, match="in another order"):
        fit(files, pd.Series(Y))


def test_stretching_each_image_removes_its_exposure():
    model = fit(X, Y, images=eb.Images(normalise="each"))
    assert_allclose(model.predict(7.0 * X + 900).mean, model.predict(X).mean, 1e-5)


def test_images_unlike_the_training_images_are_flagged(model):
    grey = np.repeat(X[0, ..., None], 3, -1)
    new = [X[0], grey, grey * np.uint8([1, 0, 1]), np.full_like(X[0], 255), X[0] * 0 + 70]
    flags = model.predict(new).flags
    assert [bool(flag) for flag in flags] == [False, False, True, True, True]
    for flag, word in zip(flags[2:], ["colour", "brighter", "less contrast"], strict=True):
        assert word in flag


def test_calibrating_on_training_images_is_noticed(model):
    with pytest.warns(eb.ErrorbarWarning, match="tuned on about 100%"):
        model.calibrate(X, Y)


def test_a_data_set_that_augments_is_read_anew_for_each_batch():
    def noisy(row):
        return torch.from_numpy(row[0]) + torch.randn(row[0].shape), row[1]

    short, long = Items(X, Y, make=noisy), Items(X, Y, make=noisy)
    fit(short)
    fit(long, training=eb.Training(epochs=5))
    assert long.reads - short.reads > 3 * len(X) / 2


@pytest.mark.parametrize("method", ["laplace", "swag", "vi"])
def test_a_frozen_backbone_sees_each_image_about_once(method, monkeypatch):
    (x, _, y), seen = spots(300), []
    y, settings = y + 0.5, {"method": method, "training": eb.Training(epochs=2, freeze=True)}
    with monkeypatch.context() as patch:
        patch.setattr(feature_cache, "_MOST_NUMBERS", -1)
        expected = summary(fit(x, y, **settings).predict(X))

    def count(module, inputs):
        seen.extend([len(inputs[0])] * isinstance(module, torch.nn.AdaptiveAvgPool2d))

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        model = fit(x, y, **settings)
    assert sum(seen) < 1.7 * len(x)  # Once for each stage would be 2.3 to 4.3 times.
    assert_allclose(summary(model.predict(X)), expected, rtol=1e-3)


def test_a_table_that_is_not_said_to_name_images_says_how_to(tmp_path):
    with pytest.raises(eb.InputError, match=r"names of images.*Images\(column='file'\)"):
        eb.fit(*table(tmp_path))


def no_training(bands, outputs):
    pytest.fail("The network was built before the bad file was found.")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:60]), r"17\.png"),
        (lambda path: path.write_text("<html>Not found</html>"), r"17\.png"),
        (lambda path: path.unlink(), r"17\.png"),
    ],
    ids=["cut short", "no image", "missing"],
)
def test_a_bad_file_is_named_before_training(spoil, words, tmp_path):
    data = table(tmp_path)
    spoil(tmp_path / "frames" / "17.png")
    with pytest.raises(eb.InputError, match=words):
        fit(*data, net=no_training, images=eb.Images())


@pytest.mark.parametrize(
    ("data", "settings", "words"),
    [
        ((X, Y[1:]), {}, "24 rows.*23"),
        ((X,), {}, "needs targets"),
        ((np.where(np.arange(24)[:, None, None] == 5, np.nan, X), Y), {}, "image 5 has 192 NaN"),
        (([*X[1:], np.zeros((12, 16, 5))], Y), {}, "image 23 has 5 bands"),
        ((X, Y), {"task": "segmentation"}, "needs a target for each pixel"),
        ((X, Y), {"net": "unet"}, "outputs for each pixel"),
        ((X, Y), {"images": eb.Images(tile=8)}, "tile has no use"),
        ((X, Y), {"images": eb.Images(augment="rotate")}, "needs a square"),
        ((X, Y), {"images": eb.Images(mean=[0, 0], std=[1, 1])}, "have 1 band"),
    ],
)
def test_bad_input_names_its_cause(data, settings, words):
    with pytest.raises(eb.InputError, match=words):
        fit(*data, **settings)
