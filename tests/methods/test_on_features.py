"""VBLL, DKL, DUE and SNGP. With a linear network, their features are the inputs themselves."""

import numpy as np
import pytest
import torch
from known_answers import NOISE, built, posterior, spread, tensor, training_rows, with_ones
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from torch import nn

import errorbar as eb
from errorbar.inference import deep_kernel
from errorbar.methods import DKL, DUE, SNGP, VBLL, sngp, vbll

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, size=(40, 1, 2))  # With three axes, inputs are not standardised.
Y = np.sin(2 * X[:, 0, 0]) + X[:, 0, 1] + NOISE * RNG.normal(size=40)
NEW = np.array([[[0.0, 0.0]], [[1.5, -1.0]], [[4.0, 1.0]], [[30.0, 30.0]]])
ROWS = training_rows(40)


def fit(method, y=Y, epochs=30, **settings):
    net = built(lambda: nn.Sequential(nn.Flatten(), nn.Linear(2, 1)))
    settings.setdefault("head", eb.heads.Point(noise=NOISE))
    training = eb.Training(epochs=epochs, learning_rate=0.05, early_stopping=False)
    return eb.fit(X, y, net=net, method=method, training=training, calibrate=False, **settings)


def units(model):
    scale = model._predictor.record.targets.scales[0]
    return scale.shift, scale.scale


def bound_of(objective, model):
    """The objective's lower bound on the log evidence of the training rows, in the user's units."""
    y = torch.from_numpy(model._predictor.record.targets.encode(Y[ROWS]))
    loss = objective.loss(model._predictor.members, tensor(X[ROWS])[None], y[None]).item()
    return -len(ROWS) * (loss + np.log(units(model)[1]))


def test_vbll_is_conjugate_regression_and_its_bound_is_then_the_evidence():
    method = VBLL(prior_std=0.3)
    model = fit(method)
    (shift, unit), design = units(model), with_ones(X[ROWS, 0])
    mean, covariance = posterior(design, Y[ROWS] - shift, NOISE, 0.3 * unit)
    p = model.predict(NEW)
    assert_allclose(p.mean, shift + with_ones(NEW[:, 0]) @ mean, rtol=1e-4)
    assert_allclose(p.epistemic_std, spread(with_ones(NEW[:, 0]), covariance), rtol=1e-4)
    kernel = (0.3 * unit) ** 2 * design @ design.T + NOISE**2 * np.eye(len(ROWS))
    evidence = stats.multivariate_normal(cov=kernel).logpdf(Y[ROWS] - shift)
    assert bound_of(vbll.Bound(method, len(ROWS)), model) == pytest.approx(evidence, abs=0.01)


@pytest.mark.parametrize("head", ["binary", "categorical"])
def test_vbll_finds_the_posterior_of_logistic_regression(head):
    """With many rows the posterior is normal. Jensen's bound takes p for p(1 - p) as curvature."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 1, 1))
    y = rng.random(2000) < special.expit(x[:, 0, 0])
    net, training = (
        nn.Sequential(nn.Flatten(), nn.Linear(1, 1)),
        eb.Training(epochs=40, batch_size=256, learning_rate=0.05, early_stopping=False),
    )
    model = eb.fit(x, y, net=net, method="vbll", head=head, training=training)
    design = with_ones(x[:, 0])[:1800]
    p, at = special.expit(design[:, 0]), with_ones(np.array([[-1.0], [1.0]]))
    mean, variance = VBLL().moments(model._predictor.members, tensor(at[:, :1]))
    assert_allclose(mean[:, -1] - (mean[:, 0] if head == "categorical" else 0), [-1, 1], atol=0.2)
    expected = spread(at, np.linalg.inv(design.T @ (p[:, None] * design)))
    assert_allclose(variance[:, -1].sqrt(), expected, rtol=0.15)


@pytest.mark.parametrize(
    ("method", "kernel"),
    [
        (DKL(), kernels.RBF),
        (DKL(kernel="matern12"), lambda length: kernels.Matern(length, nu=0.5)),
        (DKL(kernel="matern52"), lambda length: kernels.Matern(length, nu=2.5)),
        (DKL(kernel="rq"), lambda length: kernels.RationalQuadratic(length, alpha=np.log(2))),
        (DUE(inducing=40, kernel="matern32"), lambda length: kernels.Matern(length, nu=1.5)),
    ],
    ids=["rbf", "matern12", "matern52", "rq", "due"],
)
def test_with_inducing_points_at_the_data_it_is_the_exact_gaussian_process(method, kernel):
    model = fit(method)
    (shift, unit), found = units(model), model.diagnostics
    offset = shift + unit * model._predictor.members.extras["offset"].item()
    covariance = (unit * found["output_scale"][0]) ** 2 * kernel(found["length_scale"])
    exact = GaussianProcessRegressor(covariance, alpha=NOISE**2, optimizer=None)
    mean, std = exact.fit(X[ROWS, 0], Y[ROWS] - offset).predict(NEW[:, 0], return_std=True)
    p = model.predict(NEW)
    assert_allclose(p.mean, offset + mean, atol=2e-3)
    assert_allclose(p.epistemic_std, std, rtol=2e-3)
    assert_allclose(p.aleatoric_std, NOISE, rtol=1e-4)
    bound = bound_of(deep_kernel.Bound(method, len(ROWS)), model)
    assert bound == pytest.approx(exact.log_marginal_likelihood_value_, abs=0.02)


def test_the_functions_that_dkl_draws_have_its_moments():
    method, classes, new = DKL(inducing=8), np.digitize(Y, [-1, 1]), tensor(NEW[:, 0])
    members = fit(method, classes, head="categorical", task="classification")._predictor.members
    with torch.no_grad():
        mean, variance = method.moments(members, new)
        centre, basis, root = method.expand(members, new)
    assert_allclose(centre, mean, atol=1e-5)
    assert_allclose((basis @ root).square().sum(-1).T, variance, rtol=1e-4)


def test_sngp_is_bayesian_regression_on_its_random_features():
    model = fit(SNGP(features=2000, length_scale=1.0, output_scale=1.5), epochs=2)
    (shift, unit), p = units(model), model.predict(NEW)
    design, new = (
        sngp.random_features(model._predictor.members, tensor(x[:, 0])).double().numpy()
        for x in (X[ROWS], NEW)
    )
    # The error of a random feature's kernel is about 1.5^2 / sqrt(2000) = 0.05.
    assert_allclose(design @ design.T, 1.5**2 * kernels.RBF(1.0)(X[ROWS, 0]), atol=0.2)
    exact = GaussianProcessRegressor(
        unit**2 * kernels.DotProduct(1e-9), alpha=NOISE**2, optimizer=None
    )
    mean, std = exact.fit(design, Y[ROWS] - shift).predict(new, return_std=True)
    assert_allclose(p.mean, shift + mean, atol=1e-3)
    assert_allclose(p.epistemic_std, std, rtol=1e-3)
    assert p.epistemic_std[-1] == pytest.approx(1.5 * unit, rel=0.05)


def test_sngp_has_the_laplace_covariance_for_classes():
    method = SNGP(features=32)
    model, rows = fit(method, Y > 0, epochs=200, head="binary"), training_rows(40, Y > 0)
    members = model._predictor.members
    design, new = (
        sngp.random_features(members, tensor(x[:, 0])).double().numpy() for x in (X[rows], NEW)
    )
    p = special.expit(design @ members.extras["mean"][0, 0].numpy())
    assert_allclose(
        design.T @ ((Y[rows] > 0) - p), members.extras["mean"][0, 0], atol=0.15
    )  # The mode.
    covariance = np.linalg.inv(np.eye(32) + design.T @ ((p * (1 - p))[:, None] * design))
    variance = method.moments(members, tensor(NEW[:, 0]))[1]
    assert_allclose(
        variance[:, 0].sqrt(), model.diagnostics["scale"] * spread(new, covariance), rtol=1e-3
    )


@pytest.mark.parametrize(
    "method", [DUE(spectral_norm=0.5), SNGP(spectral_norm=0.5), "ensemble"], ids=str
)
def test_each_layer_keeps_to_the_spectral_bound_as_an_operator(method):
    def make():
        return nn.Sequential(
            *(nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.ConvTranspose2d(2, 1, 2, 2)),
            *(nn.Flatten(), nn.Linear(64, 5), nn.Linear(5, 2)),
        )

    x = np.random.default_rng(0).normal(size=(30, 1, 4, 4))
    training = eb.Training(epochs=10, spectral_norm=0.5 if method == "ensemble" else None)
    weights = eb.fit(
        x, x.sum((1, 2, 3)), net=make, method=method, training=training
    )._predictor.members.stack.member(0)
    net = make().eval()
    net.load_state_dict(weights, strict=False)
    for index, shape in {0: (1, 4, 4), 1: (2, 4, 4), 2: (2, 4, 4), 4: (64,)}.items():
        matrix = torch.autograd.functional.jacobian(net[index], torch.zeros(1, *shape))
        norm = torch.linalg.matrix_norm(matrix.reshape(-1, int(np.prod(shape))), 2).item()
        assert 0.4 < norm < 0.505
