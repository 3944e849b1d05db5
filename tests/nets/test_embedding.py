import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import errorbar as eb
from errorbar.nets.embedding import NumericalEmbedding, ranks_of

BRIEF = eb.Training(epochs=1)


def layer(noise=0.0, seed=0):
    torch.manual_seed(seed)
    return NumericalEmbedding(3, [0, 2], cosines=2, steps=8, sparsity=0.1, jitter=noise)


def test_it_gives_gated_inputs_then_cosines_then_steps():
    made, x = layer().double(), 30 * np.random.default_rng(0).normal(size=(50, 3))
    for weight in made.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    w = {name: value.numpy() for name, value in made.state_dict().items()}
    turns = w["frequency"] * (w["gate"] * x)[:, [0, 2] * 2]
    angle = w["slope"] * np.exp(3 * w["sharpness"]) * (x[:, [0, 2] * 8] - w["centre"])
    expected = [
        w["gate"] * x,
        w["amplitude"] * np.cos(2 * np.pi * turns + w["phase"]),
        w["height"] * np.tanh(angle + 3 * w["shift"]),
    ]
    np.testing.assert_allclose(made(torch.tensor(x)).detach(), np.hstack(expected), atol=1e-10)
    assert torch.autograd.gradcheck(made, torch.tensor(x[:3], requires_grad=True))


def test_only_training_adds_noise_and_only_to_cosines_and_steps():
    made, x = layer(noise=0.3), torch.randn(4000, 3)
    added = (made.train()(x) - made.eval()(x)).detach()
    assert not added[:, :3].any()
    np.testing.assert_allclose(added[:, 3:].std(0), 0.3, rtol=0.05)
    np.testing.assert_allclose(added.mean(0), 0, atol=0.02)


def test_steps_are_spread_over_the_quantiles_and_hold_no_training_value():
    x = np.random.default_rng(0).exponential(size=(2000, 2)).astype(np.float32)
    centres = []
    for seed in range(20):
        (made := layer(seed=seed)).place_steps([ranks_of(column) for column in x.T.astype(float)])
        centres.append(made.centre.numpy())
    assert not np.isin(centres, x).any()
    shares = 0.8 * stats.expon.cdf(centres) + 0.2 * np.array(centres) / x.max()
    assert stats.kstest(shares.ravel(), "uniform").statistic < 0.05


@given(st.lists(st.floats(-30, 30, width=32), min_size=1, max_size=12))
def test_steps_lie_within_any_column(values):
    (made := layer()).place_steps([ranks_of(np.array(values))] * 2)
    assert min(values) <= made.centre.min() <= made.centre.max() <= max(values)
    assert (made.slope.isfinite() & (made.slope > 0)).all()


@pytest.mark.filterwarnings("ignore::errorbar.ErrorbarWarning")
@pytest.mark.parametrize(
    ("columns", "classes", "settings", "chosen"),
    [
        (2, False, {}, {"steps": 8}),
        (2, True, {}, {"steps": 8, "jitter": 0.3}),
        (65, True, {}, {}),
        (2, True, {"method": "single"}, {}),
        (2, True, {"method": "single", "net": eb.nets.MLP(steps=2)}, {"steps": 2, "jitter": 0.3}),
        (2, True, {"net": eb.nets.MLP(periodic=0, sparsity=0)}, {}),
        (300, False, {"net": eb.nets.MLP(steps=2)}, {"steps": 2}),
    ],
)
def test_fit_chooses_the_steps_and_the_jitter(columns, classes, settings, chosen, tmp_path):
    x = np.random.default_rng(0).normal(size=(60, columns))
    model = eb.fit(x, x[:, 0] > 0 if classes else x[:, 0], training=BRIEF, **settings)
    model.save(tmp_path / "model.errorbar")
    net = eb.load(tmp_path / "model.errorbar")._predictor.record.net
    assert {key: net[key] for key in ("steps", "jitter") if key in net} == chosen


def test_steps_without_cosines_are_refused():
    with pytest.raises(eb.InputError, match="need periodic"):
        eb.nets.MLP(periodic=0, steps=4)


@pytest.mark.slow
def test_the_default_finds_narrow_bands_in_a_skewed_column():
    rng = np.random.default_rng(0)
    x = rng.lognormal(sigma=2, size=(2400, 2))
    odd = (6 * stats.lognorm.cdf(x[:, 0], 2)).astype(int) % 2 == 1
    y = odd ^ (rng.random(len(x)) < 0.05)
    p = eb.fit(x[:400], y[:400]).predict(x[400:])
    assert -p.log_prob(y[400:]).mean() < stats.entropy([0.05, 0.95]) + 0.08
