"""From a prediction of a basis's coefficients, or of pixels, to that of a field."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from errorbar._arrays import Array, Floats, row_blocks
from errorbar.prediction import Continuous, StudentT, UnanswerableError, annotate
from errorbar.prediction.parametric import student_t
from errorbar.prediction.sites import FIELDS


def site_moments(p: Continuous, vectors: Floats) -> tuple[Floats, Floats, Floats]:
    """Return what the coefficients give each site: a mean, a variance, and its epistemic part."""
    squares, variance = vectors**2, p.std**2
    total = variance @ squares
    share = np.divide(p.epistemic_std**2 @ squares, total, np.zeros(total.shape), where=total > 0)
    with suppress(UnanswerableError):  # Where the members disagree, they do so in one place.
        values, axes = np.linalg.eigh(p.covariance)
        roots = (axes * np.sqrt(values.clip(0))[:, None]).mT.astype(np.float32)
        single = vectors.astype(np.float32) / (unit := np.abs(vectors).max())
        for rows in row_blocks(len(p), vectors.size, cells=2**22):
            parts = (roots[rows] @ single).astype(np.float64)
            total[rows] = unit**2 * np.einsum("nks,nks->ns", parts, parts)
    return p.mean @ vectors, total, share * total


def as_field(p: Continuous, state: Mapping[str, Array]) -> Continuous:
    """Return a Student t for each site.

    Args:
        state: For each site the "mean", the basis's "vectors", the variance of the "rest" that
            they leave out, and a "factor" for the whole std; and the "df" of all.
    """
    shape = len(p), *state["mean"].shape
    vectors = state["vectors"].reshape(len(state["vectors"]), -1).astype(np.float64)
    mean, variance, epistemic = (part.reshape(shape) for part in site_moments(p, vectors))
    field = scaled(state["mean"] + mean, variance + state["rest"], epistemic, state)
    return annotate(field, sites=FIELDS)


def scaled(mean: Floats, variance: Floats, epistemic: Floats, state: Mapping[str, Any]) -> StudentT:
    """Apply a "factor" and a "df". Sites that the factors are not for get their median."""
    factor = np.asarray(state.get("factor", 1))
    factor = factor if factor.shape == mean.shape[mean.ndim - factor.ndim :] else np.median(factor)
    share = np.divide(epistemic, variance, np.zeros(mean.shape), where=variance > 0).clip(0, 1)
    return student_t(mean, factor * np.sqrt(variance), float(state.get("df", 1000)), share)
