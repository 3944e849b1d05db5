"""Running the fixed start of a network once must never change a result."""

import random

import numpy as np
import pytest
import torch
from known_answers import built, tensor
from numpy.testing import assert_allclose
from torch import nn
from torch.utils.data import Dataset

import errorbar as eb
from errorbar.nets.stack import Stack

X = tensor(np.random.default_rng(0).normal(size=(20, 4)))


class Net(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.a, self.b, self.c, self.last = (nn.Linear(4, 4) for _ in range(4))
        self.lstm, self.relu, self.run = nn.LSTM(1, 4), nn.ReLU(inplace=True), forward
        self.block = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)

    def forward(self, x):
        return self.run(self, x)


def in_place(self, x):
    h = self.relu(self.a(x))
    h += self.b(h)
    h += self.c(h)
    return self.last(h.mul_(2))


# Each forward, and how many numbers of an example the rest needs, if a shortcut can be had.
FORWARDS = {
    "functions between": (lambda s, x: s.last(s.b(s.a(x).tanh()).sin()), 4),
    "in place": (in_place, 12),
    "skips": (lambda s, x: s.last(s.b(h := s.a(x))) * h + x, 12),
    "used again later": (lambda s, x: s.a(s.last(s.b(s.a(x)))), 4),
    "tuples, time first": (lambda s, x: s.last(s.lstm(x.T[..., None])[1][0][0]), 4),
    "transformer": (lambda s, x: s.last(s.block(s.a(x)[:, None].repeat(1, 3, 1)).mean(1)), 12),
    "weight used directly": (lambda s, x: s.c(s.a(x) @ s.last.weight) + s.last.bias, 4),
    "nothing before": (lambda s, x: s.a(s.last(x)), None),
    "branch on data": (lambda s, x: s.last(s.a(x) if x.abs().max() < 50 else s.b(x)), None),
    "mask on data": (lambda s, x: s.last(torch.where(x > 50, x, s.a(x))), None),
}


@pytest.mark.parametrize("kind", FORWARDS)
def test_members_that_share_a_start_give_what_plain_passes_give(kind):
    forward, size = FORWARDS[kind]
    net, x = built(lambda: Net(forward)).eval(), torch.cat([X, 100 * X[:2]])
    lasts = built(lambda: torch.randn(3, 4, 4))
    stack = Stack.of([net], X[:2]).updated({"last.weight": lasts})
    rest, features = stack.after_start(x)
    assert (None if rest is stack else features.shape[1]) == size
    for found, weight in zip(rest(features[None]), lasts, strict=True):
        net.last.weight.data = weight
        torch.testing.assert_close(found, net(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("source", ["torch", "numpy", "now and then"])
def test_noise_in_training_is_not_frozen_with_the_weights_before_it(source):
    rng = np.random.default_rng(0)

    class Noise(nn.Module):
        def forward(self, x):
            if source == "now and then":
                return x + (self.training and random.random() < 1e-6)
            noise = torch.randn_like(x) if source == "torch" else tensor(rng.normal(size=x.shape))
            return x + noise * self.training

    net = nn.Sequential(Noise(), nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 2))
    stack = Stack.of([net], X[:2])
    assert stack.after_start(X, stack.network.changing, training=True)[0] is stack


class Counting(nn.Module):
    seen = 0

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Tanh())

    def forward(self, x):
        Counting.seen += len(x)
        return self.layers(x)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone, self.drop, self.fc = Counting(), nn.Dropout(0.1), nn.Linear(8, 2)

    def forward(self, x):
        return self.fc(self.drop(self.backbone(x[:, 0]).flatten(1)))


MANY = np.random.default_rng(0).normal(size=(2000, 1, 4))
FROZEN = eb.Training(epochs=5, freeze=True)


@pytest.mark.filterwarnings("ignore:.*predicts worse than")
@pytest.mark.parametrize("method", ["ensemble", "mc_dropout", "vi", "swag", "masksembles", "vbll"])
def test_a_frozen_backbone_runs_once_for_each_stage_and_once_for_each_prediction(method):
    settings = {"masksembles": eb.methods.Masksembles(before="fc")}
    settings["mc_dropout"] = eb.methods.MCDropout(modules="drop")
    Counting.seen, net = 0, built(Classifier)
    model = eb.fit(
        MANY, MANY[:, 0, 0] > 0, net=net, method=settings.get(method, method), training=FROZEN
    )
    assert Counting.seen < 4.5 * len(MANY)  # Without the shortcut it is 5 times for each stage.
    Counting.seen = 0
    model.predict(MANY)
    assert Counting.seen < 1.05 * len(MANY)


def test_training_on_stored_features_gives_the_weights_of_plain_training(monkeypatch):
    def weights():
        model = eb.fit(
            MANY[:200], MANY[:200, 0, 0], net=built(Classifier), method="single", training=training
        )
        return model._predictor.members.stack.weights["fc.weight"]

    training = FROZEN.model_copy(update={"learning_rate": 0.01})
    quick = weights()
    monkeypatch.setattr(Stack, "after_start", lambda self, x, *_, **__: (self, x))
    assert_allclose(quick, weights(), atol=1e-5)


def test_augmented_inputs_are_read_anew_in_each_epoch():
    """Noise on the input shrinks the best slope from 1 to a half."""

    class Jittered(Dataset):
        reads = 0

        def __len__(self):
            return 200

        def __getitem__(self, row):
            Jittered.reads += 1
            return tensor(MANY[row, :, :1]) + torch.randn(1, 1), MANY[row, 0, 0]

    net = nn.Sequential(nn.Flatten(), nn.Linear(1, 1), nn.Linear(1, 1))
    nn.init.ones_(net[1].weight)
    training = eb.Training(epochs=80, learning_rate=0.02, freeze=True, early_stopping=False)
    model = eb.fit(Jittered(), net=net, head="point", method="single", training=training)
    assert Jittered.reads > 80 * 180
    variance = MANY[:200, 0, 0].var()
    slope = np.diff(model.predict([[[0.0]], [[1.0]]]).mean)[0]
    assert slope == pytest.approx(variance / (variance + 1), abs=0.05)


def test_a_wrong_module_name_gets_the_nearest_right_one():
    with pytest.raises(eb.InputError, match=r"no module 'backbne'. Did you mean 'backbone'"):
        eb.fit(MANY, MANY[:, 0, 0], net=Classifier, training=eb.Training(freeze="backbne"))
