import shutil

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from compare_cases import plan, scores
from image_cases import CNN, UNET, Items, spots, write

import errorbar as eb
from errorbar.comparisons.datasets import open_dataset
from errorbar.comparisons.splits import split_of

IMAGES, MASKS, COUNTS = spots(48)
TRAINING = eb.Training(epochs=3)
pytestmark = pytest.mark.filterwarnings("ignore::errorbar.ErrorbarWarning")


@pytest.mark.parametrize(
    ("y", "task", "net", "score"),
    [
        (COUNTS, "regression", CNN, "crps"),
        (np.where(COUNTS > 2, "many", "few"), "classification", CNN, "nll"),
        (MASKS, "segmentation", UNET, "nll"),
        (MASKS * 2.5, "pixel_regression", UNET, "crps"),
    ],
)
def test_a_fold_scores_as_a_fit_on_its_own_images_does(y, task, net, score, tmp_path):
    dataset, trials = plan(["laplace"], data=open_dataset(IMAGES, y, task=task), net=net)
    train, test = split_of(dataset, trials[0].fold)
    model = eb.fit(IMAGES[train], y[train], task=task, method="laplace", net=net, training=TRAINING)
    expected = model.evaluate(IMAGES[test], y[test])[score].value
    assert scores(dataset, trials[:1], tmp_path)[0][score] == pytest.approx(expected)


@pytest.mark.slow
def test_masks_are_calibrated_refitted_and_sent_without_their_files(tmp_path):
    x, y = tmp_path / "data/x", tmp_path / "data/y"
    write(x, IMAGES), write(y, MASKS * 255)
    settings = {"methods": "single", "net": UNET, "training": TRAINING, "folds": 2, "seeds": 1}
    found = eb.compare(x, y, calibrators=["none", "conformal"], level=0.7, **settings)
    assert found.to_frame()["risk"]["single + conformal"] < 0.35
    assert found.refit("single + conformal").predict(x).guarantee
    *_, pixels = found._standings.curve("single")
    assert pixels.sum() == MASKS.size
    assert found.variance(folds=3).sources["share"].sum() == pytest.approx(1)

    dataset, trials = plan(["single"], data=open_dataset(x, y), net=UNET)
    expected, sent = (
        scores(dataset, trials, tmp_path / "here"),
        cloudpickle.dumps(dataset.portable()),
    )
    shutil.rmtree(tmp_path / "data")
    assert scores(cloudpickle.loads(sent), trials, tmp_path / "there") == expected


def test_the_same_images_are_the_same_data_in_any_form(tmp_path):
    paths = write(tmp_path, IMAGES)
    table = pd.DataFrame({"file": [path.name for path in paths], "n": COUNTS, "site": COUNTS % 3})
    table.to_csv(tmp_path / "labels.csv", index=False)
    forms = [(IMAGES, COUNTS), (paths, COUNTS), (Items(IMAGES, COUNTS), None)]
    marks = {open_dataset(*form, task="regression").fingerprint for form in forms}
    assert len(marks) == 1
    IMAGES[0, 0, 0] ^= 1
    assert open_dataset(IMAGES, COUNTS, task="regression").fingerprint not in marks
    IMAGES[0, 0, 0] ^= 1
    named = open_dataset(tmp_path / "labels.csv", "n", net=CNN, task="regression", group="site")
    assert len(named.units) == 3
    np.testing.assert_array_equal(named.part(np.array([5])).x[0].pixels[..., 0], IMAGES[5])
