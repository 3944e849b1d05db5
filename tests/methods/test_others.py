"""CARD, ZigZag, density layers and the epinet."""

import numpy as np
import pytest
import torch
from known_answers import built, linear_net, tensor, training_rows, two_branches
from numpy.testing import assert_allclose
from torch import nn

import errorbar as eb
from errorbar.methods import DensityLayers, Epinet

NET = eb.nets.MLP(hidden=(32, 32), periodic=0, sparsity=0)


@pytest.mark.slow
def test_card_finds_two_branches_and_their_weights():
    model = eb.fit(*two_branches(), method="card", net=NET, training=eb.Training(epochs=60))
    p = model.predict([0.5] * 4)
    # A normal law would give 0.02, 0.2, 0.42 and 0.86.
    assert_allclose(p.cdf([-0.9, -0.1, 1.1, 1.9]), [0, 0.3, 0.3, 1], atol=0.06)


@pytest.mark.slow
def test_card_draws_several_targets_together():
    x, y = two_branches()
    y = np.c_[y, x - y + 0.1 * np.random.default_rng(1).normal(size=len(x))]
    model = eb.fit(x, y, method="card", net=NET, training=eb.Training(epochs=30))
    assert np.corrcoef(model.predict([0.0]).sample(500, seed=0)[:, 0].T)[0, 1] < -0.85


def test_zigzag_learns_to_repeat_the_target_and_its_doubt_is_the_gap():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, size=(500, 1, 1))
    y = np.sin(3 * x[:, 0, 0]) + 0.2 * rng.normal(size=500)

    def make():
        return nn.Sequential(nn.Flatten(), nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1))

    model = eb.fit(
        x,
        y,
        net=make,
        head="point",
        method="zigzag",
        calibrate=False,
        training=eb.Training(epochs=80),
    )
    w, scale = model._predictor.members.stack.member(0), model._predictor.record.targets.scales[0]

    def network(x, told=None):
        """The paper's network, whose first layer takes the answer as more inputs."""
        side = (
            torch.zeros(len(x), 2) if told is None else torch.cat([torch.ones_like(told), told], 1)
        )
        joined = torch.cat([w["1.weight"], w["1.side_weight"][:, :2]], 1)
        hidden = torch.cat([tensor(x[:, 0]), side], 1) @ joined.T + w["1.bias"]
        return hidden.tanh() @ w["3.weight"].T + w["3.bias"]

    told = tensor(scale.encode(y))[:, None]
    assert (network(x, told) - told).std() < 0.3 * (network(x) - told).std()
    new = np.array([0.0, 0.5, 4.0, -4.0])[:, None, None]
    gap = scale.scale * (network(new, network(new)) - network(new)).abs()[:, 0].numpy()
    assert_allclose(model.predict(new).epistemic_std, model.diagnostics["factor"] * gap, atol=1e-5)


@pytest.mark.slow
def test_a_density_layers_variance_grows_with_the_mahalanobis_distance():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(400, 2)) @ [[1, 0.9], [0, 0.4]] + [0.5, 0])[:, None]
    training = eb.Training(epochs=150, learning_rate=0.03, early_stopping=False)
    net, head = built(lambda: nn.Sequential(nn.Flatten(), nn.Linear(2, 1))), eb.heads.Point(noise=1)
    y, method = rng.normal(size=400), DensityLayers(samples=2000, prior_std=0.03)
    model = eb.fit(x, y, net=net, head=head, method=method, training=training, calibrate=False)

    seen, new = x[training_rows(400), 0], np.array([[0.5, 0], [3, 3], [3, -3], [-8, 1]])
    centred = new - seen.mean(0)
    energy = np.einsum("ni,ij,nj->n", centred, np.linalg.inv(np.cov(seen.T)), centred) / (2 * 2)
    # Noise of variance v costs v / 2 in each of 360 rows, and the energy averages a half.
    noise = 1 / model._predictor.record.targets.scales[0].scale
    a, b = 1 / (0.03**-2 + 360 * np.array([0.5, 1]) / noise**2)
    assert_allclose(
        model.predict(new[:, None]).epistemic_std, np.sqrt(a * energy + b) / noise, rtol=0.1
    )


@pytest.mark.slow
def test_the_epinet_has_the_standard_error_of_a_mean_where_there_are_data():
    """Each of eight inputs has 10 or 40 rows. A ninth, far away, keeps the prior's spread."""
    sizes = np.array([10, 40] * 4)
    group = np.repeat(np.arange(8), sizes)
    y = np.random.default_rng(0).normal(size=len(group))
    y = np.concatenate(
        [(part - part.mean()) / part.std() for part in np.split(y, sizes.cumsum()[:-1])]
    )
    net, x = linear_net(np.zeros(10)), np.eye(9)
    settings = {"head": eb.heads.Point(noise=1), "training": eb.Training(epochs=300)}
    bootstrap, with_prior = (
        eb.wrap(net, x[group], y, method=Epinet(prior_scale=scale), **settings)
        .predict(np.vstack([x[:8], 3 * x[8:]]))
        .epistemic_std
        for scale in (0, 1)
    )
    # Each variance is a chi-square with 8 degrees of freedom, so a mean of eight errs by 0.18.
    assert np.mean(bootstrap[:8] ** 2 * sizes) == pytest.approx(1, abs=0.4)
    assert bootstrap[8] < 0.5 < 1 < with_prior[8]
    assert with_prior[:8].max() < 0.55
