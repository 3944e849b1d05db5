import numpy as np
import pytest
import torch
from known_answers import NOISE, PRIOR_STD, built, conjugate, linear_net, tensor, with_ones
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.datasets import load_digits
from sklearn.linear_model import BayesianRidge
from torch import nn
from torch.func import functional_call

import errorbar as eb
from errorbar.methods import Laplace

KNOWN = {"prior_std": PRIOR_STD}


def test_on_a_linear_model_it_is_conjugate_regression():
    known = conjugate()
    model = known.wrap(Laplace(**KNOWN))
    p = model.predict(known.new)
    assert_allclose(p.mean, known.centre, rtol=1e-5)
    assert_allclose(p.epistemic_std, known.doubt, rtol=1e-5)
    assert_allclose(p.std**2, known.doubt**2 + NOISE**2, rtol=1e-5)
    design = with_ones(known.x)
    marginal = stats.multivariate_normal(
        cov=PRIOR_STD**2 * design @ design.T + NOISE**2 * np.eye(40)
    )
    assert model.diagnostics["log_evidence"] == pytest.approx(marginal.logpdf(known.y), abs=1e-3)


def test_the_tuned_prior_and_noise_maximise_the_evidence():
    known = conjugate()
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    peer = BayesianRidge(fit_intercept=False, tol=1e-12, **flat).fit(with_ones(known.x), known.y)
    model = eb.wrap(linear_net(peer.coef_), known.x, known.y, calibrate=False)
    assert model.diagnostics["prior_std"] ** -2 == pytest.approx(peer.lambda_, rel=1e-3)
    expected = peer.predict(with_ones(known.new), return_std=True)[1]
    assert_allclose(model.predict(known.new).std, expected, rtol=1e-3)


@pytest.mark.parametrize("curvature", ["diagonal", "kronecker", "full"])
def test_draws_agree_with_the_closed_form(curvature):
    known, settings = conjugate(), {"curvature": curvature, **KNOWN}
    exact = known.wrap(Laplace(**settings)).predict(known.new)
    drawn = known.wrap(Laplace(predictive="sampled", samples=1000, **settings)).predict(known.new)
    assert_allclose(drawn.epistemic_std, exact.epistemic_std, rtol=4 / np.sqrt(2 * 1000))


class Mixed(nn.Module):
    """Layers that have Kronecker factors, and layers that have none."""

    def __init__(self, recurrent):
        super().__init__()
        self.conv = nn.Conv1d(2, 3, 2, dilation=2, padding=1, padding_mode="circular")
        self.norm = nn.BatchNorm1d(3)
        self.lstm = nn.LSTM(3, 3, batch_first=True) if recurrent else None
        self.hidden, self.last = nn.Linear(3, 4), nn.Linear(4, 3)

    def forward(self, x):
        h = self.norm(self.conv(x)).relu_().mT
        h = h.mean(1) if self.lstm is None else self.lstm(h)[0][:, -1]
        return self.last(self.hidden(h).tanh())


def dense_jacobian(net, x, names):
    def outputs(*weights):
        return functional_call(net.eval(), dict(zip(names, weights, strict=True)), (x,))

    parts = torch.autograd.functional.jacobian(outputs, tuple(map(net.get_parameter, names)))
    return torch.cat([part.flatten(2) for part in parts], dim=2).double().numpy()


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize(
    ("curvature", "modules", "recurrent"),
    [("full", "all", False), ("diagonal", "all", False), ("full", ("lstm", "last"), True)],
)
def test_the_variance_is_that_of_dense_algebra(task, curvature, modules, recurrent, monkeypatch):
    net, rng = built(lambda: Mixed(recurrent)), np.random.default_rng(0)
    x = tensor(rng.normal(size=(12, 2, 5)))
    names = [n for n, _ in net.named_parameters() if modules == "all" or n.startswith(modules)]
    jacobian = dense_jacobian(net, x, names)
    if task == "regression":
        y, head, fisher = rng.normal(size=(12, 3)), eb.heads.Point(noise=2), np.eye(3)[None] / 4
    else:
        y, head, p = np.arange(12) % 3, "categorical", net(x).softmax(1).detach().numpy()
        fisher = p[:, None] * np.eye(3) - p[:, :, None] * p[:, None]
    matrix = (jacobian.swapaxes(1, 2) @ fisher @ jacobian).sum(0)
    matrix = matrix if curvature == "full" else np.diag(np.diag(matrix))
    expected = jacobian @ np.linalg.inv(matrix + 3 * np.eye(len(matrix))) @ jacobian.swapaxes(1, 2)

    seen, marginal = [], type(eb.heads.Head.registry.resolve(head)).marginal
    spy = lambda self, mean, spread, rest: seen.append(spread) or marginal(self, mean, spread, rest)  # noqa: E731
    monkeypatch.setattr(type(eb.heads.Head.registry.resolve(head)), "marginal", spy)
    method = Laplace(modules=modules, curvature=curvature, prior_std=3**-0.5)
    monkeypatch.setattr("errorbar.model.fitting.caveats.of_harm", lambda *_: ())
    eb.wrap(net, x, y, method=method, head=head).predict(x)
    assert_allclose(seen[-1], expected, rtol=1e-4, atol=1e-6)


def test_kronecker_factors_are_exact_for_a_linear_network_with_one_uncertain_matrix():
    """Every example then has the same slopes, which is all that the factors assume."""
    net = built(lambda: nn.Sequential(nn.Linear(3, 4, bias=False), nn.Linear(4, 2)))
    x = np.random.default_rng(0).normal(size=(30, 3)) @ np.triu(np.ones((3, 3)))
    y, head = net(tensor(x)).detach(), eb.heads.Point(noise=1)
    full, factored = (
        eb.wrap(
            net,
            x,
            y,
            head=head,
            method=Laplace(modules="0", curvature=form, prior_std=2**-0.5),
            calibrate=False,
        )
        for form in ("full", "kronecker")
    )
    assert_allclose(factored.predict(x).epistemic_std, full.predict(x).epistemic_std, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("modules", ["last", "all"])
def test_the_default_tuning_does_a_good_classifier_no_harm(modules):
    x, y = load_digits(return_X_y=True)
    x, net = (
        tensor(x / 16),
        built(lambda: nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))),
    )
    optimiser = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(150):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(x[::2]), torch.from_numpy(y[::2])).backward()
        optimiser.step()
    plain, ours = (
        -eb.wrap(net, x[::2], y[::2], method=method).predict(x[1::2]).log_prob(y[1::2]).mean()
        for method in ("single", Laplace(modules=modules))
    )
    assert ours < plain + 0.02
    with pytest.warns(eb.ErrorbarWarning, match="laplace predicts worse than the network"):
        eb.wrap(net, x[::2], y[::2], method=Laplace(modules=modules, prior_std=30))


def test_a_matrix_that_cannot_fit_is_refused_before_training(monkeypatch):
    monkeypatch.setattr("errorbar.training.loop.Stage", None)
    net = nn.Sequential(nn.Linear(1000, 1000), nn.Linear(1000, 2))
    x = np.random.default_rng(0).normal(size=(10, 1, 1000))
    with pytest.raises(
        eb.InputError, match=r"1,003,002 weights needs 32 TB.*curvature='kronecker'"
    ):
        eb.fit(
            x,
            x[:, 0, 0],
            net=nn.Sequential(nn.Flatten(), net),
            method=Laplace(modules="all", curvature="full"),
        )


@pytest.mark.parametrize("curvature", ["diagonal", "kronecker", "full"])
@pytest.mark.parametrize("rows", [1, 5])
def test_many_outputs_get_the_same_variances_without_their_covariances(
    curvature, rows, monkeypatch
):
    net, rng = built(lambda: Mixed(recurrent=False)), np.random.default_rng(0)
    x, method = rng.normal(size=(12, 2, 5)), Laplace(modules="all", curvature=curvature, **KNOWN)
    model = eb.wrap(net, x, rng.normal(size=(12, 3)), method=method, head=eb.heads.Point(noise=2))
    expected = model.predict(x).epistemic_std[:rows]
    monkeypatch.setattr("errorbar.methods.laplace._MOST_JOINT_OUTPUTS", 2)
    assert_allclose(model.predict(x[:rows]).epistemic_std, expected, rtol=1e-5)
