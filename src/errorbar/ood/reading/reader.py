"""From the user's data, through the network, to rows."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from functools import cached_property, partial
from itertools import chain
from typing import Any, Self, final

import numpy as np

from errorbar._arrays import Array, Floats, read_only, to_numpy
from errorbar._errors import InputError, count
from errorbar._progress import progress_bar
from errorbar.data.source import Batches, Needs, Source
from errorbar.data.sources.arrays import batch_size_for
from errorbar.data.sources.opening import open_source
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import Columns
from errorbar.ood.extractors import extractor_for
from errorbar.ood.extractors.arrays import Precomputed
from errorbar.ood.extractors.base import Extractor, Inputs, Take, copied, size_of
from errorbar.ood.network import Network, Pooling
from errorbar.ood.reading.anatomy import OUTPUT, Anatomy, Site, find_layer
from errorbar.ood.reading.examine import examine
from errorbar.ood.reading.features import features_in
from errorbar.ood.reading.labels import is_classes, numbering_for
from errorbar.ood.reading.pooling import gram_sums, pooled
from errorbar.ood.reading.preparer import Preparer
from errorbar.ood.rows import FEATURES, INPUTS, LABELS, LOGITS, SEEN, Linear, Rows, Tap, in_blocks

# The columns that detectors need, besides the last features and the logits.
Wanted = Collection[Hashable]


@final
class Reader:
    """A network whose anatomy is known.

    Attributes:
        head: A classifier's last weights, as they were when it was examined.
        options: How it reads tables.
    """

    def __init__(self, network: Network, extractor: Extractor, anatomy: Anatomy) -> None:
        self.network, self.extractor, self.anatomy = network, extractor, anatomy
        self.last_layer = None if anatomy.head is None else extractor.linear(anatomy.head)
        self.head = _two_logits(self.last_layer) if self.last_layer and anatomy.classes else None
        self.classes, self.options = anatomy.classes, anatomy.reading
        self._layers = {layer.name: layer for layer in anatomy.layers}
        for name in network.pool if isinstance(network.pool, Mapping) else ():
            find_layer(anatomy.layers, name)

    @classmethod
    def examining(
        cls, network: Network, x: Any, y: Any, columns: Columns | None = None
    ) -> tuple[Self, Batches]:
        """Examine a network on the first batch, and return all the batches for `read`."""
        extractor, options = extractor_for(network), _options(x, columns or Columns())
        (inputs, own), data = _peeked(_open(extractor, network, x, y, options, labelled=True), "x")
        anatomy = examine(extractor, network, inputs, own if data.targets is None else data.targets)
        kept = Columns(missing=options.missing, keep_totals=options.keep_totals)
        kept = Columns() if _reads_itself(network) else kept
        table = {"columns": tuple(data.columns), "layout": data.layout, "reading": kept}
        reader = cls(network, extractor, anatomy.model_copy(update=table))
        reader.options = options
        return reader, data

    @cached_property
    def input_std(self) -> tuple[float, ...]:
        return Preparer(self.extractor, self.network).input_std

    def open(self, x: Any, *, labelled: bool = False, filled: str = "") -> Batches:
        """Open further data. Unless they are `labelled`, any targets that they bring are ignored.

        Args:
            filled: Their name, if they must not be empty. They are then tried at once.
        """
        now = None if self.anatomy.head is None else self.extractor.linear(self.anatomy.head)
        if now and not all(map(np.array_equal, now, self.last_layer or ())):
            raise InputError("net has been trained since the monitor was fitted. Fit it again.")
        given = self.extractor, self.network, x, None, _options(x, self.options), self.anatomy
        data = _open(*given, labelled=labelled, ordered=not filled)
        data = _peeked(data, filled)[1] if filled else data
        return data if labelled else data._replace(pairs=((one, None) for one, _ in data.pairs))

    def read(self, data: Batches, wanted: Wanted, title: str = "") -> Iterator[Rows]:
        """Yield blocks of rows, with labels if the batches have classes.

        Args:
            title: That of a progress bar, if one is wanted.
        """
        done = 0
        with progress_bar(title, data.size, show=bool(title)) as advance:
            for rows in in_blocks(self._each(data, wanted)):
                yield rows
                advance(done := done + len(rows))

    def _each(self, data: Batches, wanted: Wanted) -> Iterator[Rows]:
        numbering = None
        for index, (inputs, y) in enumerate(pair for pair in data.pairs if size_of(pair[0])):
            classes = not index and y is not None and self.anatomy.task != "regression"
            if classes and is_classes(y if data.targets is None else data.targets):
                numbering = numbering_for(data, self.anatomy.classes, self.extractor.classes)
            if numbering and y is None:
                raise InputError("Some batches have labels and some have none. Give all or none.")
            labels: Any = {LABELS: numbering(y)} if numbering and y is not None else {}
            labels |= {} if (seen := self.extractor.seen(inputs)) is None else {SEEN: seen}
            try:
                columns = self.columns(inputs, wanted)
            except InputError:
                self._require_batch_axis(inputs)
                raise
            yield Rows(columns | labels, self)

    def _require_batch_axis(self, inputs: Inputs) -> None:
        for name, shape, _ in self.anatomy.inputs:
            if name in inputs and inputs[name].ndim == len(shape):
                raise InputError(
                    f"x lacks an axis, as each example had shape {shape} in fitting. For a single "
                    "example, pass x[None]."
                )

    def columns(self, inputs: Inputs, wanted: Wanted) -> dict[Hashable, Array]:
        """Run one batch."""
        anatomy, size = self.anatomy, size_of(inputs)
        taps = [tap for tap in wanted if isinstance(tap, Tap) and tap != FEATURES]
        takes: dict[Site, dict[Hashable, Take]] = {}
        for tap in [FEATURES] * (anatomy.features is not None) + taps:
            site = self._site(tap)
            takes.setdefault(site, {})[tap] = self._take(tap, site, inputs)
        if anatomy.classes and self.head is None:
            takes.setdefault(OUTPUT, {})[LOGITS] = partial(self._logits, size)
        with np.errstate(all="ignore"):
            found = self.extractor.run(inputs, {s: partial(_all, t) for s, t in takes.items()})
        columns = {name: values for part in found.values() for name, values in part.items()}
        for name, values in columns.items():
            _require_usable(values, size, self._width(name))
        return columns | ({INPUTS: np.array(*inputs.values())} if INPUTS in wanted else {})

    def _take(self, tap: Tap, site: Site, inputs: Inputs) -> Take:
        if site.input or site == OUTPUT:
            return lambda tensor: copied(tensor).reshape(size_of(inputs), -1)
        channels, mask = self._layers[site.layer].channels, self.extractor.mask(inputs)
        if tap.orders:
            return partial(gram_sums, channels=channels, orders=tap.orders, mask=mask)
        return partial(pooled, channels=channels, how=self._pooling(site.layer), mask=mask)

    def _pooling(self, layer: str) -> Pooling:
        pool = self.network.pool
        return pool.get(layer, "mean") if isinstance(pool, Mapping) else pool

    def _width(self, column: Hashable) -> int | None:
        """Return how many numbers an example gave in fitting, if that is known."""
        if not isinstance(column, Tap):
            return None
        site = self._site(column)
        if site.input or site == OUTPUT:
            return self.anatomy.width
        if not column.orders and self._pooling(site.layer) not in ("mean", "max", "first"):
            return None
        return self._layers[site.layer].width * max(len(column.orders), 1)

    def _site(self, tap: Tap) -> Site:
        return Site(tap.layer) if tap.layer else self.anatomy.features or OUTPUT

    def _logits(self, size: int, tensor: Any) -> Floats:
        logits = copied(tensor).reshape(size, -1).astype(np.float64)
        if self.anatomy.outputs == "probabilities":
            logits = np.log(logits)
        # A probability of exactly 0 gets the logarithm of the smallest single-precision number.
        logits = (
            logits
            if self.anatomy.outputs == "logits"
            else np.where(logits == -np.inf, -104, logits)
        )
        if max(logits.shape[1], 2) != self.anatomy.classes:
            raise InputError(f"There must be {self.anatomy.classes} logits, not {logits.shape[1]}.")
        return logits if logits.shape[1] > 1 else np.hstack([-logits, logits]) / 2

    def gradient(self, x: Array, direction: Floats) -> Array:
        site, name = self.anatomy.features or OUTPUT, self.anatomy.inputs[0][0]
        # Only signs and orders matter, and a confident example's direction would underflow.
        direction = direction / np.maximum(np.abs(direction).max(1, keepdims=True), 1e-300)
        parts = [self.extractor.gradient({name: x[k]}, site, direction[k]) for k in self._cuts(x)]
        return np.concatenate(parts)

    def rerun(self, x: Array) -> Rows:
        parts = [self.columns({self.anatomy.inputs[0][0]: x[k]}, ()) for k in self._cuts(x)]
        return Rows({FEATURES: np.concatenate([part[FEATURES] for part in parts]), INPUTS: x}, self)

    def _cuts(self, x: Array) -> list[slice]:
        size = self.network.batch_size or batch_size_for(x)
        return [slice(start, start + size) for start in range(0, len(x), size)]


def _open(
    extractor: Extractor,
    network: Network,
    x: Any,
    y: Any,
    options: Columns,
    fitted: Anatomy | None = None,
    *,
    labelled: bool,
    ordered: bool = False,
) -> Batches:
    """Open any data, as batches of the network's arguments."""
    if options != Columns() and _reads_itself(network):  # It takes the settings from a source.
        x, y = open_source(x, y, Needs(by_name=True, columns=options)), None
    if (data := extractor.open(x, y, labelled=labelled)) is not None:
        return data
    direct, columns = network.preprocess is None, fitted.columns if fitted else ()
    needs = Needs(
        foreign=True,
        by_name=bool(columns),
        columns=options,
        expect=columns,
        column=network.images.column if network.images else None,
        keywords=extractor.keywords if direct else (),
        inputs=extractor.symbols if direct else {},
        features=isinstance(extractor, Precomputed),
        ordered=ordered,
    )
    source, size = open_source(x, y, needs), network.batch_size
    if needs.features and direct and isinstance(source, TableSource):
        layout, every = fitted.layout if fitted else None, network.net is not None
        data = features_in(source, layout, size, labelled=labelled, every=every)
    else:
        data = source.batches(size, labelled=labelled)
    data = data._replace(index=source.index, label_names=source.label_names)
    prepare = Preparer(extractor, network)
    pieces = (prepare(x, None if y is None else to_numpy(y, "y")) for x, y in data.pairs)
    return data._replace(pairs=chain.from_iterable(pieces))


def _reads_itself(network: Network) -> bool:
    return hasattr(type(network.net), "_ood_extractor")


def _options(x: Any, kept: Columns) -> Columns:
    """Add those with which a table was opened already."""
    first = x[0] if type(x) is tuple and x else x
    return kept.updated(first.needs.columns) if isinstance(first, Source) else kept


def _peeked(data: Batches, name: str) -> tuple[tuple[Inputs, Array | None], Batches]:
    """Return the first batch, and all of them."""
    if (first := next((pair for pair in data.pairs if size_of(pair[0])), None)) is None:
        raise InputError(f"{name} holds no examples. An iterator can be read only once.")
    return first, data._replace(pairs=chain([first], data.pairs))


def _all(takes: Mapping[Hashable, Take], tensor: Any) -> dict[Hashable, Array]:
    return {name: take(tensor) for name, take in takes.items()}


def _two_logits(head: Linear) -> Linear:
    """Split a lone logit evenly. Beside a zero, the surest negatives would seem the most odd."""
    if len(head.bias) > 1:
        return head
    return Linear(*(read_only(np.concatenate([-part, part]) / 2) for part in head))


def _require_usable(values: Array, size: int, width: int | None) -> None:
    if len(values) != size or width not in (None, values.shape[1]):
        raise InputError(
            f"{count(size, 'example')} gave features of shape {values.shape}, where each example "
            f"had {width or 'one row'} in fitting. Give them in the same form."
        )
    if not np.isfinite(values).all():
        broken = int((~np.isfinite(values)).any(1).sum())
        raise InputError(
            f"The features or logits of {count(broken, 'example')} hold NaN or infinity. "
            "Check for missing values, and that all are in the units of training."
        )
