import numpy as np
import pytest
import torch
from contract_cases import QUICK, data, summary
from known_answers import NOISE, built, conjugate, linear_net, tensor, training_rows
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from torch import nn

import errorbar as eb
from errorbar.data.folds import Units
from errorbar.methods import (
    SWAG,
    TTA,
    Bagging,
    BatchEnsemble,
    Ensemble,
    Laplace,
    Masksembles,
    Rank1,
    Snapshot,
)
from errorbar.methods.bagging import resample
from errorbar.methods.masksembles import make_masks

RAW = {"head": eb.heads.Point(noise=NOISE), "calibrate": False}


def test_trained_networks_give_their_exact_mixture():
    known, slopes = conjugate(), np.array([0.5, 1.0, 3.0])
    nets = [linear_net(np.array([slope, 0, 0])) for slope in slopes]
    p = eb.wrap(nets, known.x, known.y, check=False, **RAW).predict([[2.0, 0.0]])
    assert p.cdf([1.5])[0] == pytest.approx(stats.norm.cdf(1.5, 2 * slopes, NOISE).mean())
    assert p.std[0] ** 2 == pytest.approx(NOISE**2 + np.var(2 * slopes))


def test_an_ensemble_of_a_base_method_adds_the_spread_within_to_that_between():
    known, base = conjugate(), Laplace(prior_std=0.3)
    nets = [linear_net(np.add(known.mean, [0, 0, shift])) for shift in (-0.1, 0.1)]
    model = eb.wrap(nets, known.x, known.y, method=Ensemble(base=base), **RAW)
    assert_allclose(model.predict(known.new).epistemic_std, np.hypot(known.doubt, 0.1), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "base", ["vbll", SWAG(samples=3, snapshots=3), TTA(base="mc_dropout")], ids=str
)
def test_an_ensemble_of_one_is_its_base_and_one_of_two_is_saved_whole(base, tmp_path):
    x, y = data("regression", 60)
    alone, one, two = (
        eb.fit(x, y, method=method, training=QUICK)
        for method in (base, Ensemble(members=1, base=base), Ensemble(members=2, base=base))
    )
    assert_array_equal(summary(one.predict(x)), summary(alone.predict(x)))
    assert np.abs(two.predict(x).mean - one.predict(x).mean).max() > 0.01
    two.save(tmp_path / "m")
    assert_array_equal(summary(eb.load(tmp_path / "m").predict(x)), summary(two.predict(x)))


def test_bagging_a_linear_model_gives_the_sandwich_standard_error():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = x + np.abs(x) * rng.normal(size=200)
    training = eb.Training(epochs=150, batch_size=200, learning_rate=0.1, early_stopping=False)
    model = eb.fit(
        x,
        y,
        net=lambda: nn.Linear(1, 1),
        head="point",
        method=Bagging(members=200),
        calibrate=False,
        training=training,
    )
    design = np.c_[x, np.ones(200)]
    influence = np.linalg.pinv(design) * (y - design @ np.linalg.pinv(design) @ y)
    expected = np.linalg.norm([2, 1] @ influence)  # 1.6 times what constant noise would give.
    assert model.predict([2.0]).epistemic_std[0] == pytest.approx(expected, rel=0.2)


def test_bagging_draws_groups_whole_and_holds_out_the_rest():
    units = Units(np.arange(300) % 100)
    train, held_out = resample(units, np.random.default_rng(0))
    times = np.bincount(train, minlength=300).reshape(3, 100)
    assert (times == times[0]).all()
    assert_array_equal(held_out, np.flatnonzero(times == 0))
    assert len(train) == 300


def test_snapshots_are_those_of_torchs_adam_with_restarts():
    known = conjugate()
    x, net = known.x[:, None], built(lambda: nn.Sequential(nn.Flatten(), nn.Linear(2, 1)))
    training = eb.Training(epochs=30, learning_rate=0.02, weight_decay=0, early_stopping=False)
    model = eb.fit(
        x,
        known.y,
        net=net,
        head=eb.heads.Point(noise=1),
        method=Snapshot(cycles=3),
        training=training,
        calibrate=False,
    )

    rows = training_rows(40)
    y = torch.from_numpy(model._predictor.record.targets.encode(known.y[rows]))
    for cycle in range(3):
        adam = torch.optim.Adam(net.parameters(), betas=(0.9, 0.95))
        for step in range(10):
            adam.param_groups[0]["lr"] = 0.01 * (1 + np.cos(np.pi * step / 10))
            adam.zero_grad()
            (net(tensor(x[rows])) - y).square().mean().backward()
            adam.step()
        assert_allclose(
            model._predictor.members.stack.weights["1.weight"][cycle],
            net[1].weight.detach(),
            atol=1e-4,
        )


def convolutional():
    return nn.Sequential(nn.Conv1d(2, 4, 2), nn.Tanh(), nn.Flatten(), nn.Linear(8, 3))


def sequences():
    return tensor(np.random.default_rng(0).normal(size=(30, 2, 3))), np.arange(30) % 3


def test_batch_ensemble_is_the_papers_scaling_of_inputs_and_outputs():
    x, y = sequences()
    model = eb.fit(
        x,
        y,
        calibrate=False,
        net=convolutional,
        task="classification",
        method=BatchEnsemble(members=3),
        training=QUICK,
    )
    weights, extras, each = (
        model._predictor.members.stack.member(0),
        model._predictor.members.extras,
        [],
    )
    for m in range(3):
        s, r = (extras[f"{side}.net.0.weight"][0, m, :, None] for side in ("columns", "rows"))
        bias = weights["0.bias"] + extras["shifts.net.0.bias"][0, m]
        h = (torch.conv1d(x * s, weights["0.weight"]) * r + bias[:, None]).tanh().flatten(1)
        s, r = (extras[f"{side}.net.3.weight"][0, m] for side in ("columns", "rows"))
        each.append(
            (h * s) @ weights["3.weight"].T * r
            + weights["3.bias"]
            + extras["shifts.net.3.bias"][0, m]
        )
    assert_allclose(model.predict(x).probs, torch.stack(each).softmax(-1).mean(0), atol=1e-6)
    assert extras["shifts.net.3.bias"].std(1).min() > 0


def test_masksembles_is_the_mixture_over_its_masks():
    x, y = sequences()
    model = eb.fit(
        x,
        y,
        net=convolutional,
        task="classification",
        method=Masksembles(),
        training=QUICK,
        calibrate=False,
    )
    net, masks = convolutional(), model._predictor.members.extras["masks.net.3.weight"][0]
    net.load_state_dict(model._predictor.members.stack.member(0))
    expected = net[3](net[:3](x) * masks[:, None]).softmax(-1).mean(0)
    assert_allclose(model.predict(x).probs, expected.detach(), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [BatchEnsemble(), Masksembles(), Rank1(prior_std=1e-3, samples=1)],
    ids=lambda method: method.name,
)
def test_members_that_share_weights_normalise_with_their_own_statistics(method):
    def normalising():
        layers = [nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Softplus(), nn.Linear(8, 6)]
        return nn.Sequential(*layers, nn.BatchNorm1d(6), nn.Linear(6, 2))

    x = tensor(np.random.default_rng(0).normal(size=(1000, 3)))
    training = eb.Training(epochs=60, batch_size=200, learning_rate=1e-4, early_stopping=False)
    settings = {"task": "classification", "method": method, "training": training}
    model = eb.fit(x, (x[:, 0] > 0).long(), net=normalising, calibrate=False, **settings)
    draws = model._predictor.posterior
    for member in range(4):
        net = normalising().eval()
        net.load_state_dict(model._predictor.members.updated(draws.one(member)).stack.member(0))
        with torch.no_grad():
            standard = (net[:5](x) - net[4].bias) / net[4].weight
        assert_allclose(standard.mean(0), 0, atol=0.15)
        assert_allclose(standard.std(0), 1, atol=0.15)


@pytest.mark.parametrize("scale", [1, 2, 6])
def test_masks_overlap_as_the_paper_says(scale):
    masks = make_masks(4000, 8, scale, np.random.default_rng(0))
    assert masks.any(0).all()
    assert len(set(masks.sum(1))) == 1
    union = (masks[0] | masks[1:]).sum(1).mean()
    assert (masks[0] & masks[1:]).sum(1).mean() / union == pytest.approx(
        1 / (2 * scale - 1), rel=0.15
    )


@pytest.mark.parametrize(
    ("transform", "copies"),
    [
        ("flip", lambda x: [x[..., ::-1]]),
        ("vertical_flip", lambda x: [x[..., ::-1, :]]),
        ("rotate", lambda x: [np.rot90(x, k, (2, 3)) for k in (1, 2, 3)]),
        (
            "shift",
            lambda x: [
                np.pad(x, [(0, 0)] * 2 + [(1, 1)] * 2, "edge")[..., i : i + 4, j : j + 4]
                for i, j in [(0, 1), (2, 1), (1, 0), (1, 2)]
            ],
        ),
    ],
)
def test_tta_is_the_mixture_over_the_copies(transform, copies):
    x = np.random.default_rng(0).normal(size=(20, 1, 4, 4))
    net = built(lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, 3)))
    p = eb.wrap(
        net, x, np.arange(20) % 3, method=TTA(transforms=[transform]), calibrate=False
    ).predict(x)
    expected = torch.stack([net(tensor(c.copy())).softmax(1) for c in [x, *copies(x)]]).mean(0)
    assert_allclose(p.probs, expected.detach(), atol=1e-6)


def test_tta_keeps_only_the_flips_that_the_task_allows():
    x, net = np.random.default_rng(0).normal(size=(200, 1, 4, 4)), nn.Linear(16, 1)
    net.weight.data, net.bias.data = (
        tensor([[1.0] * 8 + [-1.0] * 8]),
        torch.zeros(1),
    )  # Top less bottom.
    y = x[:, 0, :2].sum((1, 2)) > x[:, 0, 2:].sum((1, 2))
    with pytest.warns(eb.ErrorbarWarning, match="tta predicts worse"):
        eb.wrap(nn.Sequential(nn.Flatten(), net), x, y, method=TTA(transforms=["vertical_flip"]))
    model = eb.wrap(nn.Sequential(nn.Flatten(), net), x, y, method="tta")
    assert model.diagnostics["transforms"] == ["flip"]


def test_tta_noise_spreads_a_linear_model_by_its_slope():
    known = conjugate()
    p = known.wrap(TTA(noise=0.1), start=np.array([2.0, -1.0, 0.0])).predict(known.new)
    expected = 0.1 * np.linalg.norm([2, -1] * known.x.std(0, ddof=1)) * np.sqrt(8 / 9)
    assert_allclose(p.epistemic_std, expected, rtol=1e-4)
