"""What every prediction shares: a shape, names and flags, indexing and joining."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Integral
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from errorbar._arrays import (
    Array,
    Floats,
    Shape,
    check_level,
    common_index,
    is_column_pair,
    join,
    read_only,
    require_same_order,
    take,
    to_numpy,
)
from errorbar._errors import InputError, count, listing, suggest
from errorbar.prediction.indexing import axis_keys, flatten, select
from errorbar.prediction.random_effects import sample_together
from errorbar.prediction.sites import NODES, PIXELS, TOKENS, Sites
from errorbar.prediction.together import at_sites

if TYPE_CHECKING:
    import pandas as pd

P = TypeVar("P", bound="Prediction")

_ROW_NOTES = ("_flags", "_index", "_seen", "_units", "_effects", "_together")


class UnanswerableError(InputError):
    """This kind of prediction does not hold what was asked of it."""


class _ColumnName(str):
    """A target's name that only comes from a DataFrame, whose truth may be named otherwise."""


class Prediction(ABC):
    """A distribution for each target value. The first axis counts examples.

    Predictions are immutable and own their arrays. They are indexed like an array of the
    targets' shape, except that the axis of examples always stays: `p[3]` is `p[3:4]`.
    """

    # The attributes that vary by site: arrays whose leading axes are the prediction's shape,
    # predictions of that shape, or tuples of either. Indexing and joining work from this list.
    _sitewise: ClassVar[tuple[str, ...]]
    # The attributes that hold for the whole prediction.
    _shared: ClassVar[tuple[str, ...]] = ()

    _names: tuple[str, ...] | None = None
    # What the axes after the first are, where the shape does not tell. Read `_sites`.
    _stated_sites: Sites | None = None
    _flags: Array | None = None
    _index: "pd.Index | None" = None
    # For each example: whether its model trained on it, and the chance of that for a new one.
    _seen: Array | None = None
    # For each example: its value in the column that its model was fitted with as `group`.
    _units: Array | None = None
    # For each example: the `random_effects` that its error shares with those of others.
    _effects: Floats | None = None
    # For each example: the `Together` of its sites.
    _together: Array | None = None

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """The shape of the targets: `(n,)`, `(n, targets)`, `(n, tokens)`, `(n, height, width)`."""

    @property
    def names(self) -> tuple[str, ...] | None:
        """The name of each target, if known."""
        return self._names

    @property
    def flags(self) -> Array:
        """One string per example: why it is unlike the training data, or "" if it is not."""
        blank = np.broadcast_to(np.array("", dtype=object), len(self))
        return blank if self._flags is None else read_only(self._flags)

    @property
    def guarantee(self) -> str | None:
        """What its intervals or sets are proven to cover, and on which condition. Usually None."""
        return None

    @abstractmethod
    def log_prob(self, y: ArrayLike) -> Floats:
        """Return the log density, or log probability, of each target value."""

    def sample(self, n: int, *, seed: int | np.random.Generator | None = None) -> Array:
        """Draw targets, with shape `(n, *shape)`. The global random state is left alone."""
        if not isinstance(n, Integral) or n < 0:
            raise InputError(f"n is the number of draws, a whole number, but got {n!r}.")
        self._require("sample")
        rng = np.random.default_rng(seed)
        if self._effects is None or not self._effects[..., 1].any() or 0 in self.shape:
            return self._sample_whole(int(n), rng)
        return sample_together(partial(self._sample_whole, rng=rng), int(n), self._effects, rng)

    def to_frame(self, level: float = 0.9, *, sets: bool = False) -> "pd.DataFrame":
        """Summarise each example in a row. `lower` and `upper` bound the `level` interval.

        A prediction for a DataFrame, or made of pandas objects, keeps their index.

        Args:
            sets: For one class out of several, add the column `set`, which joins the classes of
                `sets(level)` with " | ". Other predictions have no such column.
        """
        import pandas as pd

        if self._sites:
            raise InputError(
                f"A table needs one row per example, but this prediction has shape {self.shape}. "
                "Select sites first, as in p[:, 0, 0], or use its arrays directly."
            )
        columns = self._columns(check_level(level))
        if self.shape[1:] in ((), (1,)):
            columns = {key: values.reshape(len(self)) for key, values in columns.items()}
        else:
            columns = {
                f"{name}_{key}": values[:, target]
                for target, name in enumerate(self.names or range(self.shape[1]))
                for key, values in columns.items()
            }
        if sets and (texts := self._set_texts(level)) is not None:
            columns = {key: columns[key] for key in list(columns)[:2]} | {"set": texts} | columns
        if self._flags is not None:
            columns["flag"] = self._flags
        return pd.DataFrame(columns, index=self._index, copy=True)

    def __len__(self) -> int:
        """Return the number of examples."""
        return self.shape[0]

    def __getitem__(self, key: Any) -> Self:
        """Select by slices, masks, integers, integer arrays or target names."""
        keys = axis_keys(key, self.shape, self.names)
        rows, names = keys[0], self.names
        if isinstance(rows, tuple):
            result, rows = self._map(itemgetter(rows)), rows[0]
            names = names if names and len(names) == 1 else None
        else:
            result = self._map(partial(select, keys=keys))
            if names and len(keys) > 1:
                names = tuple(np.atleast_1d(np.array(names, dtype=object)[keys[1]]))
        notes = {k: None if v is None else v[rows] for k, v in self._row_notes().items()}
        if (own := notes["_together"]) is not None:
            several = len(result.shape) > 1 and not isinstance(keys[0], tuple)
            notes["_together"] = at_sites(own, self.shape[1:], keys[1:]) if several else None
        return result._with(_names=names, **notes)

    def __repr__(self) -> str:
        parts = [f"shape={self.shape}", *self._describe()]
        if self._sites == TOKENS:
            parts.append("tokens=True")
        if self.names:
            parts.append(f"names=[{listing(self.names)}]")
        if flagged := int((self.flags != "").sum()):
            parts.append(f"flagged={flagged}")
        return f"{type(self).__name__}({', '.join(parts)})"

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"Cannot set {name!r}: predictions are immutable. Make a new one.")
        super().__setattr__(name, value)

    def __array__(self, *args: object, **kwargs: object) -> Array:
        # Otherwise NumPy would treat this as a sequence, nested without end.
        raise InputError(
            f"A {type(self).__name__} is a distribution, not an array. "
            "Use one of its arrays, such as p.mean or p.probs."
        )

    @abstractmethod
    def _sample(self, n: int, rng: np.random.Generator) -> Array: ...

    def _sample_whole(self, n: int, rng: np.random.Generator) -> Array:
        return self._sample(n, rng)

    @abstractmethod
    def _columns(self, level: float) -> dict[str, Array]: ...

    @classmethod
    def _joinable(cls, parts: Sequence[Self]) -> Sequence[Self]:
        return parts

    def _set_texts(self, level: float) -> Array | None:
        return None

    def _describe(self) -> list[str]:
        return []

    def _obstacle(self, quantity: str) -> str | None:
        """Say why the public attribute `quantity` has no answer, and what would work."""
        return None

    def _require(self, quantity: str) -> None:
        if obstacle := self._obstacle(quantity):
            raise UnanswerableError(f"This prediction has no {quantity}: {obstacle}")

    @property
    def _sites(self) -> Sites | None:
        """None for rows, whose second axis, if any, holds separate targets."""
        if len(self.shape) == 1:
            return None
        return self._stated_sites or (PIXELS if len(self.shape) > 2 else None)

    @property
    def _row_labels(self) -> "pd.Series[Any] | None":
        """Its index, in the form that `common_index` compares."""
        return None if self._index is None else self._index.to_series()

    def _keep_index(self, **given: Any) -> None:
        """Take the index of the Series and DataFrames that it is made of, which must agree."""
        rows, targets = dict[str, Any](), dict[str, Any]()
        for name, values in given.items():
            if not hasattr(values, "iloc"):
                continue
            if values.ndim >= len(self.shape) or self.shape[1:] == (1,):
                rows[name] = values if len(values) == len(self) else None
            if len(self.shape) == 2:  # Then a Series has a value for each target.
                targets |= {f"{name}.T": values.iloc[:0].T} if values.ndim == 2 else {name: values}
        columns = common_index(**targets)
        named = columns is not None and all(isinstance(name, str) for name in columns)
        if named and columns.is_unique and len(columns) == self.shape[1] > 1 and not self._sites:
            self._names = tuple(map(_ColumnName, columns))
        self._index = common_index(**rows)

    def _keep_index_of_stack(self, stack: Any, name: str) -> None:
        """Likewise, for an argument that has the examples on its second axis."""
        if isinstance(stack, list | tuple):
            self._keep_index(**{f"{name}[{i}]": one for i, one in enumerate(stack)})
        else:
            self._index = stack.columns if hasattr(stack, "iloc") else None

    def _by_name(self, y: Any) -> Any:
        """Pick this prediction's targets out of a DataFrame."""
        if isinstance(y, str | os.PathLike) and os.path.isfile(y):  # noqa: PTH113
            raise InputError(
                f"y must be the true values, not the file {y}. Read it with pandas, or use "
                "eb.files.evaluate or model.evaluate, which take files."
            )
        if isinstance(y, dict) and self.names and {*self.names} <= {*y}:
            return np.column_stack([to_numpy(y[name], "y") for name in self.names])
        require_same_order(self._index, y, "the prediction")
        y = y.collect() if type(y).__name__ == "LazyFrame" else y
        columns = {str(c): c for c in getattr(y, "column_names", getattr(y, "columns", ()))}
        if not self.names or not columns or len(columns) == len(self.names) == 1:
            return y
        if isinstance(self.names[0], _ColumnName) and not {*self.names} & {*columns}:
            return y
        for name in self.names:
            if name not in columns:
                raise InputError(f"y has no column {name!r}. {suggest(name, columns)}")
        return np.column_stack([to_numpy(y[columns[name]], "y") for name in self.names])

    def _align(self, y: Array) -> tuple[Array, Shape]:
        """Return `y` in this prediction's shape, and the shape that results should take."""
        if y.shape == self.shape:
            return y, y.shape
        if is_column_pair(y.shape, self.shape):
            return y.reshape(self.shape), (len(self),)
        raise InputError(
            f"y has shape {y.shape}, but the prediction has shape {self.shape}. "
            "Give one true value for each predicted one."
        )

    def _row_notes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _ROW_NOTES}

    def _with(self, **changes: object) -> Self:
        """Copy, with some attributes replaced and nothing cached."""
        result = object.__new__(type(self))
        kept = (*self._sitewise, *self._shared, "_names", "_stated_sites", *_ROW_NOTES)
        vars(result).update({name: getattr(self, name) for name in kept}, **changes)
        return result

    def _map(self, function: Callable[[Array], Array]) -> Self:
        """Apply `function` to every sitewise array. Names and flags are dropped."""
        return _combine([self], lambda arrays: function(arrays[0]))

    def _block(self, index: tuple[Any, ...]) -> Self:
        """Return the sites that `blocks` or `runs` chose, as a 1-D prediction."""
        return self._map(partial(flatten, index=index))

    def _take(self, rows: Array) -> Self:
        return self._map(partial(take, indices=rows))


def _combine(parts: Sequence[Any], function: Callable[[Sequence[Array]], Array]) -> Any:
    """Walk predictions of one structure together, and merge their arrays with `function`."""
    first = parts[0]
    if isinstance(first, np.ndarray):
        if any(part.shape[1:] != first.shape[1:] for part in parts):
            raise InputError("Predictions with different numbers of draws cannot be joined.")
        return function(parts)
    if any(type(part) is not type(first) for part in parts):
        kinds = dict.fromkeys(type(part).__name__ for part in parts)
        raise InputError(f"Only predictions of one kind can be joined, but got {listing(kinds)}.")
    if isinstance(first, tuple):
        if any(len(part) != len(first) for part in parts):
            raise InputError("Only mixtures with equally many components can be joined.")
        return tuple(_combine(items, function) for items in zip(*parts, strict=True))
    for name in first._shared:
        if not all(np.array_equal(getattr(p, name), getattr(first, name)) for p in parts[1:]):
            raise InputError(f"Predictions that differ in {name[1:]!r} cannot be joined.")
    parts = first._joinable(parts)
    merged = {
        name: _combine([getattr(part, name) for part in parts], function)
        for name in first._sitewise
    }
    return first._with(**merged, _names=None, **dict.fromkeys(_ROW_NOTES))


def annotate(
    p: P,
    *,
    names: Iterable[str] | None = None,
    flags: ArrayLike | None = None,
    index: "pd.Index | None" = None,
    sites: Sites | None = None,
) -> P:
    """Return `p` with a name for each target, a flag or label for each example, or its `sites`.

    None keeps the old.
    """
    if sites is not None:
        # An ensemble's members are kept only if they are few, which must not hang on the padding.
        p = p._with(_stated_sites=sites, **dict.fromkeys({"_members"} & {*p._sitewise}, ()))
    if index is not None:
        p = p._with(_index=index)
    if names is not None:
        names = (names,) if isinstance(names, str) else tuple(map(str, names))
        targets = {1: 1, 2: p.shape[-1]}.get(len(p.shape))
        if not len(set(names)) == len(names) == targets:
            raise InputError(
                f"names needs one distinct name per target, but got {listing(names)} "
                f"for a prediction of shape {p.shape}."
            )
        p = p._with(_names=names)
    if flags is not None:
        # Fixed-width strings would spend the longest reason's memory on every blank.
        flags = np.array(flags if isinstance(flags, list) else to_numpy(flags, "flags"), object)
        if flags.shape != (len(p),) or not all(issubclass(t, str) for t in {*map(type, flags)}):
            raise InputError(f"flags must be {count(len(p), 'string')}, one for each example.")
        p = p._with(_flags=flags)
    return p


def side_by_side(parts: Sequence[P]) -> P:
    """Join predictions of one kind, each for a single target, along a new axis of targets."""
    return _combine(parts, partial(np.stack, axis=1))


def _padded(p: Any, length: int) -> Any:
    places, size = np.arange(length), p.shape[1]
    longer = p._with(_together=None)[:, np.minimum(places, size - 1)]
    if p._sites == NODES:
        real = (places < size).reshape(-1, *[1] * (len(p.shape) - 2)) * 1.0
        zeroed = longer._affine(0, real)
        longer = longer._with(_unconformal=zeroed) if p.guarantee else zeroed
    return longer._with(_together=p._together)


def concatenate(predictions: Iterable[P]) -> P:
    """Join predictions of one kind, for the same targets, along the axis of examples.

    Shorter texts are padded with copies of their last token, and smaller meshes with exact zeros.
    """
    parts = list(predictions)
    if not parts:
        raise InputError("There are no predictions to join.")
    first = parts[0]
    if len(parts) == 1:
        return first
    if all(part._sites in (TOKENS, NODES) for part in parts):
        longest = max(part.shape[1] for part in parts)
        first, *_ = parts = [_padded(part, longest) for part in parts]
    for part in parts:
        if (part.shape[1:], part.names) != (first.shape[1:], first.names):
            raise InputError(f"Cannot join {first!r} and {part!r}: their targets differ.")
    flagged = any(part._flags is not None for part in parts)
    flags = np.concatenate([part.flags for part in parts]) if flagged else None
    indexes = [part._index for part in parts if part._index is not None]
    index = indexes[0].append(indexes[1:]) if len(indexes) == len(parts) else None
    notes = {}
    for name in _ROW_NOTES[2:]:
        known = [values for part in parts if (values := getattr(part, name)) is not None]
        alike = len(known) == len(parts) and len({values.shape[1:] for values in known}) == 1
        notes[name] = np.concatenate(known) if alike else None
    return _combine(parts, join)._with(_names=first.names, _flags=flags, _index=index, **notes)
