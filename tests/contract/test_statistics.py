"""Each method finds answers that are known by construction."""

import numpy as np
import pytest
from contract_cases import (
    METHODS,
    QUICK,
    barely_trained,
    data,
    every_method,
    every_pair,
    quick_model,
    small,
    summary,
)
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import log_loss

import errorbar as eb

# The benchmarks run every default in full. Here a smaller network trains for fewer steps.
NET = eb.nets.MLP(hidden=(32, 32), periodic=0, sparsity=0)
ENOUGH = eb.Training(epochs=40, batch_size=128)
unmixed = pytest.mark.filterwarnings("ignore:.*HMC's")


def brief(method):
    short = eb.methods.HMC(warmup=20, iterations=10, leapfrog=8) if method == "hmc" else method
    return {"method": short} | ({"net": NET} if METHODS[method].uses_network else {})


@pytest.mark.slow
@barely_trained
@every_method("regression")
def test_the_units_of_the_target_do_not_matter(method):
    x, y = data("regression", 120)
    scaled = eb.fit(x, 1000 * y, method=small(method), training=QUICK).predict(x[:9])
    expected = 1000 * summary(quick_model(method, "regression").predict(x[:9]))
    assert_allclose(summary(scaled), expected, rtol=1e-3, atol=0.1)


@pytest.mark.slow
@unmixed
@every_method("regression")
def test_each_target_gets_its_own_mean_and_noise_even_near_a_billion(method):
    x, _ = data("regression", 1000)
    constant = METHODS[method].heads[:1] == ("point",)
    truth = np.column_stack([1e9 + 3 * x[:, 0], 500 - 100 * x[:, 1]])
    noise = np.column_stack([1 + 0.3 * x[:, 2] * (not constant), np.full(1000, 20)])
    y = truth + noise * np.random.default_rng(1).normal(size=truth.shape)
    p = eb.fit(x, y, **brief(method), training=ENOUGH).predict(x[:200])
    x, truth, noise = x[:200], truth[:200], noise[:200]
    assert (np.abs(p.mean - truth) / noise).mean(axis=0).max() < 0.4
    # The error of a standard deviation from a tenth of the rows is 7%. The halves differ by 86%.
    tolerance = 0.5 if method in ("mc_dropout", "masksembles") else 0.22  # Their masks add noise.
    for half in (x[:, 2] < 0, x[:, 2] > 0):
        assert_allclose(np.median(p.aleatoric_std[half] / noise[half], axis=0), 1, tolerance)
    assert_allclose(p.std**2, p.aleatoric_std**2 + p.epistemic_std**2)


@pytest.mark.slow
@unmixed
@every_method("classification")
def test_one_logit_finds_the_true_probability(method):
    x, _ = data("classification", 1000)
    truth = stats.logistic.cdf(2 * x[:, 0])
    y = np.where(np.random.default_rng(1).random(1000) < truth, "yes", "no")
    training = eb.Training(epochs=15, batch_size=128)
    p = eb.fit(x, y, **brief(method), head="binary", training=training).predict(x[:200])
    assert list(p.classes) == ["no", "yes"]
    assert np.abs(p.probs[:, 1] - truth[:200]).mean() < 0.07  # Always a half would give 0.33.


@pytest.mark.slow
@unmixed
@every_pair
def test_the_defaults_learn_an_easy_task_almost_as_well_as_the_truth(method, task):
    (x, y), (x_new, y_new) = data(task, 400), data(task, 600, seed=1)
    training = eb.Training(epochs=30)
    p = eb.fit(x, y, **brief(method), task=task, training=training).predict(x_new)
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
