"""Results have the shape of the targets, and any network or amount of clean data is accepted."""

import numpy as np
import pytest
import torch
from contract_cases import (
    METHODS,
    QUICK,
    barely_trained,
    data,
    every_method,
    every_network,
    quick_model,
    slow_unless,
    small,
    stateful_net,
    summary,
)
from torch import nn

import errorbar as eb

pytestmark = barely_trained


def results(p, y):
    found = [p.mean, p.std, p.aleatoric_std, p.epistemic_std, *p.interval(0.9), p.quantile(0.3)]
    return [*found, p.cdf(y), p.log_prob(y), p.sample(4, seed=0)[0]]


@every_method("regression")
@pytest.mark.parametrize("site", [slow_unless(not s, s) for s in [(), (1,), (2,)]], ids=str)
def test_every_result_has_the_shape_of_the_targets(method, site):
    x, _ = data("regression", 40)
    y = np.random.default_rng(0).normal(size=(40, *site))
    model = quick_model(method, "regression")
    if site:
        model = eb.fit(x, y, method=small(method), training=QUICK)
    for rows in (2, 1, 0):
        assert {r.shape for r in results(model.predict(x[:rows]), y[:rows])} == {(rows, *site)}


@every_network
def test_the_fewest_rows_train_with_batch_norm(method):
    x, y = data("regression", 10)
    model = eb.fit(x, y, method=small(method), net=stateful_net("regression"), training=QUICK)
    assert summary(model.predict(x)).std(axis=0).max() > 0


class Reader(nn.Module):
    """Tokens, a recurrent layer that is not batch-first, and steps between modules."""

    def __init__(self):
        super().__init__()
        self.last, self.embed = nn.Linear(6, 2), nn.Embedding(5, 4)
        self.lstm, self.mix = nn.LSTM(4, 6), nn.Linear(6, 6)

    def forward(self, x):
        return self.last(self.mix(self.lstm(self.embed(x).transpose(0, 1))[0][-1]).tanh())


class Viewer(nn.Module):
    """Convolutions, batch norm, a skip connection, and steps in place."""

    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv2d(1, 3, 3, stride=2), nn.BatchNorm2d(3), nn.ReLU(True)
        )
        self.inner, self.last = nn.Conv2d(3, 3, 3, padding=1), nn.Linear(3, 2)

    def forward(self, x):
        h = self.backbone(x)
        out = self.inner(h)
        out += h
        return self.last(out.relu_().mean((2, 3)))


@pytest.mark.slow
@every_network
@pytest.mark.parametrize("kind", ["tokens", "images"])
def test_a_frozen_start_stays_as_it_was_in_any_network(method, kind, tmp_path):
    rng = np.random.default_rng(0)
    x, make, frozen = rng.normal(size=(24, 1, 7, 7)), Viewer, "backbone"
    if kind == "tokens":
        x, make, frozen = rng.integers(5, size=(24, 4)), Reader, "embed"
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = make()
    settings = {"method": small(method), "training": eb.Training(epochs=2, freeze=frozen)}
    if (method, kind) == ("tta", "tokens"):
        with pytest.raises(eb.InputError, match="cannot alter token"):
            eb.fit(x, rng.normal(size=24), net=net, **settings)
        return
    model = eb.fit(x, rng.normal(size=24), net=net, **settings)
    for name, value in net.get_submodule(frozen).state_dict().items():
        assert torch.equal(model._predictor.members.stack.weights[f"{frozen}.{name}"], value[None])
    model.save(tmp_path / "m")
    alone = summary(eb.load(tmp_path / "m", net=make).predict(x[3:4]))
    np.testing.assert_allclose(alone, summary(model.predict(x[:5]))[3:4], atol=1e-5)


@pytest.mark.parametrize("method", [m for m, cls in METHODS.items() if cls.needs_likelihood])
@pytest.mark.parametrize("head", ["quantile", "evidential"])
def test_bayes_rule_is_not_applied_to_a_loss_that_is_no_likelihood(method, head):
    with pytest.raises(eb.InputError, match=f"cannot use the {head} head.* Use one of"):
        eb.fit(*data("regression", 20), method=eb.methods.Ensemble(base=method), head=head)


@pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (np.inf, "infinite")])
def test_a_value_that_is_not_finite_is_named_and_counted(bad, word):
    """This is checked before any method sees the data."""
    x, y = data("regression", 40)
    bad_x, bad_y = x.copy(), y.copy()
    bad_x[[3, 9], 1], bad_y[[0, 4, 5]] = bad, bad
    for make in (eb.fit, lambda x, y: eb.wrap(nn.Linear(3, 1), x, y)):
        with pytest.raises(eb.InputError, match=f"x has 2 {word} values"):
            make(bad_x, y)
        with pytest.raises(eb.InputError, match=f"y has 3 {word} values"):
            make(x, bad_y)
    with pytest.raises(eb.InputError, match=f"x has 2 {word} values"):
        quick_model("laplace", "regression").predict(bad_x)
