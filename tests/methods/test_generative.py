"""Methods whose draws are whole maps, on images whose ambiguity is known."""

from itertools import product

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from torch import nn
from torch.distributions import Normal, kl_divergence

import errorbar as eb
from errorbar.inference.latent import LatentBound, as_channels
from errorbar.inference.noise_field import noise_field
from errorbar.methods import VAE, Ensemble, ProbUNet
from errorbar.model.predicting.modes import Modes
from errorbar.nets.surgery.codes import CodePrior, quantise
from errorbar.nets.surgery.latent import WIDTH, Grid, normal_draw, normal_kl
from errorbar.prediction.draws import NumberDraws

SIDE = 8
BLOBS = np.s_[..., :4, :4], np.s_[..., 4:, 4:]
QUICK = eb.Training(epochs=2)


def pointwise(bands, outputs):
    return nn.Sequential(nn.Conv2d(bands, 4, 1), nn.Tanh(), nn.Conv2d(4, outputs, 1))


def blobs(chances, images=200, task="segmentation"):
    """Every image shows the blobs, but each is in the target only by its own chance."""
    rng = np.random.default_rng(0)
    x, y = 0.001 * rng.normal(size=(images, SIDE, SIDE)), np.zeros((images, SIDE, SIDE), int)
    for blob, chance in zip(BLOBS, chances, strict=False):
        x[blob] += 1
        y[blob] = (rng.permutation(images) < chance * images)[:, None, None]
    return x, y if task == "segmentation" else y + 0.1 * rng.normal(size=y.shape)


def fit(x, y, method, training=None, **more):
    task = "segmentation" if y.dtype == int else "pixel_regression"
    training = training or eb.Training(epochs=20, batch_size=16)
    return eb.fit(x, y, task=task, method=method, training=training, **{"net": pointwise} | more)


def shares(model, x, number):
    """The share of each blob's pixels that each draw has, `(draw, blob)`."""
    draws = next(model.draws(x[:1])) > 0.5
    return np.stack([draws[blob].mean((1, 2)) for blob in BLOBS[:number]], axis=1)


@pytest.mark.slow
def test_a_blob_is_drawn_whole_and_about_as_often_as_it_is_labelled():
    x, y = blobs([0.3], images=300)
    y[:200][np.random.default_rng(1).permutation(200) < 150, :4] = -1
    model = fit(x, y, ProbUNet(samples=100), eb.Training(epochs=15, batch_size=16))
    share = shares(model, x, 1)
    assert np.mean((share == 0) | (share == 1)) > 0.9
    # A normal latent has mass between the modes, which the bound hardly settles. Reading the
    # unknown pixels as background would give 0.15, and independent pixels 0.
    assert share.mean() == pytest.approx(0.3, abs=0.1)
    p = model.predict(x[:1])
    assert p.probs[..., 1][BLOBS[0]].mean() == pytest.approx(share.mean(), abs=0.03)
    assert p.entropy[BLOBS[0]].min() > 0.45
    assert p.mutual_information.max() == 0
    assert model.measure(x[:1], np.sum).std[0] == pytest.approx(16 * 0.21**0.5, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "task", "tolerance"),
    [
        (ProbUNet(levels=2, samples=200), "segmentation", 0.09),
        (VAE(codes=16, samples=200), "pixel_regression", 0.07),
    ],
    ids=["hierarchical", "quantised"],
)
def test_two_independent_blobs_have_their_four_joint_frequencies(method, task, tolerance):
    x, y = blobs([0.3, 0.6], task=task)
    model = fit(x, y, method)
    share = shares(model, x, 2)
    assert np.mean((share < 0.1) | (share > 0.9)) > 0.8
    # 200 draws have a standard error of 0.035. Blobs that went together would be 0.12 off.
    found, labelled = (
        np.bincount((s > 0.5) @ [1, 2], minlength=4) / len(s)
        for s in (share, np.stack([y[blob].mean((1, 2)) for blob in BLOBS], axis=1))
    )
    assert_allclose(found, labelled, atol=tolerance)
    if task == "pixel_regression":
        p = model.predict(x[:1])
        assert p.aleatoric_std[BLOBS[1]].mean() == pytest.approx((0.24 + 0.01) ** 0.5, rel=0.15)
        assert p.aleatoric_std[0, :4, 4:].mean() == pytest.approx(0.1, rel=0.3)
        assert p.epistemic_std.max() == 0
        # One normal law with these moments would put 0.38 between the modes.
        assert (p.cdf(0.75) - p.cdf(0.25))[BLOBS[1]].mean() < 0.15


@pytest.mark.parametrize("task", ["segmentation", "pixel_regression"])
def test_in_an_ensemble_only_the_members_disagreement_is_epistemic(task, tmp_path):
    x, y = blobs([0.5], images=20, task=task)
    base = ProbUNet(levels=2, samples=6) if task == "segmentation" else VAE(codes=4, samples=6)
    fit(x, y, Ensemble(members=2, base=base), QUICK).save(tmp_path / "model")
    model = eb.load(tmp_path / "model")
    p = model.predict(x[:1])
    if task == "pixel_regression":
        means = next(model.draws(x[:1])).reshape(2, 6, SIDE, SIDE).mean(1)
        assert_allclose(p.mean[0], means.mean(0), atol=1e-6)
        assert_allclose(p.epistemic_std[0], means.std(0), atol=1e-6)
        return
    inputs = model._predictor.record.inputs
    tile = inputs.standardise(x[0, ..., None], inputs.exposure(x[0, ..., None]))
    logits = model._predictor.posterior(torch.from_numpy(tile[None])).logits
    members = special.softmax(logits, -1).reshape(2, 6, SIDE, SIDE, 2).mean(1)
    expected = stats.entropy(members.mean(0), axis=-1) - stats.entropy(members, axis=-1).mean(0)
    assert expected.max() > 1e-4
    assert_allclose(p.mutual_information[0], expected, atol=2e-6)


@pytest.mark.parametrize(
    ("base", "local"),
    [(ProbUNet(), False), (VAE(), False), (ProbUNet(levels=2), True), (VAE(codes=8), True)],
)
def test_tiles_share_the_global_latent_but_not_the_local_ones(base, local):
    x, y = blobs([0.5], images=20, task="pixel_regression")
    method = Ensemble(members=1, base=base)
    model = fit(x, y, method, QUICK.model_copy(update={"freeze": True}))
    draws = next(model.draws(np.ones((1, SIDE, 26))))  # Equal tiles start every 6 pixels.
    assert draws.std(0).min() > 1e-5
    assert np.allclose(draws[..., 7:13], draws[..., 13:19], atol=1e-6) != local


def test_the_loss_is_the_sum_over_known_pixels_plus_the_kl():
    x, y = blobs([0.5], images=20)
    members = fit(x, y, VAE(), QUICK)._predictor.members
    x, y = torch.tensor(x[:3, None]).float(), torch.tensor(y[:3])
    y[0], y[1, 2:] = -1, -1
    generator = VAE().posterior(eb.methods.Fitted(members), 0).generator
    with torch.random.fork_rng():
        torch.manual_seed(0)
        out, inferred = generator(members.outputs(x)[0], as_channels(y, generator.channels).float())
        torch.manual_seed(0)
        loss = LatentBound(kl_weight=3).loss(members, x[None], y[None])
    nll = nn.functional.cross_entropy(out, y, ignore_index=-1, reduction="sum")
    assert_allclose(loss * 3 * SIDE**2, nll + 3 * inferred.kl.sum(), rtol=1e-5)


def test_the_posterior_can_tell_an_unknown_pixel_from_any_value():
    labels = as_channels(torch.tensor([[[0, 1, -1]]]), 3)
    assert labels[0, :, 0].T.tolist() == [[1, 0, 1], [0, 1, 1], [0, 0, 0]]
    numbers = as_channels(torch.tensor([[[[0, 0], [2, 3], [torch.nan, 3]]]]), 4)
    assert numbers[0, :, 0].T.tolist() == [[0, 0, 0, 1], [2, 3, 0, 1], [0, 0, 0, 0]]


def test_the_kl_and_the_draws_are_those_of_normal_laws():
    q, p, noise = torch.randn(3, 5, 6, 2, 4, generator=torch.Generator().manual_seed(0))
    laws = [Normal(law[:, :3], law[:, 3:].exp()) for law in (q, p)]
    assert_allclose(normal_kl(q, p), kl_divergence(*laws).sum((1, 2, 3)), rtol=1e-5)
    assert_allclose(
        laws[0].cdf(normal_draw(q, noise[:, :3])), Normal(0, 1).cdf(noise[:, :3]), atol=1e-5
    )


def test_quantising_takes_the_nearest_code_and_has_the_papers_gradients():
    values = torch.randn(25, 3, generator=torch.Generator().manual_seed(0))
    vectors, book = (part.clone().requires_grad_() for part in values.split(20))
    rows, codes, penalty = quantise(vectors, book)
    assert codes.equal(torch.cdist(vectors, book).argmin(1))
    assert_allclose(rows.detach(), book.detach()[codes], atol=1e-6)
    (rows.sum() + 60 * penalty).backward()
    gap = (vectors - book[codes]).detach()
    assert_allclose(vectors.grad, 1 + 0.25 * 2 * gap, atol=1e-5)
    assert_allclose(book.grad, torch.zeros(5, 3).index_add(0, codes, -2 * gap), atol=1e-5)


@torch.no_grad()
def test_codes_are_drawn_from_the_law_that_scores_them():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        prior, seen, levels = CodePrior(2, 0), torch.randn(1, WIDTH, 2, 2), torch.rand(4000, 2, 2)
    prior.last.weight *= 5  # So that each code depends strongly on those before.
    every = torch.tensor(list(product((0, 1), repeat=4))).view(16, 2, 2)
    law = (-prior([seen.expand(16, -1, -1, -1)], every)).exp().double()
    assert law.sum() == pytest.approx(1, abs=1e-5)
    drawn = prior.draw([seen.expand(4000, -1, -1, -1)], levels).flatten(1)
    counts = np.bincount(drawn @ torch.tensor([8, 4, 2, 1]), minlength=16)
    assert stats.chisquare(counts, 4000 * law / law.sum()).pvalue > 0.001


def test_noise_is_normal_independent_and_shared_where_tiles_overlap():
    field = noise_field(1, 1000, 2, Grid(3, 4, 8), np.array([[0, 0], [8, 15]])).numpy()
    assert_array_equal(field[:, 0, :, 1:, 2:], field[:, 1, :, :2, :2])
    cells = field[:, 0].reshape(1000, -1)
    assert stats.kstest(cells, "norm").statistic.max() < 0.0011  # One draw in each stratum.
    assert np.abs(np.corrcoef(cells.T) - np.eye(24)).max() < 4.5 / 1000**0.5


@pytest.mark.parametrize("df", [None, 5.0])
def test_gathering_draws_keeps_their_moments_and_modes(df):
    rng = np.random.default_rng(0)
    loc = 10 * (rng.random((50, 7, 2)) < 0.3) + 0.05 * rng.normal(size=(50, 7, 2))
    scale, modes = rng.uniform(0.1, 0.2, loc.shape), Modes()
    for one in zip(loc[:, None, ..., None], scale[:, None, ..., None], strict=True):
        modes.add(NumberDraws(*one, np.ones((1, 7, 2, 1)), df and np.full((1, 2), df)))
    found, unit = modes.result(), stats.t(df).var() if df else 1
    assert_allclose(found.centres[0], loc.mean(0))
    squares = (found.weight * (found.loc**2 + unit * found.scale**2)).sum(-1)
    assert_allclose(squares[0], (loc**2 + unit * scale**2).mean(0))
    assert_allclose((found.weight * (found.loc > 9)).sum(-1)[0], (loc > 5).mean(0))


def test_what_cannot_work_is_refused_with_a_remedy():
    x, y = blobs([0.5], images=20)
    with pytest.raises(eb.InputError, match=r"room for 2 levels.*tile=32"):
        fit(x, y, ProbUNet(levels=4))
    with pytest.raises(eb.InputError, match="kl_weight does not restrain codes"):
        VAE(codes=8, kl_weight=2)
    with pytest.raises(eb.InputError, match="vae cannot use the quantile head"):
        fit(x, y + 0.5, "vae", head="quantile")
    with pytest.raises(eb.InputError, match="prob_unet takes the place of the last layer"):
        fit(x, y, "prob_unet", net=nn.Sequential(nn.ConvTranspose2d(1, 2, 1)))
