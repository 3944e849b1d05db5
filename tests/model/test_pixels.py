"""A target for each pixel: reading masks, tiling, and streaming over draws."""

import numpy as np
import pandas as pd
import pytest
import torch
from contract_cases import summary
from hypothesis import given
from hypothesis import strategies as st
from image_cases import BRIEF, UNET, Items, filter_net, spots, write
from known_answers import built
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage, special
from torch import nn
from torch.utils.data import DataLoader

import errorbar as eb
from errorbar.data import lazy
from errorbar.data.images import survey
from errorbar.data.images.tiles import TileGrid
from errorbar.model.predicting import tiler

X, MASKS, _ = spots(12)
ENOUGH = eb.Training(epochs=40, learning_rate=0.03)


def fit(*data, **settings):
    return eb.fit(*data, **BRIEF | {"net": UNET} | settings)


def folders(folder, x=X, masks=MASKS):
    return write(folder / "images", x)[0].parent, write(folder / "masks", masks)[0].parent


def table(folder):
    folders(folder)
    names = {kind: [f"{kind}/{i}.png" for i in range(len(X))] for kind in ("images", "masks")}
    pd.DataFrame(names).to_csv(folder / "pairs.csv", index=False)
    return folder / "pairs.csv", "masks"


def archive(folder):
    np.savez(folder / "set.npz", images=X, masks=MASKS)
    return (folder / "set.npz",)


SOURCES = {
    "folders": folders,
    "files": lambda folder: (write(folder / "a", X), write(folder / "b", MASKS, ".tif")),
    "files and a folder": lambda folder: (write(folder / "images", X), folders(folder)[1]),
    "a folder and files": lambda to: (folders(to)[0], write(to / "masks", MASKS)[::-1]),
    "files and arrays": lambda folder: (write(folder, X), MASKS),
    "arrays and files": lambda folder: (X, write(folder, MASKS)),
    "table": table,
    "npz": archive,
    "booleans": lambda _: (list(X), list(MASKS > 0)),
    "dicts": lambda _: (Items(X, MASKS, make=lambda row: {"image": row[0], "mask": row[1]}),),
    "loader": lambda _: (DataLoader(Items(X[:, None], MASKS), batch_size=5, shuffle=True),),
}


@pytest.fixture(scope="module")
def model():
    return fit(X, MASKS)


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same_model_and_scores(source, model, tmp_path):
    data, expected = SOURCES[source](tmp_path), model.predict(X)
    own = fit(*data)
    assert_allclose(summary(own.predict(X)), summary(expected), atol=1e-6)
    assert_allclose(own.predict(data[0]).probs, expected.probs, atol=1e-6)
    new = fit(*spots(12, seed=1)[:2])
    nll = -new.predict(X).log_prob(MASKS).mean()
    assert new.evaluate(*data)["nll"].value == pytest.approx(nll, rel=1e-5)


def test_large_images_beyond_memory_give_the_same_model(monkeypatch, tmp_path):
    data, settings = folders(tmp_path, *spots(6, (24, 28))[:2]), {"images": eb.Images(tile=8)}
    expected = fit(*data, **settings).predict(X)
    monkeypatch.setattr(lazy, "MOST_IN_MEMORY", 0)
    monkeypatch.setattr(survey, "MOST_KEPT", 0)
    assert_array_equal(fit(*data, **settings).predict(X).probs, expected.probs)


@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 24), st.sampled_from([0, 1 / 8]))
def test_tiles_answer_for_each_pixel_once_and_away_from_their_edges(height, width, side, margin):
    image, times = np.arange(height * width).reshape(height, width), np.zeros((height, width))
    for tile in TileGrid.of(image.shape, (side, side), margin=margin):
        times[tile.outside] += 1
        assert tile.cut(image).shape == (side, side)
        assert_array_equal(tile.cut(image)[tile.inside], image[tile.outside])
        for span, length in zip(tile.spans, (height, width), strict=True):
            assert span.first == 0 or span.inside.start >= int(margin * side)
            assert span.stop == length or side - span.inside.stop >= int(margin * side)
    assert (times == 1).all()


def trained(outputs, seed):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return filter_net(2, outputs).eval()


def outputs_of(nets, x):
    with torch.no_grad():
        return np.stack([net(torch.from_numpy(x)).double().numpy() for net in nets])


def wrap(nets, y, **settings):
    x = np.random.default_rng(0).normal(size=(10, 2, 16, 16)).astype(np.float32)
    return eb.wrap(nets, x, y(x), held_out=(x + 1, y(x)), calibrate=False, check=False, **settings)


LARGE = np.random.default_rng(1).normal(size=(2, 2, 37, 50)).astype(np.float32)


@pytest.mark.parametrize("tiles_at_once", [1, 3, 9, 1000])
def test_tiled_and_streamed_classes_equal_the_stacked_whole_images(tiles_at_once, monkeypatch):
    monkeypatch.setattr(tiler, "_PIXELS_AT_ONCE", 16 * 16 * tiles_at_once)
    nets = [trained(3, seed) for seed in range(4)]
    model = wrap(nets, lambda x: np.digitize(x[:, 0], [-1, 1]), task="segmentation")
    probs = np.moveaxis(special.softmax(outputs_of(nets, LARGE), axis=2), 2, -1)
    p, total = model.predict(LARGE), special.entr(probs.mean(0)).sum(-1)
    assert_allclose(p.probs, probs.mean(0), atol=1e-6)
    assert_allclose(p.mutual_information, total - special.entr(probs).sum(-1).mean(0), atol=2e-6)
    assert_array_equal(np.stack(list(model.draws(LARGE)), axis=1), probs.argmax(-1))
    areas = model.measure(LARGE, lambda labels: (labels == 1).sum())
    assert_allclose(areas.mean, (probs.argmax(-1) == 1).sum((2, 3)).mean(0))
    assert_allclose(model.measure(LARGE)[:, "area_1"].mean, areas.mean)


@pytest.mark.filterwarnings("ignore:.*errors are")
@pytest.mark.parametrize("members", [3, 21])
def test_tiled_and_streamed_numbers_keep_the_moments_of_all_draws(members):
    nets = [trained(2, seed) for seed in range(members)]
    model = wrap(nets, lambda x: x[:, 0], head=eb.heads.Normal(scale="log_variance"))
    out, p = outputs_of(nets, LARGE), model.predict(LARGE)
    assert_allclose(p.mean, out[:, :, 0].mean(0), atol=1e-5)
    assert_allclose(p.epistemic_std, out[:, :, 0].std(0), atol=1e-5)
    assert_allclose(p.aleatoric_std**2, np.exp(out[:, :, 1]).mean(0), rtol=1e-4)


@pytest.mark.parametrize("transform", ["flip", "vertical_flip", "rotate", "shift"])
def test_tta_puts_every_pixel_back(transform):
    """A network of single pixels gives the same for every copy, at the edge too."""
    net, method = nn.Conv2d(2, 2, 1), eb.methods.TTA(transforms=[transform])
    nn.init.eye_(net.weight[..., 0, 0].detach())
    model = wrap(net, lambda x: x[:, 1] > x[:, 0], method=method)
    expected = special.softmax(outputs_of([net], LARGE)[0], axis=1)[:, 1]
    p = model.predict(LARGE)
    assert_allclose(p.probs[..., 1], expected, 1e-4)
    assert p.mutual_information.max() < 1e-6


def test_tta_adds_nothing_to_the_spread_of_an_ensemble_of_single_pixels():
    nets = [built(lambda: nn.Conv2d(2, 1, 1), seed) for seed in range(3)]
    model = wrap(
        nets, lambda x: x[:, 0], method=eb.methods.TTA(base="ensemble", transforms=["shift"])
    )
    assert_allclose(
        model.predict(LARGE).epistemic_std, outputs_of(nets, LARGE)[:, :, 0].std(0), atol=1e-5
    )


def test_laplace_counts_every_known_pixel_as_an_observation():
    """For a linear model it is exact: Bayesian regression on the known pixels."""
    net, rng = nn.Conv2d(2, 1, 1, bias=False), np.random.default_rng(0)
    net.weight.data = torch.tensor([1.0, -2.0]).view(1, 2, 1, 1)
    x = rng.normal(size=(20, 2, 6, 6)).astype(np.float32)
    y = x[:, 0] - 2 * x[:, 1] + rng.normal(0, 0.5, (20, 6, 6))
    y[rng.random(y.shape) < 0.6] = np.nan
    method = eb.methods.Laplace(prior_std=30**-0.5, samples=300)
    model = eb.wrap(net, x, y, method=method, head=eb.heads.Point(noise=0.5), calibrate=False)
    rows, new = np.moveaxis(x, 1, -1)[~np.isnan(y)], np.moveaxis(x[0], 0, -1)
    covariance = np.linalg.inv(rows.T @ rows / 0.25 + 30 * np.eye(2))
    expected = np.einsum("hwi,ij,hwj->hw", new, covariance, new) ** 0.5
    # The error of 300 draws is 4%. Counting unknown pixels would give 37%, and a mean far more.
    assert_allclose(model.predict(x[:1]).epistemic_std[0], expected, rtol=0.13)


def test_the_default_finds_the_noise_of_each_pixel_and_channel():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (60, 8, 8, 2))
    mean, std = np.stack([4 * x[..., 1], -900 * x[..., 0]], -1), (2 + x[..., :1]) * [0.3, 400]
    y = mean + std * rng.normal(size=x.shape)
    y[rng.random(y.shape[:3]) < 0.2] = np.nan

    def net(bands, outputs):
        return nn.Sequential(nn.Conv2d(bands, 16, 1), nn.Tanh(), nn.Conv2d(16, outputs, 1))

    model = eb.fit(x, y, net=net, training=eb.Training(epochs=40, learning_rate=0.03))
    p = model.predict(x[:5])
    assert (np.abs(p.mean - mean[:5]) / std[:5]).mean() < 0.1
    assert_allclose(np.quantile(p.std / std[:5], [0.1, 0.9]), 1, atol=0.15)


def test_denoising_starts_from_the_image_itself():
    rng = np.random.default_rng(0)
    clean = rng.uniform(0, 1000, (12, 8, 8))
    noisy = clean + rng.normal(size=clean.shape)
    p = fit(noisy, clean).predict(noisy)
    assert (p.mean - clean).std() < 1.5  # A 300th of their spread, after two steps.


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        ((0, 255), [0, 255]),
        ((0, 1, 255), [0, 1]),
        ((0, 128, 255), [0, 128, 255]),
        ((3, 9, -1), [3, 9]),
    ],
)
def test_255_is_unknown_only_beside_small_labels(values, classes):
    masks = np.random.default_rng(0).choice(values, MASKS.shape)
    assert fit(X, masks, task="segmentation").predict(X[:1]).classes.tolist() == classes


def test_masks_of_one_bit_among_masks_of_eight_are_not_taken_for_unknown_pixels(tmp_path):
    data = folders(tmp_path, masks=[*(MASKS[:3] > 0), *(255 * MASKS[3:])])
    with pytest.raises(eb.InputError, match=r"0\.png holds 0 and 1, .*3\.png holds 0 and 255"):
        fit(*data)
    assert fit(*data, images=eb.Images(ignore=255)).predict(X[:1]).classes.tolist() == [0, 1]


@pytest.mark.parametrize("white", [255, 0x1FFFFFF])
def test_a_colour_is_one_class_in_rgb_grey_and_palette_files(white, tmp_path):
    palette, labels = np.uint8([[0, 0, 0], [255, 0, 0], [255, 255, 255]]), MASKS.copy()
    labels[0], labels[:, -1] = 0, 2  # The first mask has only black and white.
    images, masks = folders(tmp_path, masks=palette[labels])
    indexed = Image.fromarray(labels[1])
    indexed.putpalette(palette.tobytes())
    indexed.save(masks / "1.png")
    model = fit(images, masks, task="segmentation", images=eb.Images(ignore=white))
    p = model.predict(X)
    assert p.classes.tolist() == [0x1000000, 0x1FF0000]
    nll = -p[:, :-1].log_prob(p.classes[labels[:, :-1]]).mean()
    assert model.evaluate(images, masks)["nll"].value == pytest.approx(nll, rel=1e-4)


@pytest.mark.parametrize("mark", [-999.9, -3.4028235e38])
def test_a_mark_for_unknown_numbers_is_found_in_float32(mark):
    marked, blank = (np.where(np.arange(16) < 3, v, X / 7).astype("f4") for v in (mark, np.nan))
    model = fit(X, np.ma.masked_array(marked), images=eb.Images(ignore=mark))
    assert_array_equal(model.predict(X).mean, fit(X, blank).predict(X).mean)


def test_unknown_pixels_teach_nothing_and_are_not_scored():
    masks = np.where(np.random.default_rng(0).random(X.shape) < 0.7, 255, MASKS)
    model = fit(X, masks, task="segmentation", training=ENOUGH)
    x, truth, _ = spots(8, seed=1)
    assert (model.predict(x).label == truth).mean() > 0.99
    half = np.where(np.arange(16) < 8, truth, 255)
    nll = -model.predict(x).log_prob(truth)[..., :8].mean()
    assert model.evaluate(x, half)["nll"].value == pytest.approx(nll, rel=1e-4)


def test_masks_of_0_and_255_score_a_model_of_0_and_1(model, tmp_path):
    scores = model.evaluate(*folders(tmp_path, masks=255 * MASKS))
    assert scores["nll"].value == pytest.approx(-model.predict(X).log_prob(MASKS).mean(), rel=1e-4)


def test_a_label_that_training_lacked_is_named_and_can_be_left_out(model):
    x, truth, _ = spots(8, seed=1)
    marked = np.where(np.arange(16) < 8, truth, 9)
    with pytest.raises(eb.InputError, match=r"image 0 has the labels '9'.* ignore=\[9\]"):
        model.evaluate(x, marked)
    nll = -model.predict(x).log_prob(truth)[..., :8].mean()
    assert model.evaluate(x, marked, ignore=9)["nll"].value == pytest.approx(nll, rel=1e-4)


def test_numbered_objects_become_one_class_and_can_be_counted():
    numbered = 1 + np.kron(np.arange(36).reshape(6, 6), np.ones((4, 4), int))
    numbered[8:12] = 0
    numbered[numbered > 12] -= 6
    x = np.uint8(200) * (ndimage.minimum_filter(numbered, 3) == ndimage.maximum_filter(numbered, 3))
    x, masks = np.stack([x * (numbered > 0)] * 10), np.stack([numbered] * 10)
    x = x + np.random.default_rng(0).integers(20, size=x.shape, dtype=np.uint8)
    model = fit(x, masks, task="segmentation", net=filter_net, training=ENOUGH)
    assert ndimage.label(model.predict(x[:1]).label[0])[1] == 30


def test_black_is_the_background_of_objects_in_colour(tmp_path):
    colours = np.uint8([[0, 0, 0], [9, 0, 0], [0, 9, 0], [0, 0, 9], [9, 9, 0]])
    numbered = np.stack([ndimage.label(mask)[0] for mask in MASKS])
    settings = {"task": "segmentation", "images": eb.Images(instances=True)}
    model = fit(*folders(tmp_path, masks=colours[numbered]), **settings)
    assert_array_equal(model.predict(X).probs, fit(X, numbered, **settings).predict(X).probs)


def test_mirrored_and_turned_copies_keep_their_targets():
    x, masks, _ = spots(12, (12, 12))
    images = eb.Images(augment=["flip", "vertical_flip", "rotate"])
    model = fit(x, masks, images=images, net=filter_net, training=ENOUGH)
    assert (model.predict(x).label == masks).mean() > 0.99


def test_images_of_mixed_sizes_are_predicted_one_by_one(model):
    images = [X[0], X[1, :5, :3], np.tile(X[2], (3, 2))]
    assert [p.shape for p in model.predict_batches(images)] == [(1, *i.shape) for i in images]
    with pytest.raises(eb.InputError, match="predict_batches"):
        model.predict(images)


def test_one_large_image_is_enough_with_a_warning():
    x, masks, _ = spots(1, (32, 32))
    with pytest.warns(eb.ErrorbarWarning, match="only 1 image, tiles were held out"):
        fit(x, masks, images=eb.Images(tile=8))


def test_a_few_scenes_are_cut_into_enough_tiles():
    x, masks, _ = spots(5, (70, 70))
    model = fit(x, masks, method="single", training=eb.Training(epochs=1))
    assert "tiles of 64 by 64" in " ".join(str(model).split())


def test_some_files_find_their_masks_in_a_folder(model, tmp_path):
    x, masks, _ = spots(12, seed=1)
    images, folder = folders(tmp_path, x, masks)
    some = [images / f"{index}.png" for index in (10, 2, 7)]
    expected = model.evaluate(x[[10, 2, 7]], masks[[10, 2, 7]])["nll"]
    assert model.evaluate(some, folder)["nll"] == expected
    assert_array_equal(model.predict(iter(some)).probs, model.predict(some).probs)


def test_lists_of_files_in_two_orders_are_refused(tmp_path):
    images, masks = write(tmp_path / "a", X), write(tmp_path / "b", MASKS)
    with pytest.raises(eb.InputError, match=r"2\.png the target .*10\.png"):
        fit(images, sorted(masks))


def test_a_table_must_name_its_masks(model, tmp_path):
    for masks in (MASKS, tmp_path / "masks"):
        for use in (fit, model.evaluate):
            with pytest.raises(eb.InputError, match="named by one of its columns"):
                use(table(tmp_path)[0], masks)


def test_an_unpaired_or_mismatched_file_is_named(tmp_path):
    images, masks = folders(tmp_path, masks=[*MASKS[:7], MASKS[7, 1:], *MASKS[8:]])
    with pytest.raises(eb.InputError, match=r"7\.png is 12 by 16 pixels, but .*7\.png is 11 by 16"):
        fit(images, masks)
    (masks / "7.png").unlink()
    with pytest.raises(eb.InputError, match=r"7\.png"):
        fit(images, masks)


@pytest.mark.parametrize(
    ("y", "settings", "words"),
    [
        (X, {}, "classes or amounts"),
        (0 * MASKS, {}, "nothing to learn"),
        (X * np.nan, {"task": "pixel_regression"}, "No pixel has a known target"),
        (X / 7, {"task": "segmentation"}, "fractions"),
        (MASKS[1:], {}, "12 images, but y has 11"),
        (MASKS, {"method": "card"}, "card"),
        (MASKS, {"images": eb.Images(size=8)}, "cut into tiles, not resized"),
        (MASKS, {"net": lambda: nn.Conv2d(1, 2, 3)}, "Pad its convolutions"),
    ],
)
def test_bad_input_names_its_cause(y, settings, words):
    with pytest.raises(eb.InputError, match=words):
        fit(X, y, **settings)
