"""Measure coverage at each input, in a simulation whose true distribution is known."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, final

import numpy as np
from numpy.typing import ArrayLike

from errorbar._arrays import Array, Floats, check_level, to_numpy
from errorbar._errors import InputError
from errorbar._progress import progress_bar
from errorbar.metrics.scores import Score
from errorbar.metrics.summaries import Mean
from errorbar.metrics.units import Sampling
from errorbar.prediction import Continuous


@final
@dataclass(frozen=True, eq=False, repr=False)
class ConditionalCoverage:
    """How one procedure's intervals cover, input by input.

    Attributes:
        coverage: Shape `(repeats, len(grid))`: the exact probability inside each fit's interval.
        widths: The same shape.
        grid: The inputs.
        level: That of the intervals.
    """

    grid: Array
    level: float
    coverage: Floats
    widths: Floats

    @property
    def picf(self) -> Floats:
        """The coverage at each input, averaged over fits. Ideally it is `level` everywhere."""
        return self.coverage.mean(0)

    @property
    def error(self) -> Score:
        """The root mean square gap between `picf` and the level, with a 95% jackknife interval."""
        m, value = len(self.coverage), float(np.sqrt(np.mean((self.picf - self.level) ** 2)))
        without_one = (m * self.picf - self.coverage) / (m - 1)
        each = np.sqrt(np.mean((without_one - self.level) ** 2, axis=1))
        margin = Sampling(m).t * float(each.std() * np.sqrt(m - 1))
        return Score(value, max(value - margin, 0.0), value + margin)

    @property
    def width(self) -> Score:
        """The mean width, with a 95% interval."""
        return Mean().score(Sampling(len(self.widths)), self.widths.mean(1))

    def __repr__(self) -> str:
        return (
            f"<PICF from {self.picf.min():.3f} to {self.picf.max():.3f} at level {self.level:g}; "
            f"error {self.error.value:.4f}, width {self.width.value:.4g}>"
        )


def conditional_coverage(
    truth: Callable[[Any], Continuous],
    draw_x: Callable[[np.random.Generator], ArrayLike],
    procedure: Callable[[Any, Floats, Any, int], Mapping[str, Continuous]],
    grid: ArrayLike,
    *,
    level: float = 0.9,
    repeats: int = 50,
    seed: int = 0,
) -> dict[str, ConditionalCoverage]:
    """Return the prediction interval coverage fraction, PICF (Sluijterman et al., 2021).

    Each repeat draws fresh data, since one training set cannot tell a method's fault from chance.

    Args:
        truth: Gives the true distribution of y at some inputs, as a prediction with a CDF.
        draw_x: Given a generator, returns the inputs of one data set.
        procedure: `procedure(x, y, grid, seed)` trains and calibrates in any ways, and returns
            each way's prediction for `grid`, by name.
        grid: The inputs at which coverage is found.
        repeats: How many data sets are drawn.
    """
    level, grid = check_level(level), to_numpy(grid, "grid")
    if not isinstance(repeats, int) or repeats < 2:
        raise InputError(f"repeats must be a whole number from 2 up, but got {repeats!r}.")
    law, rng, found = truth(grid), np.random.default_rng(seed), dict[str, list[Any]]()
    with progress_bar("Simulating", repeats) as report:
        for repeat in range(repeats):
            x = draw_x(rng)
            y = truth(x).sample(1, seed=rng)[0]
            predictions = procedure(x, y, grid.copy(), int(rng.integers(2**31)))
            if not isinstance(predictions, Mapping) or (
                found and found.keys() != predictions.keys()
            ):
                raise InputError("procedure must return the same names each time: {name: p, ...}.")
            for name, p in predictions.items():
                if not isinstance(p, Continuous) or not p.shape == law.shape == (len(grid),):
                    raise InputError(
                        f"{name!r} and truth must predict one number for each of grid."
                    )
                lower, upper = p.interval(level)
                inside = law.cdf(upper) - law.cdf(np.nextafter(lower, -np.inf))
                found.setdefault(name, []).append(np.maximum([inside, upper - lower], 0))
            report(repeat + 1)
    return {
        name: ConditionalCoverage(grid, level, *np.stack(runs, axis=1))
        for name, runs in found.items()
    }
