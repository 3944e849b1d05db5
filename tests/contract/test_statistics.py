"""Each method finds answers that are known by construction."""

import numpy as np
import pytest
from contract_cases import QUICK, data, every_method, every_pair, quick_model, summary
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import log_loss

import errorbar as eb

ENOUGH = eb.Training(epochs=30)
# The error of a standard deviation from 1,000 rows is 2%, and from a tenth of them 7%.
NOISE_TOLERANCE = 0.2


@every_method("regression")
def test_the_units_of_the_target_do_not_matter(method):
    x, y = data("regression", 120)
    scaled = eb.fit(x, 1000 * y, method=method, training=QUICK).predict(x)
    expected = 1000 * summary(quick_model(method, "regression").predict(x))
    assert_allclose(summary(scaled), expected, rtol=1e-3, atol=0.1)


@every_method("regression")
def test_targets_near_a_billion_keep_their_noise_of_one(method):
    x, _ = data("regression", 1000)
    y = 1e9 + x[:, 0] + np.random.default_rng(1).normal(size=1000)
    p = eb.fit(x, y, method=method, training=ENOUGH).predict(x)
    assert np.median(p.std) == pytest.approx(1, rel=NOISE_TOLERANCE)
    assert np.abs(p.mean - 1e9 - x[:, 0]).mean() < 0.3


@every_method("regression")
def test_each_target_gets_its_own_mean_and_noise(method):
    x, _ = data("regression", 1000)
    truth = np.column_stack([x[:, 0], 500 - 100 * x[:, 1]])
    noise = np.column_stack([0.3 + 0.1 * x[:, 2], np.full(1000, 20)])
    y = truth + noise * np.random.default_rng(1).normal(size=truth.shape)
    p = eb.fit(x, y, method=method, training=ENOUGH).predict(x)
    assert (np.abs(p.mean - truth) / noise).mean(axis=0).max() < 0.35
    for half in (x[:, 2] < 0, x[:, 2] > 0):
        assert_allclose(np.median(p.aleatoric_std[half] / noise[half], axis=0), 1, NOISE_TOLERANCE)
    assert_allclose(p.std**2, p.aleatoric_std**2 + p.epistemic_std**2)


@every_method("classification")
@pytest.mark.parametrize("head", ["binary", "categorical"])
def test_one_logit_and_two_both_find_the_true_probability(method, head):
    x, _ = data("classification", 1000)
    truth = stats.logistic.cdf(2 * x[:, 0])
    y = np.where(np.random.default_rng(1).random(1000) < truth, "yes", "no")
    p = eb.fit(x, y, method=method, head=head, training=ENOUGH).predict(x)
    assert list(p.classes) == ["no", "yes"]
    assert np.abs(p.probs[:, 1] - truth).mean() < 0.06  # Always saying a half would give 0.33.


@pytest.mark.slow
@every_pair
def test_the_defaults_learn_an_easy_task_almost_as_well_as_the_truth(method, task):
    (x, y), (x_new, y_new) = data(task, 400), data(task, 4000, seed=1)
    p = eb.fit(x, y, method=method, task=task).predict(x_new)
    signal = x_new[:, 0] - 0.5 * x_new[:, 1]
    if task == "regression":
        best = -stats.norm.logpdf(y_new, signal, 0.3).mean()
    elif task == "classification":
        below = stats.norm.cdf([-np.inf, -0.5, 0.5, np.inf], signal[:, None], 0.1)
        best = log_loss(y_new, np.diff(below))
    else:
        best = log_loss(y_new.ravel(), stats.norm.cdf(x_new[:, :2], scale=0.1).ravel())
    # A model that ignores x is at least 0.6 worse than the truth.
    assert -p.log_prob(y_new).mean() < best + 0.2
