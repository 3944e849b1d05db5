"""Class weights, the user's optimiser, and networks that ask for more than a plain loop."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy import special
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

import errorbar as eb
from errorbar.training import loop
from errorbar.training.optimiser import TorchOptimisers
from errorbar.training.stage import Stage

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4000, 2)).astype(np.float32)
CHANCE = special.expit(1.5 * X[:, 0] - 4)  # 4% on average.
Y = 1 * (RNG.random(4000) < CHANCE)


@pytest.fixture
def seen(monkeypatch):
    """The share of class 1 in each batch."""
    shares, loss = [], Stage.loss
    monkeypatch.setattr(
        Stage, "loss", lambda s, x, y: shares.append(y.float().mean()) or loss(s, x, y)
    )
    return shares


@pytest.mark.parametrize(
    ("weights", "head", "share"), [("balanced", None, 0.5), ({1: 6}, "binary", 0.2)]
)
def test_class_weights_change_the_batches_but_not_the_probabilities(weights, head, share, seen):
    training = eb.Training(class_weights=weights, epochs=15, learning_rate=0.1)
    model = eb.fit(X, Y, net=nn.Linear, head=head, training=training, calibrate=False)
    assert np.mean(seen) == pytest.approx(share, abs=0.03)
    assert np.abs(model.predict(X).probs[:, 1] - CHANCE).mean() < 0.01


def loader(weights):
    rows = TensorDataset(torch.from_numpy(X), torch.from_numpy(Y))
    return DataLoader(rows, 64, sampler=WeightedRandomSampler(weights, 1000))


def test_a_weighted_sampler_is_honoured_and_corrected_for(seen):
    training = eb.Training(epochs=15, learning_rate=0.1)
    model = eb.fit(loader(1 / np.bincount(Y)[Y]), net=nn.Linear, training=training)
    assert np.mean(seen) == pytest.approx(0.5, abs=0.03)
    assert np.abs(model.predict(X).probs[:, 1] - CHANCE).mean() < 0.01
    with pytest.raises(eb.InputError, match="one weight for each"):
        eb.fit(loader(CHANCE))


@pytest.mark.parametrize(
    ("y", "method", "weights", "message"),
    [
        (CHANCE, None, "balanced", "one class for each example"),
        (Y, "sngp", "balanced", "own likelihood"),
        (Y, None, {2: 5}, "has 2, but the classes are"),
    ],
)
def test_class_weights_that_have_no_meaning_are_refused(y, method, weights, message):
    with pytest.raises(eb.InputError, match=message):
        eb.fit(X, y, method=method, training=eb.Training(class_weights=weights))


@pytest.mark.parametrize("make", [partial(torch.optim.SGD, momentum=0.9), torch.optim.Adafactor])
def test_each_member_moves_as_it_would_alone(make):
    generator = torch.Generator().manual_seed(0)
    stacked = torch.randn(3, 4, 5, generator=generator).requires_grad_()
    alone = stacked[1].detach().clone().requires_grad_()
    ours, theirs = TorchOptimisers(make, {"net.w": stacked}, 0.5, 1.0), make([alone])
    for _ in range(5):
        stacked.grad = torch.randn(3, 4, 5, generator=generator)
        alone.grad = stacked.grad[1].clone()
        ours.step(0.5)
        theirs.step()
    torch.testing.assert_close(stacked[1], alone)


def linear(optimiser, train=None, **settings):
    from errorbar.model.fitting.fit import fit_quietly

    training = eb.Training(optimiser=optimiser, epochs=10, **settings)
    rest = dict.fromkeys(["method", "task", "columns", "images", "group", "time"])
    y = X[:400] @ [1, -2]
    model = fit_quietly(
        X[:400], y, net=nn.Linear, head="point", training=training, seed=0, train=train, **rest
    )
    return model.predict(X[:400]).mean - y


def test_the_optimisers_own_rate_holds_unless_another_is_given():
    assert linear("SGD(lr=0.2)").std() < 0.05
    assert linear(lambda weights: torch.optim.SGD(weights, lr=1e-5)).std() > 1
    assert linear(torch.optim.SGD, learning_rate=0.2).std() < 0.05


@pytest.mark.parametrize("optimiser", ["SGD(lr=0.01, momentum=0.9)", "NAdam(lr=0.02)"])
def test_a_resumed_optimiser_goes_on_as_if_unbroken(optimiser):
    def broken(stage, report):
        saved = []
        loop.run(stage, report, between=lambda: saved.append(stage.progress()))
        stage.members = stage._start
        return loop.run(stage, report, progress=saved[7])

    np.testing.assert_array_equal(linear(optimiser, loop.Train(broken)), linear(optimiser))


@pytest.mark.parametrize(
    ("optimiser", "message"),
    [
        ("SDG", "no optimiser 'SDG'"),
        ("SGD(rate=1)", "could not be made"),
        (torch.optim.LBFGS, "whole loss"),
        (lambda _: torch.optim.SGD(nn.Linear(2, 1).parameters()), "weights that it is passed"),
    ],
)
def test_an_optimiser_that_cannot_train_is_refused(optimiser, message):
    with pytest.raises(eb.InputError, match=message):
        linear(optimiser)


def test_a_comparison_takes_an_optimiser_only_by_name():
    assert eb.Training(optimiser=torch.optim.SGD)._spec() == eb.Training(optimiser="SGD")._spec()
    training = eb.Training(optimiser=lambda weights: torch.optim.SGD(weights))
    with pytest.raises(eb.InputError, match="cannot take an optimiser as code"):
        eb.compare(X[:100], CHANCE[:100], methods=["single", "laplace"], training=training)


def test_a_lightning_modules_own_training_is_not_ignored():
    lightning = pytest.importorskip("lightning")

    class Own(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(2, 2)

        def forward(self, x):
            return self.layer(x)

        def training_step(self, batch): ...

        def configure_optimizers(self): ...

    with pytest.raises(eb.InputError, match=r"Own\.training_step"):
        eb.fit(X, Y, net=Own())
    with pytest.raises(eb.InputError, match=r"Own\.configure_optimizers"):
        eb.fit(X, Y, net=Own, head="categorical")
    training = eb.Training(optimiser="Adam(lr=0.2)", epochs=8)
    model = eb.fit(X, Y, net=Own, head="categorical", training=training, method="single")
    assert np.abs(model.predict(X).probs[:, 1] - CHANCE).mean() < 0.02


class Spectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(0.1 * torch.randn(5, dtype=torch.cfloat))

    def forward(self, x):
        return torch.fft.irfft(torch.fft.rfft(x) * self.weight)[:, :1]


@pytest.mark.parametrize("method", ["cv_ensemble", "single"])
def test_complex_weights_train_and_are_saved(method, tmp_path):
    x = np.random.default_rng(0).normal(size=(400, 8))
    y = x[:, 1] - x[:, 3] + 0.1 * x[::-1, 0]
    x, y = np.vstack([x, -x]), np.append(y, -y)  # The network has no bias.
    training = eb.Training(epochs=30, learning_rate=0.1)
    model = eb.fit(x, y, net=Spectral, head="point", training=training, method=method)
    model.save(tmp_path / "model.errorbar")
    p = eb.load(tmp_path / "model.errorbar", net=Spectral).predict(x)
    assert np.std(p.mean - y) < 0.15
