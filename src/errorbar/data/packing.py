"""Pack a batch of several tensors, whose sizes may vary, into one row of numbers for each example.

Methods can then index, stack and move any network's inputs as they do a table's. A row has a header
and then its tensors' values. It keeps the shapes that its batch had, so nothing is padded anew, and
only rows with equal headers run together. `nets/wiring.py` unpacks them.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, final

import numpy as np
from pydantic import Field, NonNegativeInt

from errorbar._arrays import Array, refuse, to_numpy
from errorbar._errors import InputError, count, listing
from errorbar._settings import Settings

Path = tuple[str | int, ...]
USED, SITES, SIZES = 0, 1, 2  # A header: the row's length, the tokens to pad to, and each shape.
_LARGEST_WHOLE = 2**24  # float32 holds every whole number up to this.


@final
class Part(Settings):
    """One tensor of a batch.

    Attributes:
        path: The keys and positions that lead to it.
        shape: That of one example, in the first batch of training.
        axis: The one that counts examples. None if it is a list with a tensor for each.
        made_up: The least and the greatest whole number with which the network is tried.
    """

    path: Path
    dtype: Literal["float32", "bool", "uint8", "int8", "int16", "int32", "int64"]
    shape: tuple[NonNegativeInt, ...]
    axis: Literal[0, 1] | None = 0
    made_up: tuple[int, int] = (0, 1)

    @classmethod
    def fit(cls, path: Path, values: Sequence[Any], sizes: Sequence[int]) -> Self:
        """Learn from its values in some batches, and their numbers of examples."""
        axis: Any = None
        if not _holds_tensors(values[0]):
            shapes = [(_array(one, path).shape, n) for one, n in zip(values, sizes, strict=True)]
            axes = [a for a in (0, 1) if all(shape[a : a + 1] == (n,) for shape, n in shapes)]
            if not axes:
                raise InputError(
                    f"{_name(path)} has shape {shapes[0][0]} in a batch of "
                    f"{count(sizes[0], 'example')}. Each tensor needs an axis of examples, first "
                    "or second. Pad examples to one size, or keep a constant in the network."
                )
            axis = axes[0]
        first = _array(values[0][0], path)[None] if axis is None else _array(values[0], path)
        first = np.moveaxis(first, axis or 0, 0)
        dtype: Any = "float32" if first.dtype.kind == "f" else first.dtype.name
        dtype = "int64" if dtype in ("uint16", "uint32", "uint64") else dtype
        own = {"path": path, "dtype": dtype, "shape": first.shape[1:], "axis": axis}
        return cls(**own, made_up=_safe_values(first))

    def examples(self, value: Any) -> Array:
        """Return a batch's tensor with the examples first."""
        array = _array(value, self.path)
        array = array[None] if self.axis is None else array
        if array.ndim != len(self.shape) + 1:
            raise InputError(
                f"{_name(self.path)} has shape {array.shape}, but in training an example had "
                f"shape {self.shape}. Give batches of the same form."
            )
        if array.dtype.kind == "f":
            refuse(np.isnan(array), _name(self.path), "NaN value", "Fill them in, and pad with 0.")
        if self.dtype != "float32":
            if array.dtype.kind == "f" and (array % 1).any():
                raise InputError(f"{_name(self.path)} must hold whole numbers, as in training.")
            if array.size and max(int(array.max()), -int(array.min())) > _LARGEST_WHOLE:
                raise InputError(
                    f"{_name(self.path)} has whole numbers beyond {_LARGEST_WHOLE:,}. Number them "
                    "from 0, or leave them out if they are IDs that the network does not use."
                )
        return np.moveaxis(array, self.axis or 0, 0)


@final
class Packing(Settings):
    """The tensors of a batch, in the order in which a row has them.

    Attributes:
        fixed: All examples of training had the same shapes. A row of their width needs no reading
            of its header, so that members can run as one.
        sites: For token labels, how many tokens those had.
    """

    parts: tuple[Part, ...] = Field(min_length=1)
    fixed: bool = False
    sites: NonNegativeInt = 0

    @classmethod
    def fit(cls, batches: Sequence[Any], sizes: Sequence[int]) -> Self:
        """Learn from the first few batches and the last, which is often smaller."""
        some = [*range(len(batches))[:8], -1]
        paths = [*_tensors(batches[0], (), sizes[0])]
        if not paths:
            raise InputError("A batch holds no inputs. Give tensors, or a dictionary or tuple.")
        found = [_by_path(batches[index], paths) for index in some]
        counts = [sizes[index] for index in some]
        return cls(parts=tuple(Part.fit(p, [one[p] for one in found], counts) for p in paths))

    @property
    def header(self) -> int:
        return SIZES + sum(len(part.shape) for part in self.parts)

    @property
    def usual_header(self) -> list[int]:
        used = self.header + sum(math.prod(part.shape) for part in self.parts)
        return [used, self.sites, *(size for part in self.parts for size in part.shape)]

    @property
    def width(self) -> int:
        return self.usual_header[USED]

    def is_fixed(self, width: int) -> bool:
        return self.fixed and width == self.width

    def rows(self, batch: Any) -> list[Array]:
        values = _by_path(batch, [part.path for part in self.parts])
        listed = [part.path for part in self.parts if part.axis is None]
        stacked = {p.path: p.examples(values[p.path]) for p in self.parts if p.axis is not None}
        sizes = {path: len(stacked.get(path, value)) for path, value in values.items()}
        if len({*sizes.values()}) > 1:
            found = listing(f"{_name(path)}: {size}" for path, size in sizes.items())
            raise InputError(f"The inputs differ in their numbers of examples: {found}.")
        if not listed:
            return list(self._packed([*stacked.values()]))
        return [
            self._packed(
                [
                    p.examples(values[p.path][i]) if p.axis is None else stacked[p.path][i : i + 1]
                    for p in self.parts
                ]
            )[0]
            for i in range(sizes[listed[0]])
        ]

    def _packed(self, arrays: Sequence[Array]) -> Array:
        flat = [array.reshape(len(array), math.prod(array.shape[1:])) for array in arrays]
        header = [0, self.sites, *(size for array in arrays for size in array.shape[1:])]
        header[USED] = len(header) + sum(part.shape[1] for part in flat)
        headers = np.broadcast_to(header, (len(flat[0]), len(header)))
        return np.concatenate([headers, *flat], axis=1, dtype=np.float32, casting="unsafe")

    def unpacked(self, row: Array) -> list[Array]:
        """Return one example's tensors."""
        sizes = iter(row[SIZES : self.header].astype(int))
        shapes = [[next(sizes) for _ in part.shape] for part in self.parts]
        flat = np.split(row[self.header :], np.cumsum([*map(math.prod, shapes)]))
        return [part.reshape(shape) for part, shape in zip(flat, shapes, strict=False)]

    def is_usual(self, rows: Collection[Array]) -> bool:
        usual = np.array(self.usual_header, np.float32).tobytes()
        return all(row[: self.header].tobytes() == usual for row in rows)

    def width_for(self, rows: Collection[Array]) -> int:
        """Return that of a matrix of these rows. It is the usual one only if they all are usual."""
        width = max(map(len, rows), default=self.width)
        return width + (self.is_fixed(width) and not self.is_usual(rows))

    def made_up(self, number: int) -> Array:
        rng = np.random.default_rng(0)
        return self._packed(
            [
                rng.normal(size=(number, *part.shape))
                if part.dtype == "float32" and part.made_up[0] != part.made_up[1]
                else rng.integers(*part.made_up, size=(number, *part.shape), endpoint=True)
                for part in self.parts
            ]
        )


def tree_of(values: Mapping[Path, Any]) -> Any:
    """Put values back into dictionaries and tuples, given the path of each."""
    if () in values:
        return values[()]
    branches: dict[Any, dict[Path, Any]] = {}
    for (key, *rest), value in values.items():
        branches.setdefault(key, {})[tuple(rest)] = value
    tree = {key: tree_of(branch) for key, branch in branches.items()}
    return tree if isinstance(next(iter(tree)), str) else tuple(tree.values())


def tensors_in(batch: Any) -> list[Array]:
    """Return those of a batch. A list is stacked."""
    paths = [()] if isinstance(batch, list) else [*_tensors(batch, (), -1)]
    return [_array(value, path) for path, value in _by_path(batch, paths).items()]


def _tensors(tree: Any, path: Path, examples: int, known: Collection[Path] = ()) -> Iterator[Path]:
    """Yield their paths. A list is one input if it has a tensor for each of so many examples."""
    branches: Any = None
    if path in known:
        pass
    elif isinstance(tree, Mapping):
        if odd := [key for key in tree if not isinstance(key, str)]:
            raise InputError(f"The keys of a batch must be strings, but one is {odd[0]!r}.")
        branches = [(key, value) for key, value in tree.items() if value is not None]
    elif isinstance(tree, tuple) or (isinstance(tree, list) and not _is_one_input(tree, examples)):
        branches = enumerate(tree)
    if branches is None:
        yield path
    for key, branch in branches or ():
        yield from _tensors(branch, (*path, key), examples, known)


def _is_one_input(items: list[Any], examples: int) -> bool:
    if not _holds_tensors(items):
        return not any(isinstance(item, Mapping) or _holds_tensors(item) for item in items[:1])
    return len(items) == examples and any(item.shape[:1] != (examples,) for item in items)


def _holds_tensors(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(getattr(v, "ndim", 0) for v in value)


def _by_path(batch: Any, paths: Sequence[Path]) -> dict[Path, Any]:
    if {*(found := [*_tensors(batch, (), -1, paths)])} != {*paths}:
        raise InputError(
            f"The network's inputs are {listing(map(_name, paths))}, but a batch has "
            f"{listing(map(_name, found))}. Give every batch the same ones."
        )
    values = dict.fromkeys(paths, batch)
    for path in paths:
        for key in path:
            values[path] = values[path][key]
    return values


def _array(value: Any, path: Path) -> Array:
    array = to_numpy(value, _name(path))
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"{_name(path)} must be a tensor of real numbers, but is {value!r:.60}. Let the "
            "collate function give tensors, in a dictionary or a tuple."
        )
    return array


def _name(path: Path) -> str:
    return "x" + "".join(f"[{key!r}]" for key in path)


def _safe_values(first: Array) -> tuple[int, int]:
    """Choose made-up values that any network takes: no padding in a mask, and a whole length."""
    rows = first.reshape(len(first), -1)
    if rows.size and first.ndim > 1 and np.isin(rows, (0, 1)).all():
        real = int((rows == 1).all(1).any() or not (rows == 0).all(1).any())
        return real, real
    if not rows.size or first.dtype.kind == "f":
        return 0, 1
    low, high = int(rows.min()), int(rows.max())
    return (high, high) if first.ndim == 1 else (min(max(low, 0), high), max(min(high, 1), low))
