import json
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from errorbar.calibrators.held_out.corrections import fit_correction, read_correction
from errorbar.calibrators.held_out.evidence import HeldOut
from errorbar.data.targets import ClassTarget, NumberTargets, Scale
from errorbar.model.predicting.extrapolation import widen
from errorbar.prediction import (
    Laplace,
    MultivariateNormal,
    NegativeBinomial,
    Normal,
    Quantiles,
    Samples,
)
from errorbar.prediction.draws import (
    ClassDraws,
    DistributionDraws,
    NumberDraws,
    held_out_loss,
    join,
)

RNG = np.random.default_rng(0)
LOC, SCALE = RNG.normal(size=(3, 5, 2, 4)), RNG.uniform(0.5, 1, (3, 5, 2, 4))
WEIGHT = np.broadcast_to(RNG.dirichlet(np.ones(4), (3, 5, 1)), LOC.shape)
Y, LEVELS = RNG.integers(3, size=(5, 2)).astype(float), np.array([0.1, 0.5, 0.9])
AS_IS = NumberTargets(scales=(Scale(warp=None, shift=0, scale=1, floor=1e-3),) * 2, flat=False)


def laws(make):
    return DistributionDraws(tuple(map(make, LOC[..., 0], SCALE[..., 0])))


def quantiles(loc, scale):
    return Quantiles(LEVELS, loc + scale * stats.norm.ppf(LEVELS)[:, None, None])


KINDS = {
    "student": NumberDraws(LOC, SCALE, WEIGHT, df=np.full((3, 2), 5.0)),
    "joint": NumberDraws(LOC, SCALE, WEIGHT, epistemic=SCALE / 2, joint=True),
    "dirichlet": ClassDraws(LOC[:, :, 0], exclusive=True, strength=9 * SCALE[:, :, 0, 0]),
    "multilabel": ClassDraws(LOC[..., 0], exclusive=False),
    "laplace": laws(Laplace),
    "multivariate": laws(lambda loc, scale: MultivariateNormal(loc, np.ones((2, 1)), scale)),
    "counts": laws(lambda loc, scale: NegativeBinomial(np.exp(loc), scale)),
    "quantiles": laws(quantiles),
    "samples": laws(lambda loc, scale: Samples([loc - scale, loc + scale])),
}


def truth(name):
    return {"dirichlet": Y[:, 0].astype(int), "multilabel": Y % 2}.get(name, Y)


def probabilities(name):
    """Each member's probability of each example, from SciPy."""
    loc, scale, y = LOC[..., 0], SCALE[..., 0], truth(name)
    if name == "student":
        return (WEIGHT * stats.t.pdf(y[..., None], 5, LOC, SCALE)).sum(-1).prod(-1)
    if name == "joint":
        each = stats.norm.pdf(y[..., None], LOC, SCALE * 1.25**0.5)
        return (WEIGHT[:, :, 0] * each.prod(2)).sum(-1)
    if name == "dirichlet":
        return special.softmax(LOC[:, :, 0], -1)[:, np.arange(5), y]
    if name == "multilabel":
        return stats.bernoulli.pmf(y, special.expit(loc)).prod(-1)
    if name == "laplace":
        return stats.laplace.pdf(y, loc, scale).prod(-1)
    if name == "counts":
        return stats.nbinom.pmf(y, 1 / scale, 1 / (1 + scale * np.exp(loc))).prod(-1)
    pdf = stats.multivariate_normal.pdf
    return np.array(
        [[pdf(y[i], loc[m, i], 1 + np.diag(scale[m, i] ** 2)) for i in range(5)] for m in range(3)]
    )


@pytest.mark.parametrize("name", list(KINDS)[:-2])
def test_the_loss_is_that_of_the_equal_mixture(name):
    assert_allclose(held_out_loss(KINDS[name], truth(name)), -np.log(probabilities(name).mean(0)))


def test_quantiles_are_averaged_level_by_level_and_scored_by_pinball():
    average = quantiles(LOC[..., 0].mean(0), SCALE[..., 0].mean(0)).quantile(LEVELS)
    assert_allclose(AS_IS.decode(KINDS["quantiles"]).quantile(LEVELS), average)
    each = [
        np.where(q < Y, a * (Y - q), (1 - a) * (q - Y))
        for a, q in zip(LEVELS, average, strict=True)
    ]
    assert_allclose(held_out_loss(KINDS["quantiles"], Y), np.mean(each, 0).sum(1))


@pytest.mark.parametrize("name", KINDS)
def test_members_can_be_dealt_out_and_joined_again(name):
    draws, who = KINDS[name], RNG.permuted(np.tile(np.arange(3)[:, None], 5), axis=0)
    again = join([draws.of_members(who[:1]), draws.of_members(who[1:])])
    assert_allclose(again.centres, np.take_along_axis(draws.centres, who[..., None], 0))
    assert_allclose(held_out_loss(again, truth(name)), held_out_loss(draws, truth(name)))
    if name == "dirichlet":
        decode = ClassTarget(classes=(0, 1, 2, 3)).decode
        assert_allclose(decode(again).mutual_information, decode(draws).mutual_information)


def test_members_with_no_doubt_join_those_with_some():
    joined = join([NumberDraws(LOC, SCALE, WEIGHT, joint=True), KINDS["joint"]])
    assert_allclose(joined.epistemic, np.concatenate([0 * SCALE, SCALE / 2]))


@pytest.mark.parametrize("name", KINDS)
def test_widening_moves_members_apart_about_their_mean(name):
    before = KINDS[name].centres
    record = SimpleNamespace(keeps_mean=True, targets=AS_IS)
    after = widen(KINDS[name], np.ones((5, 1)), np.ones((1, before.shape[-1])), record)
    assert_allclose(after.centres.mean(0), before.mean(0), atol=1e-12)
    if name in ("counts", "quantiles"):  # Their members cannot stand apart, so each widens.
        assert (after.widths > KINDS[name].widths).all()
    else:
        assert (after.centres.var(0) > before.var(0)).all()


def test_joint_components_are_decoded_as_such():
    loc = np.broadcast_to([-1.0, 1.0], (1, 5, 2, 2))
    draws = NumberDraws(loc, np.full(loc.shape, 0.01), np.full(loc.shape, 0.5), joint=True)
    assert (AS_IS.decode(draws).sample(50, seed=0).prod(-1) > 0).all()


@pytest.mark.parametrize("name", KINDS)
def test_a_correction_survives_json(name):
    correction = fit_correction(HeldOut(KINDS[name], truth(name), members=15, floor=1e-3))
    assert read_correction(json.loads(json.dumps(correction.model_dump(mode="json")))) == correction


@pytest.mark.parametrize("make", [Normal, Laplace, quantiles])
def test_each_target_gets_its_true_factor(make):
    rng, shape = np.random.default_rng(0), (4000, 2)
    y = [3, 0.5] * (rng.laplace if make is Laplace else rng.normal)(size=shape)
    held_out = DistributionDraws((make(np.zeros(shape), 1.0),) * 3)
    correction = fit_correction(HeldOut(held_out, y, members=15))
    assert_allclose(correction.factor, [3, 0.5], rtol=0.06)  # Over three standard errors.


@pytest.mark.parametrize("make", [Normal, quantiles])
def test_three_members_calibrate_fifteen(make):
    """Members scatter about the truth. Ignoring that three err more would cover 82%."""
    rng = np.random.default_rng(0)
    y, centres = rng.normal(size=(8000, 1)), rng.normal(0, 0.6, (15, 8000, 1))
    whole = DistributionDraws(tuple(make(centre, 2.0) for centre in centres))
    correction = fit_correction(HeldOut(DistributionDraws(whole.laws[:3]), y, members=15))
    lower, upper = correction(whole).combined().interval(0.8)
    assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.8, abs=0.012)


def test_exact_answers_do_not_shrink_a_law_below_the_floor():
    exact = DistributionDraws((Normal(np.zeros((100, 1)), 0.5),) * 3)
    correction = fit_correction(HeldOut(exact, np.zeros((100, 1)), members=15, floor=0.29))
    assert_allclose(correction(exact).combined().std, 0.29, rtol=0.02)
