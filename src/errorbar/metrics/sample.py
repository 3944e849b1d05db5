"""Check a prediction against its truth, and collect the terms of its scores."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, Self, final

import numpy as np
from scipy import special

from errorbar._arrays import (
    Array,
    Floats,
    common_index,
    factorise,
    floats,
    is_missing,
    refuse,
    row_blocks,
    to_numpy,
)
from errorbar._errors import InputError, warn
from errorbar.metrics.terms import LabelTerms, NumberTerms
from errorbar.metrics.units import Sampling
from errorbar.prediction import Continuous, Discrete, Prediction, UnanswerableError


def require_prediction(p: object, user: str) -> None:
    if not isinstance(p, Continuous | Discrete):
        raise InputError(
            f"{user} needs a prediction first, but got {type(p).__name__}. Wrap arrays, as in "
            "eb.Normal(mean, std), eb.Point(values) or eb.Categorical(probs)."
        )
    if 0 in p.shape:
        raise InputError(f"There is nothing to score: the prediction has shape {p.shape}.")


def units_of(p: Prediction, given: Any) -> Any:
    """Return the user's units, or else the groups that the model found in its table."""
    if given is not None or p._units is None:
        return given
    if (blank := int((p._units == "").sum())) > 1:
        warn(
            f"{blank:,} rows have no value in the model's group column, so they count as one unit, "
            "which widens the scores' intervals. Fill them in."
        )
    return p._units


def training_overlap(p: Prediction) -> str | None:
    """Say so if more of the examples were in their model's training set than chance explains."""
    return overlap_of([p._seen])


def overlap_of(batches: Iterable[Array | None]) -> str | None:
    """Like `training_overlap`, given the `_seen` of several predictions."""
    rows = np.concatenate([np.zeros((0, 2)), *(batch for batch in batches if batch is not None)])
    seen, chance = rows[~np.isnan(rows[:, 0])].T
    if (
        not seen.any()
        or special.bdtrc(seen.sum() - 1, len(seen), min(1.1 * chance.mean() + 0.005, 1)) > 1e-3
    ):
        return None
    return f"The model was trained or tuned on about {seen.mean():.0%} of these examples."


def truth_of(p: Prediction, y: Any) -> Array:
    """Return `y` in the prediction's shape: as float64, or as positions among the classes."""
    if isinstance(p, Discrete):
        return p._encode(y)[0]
    assert isinstance(p, Continuous)
    given = to_numpy(p._by_name(y), "y")
    values = p._align(floats(given, "y"))[0]
    if given.dtype.kind == "f" and given.dtype.itemsize < 8 and not p._obstacle("std"):
        spacing = float(np.median(np.spacing(np.abs(given[:1000]))))
        if 0 < np.median(p[:1000].std) < 4 * spacing:
            warn(
                f"y is {given.dtype}, whose values lie {spacing:g} apart at this size. That "
                "is near the predicted spread, so rounding distorts the scores. Keep y in "
                "float64 from the start."
            )
    return values


def labelled_rows(p: Prediction, y: Any) -> tuple[Array, Array]:
    """Return `y` as an array, and which examples have all their true values."""
    array = p._align(to_numpy(p._by_name(y), "y"))[0]
    missing = (
        np.vectorize(is_missing, otypes=[bool])(array) if array.dtype == object else array != array
    )
    return array, ~missing.any(tuple(range(1, missing.ndim)))


@final
@dataclass(frozen=True)
class Sample:
    """The terms of some examples.

    Attributes:
        terms: Each has shape `(example, site, ...)`.
        absent: Why the prediction has no other terms.
        labels: The users' groups, units and weights, one for each example.
    """

    n: int
    sites: int
    terms: dict[str, Array]
    absent: dict[str, str]
    labels: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, p: Prediction, y: Any, names: Iterable[str], level: float, **labels: Any) -> Self:
        common_index(p._index, y=y, **labels)
        truth, sites = truth_of(p, y), math.prod(p.shape[1:])
        wanted, terms, absent = dict.fromkeys(names), dict[str, Array](), dict[str, str]()
        width = sites * (len(p._classes) if isinstance(p, Discrete) else 1)
        for rows in row_blocks(len(p), width, cells=2**17):
            block: Any = p._map(itemgetter(rows))
            kind = NumberTerms if isinstance(p, Continuous) else LabelTerms
            case = kind(block, truth[rows], level)
            for name in [name for name in wanted if name not in absent]:
                try:
                    values = getattr(case, name)
                except UnanswerableError as error:
                    absent[name] = str(error)
                    terms.pop(name, None)
                    continue
                extra = values.shape[len(p.shape) :]
                if name not in terms:
                    terms[name] = np.empty((len(p), sites, *extra), values.dtype)
                terms[name][rows] = values.reshape(len(block), sites, *extra)
        labels["units"] = units_of(p, labels.get("units"))
        kept = {
            name: _labels(given, name, len(p))
            for name, given in labels.items()
            if given is not None
        }
        return cls(len(p), sites, terms, absent, kept)

    @classmethod
    def join(cls, parts: Sequence["Sample"]) -> "Sample":
        first = parts[0]
        if len(parts) == 1:
            return first
        absent = {name: why for part in parts for name, why in part.absent.items()}
        terms = {
            k: np.concatenate([p.terms[k] for p in parts]) for k in first.terms if k not in absent
        }
        labels = {k: np.concatenate([p.labels[k] for p in parts]) for k in first.labels}
        return cls(sum(part.n for part in parts), first.sites, terms, absent, labels)

    def rows(self, chosen: Array) -> Self:
        terms, labels = ({k: v[chosen] for k, v in d.items()} for d in (self.terms, self.labels))
        return replace(self, n=len(np.arange(self.n)[chosen]), terms=terms, labels=labels)

    def site(self, index: int) -> Self:
        return replace(self, sites=1, terms={k: v[:, [index]] for k, v in self.terms.items()})

    def flat(self, *names: str) -> list[Array]:
        """Return terms with one entry for each value, or raise if the prediction lacks one."""
        for name in names:
            if name in self.absent:
                raise UnanswerableError(self.absent[name])
        return [self.terms[name].reshape(-1, *self.terms[name].shape[2:]) for name in names]

    def ungrouped(self) -> Self:
        return replace(self, labels={k: v for k, v in self.labels.items() if k != "groups"})

    def groups(self) -> Iterable[tuple[Any, Self]]:
        if "groups" in self.labels:
            codes, found = factorise(self.labels["groups"], "groups", self.n)
            ends = np.cumsum(np.bincount(codes))[:-1]
            parts = np.split(np.argsort(codes, kind="stable"), ends)
            yield from zip(found, map(self.ungrouped().rows, parts), strict=True)

    def sampling(self, **settings: Any) -> Sampling:
        """Treat each named unit, or else each example, as independent of the others."""
        unit = None
        if "units" in self.labels:
            unit = factorise(self.labels["units"], "units", self.n)[0].repeat(self.sites)
        elif self.sites > 1:
            unit = np.arange(self.n).repeat(self.sites)
        weight = self.labels["weights"].repeat(self.sites) if "weights" in self.labels else None
        return Sampling(self.n * self.sites, unit, weight=weight, **settings)


def check_weights(given: Any, rows: int) -> Floats:
    weights = floats(given, "weights")
    if weights.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"weights needs one number for each of {rows} rows, not shape {weights.shape}."
        )
    refuse(weights < 0, "weights", "negative value", "To leave an example out, give it 0.")
    return weights.ravel()


def _labels(given: Any, name: str, rows: int) -> Array:
    if name == "weights":
        return check_weights(given, rows)
    codes, found = factorise(given, name, rows)
    return np.array(found, dtype=object)[codes]
