"""What the user says about a table's columns, and what we learn about each."""

from itertools import combinations
from os import PathLike, fspath
from typing import Literal, Self, final

import numpy as np
from pydantic import Field, field_validator, model_validator

from errorbar._arrays import as_list
from errorbar._errors import InputError, listing, option
from errorbar._settings import Settings

Order = Literal["day-first", "month-first", "year-first"]
_ZONE = r"^(none|whole days|[-+\w]+(/[-+\w]+)+|([-+]\d\d:\d\d ?)+)$"
Kind = Literal["number", "category", "boolean", "date", "time", "text", "ignored"]


@final
class Columns(Settings):
    """Override how a table is read. Whatever is left unset is detected.

    Attributes:
        drop: Columns to leave out.
        categorical: Columns to read as categories, such as numeric codes.
        numeric: Columns to read as numbers, even if they look like IDs or dates.
        text: Columns of free text, which a frozen language model turns into numbers.
        encoder: That model, as a name on the Hugging Face hub or a folder. The default is for
            English: "sentence-transformers/all-MiniLM-L6-v2".
        missing: More marks for a missing value. -200 also matches "-200.0" and "-200,0".
        dates: How to read 03/04/2020 or 21/03/15 when no date in its column settles the order.
        decimal: How to read 1.234 and 1,234 when no number in their column settles the mark.
        encoding: The encoding of a text file, such as "cp1250".
        sheet: The name of the sheet to read from a workbook, or its number from 1.
        keep_totals: Read every row as data, even one that looks like a total or a subtotal.
    """

    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    missing: tuple[int | float | str, ...] = ()
    dates: Order | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    # The keys of a study's saved jobs hold a dump, which a setting that is unused must not change.
    keep_totals: bool = Field(default=False, exclude_if=lambda keep: not keep)
    text: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)
    encoder: str | None = Field(default=None, min_length=1, exclude_if=lambda name: name is None)

    def for_later_files(self) -> "Columns":
        """Return these settings without those that describe how one file was saved."""
        return self.model_copy(update=dict.fromkeys(["dates", "decimal", "encoding", "sheet"]))

    def updated(self, given: "Columns") -> "Columns":
        """Add the settings that were given for a later file."""
        missing = tuple(dict.fromkeys(self.missing + given.missing))
        return self.model_copy(
            update=given.model_dump(exclude_defaults=True) | {"missing": missing}
        )

    @field_validator("drop", "categorical", "numeric", "text", mode="before")
    @classmethod
    def _names(cls, value: object) -> list[str]:
        return [str(name) for name in as_list(value)]

    @field_validator("encoder", mode="before")
    @classmethod
    def _folder(cls, value: object) -> object:
        return fspath(value) if isinstance(value, PathLike) else value

    @field_validator("missing", mode="before")
    @classmethod
    def _marks(cls, value: object) -> list[object]:
        marks = [v.item() if isinstance(v, np.generic) else v for v in as_list(value)]
        # JSON has no infinity, but its text matches the same cells.
        return [str(v) if isinstance(v, float) and not np.isfinite(v) else v for v in marks]

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        try:
            "a".encode("utf-8" if value is None else value)
        except LookupError:
            raise InputError(
                f"There is no encoding {value!r}. Common ones are 'utf-8', 'utf-16' and 'cp1252'."
            ) from None
        return value

    @model_validator(mode="after")
    def _one_kind_each(self) -> Self:
        for one, other in combinations(("categorical", "numeric", "text"), 2):
            if both := sorted({*getattr(self, one)} & {*getattr(self, other)}):
                raise InputError(f"{listing(both)} cannot be both {one} and {other}. Choose one.")
        if self.encoder and not self.text:
            raise InputError(f"encoder needs a column of texts, as in {override('text', 'NAME')}.")
        return self


@final
class Column(Settings):
    """How one column was read.

    Attributes:
        levels: A category's values: numbers in numeric order, then text in code point order.
            A feature keeps none that only one row has. A constant column has its one value.
        unit: What went with every number, as in "39.1 mm" or "$5". A later file may leave it out.
        stated_unit: What a row of units under the header said.
        description: A phrase for the user, such as "number, 6 missing".
        spelling: What a later file may be too short to show: "dd/mm/yyyy" for dates, "hh.mm" for
            times that look like numbers, "0/1" for numbers that could be saved as booleans. A
            constant column has its kind here.
        zone: The time zone of dates, as `zones.zone_of` gives it. Format 1 has None, and read them
            in UTC.
        encoder: The language model for a column of texts, if the user named one.
    """

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    unit: str = ""
    stated_unit: str = Field(default="", exclude_if=lambda unit: not unit)
    description: str = ""
    spelling: str = ""
    zone: str | None = Field(default=None, pattern=_ZONE, exclude_if=lambda zone: zone is None)
    encoder: str | None = Field(default=None, exclude_if=lambda name: name is None)

    @property
    def is_guessed_useless(self) -> bool:
        """Whether it was left out by a guess that could be wrong."""
        certain = ("on request", "empty", "constant", "an index")
        return self.kind == "ignored" and not self.description.endswith(certain)


def override(name: str, value: object) -> str:
    """Spell one field of `Columns` as this user would type it."""
    return option(name, value, within="Columns")
