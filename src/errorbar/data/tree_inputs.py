"""Inputs that reach a network as the user's batches have them: several, of any sizes, or texts."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, final

import numpy as np
from pydantic import Field

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError
from errorbar.data.encoder import Encoded, Encoder
from errorbar.data.meshes import read_nodes, real_nodes
from errorbar.data.packing import SITES, USED, Packing, Path, tree_of
from errorbar.data.source import Source
from errorbar.data.sources.batches import are_texts
from errorbar.data.sources.files import FileSource
from errorbar.data.sources.tables import TableSource
from errorbar.data.sources.trees import TreeSource
from errorbar.data.token_labels import read_token_labels
from errorbar.data.tokenizer import IDS, MASK, TYPES, Tokenizer

_NUMBERS_AT_ONCE, _TOKENS_AT_ONCE = 2**22, 2**14
_MOST_NODE_INPUTS = 32


@final
class TreeInputs(Encoder):
    """Its values are an array of packed rows, which may differ in length.

    Attributes:
        tagging: There is a label for each token or word. A batch is then packed as the pair of the
            inputs and the places of those in the output, where -1 fills a row.
        mesh: If those are the nodes of meshes, the parts that have inputs for each.
        column: That of a table's texts, or the two of a pair.
    """

    kind: Literal["tree"] = "tree"
    packing: Packing
    tokenizer: Tokenizer | None = None
    tagging: bool = False
    mesh: tuple[int, ...] = Field(default=(), exclude_if=lambda parts: not parts)
    column: str | tuple[str, str] | None = None

    @classmethod
    def fit(
        cls,
        source: Source,
        sizes: Sequence[int],
        tokenizer: Tokenizer | None,
        task: str | None = None,
    ) -> tuple[Self, Array]:
        """Return it with the examples' values, given the number of examples in each batch."""
        column = source.text_column(None) if isinstance(source, TableSource) else None
        given = batches_of(source, column)
        if task == "mesh" and not isinstance(source, TreeSource) and isinstance(source.x, list):
            given = [to_numpy(source.x, "x")]  # Meshes of one size, and not several inputs.
        if tokenizer is not None and isinstance(given[0], Mapping):
            keys = (key for key in (IDS, MASK, TYPES) if key in given[0] or key == MASK)
            tokenizer = tokenizer.model_copy(update={"keys": tuple(keys)})
        tagging = task in ("tokens", "mesh")
        batches = [*_for_network(given, tokenizer, tagging, task == "mesh")]
        sizes = [1] * len(batches) if are_texts(given[0]) else sizes
        packing = Packing.fit([batch for batch, _ in batches], sizes)
        rows = _rows(packing, batches)
        packing = packing.model_copy(update={"sites": int(rows[0][SITES])})
        packing = packing.model_copy(update={"fixed": packing.is_usual(rows) and not tokenizer})
        mesh = _by_node(packing, rows) if task == "mesh" else ()
        own: Any = {"tokenizer": tokenizer, "tagging": tagging, "mesh": mesh, "column": column}
        return cls(packing=packing, **own), rows

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.packing.width,)

    @property
    def structure(self) -> Any:
        """A batch of the network's inputs, with None for each tensor."""
        batch = tree_of(dict.fromkeys(part.path for part in self.packing.parts))
        return batch[0] if self.tagging else batch

    @property
    def needs(self) -> dict[str, Any]:
        """The `Needs` of new data."""
        batch = self.structure
        return {
            "shape": None,
            "form": lambda: "tensor",
            "keywords": [*batch] if isinstance(batch, dict) else (),
            "parts": len(batch) if isinstance(batch, tuple) else 0,
            "expect": [self.column] if isinstance(self.column, str) else [*(self.column or ())],
        }

    @property
    def fillers(self) -> dict[Path, int]:
        """What each tensor is padded with, if texts of any lengths may run together."""
        tokenizer, batch = self.tokenizer, self.structure
        if not (tokenizer and tokenizer.pads_end and isinstance(batch, dict)):
            return {}
        usual: dict[Any, Any] = {IDS: tokenizer.pad, MASK: 0, TYPES: 0}
        known = MASK in batch and batch.keys() <= usual.keys()
        return {p.path: usual.get(p.path[-1], -1) for p in self.packing.parts} if known else {}

    def labels(self, y: Any, values: Array) -> tuple[Array, Array]:
        """Return the known targets of tokens or nodes, and a mask of their places."""
        return (read_nodes if self.mesh else read_token_labels)(y, self.sites(values).tolist())

    def read(self, source: Source) -> Array:
        column = source.text_column(self.column) if isinstance(source, TableSource) else None
        if self.mesh and getattr(source.x, "ndim", -1) == len(self.packing.parts[0].shape):
            raise InputError(f"x has shape {source.x.shape}, which is one mesh. Pass [one_mesh].")
        return self.rows(batches_of(source, column))

    def rows(self, batches: Iterable[Any]) -> Array:
        ready = _for_network(batches, self.tokenizer, self.tagging, bool(self.mesh))
        return _rows(self.packing, [*ready])

    def split(self, values: Array, size: int) -> Iterator[Array]:
        size = min(size, _NUMBERS_AT_ONCE // max(map(len, values), default=1))
        if self.tagging and len(values):
            size = min(size, _TOKENS_AT_ONCE // max(int(values[0][SITES]), 1))
        return super().split(values, max(size, 1))

    def transform(self, values: Array, width: int = 0) -> Array:
        x = np.zeros((len(values), width or self.packing.width_for(values)), np.float32)
        for place, row in zip(x, values, strict=True):
            place[: len(row)] = row
        return x

    def encode(self, values: Array, spared: object) -> Encoded:
        flags = np.full(len(values), "", dtype=object)
        return Encoded(self.transform(values), np.zeros((len(values), 0)), flags, self.keys(values))

    def keys(self, values: Array) -> Array:
        header = self.packing.header
        digests = (
            hashlib.blake2b(row[header:].tobytes(), digest_size=8).digest() for row in values
        )
        return np.frombuffer(b"".join(digests), "<i8")[:, None]

    def sites(self, values: Array) -> Array:
        """Return how many tokens or words each example has. Their places end its row."""
        ends = ((row, int(row[USED]), int(row[self.packing.header - 1])) for row in values)
        return np.array([(row[end - size : end] >= 0).sum() for row, end, size in ends], int)

    def nodes(self, row: Array) -> Array:
        """Return a mesh's inputs as `(node, feature)`, without any padding."""
        *parts, places = self.packing.unpacked(row)
        return np.column_stack([parts[index] for index in self.mesh])[places >= 0]

    def example(self) -> Array:
        return self.packing.made_up(4)


def batches_of(source: Source, column: Any) -> list[Any]:
    if isinstance(source, TableSource):
        return [source.cells(column) if isinstance(column, str) else (*map(source.cells, column),)]
    if isinstance(source, FileSource):
        raise InputError("This network takes tensors or texts, but x is a list of image files.")
    return source.x if isinstance(source, TreeSource) else [source.x] * bool(len(source.x))


def texts_in(batch: Any) -> list[Any]:
    """Return the text of each example, or its pair of texts, or its words."""
    return [*zip(*batch, strict=True)] if isinstance(batch, tuple) else [*batch]


def with_sites(values: Array, sites: int) -> Array:
    """Let the outputs of all these rows be padded to so many tokens."""
    for row in values:
        row[SITES] = sites
    return values


def _by_node(packing: Packing, rows: Array) -> tuple[int, ...]:
    """Tell the inputs of nodes from those of the whole mesh, of edges, and of pairs of nodes."""
    shapes = {tuple(part.shape for part in packing.unpacked(row)) for row in rows}
    found = tuple(
        index
        for index, part in enumerate(packing.parts[:-1])
        if len(part.shape) < 3
        and (sum(part.shape[1:]) <= _MOST_NODE_INPUTS or part.shape[0] != part.shape[1])
        and all(one[index] == (*one[-1], *part.shape[1:]) for one in shapes)
    )
    if not found:
        raise InputError("A mesh needs inputs of shape (node, feature), such as its coordinates.")
    return found


def _for_network(
    batches: Iterable[Any], tokenizer: Tokenizer | None, tagging: bool, mesh: bool
) -> Iterator[tuple[Any, int]]:
    """Yield the batches to pack, each with its number of labels for an example."""
    for batch in batches:
        if mesh:
            real = real_nodes(batch)
            yield (batch, np.where(real, np.arange(real.shape[1]), -1)), real.shape[1]
            continue
        if not are_texts(batch):
            batch = tokenizer.completed(batch) if tokenizer else batch
            yield _with_places(batch, None) if tagging else (batch, 0)
            continue
        texts = texts_in(batch)
        if tagging:
            yield from (_with_places(*one) for one in (tokenizer or Tokenizer()).words(texts))
        else:
            yield from ((one, 0) for one in (tokenizer or Tokenizer()).tokens(texts))


def _with_places(batch: Any, words: Array | None) -> tuple[Any, int]:
    first = batch
    while isinstance(first, Mapping | tuple) or (
        isinstance(first, list) and getattr(first[0], "ndim", 0) > 1
    ):
        first = (
            first.get(IDS, next(iter(first.values()))) if isinstance(first, Mapping) else first[0]
        )
    if len(shape := to_numpy(first, "x").shape) < 2:
        raise InputError(
            f"For token labels, the first input needs the axes (text, token), not shape {shape}."
        )
    words = np.arange(shape[1]) if words is None else words
    places = np.full((shape[0], max(shape[1], len(words))), -1)
    places[:, : len(words)] = words
    return (batch, places), len(words)


def _rows(packing: Packing, batches: Sequence[tuple[Any, int]]) -> Array:
    rows = [row for batch, _ in batches for row in packing.rows(batch)]
    values = np.fromiter(rows, dtype=object, count=len(rows))
    return with_sites(values, most) if (most := max([0, *(n for _, n in batches)])) else values
