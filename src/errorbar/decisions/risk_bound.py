"""Find the loosest threshold that is proven to keep few wrong examples.

Both searches are Learn then Test (Angelopoulos et al., 2021): they test a few thresholds, and the
chance that any one passes whose risk is too high is at most `alpha`. None means that none passed.
"""

import numpy as np
from scipy import special

from errorbar._arrays import Array, Floats

_LEVELS = np.arange(1, 21) / 20
_SET_ASIDE, _MOST_STAKED = 0.1, 0.95


def of_examples(uncertainty: Floats, wrong: Array, risk: float, alpha: float) -> float | None:
    """Test quantiles by the exact binomial distribution, and share `alpha` among them."""
    for threshold in np.quantile(uncertainty, _LEVELS[::-1], method="inverted_cdf").tolist():
        # The example that sets the threshold is no random draw from below it: count it as wrong.
        kept = wrong[uncertainty <= threshold]
        mistakes = kept.sum() + (not wrong[uncertainty == threshold].all())
        if special.bdtr(mistakes, len(kept), risk) <= alpha / len(_LEVELS):
            return threshold
    return None


def of_units(
    uncertainty: Floats, wrong: Array, unit: Array, risk: float, alpha: float
) -> float | None:
    """Bound the risk for a random example of a new unit. `unit` numbers them from 0.

    An example's loss is 1 if it is kept and wrong, 0 if kept and right, and otherwise `risk`. So
    the mean loss is below `risk` just when the share of wrong ones among those kept is.
    """
    unit = np.random.default_rng(0).permutation(unit.max() + 1)[unit]
    # Some units only propose the thresholds and the first to try, so that these are independent
    # of what tests them. Tests in a fixed order, up to the first failure, can each use all alpha.
    sizes, aside = np.bincount(unit), int(_SET_ASIDE * unit.max()) + 1
    thresholds = np.unique(np.quantile(uncertainty[unit < aside], _LEVELS, method="inverted_cdf"))
    losses = [
        np.bincount(unit, np.where(uncertainty <= t, wrong, risk)) / sizes for t in thresholds
    ]
    found = None
    for k in range(np.argmin([each[:aside].sum() for each in losses]), len(thresholds)):
        if not _is_below(losses[k][aside:], risk, alpha):
            break
        found = float(thresholds[k])
    return found


def _is_below(losses: Floats, risk: float, alpha: float) -> bool:
    """Test the mean of losses from 0 to 1 by betting (Waudby-Smith and Ramdas, 2024).

    If it is `risk` or more, the wealth ever reaches 1 / `alpha` with a chance of at most `alpha`.
    """
    seen = np.arange(2, len(losses) + 2)
    means = (0.5 + losses.cumsum()) / seen
    variances = np.append(0.25, (0.25 + ((losses - means) ** 2).cumsum()) / seen)[:-1]
    bets = np.sqrt(-2 * np.log(alpha) / (len(losses) * variances))
    bets = np.minimum(bets, _MOST_STAKED / (1 - risk))
    return bool(np.log1p(bets * (risk - losses)).cumsum().max(initial=0) >= -np.log(alpha))
