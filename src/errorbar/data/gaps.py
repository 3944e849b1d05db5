"""Fill the gaps of a matrix by variational Bayesian principal components (Bishop, 1999)."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from errorbar._arrays import Floats, row_blocks

_STEPS, _MOST_SITES, _LEAST_NOISE = 25, 1000, 1e-5


def filled(values: Floats, rank: int, *, draw: bool = False) -> Floats:
    """Put in each gap its expected value and some noise, so that gaps look like the rest.

    Args:
        values: Shape `(example, site)`, about 0 and in one unit. A site that is all NaN gets 0.
        draw: Also draw what an example's known values leave open, for `values` of variance 1.
    """
    if (known := ~np.isnan(values)).all():
        return values
    result = np.nan_to_num(values)
    rng, used = np.random.default_rng(0), np.flatnonzero(result.any(0))
    if known[:, used].all():
        return result
    some = rng.permutation(used)[:_MOST_SITES]  # Enough to tell the examples' coefficients.
    y, seen, rank = result[:, some], known[:, some] * 1.0, min(rank, len(some), len(values) - 1)
    means = len(y) ** 0.5 * randomized_svd(y, rank, random_state=0)[0]
    noise = total = np.square(y).sum() / seen.sum()
    prior, covariances = np.full(rank + 1, total), np.zeros((len(y), rank, rank))
    for _ in range(_STEPS):
        # A coefficient that is always 1 gives the mean, which the known values alone would miss.
        ones = np.c_[np.ones(len(y)), means], np.pad(covariances, [(0, 0), (1, 0), (1, 0)])
        loads, doubt = _posterior(y.T, seen.T, *ones, prior, noise)
        squares = np.square(seen * (y - ones[0] @ loads.T)).sum()
        free = np.sum(1 - np.diagonal(doubt, 0, 1, 2) / prior)
        noise = max(squares / max(seen.sum() - free, 1), _LEAST_NOISE * total, noise / 3)
        centred, loads, doubt = seen * (y - loads[:, 0]), loads[:, 1:], doubt[:, 1:, 1:]
        means, covariances = _posterior(centred, seen, loads, doubt, np.ones(rank), noise)
        # Whitening and turning to the principal axes saves most steps (Ilin and Raiko, 2010).
        root = np.linalg.cholesky(np.cov(means.T, bias=True) + covariances.mean(0))
        prior[1:], axes = np.linalg.eigh(root.T @ (loads.T @ loads + doubt.sum(0)) @ root)
        turn, prior[1:] = np.linalg.solve(root.T, axes), prior[1:] / len(some)
        means, covariances = (means - means.mean(0)) @ turn, turn.T @ covariances @ turn
    ones = np.c_[np.ones(len(y)), means], np.pad(covariances, [(0, 0), (1, 0), (1, 0)])
    chosen = ones[0].copy()
    if draw:
        roots = np.linalg.cholesky(covariances)
        chosen[:, 1:] += (roots @ rng.normal(size=(len(y), rank, 1)))[..., 0]
    for block in row_blocks(len(used), len(y) + rank**2, cells=2**21):
        y, seen = result[:, used[block]], known[:, used[block]]
        fit = chosen @ _posterior(y.T, seen.T * 1.0, *ones, prior, noise)[0].T
        rest = (1 - np.square(fit).mean(0)).clip(0) if draw else noise
        result[:, used[block]] = np.where(seen, y, fit + rest**0.5 * rng.normal(size=y.shape))
    return result


def _posterior(
    y: Floats, known: Floats, x: Floats, doubt: Floats, prior: Floats, noise: float
) -> tuple[Floats, Floats]:
    """Regress each row of `y` on `x`, whose rows have the covariances `doubt`."""
    grams = np.tensordot(known, doubt + x[:, :, None] * x[:, None], 1)
    covariances = np.linalg.inv(grams / noise + np.diag(1 / prior)).astype(np.float64)
    return (covariances @ (y @ x / noise)[..., None])[..., 0], covariances
