"""Search the features for the examples that a model covers worst."""

from dataclasses import dataclass
from typing import Any, NamedTuple, final

import numpy as np
from numpy.typing import ArrayLike

from errorbar._arrays import Array, check_level, common_index, read_only
from errorbar._errors import InputError
from errorbar._keywords import explains_keywords
from errorbar.metrics.sample import Sample, require_prediction
from errorbar.metrics.scores import Score
from errorbar.metrics.summaries import rate
from errorbar.prediction import Prediction

FEWEST_ROWS = 80
_FEWEST_IN_SLICE, _MOST_LEVELS = 15, 30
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


@final
class Rules(NamedTuple):
    """The conditions on one feature. They cut it into a few cells, so all are tried in one pass.

    Attributes:
        cell: That of each example.
        members: Shape `(rule, cell)`: whether a rule picks a cell.
    """

    texts: list[str]
    cell: Array
    members: Array


class _Choice(NamedTuple):
    evidence: float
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
    common_index(p._index, y=y, features=features, units=units)
    found = search(sample, rules_of(features, len(p)), seed)
    if found is None:
        raise InputError(
            f"worst_slice needs at least {FEWEST_ROWS} examples, in several units, and a feature "
            "that takes more than one value. Add examples or features."
        )
    return found[0]


def search(sample: Sample, features: list[Rules], seed: int) -> tuple[Slice, Sample] | None:
    """Return the worst slice and the examples that measured it, or None if there are too few."""
    covered = sample.flat("covered")[0].reshape(sample.n, -1).mean(1)
    sampling, rng = sample.sampling(), np.random.default_rng(seed)
    unit = np.arange(sample.n) if sampling.unit is None else sampling.unit[:: sample.sites]
    choosing = (rng.permutation(len(sampling)) % 2 == 0)[unit]
    if sample.n < FEWEST_ROWS or choosing.all():
        return None
    fewest = max(_FEWEST_IN_SLICE, int(0.03 * choosing.sum()))
    # Rules may use the features of both halves. Only the outcomes must stay apart.
    shortfall = np.where(choosing, covered[choosing].mean() - covered, 0)
    spread = covered[choosing].std()

    def best_among(within: Array) -> _Choice:
        best, terms = _Choice(-np.inf, "", within), (shortfall, choosing, ~choosing)
        weights, total = [term[within] for term in terms], choosing.sum()
        for texts, cell, members in features:
            cells, own = members.shape[1], cell[within]
            short, n, others = (members @ np.bincount(own, w, cells) for w in weights)
            usable = np.flatnonzero((n >= fewest) & (n < total) & (others >= fewest / 2))
            evidence = short[usable] / np.sqrt(n[usable] * (1 - n[usable] / total))
            # The margin gives a tie to the first rule, whatever the rounding.
            if evidence.max(initial=-np.inf) > best.evidence + 1e-9:
                rule = usable[np.argmax(evidence > evidence.max() - 1e-9)]
                best = _Choice(evidence.max(), texts[rule], within & members[rule][cell])
        return best

    best = best_among(np.ones(sample.n, dtype=bool))
    if best.evidence == -np.inf:
        return None
    second = best_among(best.rows)
    # The best of many further rules gains about this much by chance.
    if second.evidence > best.evidence + 2 * spread:
        best = second._replace(text=f"{best.text} and {second.text}")
    measured = sample.rows(best.rows & ~choosing)
    coverage = rate(measured.flat("covered")[0], measured.sampling())
    return Slice(best.text, read_only(best.rows), coverage, measured.n), measured


def rules_of(features: Any, rows: int) -> list[Rules]:
    import pandas as pd

    if features is None or (isinstance(features, dict) and not features):
        return []
    if not isinstance(features, pd.DataFrame | pd.Series | dict):
        features = np.asarray(features)
        if features.ndim not in (1, 2):
            raise InputError(f"features must be a table, but has shape {features.shape}.")
        features = pd.DataFrame(features).infer_objects().add_prefix("column ")
    if len(table := pd.DataFrame(features)) != rows:
        raise InputError(f"features has {len(table):,} rows, but there are {rows:,} examples.")
    return [_rules(name, column) for name, column in table.items()]


def _rules(name: object, column: Any) -> Rules:
    """Cell 0 holds the missing values."""
    known, kind = column.notna().to_numpy(), column.dtype.kind
    values = column.to_numpy(float, na_value=np.nan) if kind in "iuf" else column.array
    present = values[known] if kind in "iufM" else values[:0]
    ordered = present[present.argsort()]
    cell, rules = known.astype(np.uint8), [(f"{name} is missing", [0])]
    if np.count_nonzero(ordered[1:] != ordered[:-1]) > 1:
        cuts = _rounded(ordered[(_CUTS * len(ordered)).astype(int)], ordered)
        for below, (text, cut) in enumerate(cuts.items(), 1):
            cell += values > cut
            rules.append((f"{name} > {text}", [*range(below + 1, len(cuts) + 2)]))
            rules.append((f"{name} \N{LESS-THAN OR EQUAL TO} {text}", [*range(1, below + 1)]))
    else:
        for own, value in enumerate(column.value_counts().index[:_MOST_LEVELS], 2):
            cell[(column == value).to_numpy(dtype=bool, na_value=False)] = own
            text = f"{value:g}" if isinstance(value, float) else value
            rules.append((f"{name} is {text}", [own]))
    members = np.zeros((len(rules), _MOST_LEVELS + 2), dtype=bool)
    for row, (_, cells) in zip(members, rules, strict=True):
        row[cells] = True
    return Rules([text for text, _ in rules], cell, members)


def _rounded(cuts: Any, ordered: Any) -> dict[str, Any]:
    """Round cuts to a hundredth of the bulk's range, so that a rule is exactly as it reads."""
    if ordered.dtype.kind == "M":
        return {str(cut).removesuffix(" 00:00:00"): cut for cut in cuts}
    bulk = float(ordered[-1 - len(ordered) // 10]) - float(ordered[len(ordered) // 10])
    cuts = cuts.tolist()
    if 0 < bulk < np.inf:
        cuts = [round(cut, 1 - int(np.floor(np.log10(bulk)))) + 0.0 for cut in cuts]
    return {f"{cut:.15g}": cut for cut in cuts}
