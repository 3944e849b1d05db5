import numpy as np
import pytest
import torch
from torch import nn

import errorbar as eb
from errorbar.nets.factory import Factory
from errorbar.nets.stack import Stack


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.norm, self.last = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2)

    def forward(self, x):
        return self.last(x + self.norm(self.inner(x)).tanh())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, 2, batch_first=True)

    def forward(self, x):
        return self.lstm(x[..., None])[0][:, -1]


def repeated():
    layer = nn.Linear(4, 4)
    return nn.Sequential(layer, nn.Tanh(), layer, nn.Linear(4, 2))


def tied():
    net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    net[2].weight = net[0].weight
    return net


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("make", "engine"),
    [
        (lambda: eb.nets.MLP(hidden=(5, 6)).build(4, 2, [0, 3]), "matmul"),
        (lambda: eb.nets.MLP(hidden=(5,), steps=3).build(4, 2, [0, 3]), "matmul"),
        (
            lambda: nn.Sequential(nn.Linear(4, 3, bias=False), nn.ReLU(True), nn.Linear(3, 2)),
            "matmul",
        ),
        (repeated, "vmap"),
        (tied, "vmap"),
        (Residual, "vmap"),
        (Recurrent, "loop"),
    ],
)
def test_a_stack_has_the_outputs_and_gradients_of_its_networks(make, engine):
    nets, x = [make() for _ in range(3)], torch.randn(3, 7, 4)
    stack = Stack.of(nets, x[0])
    assert stack.engine == engine
    names = [name for name, _ in nets[0].named_parameters()]
    weights = [stack.weights[name].requires_grad_() for name in names]
    together = stack(x, training=True)
    together.square().sum().backward()
    for member, net in enumerate(nets):
        alone = net.train()(x[member])
        alone.square().sum().backward()
        torch.testing.assert_close(together[member], alone)
        for stacked, own in zip(weights, net.parameters(), strict=True):
            torch.testing.assert_close(stacked.grad[member], own.grad)
        for name, buffer in net.named_buffers():
            torch.testing.assert_close(stack.member(member)[name], buffer)


def test_dropout_has_its_rate_and_is_off_in_prediction():
    net = nn.Sequential(nn.Linear(1, 1), nn.Dropout(0.3))
    stack, x = Stack.of([net, net], torch.ones(2, 1)), torch.ones(2, 20_000, 1)
    ratio = stack(x, training=True) / stack(x)
    assert (ratio == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert ratio.mean() == pytest.approx(1, abs=0.01)


@torch.no_grad()
def test_copies_of_a_module_start_apart_but_keep_frozen_weights():
    net = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 2))
    first, second = Factory(net, 4, 2).make(2)
    assert torch.equal(first[0].weight, net[0].weight)
    assert not torch.equal(first[1].weight, second[1].weight)


class Careless(nn.Module):
    def __init__(self, finish, outputs=1):
        super().__init__()
        self.layer, self.finish = nn.Linear(4, outputs), finish

    def forward(self, x):
        return self.finish(self.layer(x))


def fit(net, head="binary", **training):
    x = np.random.default_rng(0).normal(size=(40, 4))
    training = eb.Training(epochs=1, **training)
    return eb.fit(x, x[:, 0] > 0, net=net, head=head, method="single", training=training), x


@pytest.mark.parametrize(
    ("finish", "words"),
    [
        (lambda out: out.tanh().squeeze(), "ends in a tanh"),
        (nn.Softmax(-1), "ends in a softmax"),
        (lambda out: nn.functional.dropout(out.expand(-1, 50)).mean(1), "other outputs each time"),
    ],
)
def test_a_network_that_would_mislead_is_refused(finish, words):
    with pytest.raises(eb.InputError, match=words):
        fit(Careless(finish))


@pytest.mark.parametrize(("head", "outputs"), [("binary", 1), ("categorical", 2)])
def test_a_network_that_squeezes_predicts_one_row(head, outputs):
    model, x = fit(Careless(torch.squeeze, outputs), head)
    np.testing.assert_allclose(model.predict(x[:1]).probs, model.predict(x).probs[:1], rtol=1e-5)


def test_a_failure_inside_the_network_is_explained():
    with pytest.raises(eb.InputError, match=r"net failed on a batch of shape \(1, 4\)"):
        fit(Careless(nn.BatchNorm1d(1)), batch_size=1)
