"""Arithmetic on probabilities and logits, whose last axis is the class."""

import math
from functools import partial, reduce

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from errorbar._arrays import Floats, floats, refuse, row_blocks
from errorbar._errors import InputError


def _over_classes(operation: np.ufunc, values: Floats) -> Floats:
    """Reduce the last axis. NumPy is many times slower at that if the axis is short."""
    if not 2 <= values.shape[-1] < 8:
        return operation.reduce(values, axis=-1)
    return reduce(operation, np.moveaxis(values, -1, 0))


total_of, largest_of = partial(_over_classes, np.add), partial(_over_classes, np.maximum)


def entropy_of(probs: Floats, log_probs: Floats) -> Floats:
    return np.abs(total_of(probs * np.where(probs > 0, log_probs, 0)))


def mass_before(probs: Floats) -> Floats:
    """Return the probability of the classes ranked before each. Ties keep the classes' order."""
    order = np.argsort(-probs, axis=-1, kind="stable")
    ranked, result = np.take_along_axis(probs, order, -1), np.empty(probs.shape)
    np.put_along_axis(result, order, ranked.cumsum(-1) - ranked, -1)
    return result


def average_members(log_probs: Floats) -> tuple[Floats, Floats]:
    """Return the log of the members' mean probabilities, and how much they disagree."""
    if log_probs.ndim < 3 or not len(log_probs):
        raise InputError("logits needs shape (members, examples, ...), with at least one member.")
    average, information = np.empty(log_probs.shape[1:]), np.empty(log_probs.shape[1:-1])
    for rows in row_blocks(len(average), len(log_probs) * math.prod(average.shape[1:])):
        members = log_probs[:, rows]
        peak = np.nan_to_num(members.max(0))
        with np.errstate(divide="ignore"):
            average[rows] = mean = peak + np.log(np.exp(members - peak).mean(0))
        within = entropy_of(np.exp(members), members).mean(0)
        information[rows] = np.maximum(entropy_of(np.exp(mean), mean) - within, 0)
    return average, information


def dirichlet_information(log_probs: Floats, strength: ArrayLike) -> Floats:
    """Return the entropy of the mean probabilities, less the mean entropy of a Dirichlet."""
    total = floats(strength, "strength")
    if total.shape != log_probs.shape[:-1]:
        raise InputError(
            f"strength needs shape {log_probs.shape[:-1]}, that of logits without the classes, "
            f"but has shape {total.shape}."
        )
    refuse(total <= 0, "strength", "zero or negative value", "It is the sum of concentrations.")
    probs, total = np.exp(log_probs), total[..., None]
    within = (probs * (special.digamma(total + 1) - special.digamma(total * probs + 1))).sum(-1)
    return np.maximum(entropy_of(probs, log_probs) - within, 0)
