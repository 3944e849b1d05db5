"""Search the features for the examples that a model covers worst."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import numpy as np
from numpy.typing import ArrayLike

from errorbar._arrays import Array, check_level, read_only, require_same_order
from errorbar._errors import InputError
from errorbar._keywords import explains_keywords
from errorbar.metrics.sample import Sample, require_prediction
from errorbar.metrics.scores import Score
from errorbar.metrics.summaries import rate
from errorbar.prediction import Prediction

FEWEST_ROWS = 80
_FEWEST_IN_SLICE = 15
_CUTS = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95])


@final
@dataclass(frozen=True)
class Slice:
    """Some examples with low coverage.

    Attributes:
        description: The rule that picks them, such as "age > 90".
        rows: A mask of all the examples that it picks.
        coverage: Measured on `n` of them that had no part in the search, so it is unbiased.
        n: How many examples measured it.
    """

    description: str
    rows: Array
    coverage: Score
    n: int

    def __repr__(self) -> str:
        value, low, high = self.coverage
        return f"Where {self.description}: {value:.1%} ({low:.1%} to {high:.1%}) of {self.n:,}"


class _Rule(NamedTuple):
    text: str
    rows: Array


@explains_keywords()
def worst_slice(
    p: Prediction,
    y: ArrayLike,
    features: Any,
    *,
    level: float = 0.9,
    units: ArrayLike | None = None,
    seed: int = 0,
) -> Slice:
    """Find one or two conditions on the features under which intervals or sets cover least.

    A random half of the examples chooses the slice, and the other half measures it.

    Args:
        features: A DataFrame or a matrix, with a row for each example.
        units: For examples that are not independent, what they share. A unit stays in one half.
    """
    require_prediction(p, "worst_slice")
    sample = Sample.of(p, y, ["covered"], check_level(level), units=units)
    require_same_order(p._index, features, "the prediction")
    found = search(sample, features, seed)
    if found is None:
        raise InputError(
            f"worst_slice needs at least {FEWEST_ROWS} examples, in several units, and a feature "
            "that takes more than one value. Add examples or features."
        )
    return found[0]


def search(sample: Sample, features: Any, seed: int) -> tuple[Slice, Sample] | None:
    """Return the worst slice and the examples that measured it, or None if there are too few."""
    covered = sample.flat("covered")[0].reshape(sample.n, -1).mean(1)
    sampling, rng = sample.sampling(), np.random.default_rng(seed)
    unit = np.arange(sample.n) if sampling.unit is None else sampling.unit[:: sample.sites]
    choosing = (rng.permutation(len(sampling)) % 2 == 0)[unit]
    table = table_of(features, sample.n)
    if sample.n < FEWEST_ROWS or choosing.all():
        return None
    fewest = max(_FEWEST_IN_SLICE, int(0.03 * choosing.sum()))
    # Rules may use the features of both halves. Only the outcomes must stay apart.
    shortfall = np.where(choosing, covered[choosing].mean() - covered, 0)
    spread = covered[choosing].std()

    def evidence(rows: Array) -> float:
        n = np.count_nonzero(rows & choosing)
        if n < fewest or n == choosing.sum() or np.count_nonzero(rows) - n < fewest / 2:
            return -np.inf
        return float(shortfall @ rows / np.sqrt(n * (1 - n / choosing.sum())))

    best = max(_rules(table), key=lambda rule: evidence(rule.rows), default=None)
    if best is None or evidence(best.rows) == -np.inf:
        return None
    first = best.rows
    second = max(_rules(table), key=lambda rule: evidence(first & rule.rows))
    # The best of many further rules gains about this much by chance.
    if evidence(first & second.rows) > evidence(first) + 2 * spread:
        best = _Rule(f"{best.text} and {second.text}", first & second.rows)
    measured = sample.rows(best.rows & ~choosing)
    coverage = rate(measured.flat("covered")[0], measured.sampling())
    return Slice(best.text, read_only(best.rows), coverage, measured.n), measured


def table_of(features: Any, rows: int) -> Any:
    import pandas as pd

    if not isinstance(features, pd.DataFrame | pd.Series | dict):
        features = np.asarray(features)
        if features.ndim not in (1, 2):
            raise InputError(f"features must be a table, but has shape {features.shape}.")
        features = pd.DataFrame(features).infer_objects().add_prefix("column ")
    if isinstance(features, dict) and not features:
        return pd.DataFrame(index=pd.RangeIndex(rows))
    if len(table := pd.DataFrame(features)) != rows:
        raise InputError(f"features has {len(table):,} rows, but there are {rows:,} examples.")
    return table


def _rules(table: Any) -> Iterator[_Rule]:
    for name, column in table.items():
        known = column.notna().to_numpy()
        if not known.all():
            yield _Rule(f"{name} is missing", ~known)
        if column.dtype.kind in "iufM" and column.nunique() > 2:
            ordered = column.dropna().sort_values()
            for cut in ordered.iloc[(_CUTS * len(ordered)).astype(int)].unique():
                cut, text = _rounded(cut, ordered)
                above = (column > cut).to_numpy(dtype=bool, na_value=False)
                yield _Rule(f"{name} > {text}", above)
                yield _Rule(f"{name} \N{LESS-THAN OR EQUAL TO} {text}", known & ~above)
        else:
            for value in column.value_counts().index[:30]:
                same = (column == value).to_numpy(dtype=bool, na_value=False)
                yield _Rule(
                    f"{name} is {value:g}" if isinstance(value, float) else f"{name} is {value}",
                    same,
                )


def _rounded(cut: Any, ordered: Any) -> tuple[Any, str]:
    """Round a cut to a hundredth of the bulk's range, so that the rule is exactly as it reads."""
    if ordered.dtype.kind == "M":
        return cut, str(cut).removesuffix(" 00:00:00")
    bulk = float(ordered.iloc[-1 - len(ordered) // 10]) - float(ordered.iloc[len(ordered) // 10])
    cut = round(float(cut), 1 - int(np.floor(np.log10(bulk)))) if 0 < bulk < np.inf else float(cut)
    return cut, f"{cut:.15g}"
