"""Each head's loss, law and Fisher information, against SciPy and simulation."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special, stats

import errorbar as eb
from errorbar.data.targets import ClassTarget, NumberTargets, Scale
from errorbar.heads import (
    Evidential,
    Laplace,
    MultivariateNormal,
    NegativeBinomial,
    Normal,
    Quantile,
    StudentT,
)
from errorbar.heads.base import HEADS
from errorbar.prediction.draws import held_out_loss

AS_IS = NumberTargets(scales=(Scale(warp=None, shift=0, scale=1, floor=1e-3),) * 2, flat=False)
NIG, DIRICHLET = Evidential(task="regression"), Evidential(task="classification")


def member(head, examples=1, size=2):
    shape, generator = (1, examples, head.outputs(size)), torch.Generator().manual_seed(0)
    constants = head.constants(torch.tensor([0.01, 0.2], dtype=torch.float64))
    out = torch.randn(shape, generator=generator, dtype=torch.float64)
    return out, {name: value.detach()[None] for name, value in constants.items()}


@pytest.mark.parametrize(
    "head",
    [
        Laplace(),
        MultivariateNormal(),
        NegativeBinomial(),
        NIG,
        Quantile(),
        Quantile(levels=(0.8, 0.1)),
        Normal(scale="log_variance"),
    ],
    ids=lambda head: head.name,
)
def test_a_head_trains_on_the_law_that_it_reports(head):
    (out, constants), y = member(head, 9), np.arange(18.0).reshape(9, 2) % 5
    nll = head.nll(out, constants, torch.from_numpy(y)[None])
    assert_allclose(nll[0], held_out_loss(head.draws(out, constants), y))
    assert HEADS.resolve(head.spec()) == head


@pytest.mark.parametrize(
    "head",
    [
        Normal(),
        Normal(scale="log_std"),
        Normal(scale="log_variance"),
        StudentT(),
        Laplace(),
        NegativeBinomial(),
    ],
    ids=lambda head: head.name,
)
def test_information_is_the_mean_square_of_the_score(head):
    (out, constants), draws = member(head), 40_000
    if head.counts:
        constants |= {"log_mean": torch.tensor([[0.0, 11.0]]), "log_unit": torch.tensor([[1, 0.3]])}
    y = torch.from_numpy(AS_IS.decode(head.draws(out, constants)).sample(draws, seed=0)).movedim(
        1, 0
    )
    many = out.expand(-1, draws, -1).clone().requires_grad_()
    (score,) = torch.autograd.grad(head.nll(many, constants, y).sum(), many)
    products = score[0, :, :, None] * score[0, :, None, :]
    error = head.information(out, constants, y[:, :1])[0, 0] - products.mean(0)
    assert (error.abs() <= 4.5 * products.std(0) / draws**0.5 + 1e-9).all()


@pytest.mark.parametrize(("mean", "size"), [(0.05, 0.01), (3, 2), (3, 1000), (2000, 50)])
def test_the_information_of_the_dispersion_equals_its_sum_over_counts(mean, size):
    head, k = NegativeBinomial(), np.arange(10_000)
    score = special.digamma(k + size) - special.digamma(size) - np.log1p(mean / size)
    score += (mean - k) / (size + mean)
    expected = stats.nbinom.pmf(k, size, size / (size + mean)) @ (size * score) ** 2
    out = torch.tensor([[[mean, 1 / size]]], dtype=torch.float64).log()
    constants = {name: value[None] for name, value in head.constants(torch.ones(1)).items()}
    assert head.information(out, constants, out)[0, 0, 1, 1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("scale", "raw"), [("log_std", np.log(3)), ("log_variance", np.log(9))])
def test_a_normal_head_reads_other_conventions(scale, raw):
    draws = Normal(scale=scale).draws(torch.tensor([[[0, raw]]]), {"floor": torch.zeros(1, 1)})
    assert draws.scale.item() == pytest.approx(3)


@pytest.mark.parametrize("full", [False, True])
def test_the_normal_marginal_adds_the_doubt_about_the_mean(full):
    (out, constants), spread = member(Normal()), torch.tensor([[0.5, 2, 7, 9]])
    p = AS_IS.decode(
        Normal().marginal(out[0], spread.square().diag_embed() if full else spread, constants)
    )
    assert_allclose(p.epistemic_std, [[0.5, 2]])
    assert_allclose(p.aleatoric_std, np.logaddexp(0, out[0, :, 2:].numpy()) + np.array([0.01, 0.2]))


def test_quantiles_start_normal_and_never_cross():
    head = Quantile()
    assert_allclose(
        head.law(torch.zeros(1, 9).double(), {}).quantile(head.levels).ravel(),
        stats.norm.ppf(head.levels),
        atol=1e-4,
    )
    assert (head._quantiles(30 * member(head, 500)[0].float()).diff(dim=-2) >= 0).all()


@pytest.mark.parametrize("levels", [(), (0.5, 0.9), (0.1, 0.1, 0.9), (5, 50, 95), (0, 0.9)])
def test_bad_levels_are_refused(levels):
    with pytest.raises(eb.InputError, match="on both sides of 0"):
        Quantile(levels=levels)


def test_the_evidential_law_is_the_marginal_of_the_normal_inverse_gamma():
    gamma, nu, alpha, beta, draws = 1.0, 0.5, 6.0, 2.0, 100_000
    raw = [gamma, *np.log(np.expm1([nu, alpha - 1.025, beta]))]
    out, constants = torch.tensor([[raw]]), {"floor": torch.zeros(1, 1)}
    p, rng = NIG.draws(out, constants).combined(), np.random.default_rng(0)
    assert p.aleatoric_std.item() ** 2 == pytest.approx(beta / (alpha - 1), rel=1e-5)
    assert p.epistemic_std.item() ** 2 == pytest.approx(beta / (nu * (alpha - 1)), rel=1e-5)
    variance = beta / rng.gamma(alpha, size=draws)
    y = rng.normal(rng.normal(gamma, np.sqrt(variance / nu)), np.sqrt(variance))
    assert_allclose(np.mean(y <= p.quantile([0.02, 0.3])[:, 0], 1), [0.02, 0.3], atol=0.005)
    three = torch.full((1, 1, 1), 3.0)
    penalty = NIG.loss(out, constants, three) - NIG.nll(out, constants, three)
    assert penalty.item() == pytest.approx(0.01 * 2 * (2 * nu + alpha), rel=1e-5)


def test_dirichlet_members_have_the_mutual_information_of_their_draws():
    evidence, rng = np.array([[0.5, 3, 1], [4, 0.1, 1]]), np.random.default_rng(0)
    draws = DIRICHLET.draws(torch.from_numpy(np.log(evidence))[:, None], {})
    p = ClassTarget(classes=(0, 1, 2)).decode(draws)
    probs = np.concatenate([rng.dirichlet(1 + each, 50_000) for each in evidence])
    expected = stats.entropy(probs.mean(0)) - stats.entropy(probs, axis=1).mean()
    assert_allclose(p.probs[0], probs.mean(0), atol=0.002)
    assert p.mutual_information[0] == pytest.approx(expected, abs=0.003)


def test_the_dirichlet_loss_is_the_expected_cross_entropy_and_a_divergence():
    out, head = (
        torch.tensor([[[0.5, 3, 1]]]).double().log(),
        Evidential(task="classification", penalty=1),
    )
    cross_entropy = -stats.beta(4, 3.5).expect(np.log)
    divergence = -stats.dirichlet([1.5, 1, 2]).entropy() - np.log(2)
    assert head.loss(out, {}, torch.tensor([[1]])) == pytest.approx(
        cross_entropy + divergence, rel=1e-4
    )


def test_the_evidential_head_keeps_its_task():
    assert HEADS.resolve(Evidential().for_task("classification").spec()) == DIRICHLET
    with pytest.raises(eb.InputError, match="is for regression"):
        NIG.for_task("classification")


def test_a_hundred_nearly_identical_targets_keep_their_likelihood_in_float32():
    head, constants = (
        MultivariateNormal(rank=2),
        {"floor": torch.full((1, 100), 1e-3), "loadings": torch.zeros(1, 100, 2)},
    )
    out = torch.cat([torch.zeros(100), torch.ones(100), torch.full((200,), 1e3)])[None, None]
    p = head.draws(out, constants).combined()
    y = torch.from_numpy(p.sample(1, seed=0)).float()
    expected = stats.multivariate_normal(cov=p.covariance[0]).logpdf(y[0, 0].double())
    assert -head.nll(out, constants, y).item() == pytest.approx(expected, abs=0.01)
