"""Find whether a classifier favours some classes, as it does after weighted or resampled training.

Such training adds a constant to each class's logit, which no temperature can take off.
"""

import math

import numpy as np
import scipy
from scipy import special

from errorbar._arrays import Array, Floats
from errorbar.calibrators.held_out.evidence import HeldOut

_CLEAR, _FEW = math.log(100), 30  # The log of a Bayes factor, and a number of classes.
_USUAL, _NEVER = 2.0, -50.0  # The prior's standard deviation, and a masked class's logit.


def class_bias(held: HeldOut, answers: Array) -> Floats | None:
    """Return what to add to each logit, or None if a temperature explains the labels well enough.

    Args:
        answers: All the labels at hand. A class that is not among them takes no part, since the
            examples may be a sample of only some classes.
    """
    draws, exclusive = held.draws, held.draws.exclusive
    logits, classes = draws.centres.mean(0), draws.logits.shape[-1]
    present = np.isin(np.arange(classes), answers) if exclusive else answers.any(0)
    hits = (np.equal.outer(held.y, np.arange(classes)) if exclusive else held.y)[:, present]
    logits, floor = logits[:, present], _NEVER * draws.masked.all(0)[:, present]
    if present.sum() <= exclusive or not np.isfinite(logits).all():
        return None
    weights = np.ones(len(hits)) if held.weights is None else held.weights
    weights = weights * held.size(draws) / weights.sum()

    def explained(sharpness: float, bias: Floats | float) -> tuple[float, Floats]:
        """Return the loss with its priors, and the probabilities."""
        z = math.exp(sharpness) * logits + bias + floor
        logs = special.log_softmax(z, axis=1) if exclusive else special.log_expit(z)
        each = hits * logs if exclusive else logs - (1 - hits) * z
        prior = sharpness**2 + np.sum(np.square(bias)) / _USUAL**2
        return prior / 2 - weights @ each.sum(1), np.exp(logs)

    def loss_and_slope(theta: Floats) -> tuple[float, Floats]:
        loss, probs = explained(theta[0], theta[1:])
        errors = weights[:, None] * (probs - hits)
        slope = math.exp(theta[0]) * np.sum(errors * logits) + theta[0]
        return loss, np.append(slope, errors.sum(0) + theta[1:] / _USUAL**2)

    plain = scipy.optimize.minimize_scalar(lambda s: explained(s, 0)[0], bounds=(-5, 4)).x
    # A score test: each class has, as likely as not, a bias from a standard normal distribution.
    without, probs = explained(plain, 0)
    surplus, precision = weights @ (hits - probs), 1 + weights @ (probs * (1 - probs))
    each = np.logaddexp(0, (surplus**2 / precision - np.log(precision)) / 2) - math.log(2)
    clear = each.mean() * (free := len(each) - exclusive) > _CLEAR
    if not clear and free > _FEW:
        return None
    start, bounds = np.append(plain, np.zeros(len(each))), [(-5, 4), *[(None, None)] * len(each)]
    best = scipy.optimize.minimize(loss_and_slope, start, jac=True, bounds=bounds)
    # The temperature may hide a large bias from that test. Laplace's Bayes factor shows it.
    if not clear and without - best.fun < _CLEAR + free * np.log(precision * _USUAL**2).mean() / 2:
        return None
    bias = np.zeros(classes)
    bias[present] = best.x[1:] / math.exp(best.x[0])
    return bias
