"""What one pass through a network leaves of some examples. Detectors see nothing else."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar, final

import numpy as np

from errorbar._arrays import Array, Floats, read_only
from errorbar._errors import InputError

T = TypeVar("T")

# Besides these, a `Tap` names each column that comes from a layer.
LOGITS, LABELS, INPUTS, KEYS = "logits", "labels", "inputs", "keys"
SEEN = "seen"  # As `Extractor.seen` gives it.
BLOCK_BYTES = 2**23
_LEAST_ROW_BYTES = 2**10
_MOST_REMEMBERED = 16


@final
class Linear(NamedTuple):
    """A head: `weight` has shape `(output, feature)`."""

    weight: Floats
    bias: Floats


@final
class Tap(NamedTuple):
    """A layer's output, pooled. With no layer, the network's last features.

    Attributes:
        orders: If any, the column holds the layer's Gram statistics of these orders instead.
    """

    layer: str | None = None
    orders: tuple[int, ...] = ()


FEATURES = Tap()


class Origin(Protocol):
    """The network that rows came from."""

    head: Linear | None
    classes: int

    @property
    def input_std(self) -> tuple[float, ...]: ...

    def gradient(self, x: Array, direction: Floats) -> Array:
        """Differentiate the product of the last features and `direction` by the inputs."""

    def rerun(self, x: Array) -> "Rows": ...


@final
class Rows:
    """Some examples, as a detector sees them. Every array is read-only, and numbers are float64."""

    def __init__(
        self, columns: Mapping[Hashable, Array], origin: Origin, tap: Tap = FEATURES
    ) -> None:
        self._columns, self._origin, self._tap = dict(columns), origin, tap
        self._memo: OrderedDict[Hashable, object] = OrderedDict()
        self._scores: dict[str, Floats] = {}

    def __len__(self) -> int:
        """Return the number of examples."""
        return len(next(iter(self._columns.values())))

    @property
    def features(self) -> Floats:
        """Shape `(example, feature)`: the head's input, or the detector's own layer, pooled."""
        if self._tap not in self._columns:
            raise InputError("There are only logits here. Give the features too.")
        return self._floats(self._tap)

    @property
    def logits(self) -> Floats:
        """Shape `(example, class)`. A lone logit l becomes the two -l/2 and l/2."""
        if LOGITS in self._columns:
            return self._floats(LOGITS)
        weight, bias = self.weight, self.bias
        return self._cached(LOGITS, lambda: read_only(self._floats(FEATURES) @ weight.T + bias))

    @property
    def predicted(self) -> Array:
        """The number of each example's likeliest class; 0 if the network has no classes."""
        if LOGITS not in self._columns and self._origin.head is None:
            return np.zeros(len(self), dtype=np.intp)
        return read_only(self.logits.argmax(1))

    @property
    def labels(self) -> Array:
        """The number of each example's true class, or where that is unknown `predicted`."""
        return read_only(self._columns[LABELS]) if LABELS in self._columns else self.predicted

    @property
    def weight(self) -> Floats:
        """The head's weights, of shape `(class, feature)`."""
        return self._head().weight

    @property
    def bias(self) -> Floats:
        """The head's bias, of shape `(class,)`."""
        return self._head().bias

    def _head(self) -> Linear:
        if self._origin.head is None:
            raise InputError("This needs a classifier that ends in a linear layer.")
        return self._origin.head

    def _floats(self, column: Hashable) -> Floats:
        def widened() -> Floats:
            return read_only(self._columns[column].astype(np.float64, copy=False))

        return self._cached(("floats", column), widened)

    def _cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """Share work between detectors. What has gone unused for longest is forgotten."""
        if key not in self._memo:
            self._memo[key] = make()
        self._memo.move_to_end(key)
        if len(self._memo) > _MOST_REMEMBERED:
            self._memo.popitem(last=False)
        return self._memo[key]  # type: ignore[return-value]

    def _at(self, tap: Tap) -> "Rows":
        """Return these rows with another layer as their `features`."""
        if tap == self._tap:
            return self
        return self._cached(("at", tap), lambda: Rows(self._columns, self._origin, tap))

    def _gradient(self, direction: Floats) -> Array:
        return self._origin.gradient(self._columns[INPUTS], direction)

    def _moved(self, step: Array, *, in_pixels: bool) -> "Rows":
        """Run the network again, with `step` added to the inputs."""
        x, std = self._columns[INPUTS], np.array(self._origin.input_std if in_pixels else [1.0])
        if len(std) > 1 and len(std) == x.shape[1]:
            std = std.reshape(-1, *[1] * (x.ndim - 2))
        return self._origin.rerun((x + step / std).astype(np.result_type(x, np.float32)))

    def _take(self, chosen: Array | slice) -> "Rows":
        return Rows({k: v[chosen] for k, v in self._columns.items()}, self._origin, self._tap)

    def _only(self, columns: Sequence[Hashable]) -> "Rows":
        return Rows({k: v for k, v in self._columns.items() if k in columns}, self._origin)

    def _row_bytes(self) -> int:
        logits = 0 if self._origin.head is None else self._origin.head.bias.nbytes
        own = logits + sum(column[:1].nbytes for column in self._columns.values())
        # However few the features, a row's neighbours and scores take room.
        return max(own, _LEAST_ROW_BYTES)

    def _blocks(self) -> Iterator["Rows"]:
        size = max(BLOCK_BYTES // self._row_bytes(), 1)
        return (self._take(slice(start, start + size)) for start in range(0, len(self), size))


def joined(parts: Sequence[Rows]) -> Rows:
    first = parts[0]
    if len(parts) == 1:
        return first
    for name, column in first._columns.items():
        if odd := [
            p._columns[name] for p in parts if p._columns[name].shape[1:] != column.shape[1:]
        ]:
            raise InputError(
                f"Some examples have {'inputs' if name == INPUTS else 'features'} of shape "
                f"{column.shape[1:]}, and others of shape {odd[0].shape[1:]}. Give all one size."
            )
    columns = {name: np.concatenate([p._columns[name] for p in parts]) for name in first._columns}
    return Rows(columns, first._origin, first._tap)


def in_blocks(batches: Iterator[Rows]) -> Iterator[Rows]:
    """Join small batches and cut large ones, to a size that suits matrix products."""
    waiting, size = list[Rows](), 0
    for rows in batches:
        if (own := len(rows) * rows._row_bytes()) > 2 * BLOCK_BYTES:
            yield from [joined(waiting)] if waiting else []
            yield from rows._blocks()
            waiting, size = [], 0
            continue
        waiting.append(rows)
        if (size := size + own) >= BLOCK_BYTES:
            yield joined(waiting)
            waiting, size = [], 0
    yield from [joined(waiting)] if waiting else []


def unit(features: Floats) -> Floats:
    """Scale each row to length 1. A row of zeros stays so."""
    return features / np.maximum(lengths(features), 1e-12)[:, None]


def lengths(features: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", features, features))
