"""Describe curves and fields by a few coefficients, and measure what those leave out."""

import math
from dataclasses import dataclass
from typing import Any, Self, final

import numpy as np
from sklearn.utils.extmath import randomized_svd

from errorbar._arrays import Array, Floats, refuse, to_numpy
from errorbar._errors import InputError, count
from errorbar.data.gaps import filled

FEWEST_FIELDS = 10
_MANY_SITES, _SITES_WITH_GAPS = 1000, 16  # With so many unnamed targets, a row is a field.
_MOST_RANK, _UNEXPLAINED, _ABOVE_NOISE = 32, 1e-4, 1.2
_MOST_CHANNELS, _FOLDS, _ROWS_PER_VECTOR = 8, 5, 5


def is_field(y: Any) -> bool:
    shape: Any = (1, *np.shape(y[0])) if isinstance(y, list) and y else getattr(y, "shape", ())
    if len(shape) != 2 or hasattr(y, "columns") or isinstance(y, list):
        return len(shape) > 2 or (isinstance(y, list) and shape[-1:] >= (_MANY_SITES,))
    values = to_numpy(y, "y")
    gaps = shape[1] >= _SITES_WITH_GAPS and values.dtype.kind == "f" and np.isnan(values).any()
    return bool(gaps or shape[1] >= _MANY_SITES or np.ma.is_masked(y))


def read_fields(y: Any) -> Floats:
    """Return `(example, *sites)`, with NaN where a value is missing."""
    values = to_numpy(np.ma.filled(y * 1.0, np.nan) if np.ma.isMaskedArray(y) else y, "y")
    if values.dtype.kind not in "biuf" or values.ndim < 2 or not values.size:
        raise InputError(
            "Fields must be numbers of one shape, as in (n, height, width), but y has shape "
            f"{values.shape} and type {values.dtype}."
        )
    refuse(np.isinf(values), "y", "infinite value", "Mark missing values with NaN.")
    empty = np.isnan(values).reshape(len(values), -1).all(1)
    refuse(np.asarray(empty), "y", "field that is all NaN", "Leave those examples out.")
    return values.astype(np.float64)


@final
@dataclass(frozen=True)
class FieldBasis:
    """A field is `mean + coefficients @ vectors`, and a rest. Its sites lie on one axis here.

    Attributes:
        shape: That of one field.
        unit: For each site, the scale in which the `vectors` are orthonormal.
        fields, coefficients: Those of the examples.
        rest: For each example, what a basis that was learnt without it leaves out. It is NaN
            where a value is missing.
        doubt: For each site, a variance to add because too few examples have it.
        folds: Some rows, with the mean and the vectors of all the others.
    """

    shape: tuple[int, ...]
    mean: Floats
    unit: Floats
    vectors: Floats
    fields: Floats
    coefficients: Floats
    rest: Floats
    doubt: Floats
    folds: list[tuple[Array, Floats, Floats]]

    @classmethod
    def fit(cls, y: Floats, held_out: Floats | None = None) -> Self:
        """The examples that are `held_out` come last."""
        shape, flat = y.shape[1:], y.reshape(len(y), -1)
        if len(y) < FEWEST_FIELDS:
            raise InputError(f"A basis needs at least {FEWEST_FIELDS} fields, but got {len(y)}.")
        if held_out is not None and held_out.shape[1:] != shape:
            raise InputError(f"A held-out field has shape {held_out.shape[1:]}, not {shape}.")
        known = ~np.isnan(flat)
        mean = np.where(known, flat, 0).sum(0) / np.maximum(known.sum(0), 1)
        # A wall must stay exact, and a mean of equal numbers need not equal them.
        low, high = np.fmin.reduce(flat), np.fmax.reduce(flat)
        mean = np.where(low == high, low, mean)
        unit = _channel_units(np.where(known, flat - mean, 0), shape)
        anomalies = (flat - mean) / unit
        whole = filled(anomalies, rank := min(_MOST_RANK, len(y) // 3, math.prod(shape)))
        if not known.all():
            shift = whole.mean(0)
            mean, anomalies, whole = mean + shift * unit, anomalies - shift, whole - shift
        vectors = _principal(whole, rank) * (low < high)
        coefficients, rest = _projected(anomalies, vectors, whole)[0], np.empty(flat.shape)
        folds = []
        for rows in np.array_split(np.random.default_rng(0).permutation(len(y)), _FOLDS):
            others = filled(np.delete(anomalies, rows, 0), min(rank, 2 * len(vectors)))
            others -= (shift := others.mean(0))
            own = _principal(others, len(vectors), trim=False) * (low < high)
            rest[rows] = _projected(anomalies[rows] - shift, own, others)[1]
            folds.append((rows, shift, own))
        if held_out is not None:
            more = _projected((held_out.reshape(len(held_out), -1) - mean) / unit, vectors, whole)
            coefficients, rest = np.vstack([coefficients, more[0]]), np.vstack([rest, more[1]])
            y = np.concatenate([y, held_out])
        # A site's part in each component is a regression, which a few examples fit by chance.
        seen = known.sum(0)
        enough = min(_ROWS_PER_VECTOR * len(vectors), np.median(seen[seen > 0]))
        doubt = (1 - seen / enough).clip(0) ** 2 * whole.var(0) * unit**2
        if (few := seen < FEWEST_FIELDS).any():  # Their channel's values stand in for their own.
            centre = _channel_means(flat, shape)
            mean = np.where(seen > 0, mean, centre)
            doubt += few * 4 * _channel_means((flat - centre) ** 2, shape) / (1 + seen) ** 2
        return cls(shape, mean, unit, vectors * unit, y, coefficients, rest * unit, doubt, folds)

    def unseen(self, rows: Array, predicted: Floats) -> Floats:
        """Return predictions less the mean, as a basis that never saw these `rows` would give them.

        The whole basis holds a little of each example's own noise, which would flatter them.
        """
        result = predicted.copy()
        for fold, shift, vectors in self.folds:
            own = np.isin(rows, fold)
            kept = (predicted[own] / self.unit - shift) @ vectors.T @ vectors
            result[own] = (shift + kept) * self.unit
        return result

    @property
    def note(self) -> str:
        left = np.nansum((self.rest / self.unit) ** 2)
        share = left / (left + np.sum(self.coefficients**2))
        return (
            f"Each field has shape {self.shape}, and is learnt as "
            f"{count(len(self.vectors), 'coefficient')}. They leave out {100 * share:.2g}% of its "
            "variance, which counts as uncertainty."
        )


def _along(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Short axes at either end may hold channels, such as pressure and speed. Return the others."""
    short = {
        axis for axis in (0, len(shape) - 1) if len(shape) > 1 and shape[axis] <= _MOST_CHANNELS
    }
    return tuple({*range(len(shape))} - short)


def _channel_means(values: Floats, shape: tuple[int, ...]) -> Floats:
    """A channel with too few values gets the mean of all."""
    total, seen = (
        one.sum(0).reshape(shape).sum(_along(shape), keepdims=True)
        for one in (np.nan_to_num(values), ~np.isnan(values))
    )
    means = np.where(seen < FEWEST_FIELDS, total.sum() / seen.sum(), total / seen.clip(1))
    return np.broadcast_to(means, shape).ravel()


def _channel_units(anomalies: Floats, shape: tuple[int, ...]) -> Floats:
    unit = np.sqrt(np.square(anomalies).mean(0).reshape(shape).mean(_along(shape), keepdims=True))
    if not unit.any():
        raise InputError("The fields are all the same, so there is nothing to learn.")
    return np.broadcast_to(np.where(unit > 0, unit, 1), shape).ravel()


def _principal(anomalies: Floats, rank: int, *, trim: bool = True) -> Floats:
    """Return the leading directions."""
    single = anomalies.astype(np.float32)
    _, values, vectors = randomized_svd(single, rank, n_iter=3, random_state=0)
    total = np.square(single).sum(dtype=np.float64)
    left_out = (total - np.cumsum(values.astype(np.float64) ** 2)).clip(0)
    # White noise of that size would give values up to this (Marchenko and Pastur, 1967).
    size = np.array([len(single), np.count_nonzero(single.any(0))])
    free = np.maximum(size - rank, 1)
    noise = np.sqrt(left_out[-1] / free.prod()) * np.sqrt(size).sum()
    useful = min(1 + (left_out > _UNEXPLAINED * total).sum(), (values > _ABOVE_NOISE * noise).sum())
    return vectors[: max(useful, 1) if trim else rank].astype(np.float64)


def _projected(anomalies: Floats, vectors: Floats, usual: Floats) -> tuple[Floats, Floats]:
    """Return the coefficients, and what they leave. With gaps, the `usual` fields give a prior."""
    gaps = np.isnan(anomalies)
    coefficients = np.nan_to_num(anomalies) @ vectors.T
    if gaps.any():
        prior = usual @ vectors.T
        noise = np.square(usual - prior @ vectors).mean()
        ridge = np.diag(1e-9 + noise / np.square(prior).mean(0).clip(1e-12))
        for row in np.flatnonzero(gaps.any(1)):
            seen = vectors[:, ~gaps[row]]
            coefficients[row] = np.linalg.solve(seen @ seen.T + ridge, coefficients[row])
    return coefficients, anomalies - coefficients @ vectors
