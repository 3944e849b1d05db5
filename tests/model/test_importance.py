"""Importance finds the total effects that a formula has."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from torch import nn

import errorbar as eb


@cache
def known():
    rng, n = np.random.default_rng(0), 1500
    x = pd.DataFrame(rng.uniform(-1, 1, (n, 3)), columns=["slope", "noise", "idle"])
    x = x.assign(metal=rng.choice(["tin", "zinc"], n), on=rng.random(n) < 0.2)
    y = 6 * x.slope + 2 * (x.metal == "tin") + 5 * x.on + (1.1 + x.noise) * rng.normal(size=n)
    return eb.fit(x, y.to_numpy()), x


@pytest.mark.parametrize("given", [True, False])
def test_it_tells_what_moves_the_mean_from_what_moves_the_noise(given):
    model, x = known()
    found = model.importance(x if given else None)
    assert [*found.index[:3]] == ["slope", "on", "metal"]
    np.testing.assert_allclose(found.prediction, [12**0.5, 2, 1, 0, 0], rtol=0.12, atol=0.15)
    assert found.uncertainty["noise"] == pytest.approx(3**-0.5, rel=0.3)
    assert found.uncertainty.drop("noise").max() < 0.15
    ax = eb.plots.importance(found, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == [*found.index]


def test_the_intervals_hold_the_effect_of_a_linear_network():
    rng, net = np.random.default_rng(0), nn.Linear(2, 2)
    net.weight.data, net.bias.data = torch.tensor([[3.0, 1], [0, 2]]), torch.zeros(2)
    x = rng.normal(size=(300, 2))
    model = eb.wrap(net, x, x @ [[3, 0], [1, 2]] + rng.normal(size=x.shape), method="single")
    found = pd.concat(model.importance(rng.normal(size=(200, 2))).loc[0] for _ in range(40))
    truth = found.index.map({"column 0": 3, "column 1": 1})
    assert 0.8 < np.mean((found.prediction_lower < truth) & (truth < found.prediction_upper)) < 0.98
    with pytest.raises(eb.InputError, match=r"importance\(x\)"):
        model.importance()


def test_classes():
    x = np.random.default_rng(0).normal(size=(300, 3))
    found = eb.fit(x, x[:, 1] > 0, training=eb.Training(epochs=30)).importance()
    assert found.prediction["column 1"] == pytest.approx(0.5, abs=0.07)
    assert found.prediction[1:].max() < 0.1
