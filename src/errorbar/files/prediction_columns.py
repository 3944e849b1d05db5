"""The columns of a table that hold another model's predictions."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, Self, final

import numpy as np
from pydantic import field_validator, model_validator

from errorbar._arrays import Array, as_list
from errorbar._errors import InputError, argument, count, listing, option, warn
from errorbar._settings import Settings
from errorbar.data.tables import (
    Columns,
    Table,
    find_column,
    read_bounds,
    read_column,
    require_same_unit,
    unit_in,
)
from errorbar.prediction import (
    Bernoulli,
    Categorical,
    Normal,
    Point,
    Prediction,
    Quantiles,
    Samples,
)
from errorbar.prediction.labels import classes_in, require_agreement

_KINDS = ("mean", "members", "quantiles", "lower", "probs", "logits")
_LISTS = ("members", "quantiles", "probs", "logits")
_PARTNERS = {
    "std": ["mean"],
    "upper": ["lower"],
    "lower": ["upper"],
    "levels": ["quantiles", "lower"],
    "classes": ["probs", "logits"],
}


@final
class PredictionColumns(Settings):
    """Which columns of a table hold another model's predictions.

    Give one of `mean`, `members`, `quantiles`, `lower`, `probs` and `logits`. Several columns are
    a list of names, or a pattern.

    ```python
    eb.files.PredictionColumns(mean="mu", std="sigma")
    eb.files.PredictionColumns(members="fc.*")
    eb.files.PredictionColumns(probs=["p_cat", "p_dog"])
    ```

    Attributes:
        mean: A column of predicted values.
        std: With `mean`, a column of standard deviations.
        members: The members of an ensemble.
        quantiles: Columns named after their levels, such as q05, q0.5 and q95.
        levels: The levels of `quantiles` if their names do not say, or of `lower` and `upper`.
        lower: With `upper`, the ends of an interval. Without `levels`, it is the central one.
        upper: See `lower`. The ends may be infinite, and an interval is empty if they cross.
        probs: A column for each class, or one for the second of two.
        logits: Like `probs`, for scores before a softmax or sigmoid.
        classes: The classes of `probs` or `logits`, if their names do not say.
        skip_missing: Pass over missing members, and rows that have no prediction to score.
    """

    mean: str | None = None
    std: str | None = None
    members: tuple[str, ...] | None = None
    quantiles: tuple[str, ...] | None = None
    levels: tuple[str, ...] | None = None
    lower: str | None = None
    upper: str | None = None
    probs: tuple[str, ...] | None = None
    logits: tuple[str, ...] | None = None
    classes: tuple[int | str, ...] | None = None
    skip_missing: bool = False

    @field_validator(*_LISTS, "levels", mode="before")
    @classmethod
    def _texts(cls, value: object) -> list[str] | None:
        return None if value is None else [str(one) for one in as_list(value)] or None

    @field_validator("classes", mode="before")
    @classmethod
    def _labels(cls, value: object) -> list[object] | None:
        return None if value is None else np.array(as_list(value)).tolist() or None

    @model_validator(mode="after")
    def _one_prediction(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise InputError(
                f"Name the predictions with just one of {', '.join(map(argument, _KINDS))}."
            )
        for name, partners in _PARTNERS.items():
            if getattr(self, name) and not any(getattr(self, other) for other in partners):
                others = " or ".join(map(argument, partners))
                raise InputError(f"{argument(name)} goes with {others}.")
        return self

    @property
    def names(self) -> list[str]:
        """The columns, once `settle` has found them."""
        single = (self.mean, self.std, self.lower, self.upper)
        return [
            *filter(None, single),
            *(name for key in _LISTS for name in getattr(self, key) or ()),
        ]

    def settle(self, table: Table, target: str | None, level: float) -> Self:
        """Replace patterns by names, and work out the levels or classes."""
        changes: dict[str, Any] = {
            key: find_column(table, given, role=key)
            if isinstance(given, str)
            else matching(table, given, key, but=[target])
            for key, given in self
            if given and key in (*_KINDS, "std", "upper")
        }
        levels, classes = _split(self.levels), _split(self.classes)
        if self.quantiles:
            levels = levels or list(map(_level_in, changes["quantiles"]))
        elif self.lower:
            levels = levels or [f"{(1 + side * level) / 2:.15g}" for side in (-1, 1)]
        elif len(each := changes.get("probs") or changes.get("logits") or ()) > 1:
            require_agreement(each, classes)
            classes = classes or classes_in(each)
        settled = type(self)(**dict(self) | changes | {"levels": levels, "classes": classes})
        if target in settled.names:
            raise InputError(f"{target!r} cannot be both the target and the prediction.")
        return settled

    def describe(self) -> list[str]:
        """Say what was guessed from the names."""
        if self.members:
            return [f"Read {len(self.members)} members: {listing(self.members, most=3)}."]
        pairs = zip(self.names, self.levels or self.classes or (), strict=False)
        what = "quantile" if self.levels else "class"
        told = [f"{name} as {what} {meaning}" for name, meaning in pairs]
        return [f"Read {', '.join(told[:8])}{' and so on' * (len(told) > 8)}."] * (len(told) > 1)

    def read(self, table: Table, options: Columns, *, drop: bool) -> tuple[Prediction, Array]:
        """Return the prediction, and a mask of the rows that it is for.

        Args:
            drop: Whether `skip_missing` may leave out whole rows.
        """

        def column(name: str) -> Array:
            if self.levels:
                return read_bounds(table, name, options)
            return read_column(table, name, options, kind="number", role="predicted")[1]

        units = {repr(name): unit_in(table, name, options) for name in self.names}
        require_same_unit(units)
        if self.std and units[repr(self.std)] == "%" != units[repr(self.mean)]:
            raise InputError(
                f"{self.std!r} is in %, but {self.mean!r} is not. Give the standard deviation in "
                "the units of the mean."
            )
        values = np.array([column(name) for name in self.names])
        gaps = np.isnan(values)
        lacking = gaps.all(0) if self.members and self.skip_missing else gaps.any(0)
        if lacking.any() and not (self.skip_missing and drop):
            row, helps = int(lacking.argmax()), drop or bool(self.members and not self.skip_missing)
            advice = f", or pass {option('skip_missing', True)}" * helps
            raise InputError(
                f"{self.names[gaps[:, row].argmax()]!r} is missing on {table.where(row)}, the "
                f"first of {lacking.sum():,} such rows. Fill them in or delete them{advice}."
            )
        return self._build(values[:, ~lacking]), ~lacking

    def _build(self, values: Array) -> Prediction:
        if self.mean:
            return Normal(*values) if self.std else Point(values[0])
        if self.members:
            return Samples(values, skip_missing=self.skip_missing)
        if self.levels:
            if len(self.levels) != len(values):
                raise InputError(
                    f"{argument('levels')} needs one level for each of {listing(self.names)}."
                )
            if not self.lower or not (empty := int((values[0] > values[1]).sum())):
                return Quantiles(self.levels, values)
            warn(
                f"{self.lower!r} is above {self.upper!r} in {count(empty, 'row')}, whose intervals "
                f"count as empty. If these are crossed quantiles, use {argument('quantiles')} to "
                "sort them."
            )
            return Quantiles(self.levels, values[[0, 0]])._with(_values=values.T)
        held = values.T
        if len(values) == 1:
            binary = Bernoulli(values[0]) if self.probs else Bernoulli(logits=values[0])
            held = binary._probs if self.probs else binary._log_probs
        if self.probs:
            return Categorical(held, classes=self.classes)
        return Categorical(logits=held, classes=self.classes)


def matching(
    table: Table, patterns: Sequence[str], role: str, *, but: Sequence[str | None] = ()
) -> list[str]:
    """Return the columns that names, lists with commas, or patterns stand for."""
    found: list[str] = []
    for pattern in (part for p in patterns for part in ([p] if p in table.names else p.split(","))):
        if pattern in table.names or not set(pattern) & set("*?["):
            found.append(find_column(table, pattern, role=role))
        elif names := _fitting([name for name in table.names if name not in but], pattern):
            found += names
        else:
            raise InputError(
                f"No column matches {pattern!r}. They are {listing(table.names, most=12)}."
            )
    return list(dict.fromkeys(found))


def _fitting(names: list[str], pattern: str) -> list[str]:
    """Ignore the case of letters only if nothing fits otherwise."""
    exact = [name for name in names if fnmatchcase(name, pattern)]
    return exact or [name for name in names if fnmatchcase(name.casefold(), pattern.casefold())]


def _split(given: Sequence[Any] | None) -> list[Any]:
    """A list of one is split at commas. In a longer one, they are part of the text."""
    if given and len(given) == 1:
        return [part.strip() for part in str(given[0]).split(",")]
    return list(given or ())


def _level_in(name: str) -> str:
    """Read q0.05, q05, p5, 5%, q2.5 and q025 as levels."""
    numbers = re.findall(r"\d*\.\d+|\d+", name)
    if len(numbers) == 1:
        (text,) = numbers
        fraction = "." in text and float(text) < 1 and "%" not in name
        level = float(text) / (1 if fraction else 100 if "." in text else 10 ** max(len(text), 2))
        if 0 < level < 1 and text != "100":
            return f"{level:.15g}"
    example = option("levels", "0.05,0.95")
    raise InputError(f"The name {name!r} does not show its level. Give {example} or the like.")
