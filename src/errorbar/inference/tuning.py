"""Settle a method's few free numbers on held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import scipy
import torch
from torch import Tensor

from errorbar._arrays import Floats
from errorbar.heads.base import to_floats
from errorbar.inference.posterior import Posterior, each
from errorbar.prediction.draws import Draws, NumberDraws, count_broken, held_out_loss, join
from errorbar.training.pixels import at_rows, has_pixels, some_known

T = TypeVar("T")

HARMLESS = 0.02  # Nats for each example.
SCALES = (1.0, 1.5, 0.7, 2.0, 0.5, 3.0, 0.3, 0.2, 0.1, 0.03)  # Nearest to 1 first.
SHRINKING = tuple(scale for scale in SCALES if scale <= 1)

JUDGED_PIXELS = 2**13


def judged(posterior: Posterior, x: Tensor, y: Tensor) -> tuple[Draws, Tensor]:
    """Return the draws and the targets of these rows, or of a sample of their known pixels."""
    if not has_pixels(y):
        return posterior(x), y
    rows, y = some_known(y, JUDGED_PIXELS)
    return at_pixels(posterior, x, rows), y


def at_pixels(posterior: Posterior, x: Tensor, rows: Tensor) -> Draws:
    """Return the draws for some pixels of the tiles `x`, given their row numbers."""
    return join([part.changed(partial(at_rows, rows=rows)).draws() for part in each(posterior, x)])


def loss_of(posterior: Posterior, x: Tensor, y: Tensor) -> float:
    return mean_loss(*judged(posterior, x, y))


def mean_loss(draws: Draws, y: Tensor) -> float:
    if count_broken(draws):
        return np.inf
    return float(held_out_loss(draws, to_floats(y)).mean())


def first_harmless(candidates: Sequence[T], loss: Callable[[T], float]) -> T:
    """Return the first candidate whose loss is within `HARMLESS` of the least.

    Held-out rows lie among the training rows, so they say little of how much uncertainty is right
    elsewhere. They may therefore veto the theory's choice, but do not make the choice.
    """
    losses = np.array([loss(candidate) for candidate in candidates])
    return candidates[int(np.argmax(losses <= losses.min() + HARMLESS))]


def noise_beside(draws: Draws, y: Tensor, *, honest: bool) -> Tensor:
    """Return each target's likeliest constant noise, given the spread that the draws have.

    Args:
        honest: The rows were not trained on. If they were, their errors hold no epistemic part
            that could be taken off.
    """
    assert isinstance(draws, NumberDraws)
    truth = to_floats(y)
    errors = np.sqrt(np.mean((draws.centres.mean(0) - truth) ** 2, axis=0)).clip(1e-7)
    if honest:
        errors = np.array([_noise(draws, truth, t, error) for t, error in enumerate(errors)])
    return torch.from_numpy(errors).to(y)


def _noise(draws: NumberDraws, y: Floats, target: int, error: float) -> float:
    one = draws.of_target(target)

    def loss(noise: float) -> float:
        trial = replace(one, scale=np.broadcast_to(noise, one.loc.shape))
        return float(held_out_loss(trial, y[:, target : target + 1]).mean())

    bounds, options = (0.2 * error, error), {"xatol": 1e-3 * error}
    return float(scipy.optimize.minimize_scalar(loss, bounds=bounds, options=options).x)
