"""What a head trains on must be the law that it reports."""

import numpy as np
import pytest
import torch
from scipy import stats

import errorbar as eb
from errorbar.heads.base import HEADS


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
