"""Whether Markov chains have mixed (Vehtari et al., 2021). Draws are `(draw, chain, quantity)`."""

import numpy as np
import scipy
from scipy import special

from errorbar._arrays import Floats


def r_hat(draws: Floats) -> Floats:
    """Return the rank-normalised split R-hat, of the bulk or of the tails, whichever is worse."""
    folded = np.abs(draws - np.median(draws, axis=(0, 1)))
    ratios = [np.divide(*_variances(_normal_scores(values))) for values in (draws, folded)]
    return np.sqrt(np.maximum(*ratios))


def effective_size(draws: Floats) -> Floats:
    """Return how many independent draws would estimate the centre as well."""
    scores = _normal_scores(draws)
    n, chains = scores.shape[:2]
    total, within = _variances(scores)
    spectrum = np.abs(np.fft.rfft(scores - scores.mean(0), 2 * n, axis=0)) ** 2
    autocovariance = np.fft.irfft(spectrum, axis=0)[:n].mean(1) / (n - 1)
    correlation = 1 - (within - autocovariance) / total
    # Sums of neighbouring lags are positive and fall, so stop where noise says otherwise.
    pairs = correlation[: n // 2 * 2].reshape(n // 2, 2, -1).sum(1)
    time = 2 * np.minimum.accumulate(pairs.clip(0), axis=0).sum(0) - 1
    return n * chains / np.maximum(time, 1 / np.log10(n * chains))


def _normal_scores(draws: Floats) -> Floats:
    """Cut each chain in two, so that drift shows as disagreement, and replace values by ranks."""
    half = len(draws) // 2
    split = np.concatenate([draws[:half], draws[-half:]], axis=1)
    ranks = scipy.stats.rankdata(split.reshape(-1, split.shape[-1]), axis=0)
    return special.ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(split.shape)


def _variances(scores: Floats) -> tuple[Floats, Floats]:
    n, within = len(scores), np.maximum(scores.var(0, ddof=1).mean(0), 1e-12)
    return within * (n - 1) / n + scores.mean(0).var(0, ddof=1), within
