import numpy as np
import pytest
import torch
from contract_cases import QUICK, small
from known_answers import built, conjugate, tensor
from numpy.testing import assert_allclose
from torch import nn

import errorbar as eb
from errorbar.inference.snapshots import moments
from errorbar.inference.weights import WeightDraws
from errorbar.methods import SWAG, swag
from errorbar.training import optimiser


def test_each_snapshot_counts_once():
    mean, deviations = moments({"w": torch.tensor([0.0, 3.0, 6.0])})
    assert (mean["w"].tolist(), deviations["w"].tolist()) == ([3], [-3, 0, 3])


def test_draws_have_the_mean_and_covariance_of_what_sgd_visited(monkeypatch):
    visited, step = [], optimiser.SGD.step

    def spy(self, rate):
        step(self, rate)
        visited.append(torch.cat([p.flatten() for p, _ in self._pairs]).numpy())

    monkeypatch.setattr(optimiser.SGD, "step", spy)
    known = conjugate()
    method = SWAG(optimiser="sgd", learning_rate=0.01, snapshots=10, scale=1, samples=2000)
    p = known.wrap(method, epochs=20, batch_size=4).predict(known.new)
    snapshots, design = np.array(visited[4::5]), np.column_stack([known.new, np.ones(4)])
    assert len(snapshots) == 10
    # The weight and the bias are two tensors, so this checks the covariance across them too.
    covariance = 0.5 * (np.cov(snapshots.T) + np.diag(snapshots.var(0)))
    doubt = np.sqrt(np.diag(design @ covariance @ design.T))
    assert (np.abs(p.mean - design @ snapshots.mean(0)) < 4 * doubt / 2000**0.5).all()
    assert_allclose(p.epistemic_std, doubt, rtol=4 / 4000**0.5)


@pytest.mark.filterwarnings("ignore:.*too well")
def test_each_draw_has_the_batch_statistics_of_its_own_weights():
    net = built(lambda: nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 1)))
    known, method = conjugate(), SWAG(scale=1, samples=3, learning_rate=0.1)
    members = eb.wrap(
        net, known.x, known.y, method=method, training=eb.Training(epochs=80), check=False
    )._predictor.members
    for index in range(3):
        drawn = WeightDraws(members, lambda i: swag.draw(members, i), 3, seed=0).one(index)
        hidden = tensor(known.x) @ drawn["net.0.weight"][0].T + drawn["net.0.bias"]
        assert_allclose(drawn["net.1.running_mean"][0], hidden.mean(0), atol=1e-5)
        assert_allclose(drawn["net.1.running_var"][0], hidden.var(0), rtol=1e-4)


@pytest.mark.filterwarnings("ignore:.*(HMC's|predicts worse than|too well)")
@pytest.mark.parametrize(
    "method", ["swag", "subspace", "laplace", "vi", "radial", "vi_alpha", "sgld", "sghmc", "hmc"]
)
def test_only_the_named_modules_are_uncertain(method):
    """The second output does not pass through the named module, so nothing can spread it."""

    class Forked(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.left, self.right = nn.Linear(2, 4), nn.Linear(4, 1), nn.Linear(4, 1)

        def forward(self, x):
            h = self.body(x).tanh()
            return torch.cat([self.left(h), self.right(h)], dim=1)

    known, net = conjugate(), built(Forked)
    method = small(method).model_copy(update={"modules": ("left",)})
    p = eb.wrap(
        net, known.x, np.c_[known.y, known.y], method=method, training=QUICK, calibrate=False
    ).predict(known.new)
    assert_allclose(p.mean[:, 1], net(tensor(known.new))[:, 1].detach(), atol=1e-6)
    assert p.epistemic_std[:, 1].max() < 1e-6 < p.epistemic_std[:, 0].min()
