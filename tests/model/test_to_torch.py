"""Function draws are in the user's units, and agree with what the model predicts."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from torch import nn

import errorbar as eb
from errorbar.inference.deep_kernel import unit_kernel
from errorbar.inference.gaussian_process import fourier_features

BRIEF = eb.Training(epochs=8)


def rows(n=120):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (n, 2))
    return x, 500 + 100 * (x[:, 0] - 0.5 * x[:, 1] + 0.3 * rng.normal(size=n))


def agree(model, x, table=None, **tolerance):
    p, draws = model.predict(x if table is None else table), model.to_torch()(torch.tensor(x))
    np.testing.assert_allclose(draws.mean(0), p.mean, rtol=2e-3)
    np.testing.assert_allclose(
        draws.std(0, correction=0), p.epistemic_std, **tolerance or {"rtol": 5e-3}
    )


@cache
def table_model():
    rng, n = np.random.default_rng(0), 200
    table = pd.DataFrame(
        {
            "tailed": rng.lognormal(0, 1.5, n),
            "holed": rng.random(n) + 3 * rng.integers(2, size=n),
            "gappy": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            "metal": rng.choice(["iron", "tin", "zinc"], n),
        }
    )
    y = 50 + np.log(table.tailed) + table.holed + (table.metal == "tin") + rng.normal(size=n)
    return eb.fit(table, y.to_numpy(), head="normal", training=BRIEF, bounds=(None, None))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(-5, 300), st.floats(-3, 8), st.floats(-6, 6), st.integers(0, 2))
def test_any_row_of_a_table_gets_what_predict_gives(tailed, holed, gappy, metal):
    model = table_model()
    f = model.to_torch()
    row = dict(zip(f.columns, (tailed, holed, gappy, f.levels["metal"][metal]), strict=True))
    agree(model, np.array([[tailed, holed, gappy, metal]]), pd.DataFrame([row]))


@pytest.mark.parametrize("head", ["point", "mixture", "laplace", "multivariate_normal"])
def test_heads_with_two_targets(head):
    x, y = rows()
    agree(eb.fit(x, np.c_[y, 3 * y[::-1]], head=head, training=BRIEF, bounds=(None, None)), x[:9])


def test_quantiles_and_counts():
    x, y = rows()
    model = eb.fit(x, y, head=eb.heads.Quantile(levels=(0.1, 0.4, 0.9)), training=BRIEF)
    draws = model.to_torch()(torch.tensor(x))
    np.testing.assert_allclose(draws.mean(0), model.predict(x).quantile(0.5), rtol=1e-2)
    model = eb.fit(x, (y / 50).round(), head="negative_binomial", training=BRIEF)
    np.testing.assert_allclose(
        model.to_torch()(torch.tensor(x)).mean(0), model.predict(x).mean, 1e-2
    )


@pytest.mark.parametrize("side", [1, -1])
def test_a_skewed_target_has_its_median(side):
    x, y = rows(200)
    model = eb.fit(x, side * np.exp(y / 100), method="single", training=eb.Training(epochs=30))
    new = np.r_[x[:20], 2 * x[:20]]
    median = model.predict(new).quantile(0.5)
    np.testing.assert_allclose(model.to_torch()(torch.tensor(new))[0], median, 1e-3, 1e-3)


def test_a_later_calibration_counts_or_is_refused():
    x, y = rows(240)
    model = eb.fit(x[:120], y[:120], training=BRIEF, bounds=(None, None))
    noisier = y[120:] + 100 * np.random.default_rng(1).normal(size=120)
    agree(model.calibrate(x[120:], noisier, method="std_scaling"), x[:9])
    with pytest.raises(eb.InputError, match="before calibrate"):
        model.calibrate(x[120:], noisier + 200, method="isotonic").to_torch()


def test_laplace_on_all_the_weights_is_linearised():
    x, y = rows()
    method = eb.methods.Laplace(modules="all", curvature="full", samples=300)
    model = eb.fit(x, y, method=method, net=eb.nets.MLP(hidden=(8,)), head="point", training=BRIEF)
    f, new = model.to_torch(), torch.tensor(x[:20], requires_grad=True)
    spread = f(new).std(0)
    np.testing.assert_allclose(spread.detach(), model.predict(x[:20]).epistemic_std, rtol=0.2)
    assert torch.autograd.grad(spread.sum(), new)[0].abs().min() > 0


def test_a_wrapped_network_keeps_its_own_gradient():
    x, y = rows(400)
    net = nn.Linear(2, 1)
    net.weight.data, net.bias.data = torch.tensor([[100.0, -50]]), torch.tensor([500.0])
    f, new = eb.wrap(net, x, y, method="single").to_torch(), torch.ones(1, 2, requires_grad=True)
    torch.testing.assert_close(torch.autograd.grad(f(new).sum(), new)[0], net.weight.data)
    assert net.weight.grad is None


def test_fields():
    x, _ = rows()
    grid = np.linspace(0, 3, 30).reshape(5, 6)
    y = 20 + x[:, :1, None] * np.sin(grid) + x[:, 1:, None] ** 2 * grid
    model = eb.fit(x, y, training=BRIEF)
    draws, p = model.to_torch()(torch.tensor(x[:7])), model.predict(x[:7])
    np.testing.assert_allclose(draws.mean(0), p.mean, rtol=1e-2)
    assert draws.std(0).mean() == pytest.approx(p.epistemic_std.mean(), rel=0.3)


def test_scipy_minimises_it_with_its_own_finite_differences():
    x = np.random.default_rng(0).random((30, 2))
    f = eb.fit(x, ((x - [0.3, 0.6]) ** 2).sum(1)).to_torch()
    found = minimize(lambda u: f(torch.tensor(u)).mean().item(), [0.8, 0.8], bounds=[(0, 1)] * 2)
    np.testing.assert_allclose(found.x, [0.3, 0.6], atol=0.03)


@pytest.mark.parametrize("kernel", ["rbf", "matern12", "matern32", "matern52", "rq"])
def test_cosines_add_up_to_each_kernel(kernel):
    x = torch.tensor(np.random.default_rng(0).normal(size=(12, 3)) / 2)
    waves = fourier_features(torch.zeros(1, 1, 5).double(), x, 2**16, kernel)[0, 0]
    exact = unit_kernel(kernel, x.device).forward(x, x) + 1
    torch.testing.assert_close(waves @ waves.T, exact, rtol=0, atol=0.02)


def test_refusals():
    f = table_model().to_torch()
    with pytest.raises(eb.InputError, match=r"shape \(n, 4\)"):
        f(torch.ones(2, 3))
    with pytest.raises(eb.InputError, match="finite"):
        f(torch.full((2, 4), torch.nan))
    with pytest.raises(eb.InputError, match="metal takes the position"):
        f(torch.full((2, 4), 0.5))
