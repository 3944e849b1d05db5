"""Learn how the errors of several targets depend on each other."""

import numpy as np
from scipy import special, stats

from errorbar._arrays import Floats
from errorbar.prediction import Continuous

_MOST_RANK = 64


def fit_copula(p: Continuous, y: Floats) -> Floats:
    """Return the factor of a Gaussian copula, `(target, rank)`, from held-out rows.

    The correlations of the errors' normal scores shrink towards none, by as much as sampling
    error explains of them (Schäfer and Strimmer, 2005). No matrix of all the targets is formed.
    """
    n, targets = y.shape
    below, at = p._blockwise(type(p)._pit, y, lead=(2,))
    levels = below + (at - below) * np.random.default_rng(0).random(y.shape)
    z = special.ndtri(stats.rankdata(levels, axis=0) / (n + 1))
    z = (z - z.mean(0)) / np.where(z.std(0) > 0, z.std(0), 1)
    _, values, vectors = np.linalg.svd(z / np.sqrt(n), full_matrices=False)
    # Sums over all pairs of different targets: of squared correlations, and of their variances.
    squares = np.sum(values**4) - targets
    products = np.sum(np.sum(z**2, axis=1) ** 2) / n - np.sum(z**4) / n
    kept = np.clip(1 - (products - squares) / max(n - 1, 1) / squares, 0, 1) if squares > 0 else 0
    return np.sqrt(kept) * (values[:, None] * vectors)[:_MOST_RANK].T
