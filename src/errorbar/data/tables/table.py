"""The user's cells, untouched, and where they came from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, final

import pandas as pd

from errorbar._errors import InputError, listing, suggest, warn
from errorbar.data.tables.delimited import Dialect
from errorbar.data.tables.text import fold

BLOCK = 1_000


@final
@dataclass(frozen=True, repr=False)
class Texts:
    """A column of a text file, in a sixth of the memory that one string a cell would take.

    Attributes:
        blocks: Each is the cells of `BLOCK` rows, or of the last few, joined by NULs.
    """

    blocks: Sequence[str]

    def tolist(self) -> list[str]:
        return "\0".join(self.blocks).split("\0")


@final
@dataclass(frozen=True)
class Origin:
    """What all the chunks of one table share.

    Attributes:
        name: The file's path, or a phrase for a DataFrame.
        unit: What a position counts, such as "line".
        dialect: None unless the table was read from a text file.
        decimal: The decimal mark that the user named.
        reopen: Reads a streamed table again from its start, in chunks of `BLOCK` rows.
        settled: Decisions about the whole table, so that each is made once.
    """

    name: str
    unit: str
    dialect: Dialect | None = None
    decimal: str | None = None
    reopen: "Callable[[], Iterator[Table]] | None" = None
    settled: dict[object, Any] = field(default_factory=dict)


@final
@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Rows and columns in the user's order, not yet interpreted.

    Attributes:
        data: Each column by its unique name.
        header: The names as they were written, or None if the file had none.
        positions: Each row's line in the file, or its label in the DataFrame.
        notes: What was detected or skipped. A stream's chunks share one list, which is complete
            once the stream has ended.
    """

    data: "Mapping[str, Texts | pd.Series[Any]]"
    header: Sequence[str] | None
    positions: "pd.Index[Any]"
    origin: Origin
    notes: list[str]

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def names(self) -> list[str]:
        return list(self.data)

    @cached_property
    def cells(self) -> pd.DataFrame:
        """All the cells, indexed from 0. For a large file, `names` and `series` are far cheaper."""
        columns = {name: self.series(name) for name in self.data}
        return pd.DataFrame(columns, index=pd.RangeIndex(len(self)))

    @cached_property
    def spellings(self) -> dict[str, list[str]]:
        """The names that differ only in case, spaces and underscores, by what they share."""
        found = dict[str, list[str]]()
        for name in self.data:
            found.setdefault(_key(name), []).append(name)
        return found

    def head(self, name: str) -> list[Any]:
        """Return one column's first `BLOCK` cells."""
        cells = self.data[name]
        return (
            Texts(cells.blocks[:1]) if isinstance(cells, Texts) else cells.iloc[:BLOCK]
        ).tolist()

    def series(self, name: str) -> "pd.Series[Any]":
        """Return one column's cells, indexed from 0."""
        cells = self.data[name]
        if isinstance(cells, Texts):
            return pd.Series(cells.tolist(), dtype=object, name=name)
        return cells

    def where(self, row: int) -> str:
        """Say where the user will find a row: "line 7 of data.csv"."""
        return f"{self.origin.unit} {self.positions[row]} of {self.origin.name}"

    def blocks(self) -> "Iterator[Table]":
        """Yield this table in pieces of `BLOCK` rows."""
        for i, start in enumerate(range(0, len(self), BLOCK)):
            rows = slice(start, start + BLOCK)
            data = {
                name: Texts([cells.blocks[i]]) if isinstance(cells, Texts) else cells.iloc[rows]
                for name, cells in self.data.items()
            }
            yield replace(self, data=data, positions=self.positions[rows])

    def source_blocks(self) -> "Iterator[Table]":
        """Yield the whole source from its start, whichever chunk of it this is."""
        return self.origin.reopen() if self.origin.reopen else self.blocks()


@final
class SkippedRows(str):
    """A note on rows that a user might count as data, and so expect a prediction for."""


def warn_of_skipped_rows(table: Table) -> None:
    """Call this once a stream has ended, if each of its rows should get a prediction."""
    if skipped := [note for note in table.notes if isinstance(note, SkippedRows)]:
        warn(f"Not every row of {table.origin.name} has a prediction. {' '.join(skipped)}")


def unique_names(header: Sequence[str], notes: list[str]) -> list[str]:
    """Name the unnamed columns by position, and number the repeats as pandas does."""
    written, names, repeats = set(header), dict[str, None](), dict[str, int]()
    for position, given in enumerate(header, start=1):
        name = stem = given if given.strip() else f"column {position}"
        repeat = 0
        while name in names or (name != given and name in written):
            repeat = repeats[stem] = repeats.get(stem, 0) + 1
            name = f"{stem}.{repeat}"
        if repeat:
            notes.append(f"The name {stem!r} is repeated, so column {position} is called {name!r}.")
        names[name] = None
    return list(names)


def match_column(table: Table, name: str) -> str | None:
    """Return the table's spelling of `name`, which may differ in case, spaces and underscores."""
    if name in table.data:
        return name
    near = table.spellings.get(_key(name), [])
    return near[0] if len(near) == 1 else None


def _key(name: str) -> str:
    return fold(name).replace(" ", "").replace("_", "")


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
