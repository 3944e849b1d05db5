"""A network that was trained with class weights or resampling gets the true probabilities back."""

import numpy as np
import pytest
import torch
from scipy import special
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

import errorbar as eb
from errorbar.calibrators.held_out.class_bias import class_bias
from errorbar.calibrators.held_out.evidence import HeldOut
from errorbar.prediction.draws import ClassDraws

BASE = np.array([0, -2.0, -3.0])


def with_bias(bias, layer=nn.Linear, **settings):
    """Weights w for the classes add log w to the logits that minimise the loss."""
    net = layer(len(bias), len(bias), **settings)
    net.weight.data = 1.5 * torch.eye(len(bias)).view_as(net.weight)
    net.bias.data = torch.tensor(bias).float()
    return net


def rows(*shape, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(*shape, 3)).astype(np.float32)
    return x, (1.5 * x + BASE + rng.gumbel(size=x.shape)).argmax(-1)


@pytest.mark.parametrize("held_out", [rows(1500, seed=1), None])
@pytest.mark.parametrize("method", ["single", "laplace"])
def test_balanced_training_is_undone_and_saved(method, held_out, tmp_path):
    new = rows(500, seed=2)[0]
    with pytest.warns(eb.ErrorbarWarning, match=r"gives 2 3\d.\d% on average, but .* of 1?\d.\d%"):
        model = eb.wrap(with_bias([0, 0, 0]), *rows(1500), held_out=held_out, method=method)
    probs = model.predict(new).probs
    assert np.abs(probs - special.softmax(1.5 * new + BASE, axis=1)).mean() < 0.015
    model.save(tmp_path / "m.errorbar")
    again = eb.load(tmp_path / "m.errorbar", net=with_bias([0, 0, 0]))
    np.testing.assert_allclose(again.predict(new).probs, probs, atol=1e-6)


def test_it_is_undone_when_copies_are_retrained():
    (x, y), (new, truth) = rows(600), rows(4000, seed=2)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 3))
    optimiser = torch.optim.Adam(net.parameters(), 0.02)
    loss = nn.CrossEntropyLoss(1 / torch.tensor(y).bincount())
    for _ in range(60):
        optimiser.zero_grad()
        loss(net(torch.tensor(x)), torch.tensor(y)).backward()
        optimiser.step()
    with pytest.warns(eb.ErrorbarWarning, match="Class weights and resampling"):
        model = eb.wrap(net, x, y)
    assert "copies trained again" in str(model)
    p, ideal = model.predict(new), eb.Categorical(logits=1.5 * new + BASE)
    np.testing.assert_allclose(p.probs.mean(0), np.bincount(truth) / 4000, atol=0.03)
    assert eb.evaluate(p, truth)["nll"].value < eb.evaluate(ideal, truth)["nll"].value + 0.04


@pytest.mark.parametrize("labels", [1, 3])
def test_a_pos_weight_is_undone(labels):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, labels)).astype(np.float32)
    true = special.expit(1.5 * x - 3)
    y = (rng.random(x.shape) < true).astype(int).squeeze()
    with pytest.warns(eb.ErrorbarWarning, match="Class weights"):
        model = eb.wrap(with_bias([-0.5] * labels), x[:500], y[:500], held_out=(x[500:], y[500:]))
    assert np.abs(model.predict(x).probs[:, -labels:] - true).mean() < 0.012


def test_it_is_undone_for_pixels():
    x, y = rows(60, 12, 12)
    images, net = x.transpose(0, 3, 1, 2), with_bias([0, 0, 0], nn.Conv2d, kernel_size=1)
    with pytest.warns(eb.ErrorbarWarning, match="Class weights"):
        model = eb.wrap(
            net, images[:20], y[:20], held_out=(images[20:], y[20:]), task="segmentation"
        )
    true = special.softmax(1.5 * x + BASE, axis=-1)
    assert np.abs(model.predict(images).probs - true).mean() < 0.02


def test_the_loader_that_resampled_is_taken():
    (x, y), held_out = map(torch.tensor, rows(600)), rows(900, seed=1)
    sampler = WeightedRandomSampler((1 / y.bincount())[y], 600)
    loader = DataLoader(TensorDataset(x, y), 64, sampler=sampler)
    with pytest.warns(eb.ErrorbarWarning, match="resampling"):
        models = [eb.wrap(with_bias([0, 0, 0]), d, held_out=held_out) for d in (loader, (x, y))]
    np.testing.assert_allclose(*(model.predict(x).probs for model in models))


@pytest.mark.parametrize(("classes", "n"), [(2, 30), (2, 1000), (10, 200), (200, 600)])
def test_a_network_that_is_only_too_sure_is_seldom_given_a_bias(classes, n):
    rng, found = np.random.default_rng(0), 0
    for _ in range(40):
        logits = 3 * rng.normal(size=(n, classes)) + rng.normal(size=classes)
        y = (logits + rng.gumbel(size=logits.shape)).argmax(1)
        found += class_bias(HeldOut(ClassDraws(2 * logits[None], True), y * 1.0), y) is not None
    assert found <= 1


def test_a_sample_of_some_classes_does_not_count_against_the_others():
    x, y = rows(4000)
    some = y != 1
    held = HeldOut(ClassDraws((1.5 * x + BASE)[None, some], True), y[some] * 1.0)
    assert class_bias(held, y[some]) is None
    assert class_bias(held, y)[1] < -2


def test_a_bias_so_large_that_a_temperature_would_flatten_it():
    rng = np.random.default_rng(0)
    logits = 3 * rng.normal(size=(150, 3))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    bias = class_bias(HeldOut(ClassDraws(logits[None] + [12, 0, 0], True), y * 1.0), y)
    assert bias[1:].mean() - bias[0] == pytest.approx(12, abs=2)
