"""What a head trains on must be the law that it reports."""

import numpy as np
import pytest
import torch
from scipy import stats

import errorbar as eb
from errorbar.heads.base import HEADS
from errorbar.prediction.draws import ClassDraws, count_broken, held_out_loss


def outputs(head, size):
    return torch.randn(2, 9, head.outputs(size), generator=torch.Generator().manual_seed(0))


def constants_of(head):
    return {k: v.expand(2, -1) for k, v in head.constants(torch.tensor([0.01, 0.2])).items()}


@pytest.mark.parametrize("name", ["point", "normal", "student_t", "mixture"])
def test_the_loss_of_numbers_is_scipys(name):
    head = HEADS.resolve(name)
    out, constants, y = (
        outputs(head, 2),
        constants_of(head),
        torch.linspace(-3, 3, 36).view(2, 9, 2),
    )
    draws = head.draws(out, constants)
    law = stats.norm if draws.df is None else stats.t(draws.df[:, None, :, None])
    each = law.pdf((y.numpy()[..., None] - draws.loc) / draws.scale) / draws.scale
    expected = -np.log((draws.weight * each).sum(-1)).sum(-1)
    np.testing.assert_allclose(head.nll(out, constants, y).detach(), expected, rtol=1e-4)


@pytest.mark.parametrize(("name", "classes"), [("categorical", 3), ("binary", 2)])
def test_the_loss_of_classes_is_the_cross_entropy(name, classes):
    head = HEADS.resolve(name)
    out, y = outputs(head, classes), torch.arange(18).view(2, 9) % classes
    logits = torch.from_numpy(head.draws(out, {}).logits).float()
    expected = torch.nn.functional.cross_entropy(logits.mT, y, reduction="none")
    torch.testing.assert_close(head.nll(out, {}, y), expected)


def test_beta_one_gives_the_mean_the_gradient_of_squared_error():
    head = eb.heads.Normal(beta=1)
    out, y = outputs(head, 2).requires_grad_(), torch.zeros(2, 9, 2)
    head.loss(out, constants_of(head), y).backward()
    ratio = out.grad[..., :2] / out[..., :2]
    torch.testing.assert_close(ratio, ratio[:, :1].expand_as(ratio))


def fitted(head, noise, rows=3000):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, rows)
    training = eb.Training(epochs=20)
    return eb.fit(
        x, x + noise(rng, x), head=head, method="single", training=training, calibrate=False
    )


def test_the_point_head_has_one_noise_for_all():
    p = fitted("point", lambda rng, x: rng.normal(0, 0.3, len(x))).predict([-0.9, 0, 0.9])
    assert p.std[0] == p.std[1] == p.std[2] == pytest.approx(0.3, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("head", ["normal", "student_t"])
def test_noise_that_changes_with_the_input_is_found(head):
    p = fitted(head, lambda rng, x: rng.normal(0, 0.3 + 0.2 * x)).predict([-0.8, 0, 0.8])
    np.testing.assert_allclose(p.std, [0.14, 0.3, 0.46], rtol=0.15)


@pytest.mark.slow
def test_student_t_finds_heavy_tails():
    p = fitted("student_t", lambda rng, x: 0.1 * rng.standard_t(3, len(x))).predict([0.0])
    widths = [np.diff(p.interval(level), axis=0).item() / 2 for level in (0.5, 0.99)]
    np.testing.assert_allclose(widths, 0.1 * stats.t(3).ppf([0.75, 0.995]), rtol=0.2)


@pytest.mark.slow
def test_the_mixture_finds_two_modes():
    model = fitted("mixture", lambda rng, x: rng.normal(rng.choice([-1, 1], len(x)), 0.1))
    found = model.predict([0.0] * 4).cdf([-1.4, -0.6, 0.6, 1.4])
    np.testing.assert_allclose(found, [0, 0.5, 0.5, 1], atol=0.05)


@pytest.mark.parametrize(
    "name", ["point", "normal", "student_t", "evidential", "multivariate_normal"]
)
def test_unknown_examples_count_as_if_they_were_not_there(name):
    head = HEADS.resolve(name).for_task("regression")
    out, y = outputs(head, 2).requires_grad_(), torch.linspace(-3, 3, 36).view(2, 9, 2)
    constants = {k: torch.stack([v, v]) for k, v in head.constants(torch.ones(2) / 9).items()}
    known = torch.stack([torch.arange(9) % 3 > 0, torch.zeros(9, dtype=bool)])
    first = {name: value[:1] for name, value in constants.items()}
    losses = (
        head.loss(out, constants, y, known),
        head.loss(out[:1, known[0]], first, y[:1, known[0]]),
    )
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, out)[0] for loss in losses))


@pytest.mark.parametrize("mask", [0, -1e9, -np.inf])
def test_many_logits_are_reduced_as_few_are(mask):
    head, y = eb.heads.Categorical(), np.arange(9) + 1.0
    out = 3 * outputs(head, 300)
    out[:, :, 0] += mask
    many, plain = head.draws(out, {}), ClassDraws(out.double().numpy(), exclusive=True)
    found, expected = (draws.tempered(1.7).averaged(None) for draws in (many, plain))
    assert "logits" not in vars(many)
    np.testing.assert_allclose(found.probs, expected.probs, rtol=1e-10)
    np.testing.assert_allclose(found.mutual_information, expected.mutual_information, rtol=1e-9)
    np.testing.assert_allclose(many.log_probs()(0.6), plain.log_probs()(0.6), rtol=1e-10)
    np.testing.assert_allclose(held_out_loss(many, y), held_out_loss(plain, y), rtol=1e-10)
    np.testing.assert_array_equal(many.at([2, 4]).logits, plain.logits[:, [2, 4]])
    out[1, 3, 7], out[0, 5, 1] = np.nan, np.inf
    assert count_broken(head.draws(out, {})) == 2


@pytest.mark.parametrize("overconfidence", [1, 2, 5])
def test_checkpoints_of_classes_are_judged_at_their_best_temperature(overconfidence):
    torch.manual_seed(0)
    truth = torch.distributions.Categorical(logits=2 * torch.randn(2, 5000, 3))
    out, y, share = overconfidence * truth.logits, truth.sample(), torch.full((2, 5000), 1 / 5000)
    found = eb.heads.Categorical().calibrated_nll(out, {}, y, share)
    np.testing.assert_allclose(found, -truth.log_prob(y).mean(1), atol=0.005)


@pytest.mark.parametrize("head", [eb.heads.Binary(), eb.heads.Multilabel()])
def test_checkpoints_of_sigmoids_are_judged_at_their_best_temperature(head):
    torch.manual_seed(0)
    truth = torch.distributions.Bernoulli(logits=2 * torch.randn(2, 5000, 1))
    y, share = truth.sample(), torch.full((2, 5000), 1 / 5000)
    given = y[..., 0].long() if head.name == "binary" else y
    found = head.calibrated_nll(3 * truth.logits, {}, given, share)
    np.testing.assert_allclose(found, -truth.log_prob(y).mean((1, 2)), atol=0.005)
