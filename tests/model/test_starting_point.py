"""A trained network is where `fit` starts. A new one gets its inputs scaled, sequences too."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import errorbar as eb
from errorbar.model.fitting.starting_point import _is_structured
from errorbar.model.model import predictor_of

STILL = eb.Training(epochs=1, learning_rate=1e-7)
pytestmark = pytest.mark.filterwarnings("ignore::errorbar._errors.ErrorbarWarning")


def mlp(inputs, outputs, width=32):
    layers = nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()
    return nn.Sequential(*layers, nn.Linear(width, outputs))


def trained(x, y, outputs, loss, steps=400, width=32):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = mlp(x.shape[1], outputs, width)
    optimiser, x, y = torch.optim.Adam(net.parameters(), 0.01), torch.tensor(x), torch.tensor(y)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(net(x).squeeze(1), y).backward()
        optimiser.step()
    return net


def rows(n, seed, std=0.3):
    """Neither the inputs nor the target are in standard units."""
    rng = np.random.default_rng(seed)
    x = rng.normal(1, 0.4, size=(n, 4)).astype(np.float32)
    return x, (5 + 6 * (x[:, 0] - x[:, 1]) + std * rng.normal(size=n)).astype(np.float32)


def outputs(net, x):
    return net(torch.tensor(x)).detach().numpy()


@pytest.fixture(scope="module")
def regressor():
    return trained(*rows(2000, 0), 1, nn.functional.mse_loss)


@pytest.mark.parametrize("method", ["cv_ensemble", "ensemble", "single", "laplace"])
@pytest.mark.parametrize("form", ["module", "function", "table"])
def test_a_trained_regressor_starts_in_its_own_units(regressor, method, form, tmp_path):
    (x, y), held_out, (new, _) = rows(40, 1), rows(40, 2), rows(200, 3)
    net = (lambda: copy.deepcopy(regressor)) if form == "function" else regressor
    read = (lambda x: pd.DataFrame(x, columns=[*"abcd"])) if form == "table" else np.asarray
    held_out = read(held_out[0]), held_out[1]
    options = {"head": "point", "method": method, "training": STILL}
    eb.fit(read(x), y, net=net, held_out=held_out, **options).save(tmp_path / "model.errorbar")
    model = eb.load(tmp_path / "model.errorbar")
    p = model.predict(read(new))
    assert np.abs(p.mean - outputs(regressor, new)[:, 0]).mean() < 0.15  # The target's std is 3.4.
    assert (p.epistemic_std > 0).all() == (method != "single")
    assert "far above" in model.predict(read(new + 50)).flags[0]


def test_a_network_of_standardised_data_gets_them_so():
    x, y = rows(2000, 0)
    net = trained((x - 1) / 0.4, (y - y.mean()) / y.std(), 1, nn.functional.mse_loss)
    model = eb.fit(x, 1000 * y, net=net, head="point", training=STILL, calibrate=False)
    assert np.std(model.predict(x).mean / 1000 - y) < 0.5


def test_a_trained_classifier_keeps_its_accuracy_on_few_rows():
    (x, y), (new, truth) = rows(1000, 0), rows(1000, 1)
    net = trained(x, np.digitize(y, [3, 7]), 3, nn.functional.cross_entropy)
    own = np.mean(outputs(net, new).argmax(1) == np.digitize(truth, [3, 7]))
    p = eb.fit(x[:30], np.digitize(y[:30], [3, 7]), net=net, task="classification").predict(new)
    assert np.mean(p.label == np.digitize(truth, [3, 7])) > own - 0.03 > 0.85


@pytest.mark.parametrize("method", ["cv_ensemble", "single"])
def test_rows_that_it_has_memorised_do_not_narrow_its_error_bars(method):
    x, y = rows(120, 0, std=2)
    net = trained(x, y, 1, nn.functional.mse_loss, steps=1500)
    assert np.std(outputs(net, x)[:, 0] - y) < 0.7
    model = eb.fit(x, y, net=net, head="point", method=method)
    # Draws of so few rows give 0.81 to 0.93. Calibrating on them as they are gives 0.06 to 0.22.
    assert model.evaluate(*rows(3000, 1, std=2))["coverage"].value > 0.75
    assert "may have been trained on these rows" in model.caveats[0]


def test_one_too_large_to_train_again_needs_held_out_rows(regressor, monkeypatch):
    monkeypatch.setattr("errorbar.model.fitting.retrained_copies._MOST_WEIGHTS", 100)
    with pytest.raises(eb.InputError, match=r"predicts these examples already.*held_out="):
        eb.fit(*rows(100, 0), net=regressor, head="point")


def weights_of(model):
    return predictor_of(model).members.stack.weights


def test_a_trained_body_is_kept_under_a_new_last_layer():
    x, y = rows(500, 0)
    net = trained(x, y, 1, nn.functional.mse_loss, width=64)
    net[4] = nn.Linear(64, 2)
    found = weights_of(eb.fit(x, x[:, 2] > 1, net=net, training=STILL))
    assert (found["2.weight"] - net[2].weight).std() < 0.03 * net[2].weight.std()
    assert found["4.weight"].std(0).mean() > 0.8 * net[4].weight.std()


@pytest.mark.parametrize("init", [None, nn.init.kaiming_normal_, nn.init.orthogonal_])
def test_a_new_module_still_gives_members_their_own_weights(init):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        nets = [mlp(4, 2, width) for width in (8, 16, 64, 300) for _ in range(10)]
        for layer in (layer for net in nets for layer in net[::2] if init):
            init(layer.weight)
    assert not any(map(_is_structured, nets))
    model = eb.fit(*rows(100, 0), net=nets[20], training=STILL)
    found = weights_of(model)["2.weight"]
    assert found.std(0).mean() > 0.9 * found.std()
    assert predictor_of(model).record.inputs.scaled


class Recurrent(nn.Module):
    def __init__(self, first=False):
        super().__init__()
        self.gru, self.last, self.first = nn.GRU(2, 8, batch_first=True), nn.Linear(8, 2), first

    def forward(self, x):
        return self.last(self.gru(x.mT if self.first else x)[0][:, -1])


def test_sequences_that_are_prepared_keep_their_padding():
    x = np.random.default_rng(0).normal(size=(60, 5, 2)) * (np.arange(5) < 3)[:, None]
    model = eb.fit(x, x[:, 0, 0], net=Recurrent, method="single", training=STILL)
    np.testing.assert_array_equal(predictor_of(model).record.inputs.transform(x), x.astype("f"))
    assert "far above" in model.predict(x + 50).flags[0]


@pytest.mark.parametrize("first", [False, True])
def test_sequences_are_scaled_and_flagged_by_channel(first, tmp_path):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(700, 5, 2))
    y = z[:, -1, 0] + z[:, -2, 1] + 0.2 * rng.normal(size=700)
    x = z * [200, 0.01] + [1000, 0]
    odd = x[:3].copy()
    odd[1, 2, 1] = 1  # It is well within the range of the other channel's scale.
    x, odd = (one.swapaxes(1, 2) if first else one for one in (x, odd))
    options = {"net": Recurrent(first), "method": "single", "training": eb.Training(epochs=40)}
    eb.fit(x[:500], y[:500], **options).save(tmp_path / "model.errorbar")
    model = eb.load(tmp_path / "model.errorbar", net=Recurrent(first))
    assert model.evaluate(x[500:], y[500:])["rmse"].value < 0.3
    assert [*model.predict(odd).flags] == ["", "far above the training range of channel 1", ""]


@pytest.mark.parametrize("names", [["low", "medium", "high"], ["a", "c", "b"], ["yes", "no"]])
def test_a_classifier_keeps_its_skill_whatever_the_order_of_its_classes(names):
    x, amounts = rows(900, 0, std=0.05)
    y, outputs = np.digitize(amounts, [4, 6][: len(names) - 1]), 3 if len(names) == 3 else 1
    loss = nn.CrossEntropyLoss() if outputs == 3 else nn.BCEWithLogitsLoss()
    net = trained(x[:500], y[:500] if outputs == 3 else y[:500] * np.float32(1), outputs, loss)
    before, labels = copy.deepcopy(net.state_dict()), np.array(names)[y]
    own = {"net": net, "training": STILL, "head": None if outputs == 3 else "binary"}
    model = eb.fit(x[:500], labels[:500], held_out=(x[500:700], labels[500:700]), **own)
    p = model.predict(x[700:])
    assert list(p.classes) == sorted(names)
    assert np.mean(p.label == labels[700:]) > 0.95
    assert f"stood for {names[0]!r}" in str(model)
    assert all(value.equal(before[name]) for name, value in net.state_dict().items())
