"""The user's cells, untouched, and where they came from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, final

import pandas as pd

from errorbar._arrays import Array
from errorbar._errors import InputError, listing, printable, suggest, warn
from errorbar.data.tables.delimited import Dialect, TextRows
from errorbar.data.tables.text import fold

HEAD_ROWS, HEAD_CELLS = 1_000, 250_000
"""About the most from which the layout of a file is found, and the spelling of its columns."""


@final
@dataclass(frozen=True)
class Origin:
    """What all the chunks of one table share.

    Attributes:
        name: The file's path, or a phrase for a DataFrame.
        unit: What a position counts, such as "line".
        dialect: None unless the table was read from a text file.
        decimal: The decimal mark that the user named.
        rows: How many the whole of a streamed table has.
        index: The columns of a Parquet file that hold the index of a DataFrame.
        labelled: It is a DataFrame whose index does more than count its rows.
        units: What a row of units says of each column, in lower case.
        metadata: That of a Parquet file, from which pandas restores its types and index.
        reopen: Reads a streamed table again from its start.
        settled: Decisions about the whole table, so that each is made once.
    """

    name: str
    unit: str
    dialect: Dialect | None = None
    decimal: str | None = None
    rows: int = 0
    index: Sequence[str] = ()
    labelled: bool = False
    units: dict[str, str] = field(default_factory=dict)
    metadata: dict[bytes, bytes] | None = None
    reopen: "Callable[[], Iterator[Table]] | None" = None
    settled: dict[object, Any] = field(default_factory=dict)


@final
@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Rows and columns in the user's order, not yet interpreted.

    Attributes:
        places: The position of each column in `data`, by its unique name.
        header: The names as they were written, or None if the file had none.
        positions: Each row's line in the file, or its label in the DataFrame.
        notes: What was detected or skipped.
    """

    data: pd.DataFrame | TextRows
    places: dict[str, int]
    header: Sequence[str] | None
    positions: "pd.Index[Any]"
    origin: Origin
    notes: list[str]

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def names(self) -> list[str]:
        return list(self.places)

    @property
    def skipped(self) -> list[str]:
        """The notes on rows that a user might count as data."""
        return [str(note) for note in self.notes if isinstance(note, SkippedRows)]

    @cached_property
    def cells(self) -> pd.DataFrame:
        """All the cells, indexed from 0. For a large file, `names` and `series` are far cheaper."""
        data = self.data
        frame = data.cells(range(data.width)) if isinstance(data, TextRows) else data
        return frame.set_axis(pd.Index(self.names, dtype=object), axis="columns")

    @cached_property
    def spellings(self) -> dict[str, list[str]]:
        """The names that differ only in case, spaces and underscores, by what they share."""
        found = dict[str, list[str]]()
        for name in self.places:
            found.setdefault(_key(name), []).append(name)
        return found

    @cached_property
    def head(self) -> dict[str, Array]:
        """The first cells of each column."""
        return {
            str(name): c.to_numpy(object) for name, c in next(self.blocks(), self).cells.items()
        }

    @property
    def index(self) -> "pd.Index[Any] | None":
        """That of the DataFrame which it is, or which was saved as Parquet, if that has its own."""
        if saved := [name for name in self.origin.index if name in self.places]:
            own = [None if name.startswith("__index_level_") else name for name in saved]
            return self.cells[saved].set_index(saved).index.set_names(own)
        return self.positions if self.origin.labelled else None

    def with_index(self) -> "Table":
        """Put a DataFrame's own index before its columns, as a file has no other place for it."""
        if not self.origin.labelled:
            return self
        levels = self.positions.to_frame(index=False)
        levels.columns = pd.Index([str(name or "index") for name in self.positions.names])
        levels = levels.loc[:, [name == "index" or name not in self.places for name in levels]]
        header = [*levels.columns, *(self.header or ())]
        data = pd.concat([levels, self.cells], axis="columns")
        return replace(self, data=data, places=unique_names(header, []), header=header)

    def series(self, name: str) -> "pd.Series[Any]":
        """Return one column's cells, indexed from 0."""
        if isinstance(self.data, TextRows):
            return self.data.column(self.places[name]).rename(name)
        return self.cells[name]

    def where(self, row: int) -> str:
        """Say where the user will find a row: "line 7 of data.csv"."""
        return f"{self.origin.unit} {self.positions[row]} of {self.origin.name}"

    def take(self, rows: slice | Array) -> "Table":
        """Return some rows, by a slice or a mask."""
        data, positions = self.data, self.positions[rows]
        if len(positions) == len(self):
            return self
        if isinstance(data, TextRows):
            return replace(self, data=replace(data, rows=data.rows[rows]), positions=positions)
        return replace(self, data=data.iloc[rows].reset_index(drop=True), positions=positions)

    def blocks(self, size: int | None = None) -> "Iterator[Table]":
        """Yield this table in pieces of `size` rows, which by default are as large as its head."""
        size = size or min(HEAD_ROWS, 30 + HEAD_CELLS // max(len(self.places), 1))
        return (self.take(slice(start, start + size)) for start in range(0, len(self), size))

    def source(self) -> "Iterator[Table]":
        """Yield the whole source from its start, whichever chunk of it this is."""
        return self.origin.reopen() if self.origin.reopen else iter([self])


@final
class SkippedRows(str):
    """A note on rows that a user might count as data, and so expect a prediction for."""


def warn_of_skipped_rows(table: Table) -> None:
    """Call this if each row of a file should get a prediction."""
    if table.skipped:
        warn(f"Not every row of {table.origin.name} has a prediction. {' '.join(table.skipped)}")


def unique_names(header: Sequence[str], notes: list[str]) -> dict[str, int]:
    """Name the unnamed columns by position, and number the repeats as pandas does."""
    header = list(map(printable, header))
    written, names, repeats = set(header), dict[str, int](), dict[str, int]()
    for position, given in enumerate(header, start=1):
        name = stem = given if given.strip() else f"column {position}"
        repeat = 0
        while name in names or (name != given and name in written):
            repeat = repeats[stem] = repeats.get(stem, 0) + 1
            name = f"{stem}.{repeat}"
        if repeat:
            notes.append(f"The name {stem!r} is repeated, so column {position} is called {name!r}.")
        names[name] = position - 1
    return names


def match_column(table: Table, name: str) -> str | None:
    """Return the table's spelling of `name`, which may differ in case, spaces and underscores."""
    if name in table.places:
        return name
    near = table.spellings.get(_key(name), [])
    return near[0] if len(near) == 1 else None


def _key(name: str) -> str:
    return fold(printable(name)).replace(" ", "").replace("_", "")


def find_column(table: Table, name: str, *, role: str) -> str:
    """Return the table's spelling of `name`, or fail with the nearest name.

    Args:
        role: What the column is wanted as, such as "target".
    """
    found = match_column(table, str(name))
    if found is None:
        raise InputError(
            f"The {role} column {name!r} is not in {table.origin.name}. "
            + advise(table, name, table.names)
        )
    return found


def advise(table: Table, name: str, candidates: Sequence[str]) -> str:
    """Say what the user may have meant by a name that the table lacks."""
    if table.header is None:
        return f"It has no header, so its columns are {listing(table.names, most=3)}."
    return suggest(name, candidates)
