import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.numpy import load_file
from scipy import special
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import errorbar as eb
from errorbar.inference.gaussian_process import Process, fourier_features, noise_of

RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(size=(25, 2)), RNG.uniform(-0.3, 1.3, (6, 2))
Y = np.sin(5 * X[:, 0]) + 0.1 * RNG.normal(size=25)
THETA = torch.tensor([[[1.7, 0.02, 0.4, 1.5]]], dtype=torch.float64).log()
SHAPES = {"rbf": np.inf, "matern12": 0.5, "matern32": 1.5, "matern52": 2.5}


def process(kernel="rbf", rows=25, noise=None):
    return Process(torch.tensor(X[:rows]), torch.tensor(Y[:rows])[None, :, None], kernel, noise)


def peer(kernel="rbf"):
    covariance = 1.7 * kernels.Matern([0.4, 1.5], nu=SHAPES[kernel]) + 1.0
    alpha = noise_of(THETA).item() ** 2
    return GaussianProcessRegressor(covariance, alpha=alpha, optimizer=None).fit(X, Y)


@pytest.mark.parametrize("kernel", SHAPES)
def test_the_posterior_and_the_evidence_are_those_of_scikit_learn(kernel):
    ours, exact = process(kernel), peer(kernel)
    moments = ours.conditioned(THETA)(torch.tensor(NEW))
    assert_allclose([m.ravel() for m in moments], exact.predict(NEW, return_std=True), atol=1e-5)
    evidence = ours.log_evidence(THETA).item() - 12.5 * np.log(2 * np.pi)
    assert evidence == pytest.approx(exact.log_marginal_likelihood_value_, abs=1e-3)


def test_drawn_functions_have_the_exact_moments():
    weights = process().functions(THETA, 4096, 1000, torch.Generator().manual_seed(0))
    values = (fourier_features(THETA, torch.tensor(NEW), 4096) @ weights[:, :, :, 0])[0, 0]
    mean, std = peer().predict(NEW, return_std=True)
    assert (np.abs(values.mean(1).numpy() - mean) < 0.25 * std).all()
    assert_allclose(values.std(1), std, rtol=0.15)


def test_sampled_hyperparameters_follow_their_posterior():
    """The truth comes from weighting draws from the prior."""
    ours, generator = process(rows=8), torch.Generator().manual_seed(0)
    prior = ours.hyperparameters(torch.randn(100_000, 1, 4, generator=generator).double())
    weights = special.softmax(ours.log_evidence(prior)[:, 0].numpy())
    mean = weights @ prior[:, 0].numpy()
    std = np.sqrt(weights @ (prior[:, 0].numpy() - mean) ** 2)
    drawn = ours.sample(400, generator)[:, 0].numpy()
    assert (np.abs(drawn.mean(0) - mean) < 4 * std / 400**0.5).all()
    assert_allclose(drawn.std(0), std, rtol=0.2)


def test_the_likeliest_hyperparameters_find_the_noise_and_the_idle_input():
    x = np.random.default_rng(1).uniform(size=(300, 2))
    y = 50 * np.sin(5 * x[:, 0]) + 4 * np.random.default_rng(2).normal(size=300)
    p = eb.fit(x, y, method="gp", calibrate=False).predict([[0.3, 0.1], [0.3, 0.9]])
    assert_allclose(p.mean, 50 * np.sin(1.5), atol=2)
    assert_allclose(p.aleatoric_std, 4, rtol=0.13)


def test_fifteen_rows_are_learnt_and_covered_by_default():
    covered = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-2, 2, (315, 3))
        y = x[:, 0] + np.sin(x[:, 1]) + 0.2 * rng.normal(size=315)
        found = eb.evaluate(eb.fit(x[:15], y[:15]).predict(x[15:]), y[15:])
        assert found["rmse"].value < 0.45 * y.std()
        covered.append(found["coverage"].value)
    assert 0.85 < np.mean(covered) < 0.99


def test_three_rows_are_enough_and_two_are_not():
    p = eb.fit([[1.0], [2.0], [3.0]], [1.1, 1.9, 3.2]).predict([[2.0], [30.0]])
    assert p.mean[0] == pytest.approx(2, abs=0.3)
    assert p.std[1] > 1.5 * p.std[0]
    with pytest.raises(eb.InputError, match="at least 3"):
        eb.fit([[1.0], [2.0]], [1.1, 1.9])


def test_only_a_named_gp_saves_the_rows(tmp_path):
    for method, keeps in (None, False), ("gp", True):
        eb.fit(X, Y, method=method).save(path := tmp_path / f"{method}.model")
        tables = [a for a in load_file(path).values() if a.dtype.kind == "f" and 25 in a.shape]
        assert bool(tables) is keeps


def test_a_network_is_refused():
    with pytest.raises(eb.InputError, match="gp has no network"):
        eb.fit(X, Y, method="gp", net=eb.nets.MLP(hidden=(8,)))
