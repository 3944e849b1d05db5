"""A monitor on a model of pixels gives one score for each image, of any size."""

import numpy as np
import pandas as pd
import pytest
from geotiffs import write_geotiff
from image_cases import BRIEF, UNET, spots
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import errorbar as eb
from errorbar.data.image_files import windows

X, MASKS, _ = spots(40)
SIZES = [(12, 16), (8, 12), (24, 32), (20, 44)]


def of_any_size(images, seed):
    sizes = np.random.default_rng(seed).integers(len(SIZES), size=images)
    return [spots(1, SIZES[k], seed=(seed, index))[0][0] for index, k in enumerate(sizes)]


def striped(images):
    """Sorting columns keeps the brightness and the contrast, which the model checks itself."""
    return [np.sort(image, axis=0) for image in images]


@pytest.fixture(scope="module")
def model():
    return eb.fit(X, MASKS, net=UNET, **BRIEF)


@pytest.fixture(scope="module")
def monitor(model):
    return eb.ood.fit(model, of_any_size(100, 1), held_out=of_any_size(199, 2))


def test_false_alarms_hold_on_images_of_mixed_sizes(model, monitor):
    new = of_any_size(400, 3)
    alarms = monitor.flag(new, 0.1)
    # The 20th highest of 199 scores lets through a share that follows a Beta law.
    low, high = stats.betabinom(len(new), 20, 180).ppf([0.001, 0.999])
    assert low <= alarms.sum() <= high
    assert monitor.flag(striped(new[:50]), 0.1).mean() > 0.8
    parts = model.with_monitor(monitor, 0.1).predict_batches(new[:60])
    assert_array_equal(["more unusual" in p.flags[0] for p in parts], alarms[:60])


def test_a_score_depends_on_neither_batch_mates_nor_the_number_of_tiles(monitor):
    new = of_any_size(12, 4)
    alone = [monitor.score([image])[0] for image in new]
    assert_allclose(monitor.score(new), alone, rtol=1e-3)
    image = spots(1, seed=5)[0][0]
    assert_allclose(*monitor.score([image, np.tile(image, (9, 11))]), rtol=1e-3)


def test_training_images_do_not_set_the_threshold(model):
    with pytest.raises(eb.InputError, match=r"held.out"):
        eb.ood.fit(model, X, MASKS).flag(X)


def test_a_saved_model_flags_scenes_that_are_read_by_windows(model, monitor, tmp_path, monkeypatch):
    model.with_monitor(monitor).save(tmp_path / "model.errorbar")
    usual = spots(1, (24, 32), seed=6)[0][0]
    for name, image in {"a": usual, "b": striped([usual])[0]}.items():
        # Tiles with no data are left out.
        write_geotiff(tmp_path / f"x/{name}.tif", np.hstack([image, 0 * image])[None], nodata=0)
    monkeypatch.setattr(windows, "MOST_AT_ONCE", 300)
    assert_allclose(monitor.score(tmp_path / "x")[0], monitor.score([usual]), 1e-3)
    with pytest.warns(eb.ErrorbarWarning, match="Marked 1 image of 2"):
        eb.files.write_predictions(
            eb.load(tmp_path / "model.errorbar"), tmp_path / "x", tmp_path / "m"
        )
    assert "more unusual than 95%" in pd.read_csv(tmp_path / "m/summary.csv")["flag"][1]


def test_detectors_of_logits_are_refused(model):
    with pytest.raises(eb.InputError, match="logits"):
        eb.ood.fit(model, of_any_size(30, 1), detector="energy")
