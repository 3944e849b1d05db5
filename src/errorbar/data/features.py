"""Turn one column into the numbers that a network reads, and say how novel its values are."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, final

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from errorbar import _limits
from errorbar._arrays import Floats
from errorbar._errors import InputError
from errorbar._settings import Settings

_BULK = 3.0  # Values within this many spreads of the median are scaled linearly.
_MOST_LEVELS = 256
_FEWEST_SINGLETONS = 10
_WIDE_HOLE, _STEPS_IN_A_HOLE = 0.15, 8  # A share of the range, and a multiple of the mean step.
_BETWEEN_SETTINGS = 0.4  # The share of the range that is a hole even in a column of few values.
_DAYS_IN_YEAR = 365.2425
_UNKNOWN = 3**0.5  # The distance that adds as much uncertainty as not knowing the column at all.
# With more variance, a network memorises rows by their texts before it learns the other columns.
_TEXT_VARIANCE, _MOST_EMBEDDED = 0.05, 10_000

Embed = Callable[[Sequence[str]], NDArray[np.float32]]


class Novelty(NamedTuple):
    """How a column's new values differ from those in training.

    Attributes:
        distance: Per row, beyond the training range, in quarters of that range.
        reasons: For each kind of trouble, its description and the rows that have it.
    """

    distance: NDArray[np.floating]
    reasons: list[tuple[str, NDArray[np.bool_]]]


@final
class NumberFeature(Settings):
    """A standardised number whose tails are drawn in, so that outliers cannot swamp the rest.

    Attributes:
        median: With `spread`, marks the bulk. Beyond it, values grow only logarithmically.
        mean: With `std`, standardises the result.
        continuous: Whether it takes more than two values.
        gaps: Whether training had missing values. They become the mean, and set an indicator.
        periods: Cycles to add as a sine and a cosine, such as the year for a date.
        holes: Wide stretches of the range that training left empty, and so count as outside it.
    """

    kind: Literal["number"] = "number"
    name: str
    median: float
    spread: PositiveFloat
    mean: float = 0.0
    std: PositiveFloat = 1.0
    low: float
    high: float
    continuous: bool
    gaps: bool
    periods: tuple[PositiveFloat, ...] = ()
    holes: tuple[tuple[float, float], ...] = ()
    bulk: ClassVar[float] = _BULK
    unknown: ClassVar[float] = _UNKNOWN

    @classmethod
    def fit(cls, name: str, values: Floats, kind: str = "number") -> Self:
        known = values[~np.isnan(values)]
        gaps = len(known) < len(values)
        known = known if len(known) else np.zeros(1)
        low, high = _range(known)
        q05, q25, median, q75, q95 = np.quantile(known, [0.05, 0.25, 0.5, 0.75, 0.95])
        # Each term is the standard deviation for a normal distribution, or a small part of it.
        spread = max((q75 - q25) / 1.349, (q95 - q05) / 30) or np.abs(known - median).max() or 1.0
        squashed = _squash((known - median) / spread)
        return cls(
            name=name,
            median=median,
            spread=spread,
            mean=squashed.mean(),
            std=squashed.std() or 1.0,
            low=low,
            high=high,
            continuous=bool(((known > low) & (known < high)).any()),
            gaps=gaps,
            periods=_periods(kind, known),
            holes=_holes(known, low, high),
        )

    @property
    def width(self) -> int:
        return 1 + self.gaps + 2 * len(self.periods)

    @property
    def margin(self) -> float:
        return 0.25 * (self.high - self.low)

    def encode(self, values: Floats, out: NDArray[np.float32]) -> None:
        """Fill `out`, shaped `(example, width)`."""
        missing = np.isnan(values)
        columns = [self.standardise(values)]
        for period in self.periods:
            angle = 2 * np.pi * (values % period / period)
            columns += [np.sin(angle), np.cos(angle)]
        for index, column in enumerate(columns):
            out[:, index] = np.where(missing, 0.0, column)
        if self.gaps:
            out[:, -1] = missing

    def novelty(self, values: Floats) -> Novelty:
        margin = self.margin
        beyond = np.nan_to_num(np.abs(values - np.clip(values, self.low, self.high)))
        within = np.nan_to_num(self.depth_in_holes(values)) if self.holes else np.zeros(len(values))
        beyond += within
        distance = np.minimum(beyond, 1e6 * margin) / margin if margin else (beyond > 0) * _UNKNOWN
        reasons = [
            (f"far below the training range of {self.name}", values < self.low - margin),
            (f"far above the training range of {self.name}", values > self.high + margin),
            (f"in a gap in the training values of {self.name}", within > margin / 2),
        ]
        if not self.gaps:
            missing = np.isnan(values)
            distance[missing] = _UNKNOWN
            reasons.append((f"missing {self.name}, which training always had", missing))
        return Novelty(distance, reasons)

    def depth_in_holes(self, values: Any) -> Any:
        """Return how far each value of an array or a tensor counts as being from a known one."""
        depth: Any = sum((values - a).clip(max=b - values).clip(0) for a, b in self.holes)
        if self.holes and not self.continuous:  # Two values do not even show the slope beside them.
            return (4 * depth).clip(0, _UNKNOWN * self.margin)
        return depth

    def standardise(self, values: Floats) -> Floats:
        return standardised(values, self.median, self.spread, self.mean, self.std)

    def is_usual(self, value: float) -> bool:
        """Whether it has no `novelty`, which is far quicker to tell."""
        inside = self.low <= value <= self.high
        return inside and not (self.holes and any(a < value < b for a, b in self.holes))


def standardised(values: Floats, median: Any, spread: Any, mean: Any, std: Any) -> Floats:
    """Apply the attributes of one `NumberFeature`, or arrays of those of several."""
    with np.errstate(over="ignore"):
        z = ((values - median) / spread).clip(-1e300, 1e300)
    return (_squash(z) - mean) / std


def _range(known: Floats) -> tuple[float, float]:
    """Leave out a few strays, such as one 9999, or nothing between would count as novel."""
    ordered, few = np.sort(known), min(1 + len(known) // 200, (len(known) - 1) // 2)
    low, high = ordered[few], ordered[-1 - few]
    if reach := 20 * (high - low):
        ordered = ordered[(ordered >= low - reach) & (ordered <= high + reach)]
    return ordered[0], ordered[-1]


def _holes(known: Floats, low: float, high: float) -> tuple[tuple[float, float], ...]:
    """Four settings of a dial are there to be interpolated, but two or three show no shape."""
    values = np.unique(known.clip(low, high))
    unusual = min(_STEPS_IN_A_HOLE / len(values), _BETWEEN_SETTINGS)
    wide = np.diff(values) > (high - low) * max(_WIDE_HOLE, unusual, _STEPS_IN_A_HOLE / len(known))
    return tuple(zip(values[:-1][wide], values[1:][wide], strict=True))


def _squash(z: Floats) -> Floats:
    bulk = z.clip(-_BULK, _BULK)
    return bulk + np.sign(z) * np.log1p(np.abs(z - bulk))


def _periods(kind: str, known: Floats) -> tuple[float, ...]:
    """Return the cycles that the data can tell apart from a trend."""
    if kind == "time":
        return (24.0,) if known.max() <= 24 else ()  # Or else it is a duration.
    if kind != "date":
        return ()
    span = np.ptp(known)
    cycles = (1.0, 7.0, _DAYS_IN_YEAR)
    return tuple(c for c in cycles if span >= 1.5 * c and len(np.unique(known % c)) > 1)


@final
class CategoryFeature(Settings):
    """One indicator for each level, less that level's share, so that all zeros is the average.

    A level that one row has is not kept, since it can identify that row. It counts as unseen.

    Attributes:
        levels: Those with an indicator of their own. None stands for a missing value.
        rare: The other levels that are kept, which share one indicator.
        pooled: How many levels that were seen once set that indicator too, as unseen ones then do.
            If they are too few to learn from, it is 0, and all of these are the average.
        shares: For each indicator, its share of the training rows that set one.
    """

    kind: Literal["category"] = "category"
    name: str
    levels: tuple[str | None, ...]
    rare: tuple[str | None, ...]
    pooled: NonNegativeInt = 0
    shares: tuple[float, ...]

    @model_validator(mode="after")
    def _a_share_for_each(self) -> Self:
        width = len(self.levels) + bool(self.rare or self.pooled)
        if len(self.levels) > _MOST_LEVELS or self.width != width:
            raise InputError(f"The levels of {self.name!r} and their shares do not fit together.")
        return self

    @classmethod
    def fit(cls, name: str, values: NDArray[Any]) -> Self:
        codes, found = _factorise(values)
        _limits.LEVELS.check(len(found), f"Column {name!r}", "Group them, or drop the column.")
        counts = np.bincount(codes, minlength=len(found))
        order = sorted(range(len(found)), key=lambda i: (-counts[i], found[i] is None, found[i]))
        # An indicator that one row sets could only memorise that row.
        own = min(int((counts > 1).sum()), _MOST_LEVELS)
        rare = [i for i in order[own:] if counts[i] > 1 or found[i] is None]
        singletons = len(order) - own - len(rare)
        pooled = singletons * (singletons >= _FEWEST_SINGLETONS or not own)
        shared = counts[rare].sum() + pooled
        rows = np.array([*counts[order[:own]], *[shared] * bool(shared)])
        return cls(
            name=name,
            levels=tuple(found[i] for i in order[:own]),
            rare=tuple(found[i] for i in rare),
            pooled=pooled,
            shares=tuple((rows / rows.sum()).tolist()),
        )

    @property
    def width(self) -> int:
        return len(self.shares)

    def encode(self, values: NDArray[Any], out: NDArray[np.float32]) -> None:
        # The last row of the table, all zeros, is for unseen levels.
        table = np.vstack([np.eye(self.width) - self.shares, np.zeros(self.width)])
        indicators = self._indicators(values)
        if self.pooled:
            indicators[(indicators < 0) & ~pd.isna(values)] = len(self.levels)
        out[:] = table.astype(np.float32)[indicators]

    def novelty(self, values: NDArray[Any]) -> Novelty:
        unseen, missing = self._indicators(values) < 0, pd.isna(values)
        reasons = [
            (f"unseen category in {self.name}", unseen & ~missing),
            (f"missing {self.name}, which training always had", unseen & missing),
        ]
        # The more levels were pooled, the better the network knows what a new one is like.
        left = (_FEWEST_SINGLETONS / max(self.pooled, _FEWEST_SINGLETONS)) ** 0.5
        return Novelty(unseen * _UNKNOWN * np.where(missing, 1, left), reasons)

    def _indicators(self, values: NDArray[Any]) -> NDArray[np.intp]:
        known = dict.fromkeys(self.rare, len(self.levels))
        known |= {level: index for index, level in enumerate(self.levels)}
        codes, found = _factorise(values)
        return np.array([known.get(level, -1) for level in found], dtype=np.intp)[codes]


def _factorise(values: NDArray[Any]) -> tuple[NDArray[np.intp], list[str | None]]:
    if len(values) == 1 and isinstance(values[0], str):
        return np.zeros(1, np.intp), [*values]
    codes, found = pd.factorize(values, use_na_sentinel=False)
    return codes, [None if pd.isna(level) else str(level) for level in found]


@final
class TextFeature(Settings):
    """A text's embedding, less the mean one. No value of it counts as outside the training range.

    Attributes:
        scale: One for all its dimensions, which gives them a small variance in all.
        gaps: Whether training had missing texts. They become the mean, and set an indicator.
    """

    kind: Literal["text"] = "text"
    name: str
    mean: tuple[float, ...] = Field(repr=False)
    scale: PositiveFloat
    gaps: bool
    _embed: Any = None  # It has tensors, which a model's file keeps beside these settings.

    @classmethod
    def fit(cls, name: str, values: NDArray[Any], embed: Embed) -> Self:
        known = values[~pd.isna(values)]
        some = embed([*known[:: len(known) // _MOST_EMBEDDED + 1]] or [name])
        scale = (float(some.var(0).sum()) / _TEXT_VARIANCE) ** 0.5 or 1.0
        own = cls(name=name, mean=some.mean(0).tolist(), scale=scale, gaps=len(known) < len(values))
        own._embed = embed
        return own

    @property
    def width(self) -> int:
        return len(self.mean) + self.gaps

    def encode(self, values: NDArray[Any], out: NDArray[np.float32]) -> None:
        missing = pd.isna(values)
        out[:] = 0
        out[~missing, : len(self.mean)] = (
            self._embed([*values[~missing]]) - self.mean
        ) / self.scale
        if self.gaps:
            out[:, -1] = missing

    def novelty(self, values: NDArray[Any]) -> Novelty:
        new = pd.isna(values) & (not self.gaps)
        return Novelty(new * _UNKNOWN, [(f"missing {self.name}, which training always had", new)])


Feature = Annotated[NumberFeature | CategoryFeature | TextFeature, Field(discriminator="kind")]
