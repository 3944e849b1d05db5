"""What must hold for every calibration method. A new one joins by being registered."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import errorbar as eb
from errorbar import calibrators
from errorbar.calibrators.base import CALIBRATORS
from errorbar.prediction import annotate

CLASSES = [getattr(calibrators, name) for name in calibrators.__all__]
every_method = pytest.mark.parametrize(
    ("name", "kind"), [(c.name, k) for c in CLASSES for k in c.kinds if " " not in k]
)
N = 120


def data(kind, seed, shape=(N,)):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=shape)
    if kind == "labels":
        return eb.Bernoulli(logits=3 * signal), signal + rng.logistic(size=shape) > 0
    members = [eb.Normal(signal + 0.2 * rng.normal(size=shape), 0.5) for _ in range(2)]
    return eb.Mixture(members), signal + rng.normal(size=shape)


def fit(name, p, y):
    return eb.calibrate(
        p, y, method=name, **({"folds": np.arange(N) % 2} if name == "cv_plus" else {})
    )


def apply(calibrator, p, y):
    name = calibrator.method.name
    return calibrator(
        [p, p] if name == "cv_plus" else p, **({"y": y} if name == "adaptive" else {})
    )


def numbers_of(p):
    if hasattr(p, "interval"):
        return np.stack([p.mean, p.std, *p.interval(0.8)], axis=-1)
    return np.concatenate([p.probs, p.sets(0.8)], axis=-1) if hasattr(p, "sets") else p.probs


def test_every_registered_method_is_public():
    assert set(CLASSES) == set(CALIBRATORS.classes.values())


@every_method
def test_a_saved_calibrator_gives_the_same(name, kind, tmp_path):
    calibrator, new = fit(name, *data(kind, 0)), data(kind, 1)
    calibrator.save(tmp_path / "c")
    loaded = eb.Calibrator.load(tmp_path / "c")
    assert_allclose(
        numbers_of(apply(loaded, *new)), numbers_of(apply(calibrator, *new)), rtol=1e-12
    )
    assert repr(loaded) == repr(calibrator)


@every_method
def test_each_target_is_calibrated_alone_and_keeps_its_name(name, kind):
    (p, y), (new, y_new) = data(kind, 0, (N, 2)), data(kind, 1, (9, 2))
    flags = ["far"] + [""] * 8
    both = apply(fit(name, p, y), annotate(new, names=["a", "b"], flags=flags), y_new)
    alone = apply(fit(name, p[:, 1], y[:, 1]), new[:, 1], y_new[:, 1])
    assert (both.shape, both.names, both.flags.tolist()) == ((9, 2), ("a", "b"), flags)
    assert_allclose(numbers_of(both)[:, 1], numbers_of(alone), rtol=1e-9)
    assert_allclose(numbers_of(both[2:5, "b"]), numbers_of(alone)[2:5], rtol=1e-9)


@every_method
def test_an_empty_batch_gives_an_empty_prediction(name, kind):
    p, y = data(kind, 0)
    assert len(numbers_of(apply(fit(name, p, y), p[:0], y[:0]))) == 0


@every_method
def test_the_result_can_be_scored_and_is_better(name, kind):
    new, y = data(kind, 1, (600,))
    scores = eb.evaluate(apply(fit(name, *data(kind, 0)), new, y), y, level=0.8)
    if "coverage" in scores:
        assert scores["coverage"].value == pytest.approx(0.8, abs=0.1)
    else:
        assert scores["nll"].value < eb.evaluate(new, y, scores="nll")["nll"].value


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda p, y: eb.calibrate(p, y, method="temperature"), "cannot calibrate numbers"),
        (lambda p, y: eb.calibrate(p, y, method="emso"), "Did you mean 'emos'"),
        (lambda p, y: eb.calibrate(p, y, method="emos", weights=y), "takes no weights"),
        (lambda p, y: eb.calibrate(p, y, method="cv_plus"), "needs folds="),
        (lambda p, y: eb.calibrate(p[:5], y[:5], method="emos"), "at least 10 examples"),
        (lambda p, y: eb.calibrate(p, y * np.nan), "y has 120 NaN values"),
        (lambda p, y: eb.calibrate(p, y, weights=y), "negative value"),
        (lambda p, y: eb.calibrate(p, y, groups=y > 0)(p), "needs groups="),
        (lambda p, y: eb.calibrate(p, y)(eb.Bernoulli([0.5])), "1 target with numbers"),
        (lambda p, y: eb.calibrate(eb.Point(y), y + 1, method="cqr"), "states no uncertainty"),
    ],
)
def test_bad_input_is_explained(call, words):
    with pytest.raises(eb.InputError, match=words):
        call(*data("numbers", 0))


def test_a_saved_network_is_applied_without_torch(tmp_path):
    fit("crps_net", *data("numbers", 0)).save(tmp_path / "c")
    code = (
        "import sys, errorbar as eb; eb.Calibrator.load(sys.argv[1])(eb.Normal([0], 1)).mean;"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "c"]).returncode == 0
