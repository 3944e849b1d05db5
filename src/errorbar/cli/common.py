"""Flags and output that the commands share."""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import chain, repeat
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, final

from cyclopts import Parameter

import errorbar as eb
from errorbar._arrays import json_rows
from errorbar._errors import InputError, printable

Json = Annotated[bool, Parameter(name="--json", help="Print the result as JSON, for scripts.")]
Set = Annotated[list[str] | None, Parameter(name="--set")]
_PIXELS = Parameter(group="For a model of pixels")
Device = Annotated[str, Parameter(help='"auto", or a torch device such as "cpu" or "cuda:1".')]


@final
@Parameter(name="*", group="Reading the table")
@dataclass(frozen=True, kw_only=True)
class Reading:
    """Flags for what a file leaves ambiguous.

    Attributes:
        missing: One more mark for a missing value, such as -200. Can be repeated.
        dates: How to read 03/04/2020 or 21/03/15, if no other date settles it.
        decimal: The decimal mark, if the numbers do not settle it.
        encoding: The encoding of a text file, such as cp1250.
        sheet: The sheet of a workbook, by name or by number from 1.
        keep_totals: Read rows that look like totals or subtotals as data.
    """

    missing: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    dates: Literal["day-first", "month-first", "year-first"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | None = None
    keep_totals: bool = False

    def columns(self, **kinds: Any) -> "eb.Columns":
        return eb.Columns(**asdict(self), **kinds)


DETECT = Reading()


@final
@Parameter(name="*", group="Columns that hold another model's predictions")
@dataclass(frozen=True, kw_only=True)
class Forecast:
    """Flags that name the columns of a prediction.

    Attributes:
        mean: A column of predicted values.
        std: With --mean, a column of standard deviations.
        members: The members of an ensemble, as a pattern such as 'fc.*' or a list with commas.
        quantiles: Columns named after their levels, such as q05, q0.5 and q95.
        levels: The levels of --quantiles, if their names do not say: 0.05,0.5,0.95.
        lower: With --upper, the ends of an interval. Its level is --level, or else --levels.
        upper: See --lower.
        probs: A column for each class, or one for the second of two.
        logits: Like --probs, for scores before a softmax or sigmoid.
        classes: The classes of --probs or --logits, if the names do not say: no,yes.
        skip_missing: Pass over missing members, and rows that have no prediction to score.
    """

    mean: str | None = None
    std: str | None = None
    members: list[str] | None = None
    quantiles: list[str] | None = None
    levels: list[str] | None = None
    lower: str | None = None
    upper: str | None = None
    probs: list[str] | None = None
    logits: list[str] | None = None
    classes: list[str] | None = None
    skip_missing: bool = False


NO_FORECAST = Forecast()


@final
@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Truth:
    """Flags for what is judged or calibrated, and against what.

    Attributes:
        target: The column of true values. For a model, only if it is not named as in training.
            For a model of pixels, the column of mask files.
        masks: A folder with a mask, or a map of numbers, for each image.
        ignore: One more value that marks a pixel's truth as unknown. Can be repeated.
    """

    target: list[str] | None = None
    masks: Annotated[Path | None, _PIXELS] = None
    ignore: Annotated[list[float] | None, _PIXELS, Parameter(allow_leading_hyphen=True)] = None
    forecast: Forecast = NO_FORECAST
    reading: Reading = DETECT
    device: Device = "auto"

    def arguments(self, first: Path, second: Path | None) -> dict[str, Any]:
        """Read "TABLE --mean ..." or "MODEL DATA" as the arguments of the calls in `eb.files`."""
        target, named = self.target, self.forecast != NO_FORECAST
        if second is None and not named:
            raise InputError(
                "Give a model and a table, or name the predictions in one table with one of "
                "--mean, --members, --quantiles, --lower, --probs and --logits."
            )
        if second is None:
            source: Any = eb.files.PredictionColumns(**asdict(self.forecast))
        elif named:
            raise InputError("A model makes its own predictions. Leave out the model or the flags.")
        else:
            target = split_names(target or [], second, self.reading)
            source = eb.load(first, device=self.device)
        return {
            "source": source,
            "data": second or first,
            "target": target,
            "masks": self.masks,
            "ignore": self.ignore,
            "columns": self.reading.columns(),
        }


OWN_TRUTH = Truth()


@final
class Result(NamedTuple):
    """What a command has to say, to a person and to a script."""

    text: str
    data: dict[str, Any]

    def show(self, *, as_json: bool) -> None:
        print(json.dumps(self.data, indent=2, allow_nan=False) if as_json else printable(self.text))


def show(found: Any, *, as_json: bool) -> None:
    Result(str(found), found.to_dict()).show(as_json=as_json)


def show_table(write: Callable[[Any], Any], out: Path | None, key: str, *, as_json: bool) -> Any:
    """Have a table written to `out`, and show the summary. As JSON, the rows go under `key`.

    With neither `out` nor JSON, only the table is printed. The summary is returned in any case.
    """
    if out or not as_json:
        found = write(out)
        if out:
            show(found, as_json=as_json)
        return found
    # The rows may not fit in memory, and an error must leave no half of an object.
    with tempfile.TemporaryFile("w+") as spool:
        commas = chain([""], repeat(","))

        def keep(rows: Any) -> None:
            spool.writelines(f"{next(commas)}\n    {json.dumps(row)}" for row in json_rows(rows))

        found = write(keep)
        others = json.dumps(found.to_dict(), indent=2, allow_nan=False).removesuffix("\n}")
        print(f'{others},\n  "{key}": [', end="")
        spool.seek(0)
        shutil.copyfileobj(spool, sys.stdout)
        print("\n  ]\n}")
    return found


def require_apart(**paths: Path | None) -> None:
    """Refuse two flags that name one file."""
    seen: dict[Path, str] = {}
    for flag, path in paths.items():
        if path and (first := seen.setdefault(path.expanduser().resolve(), flag)) != flag:
            raise InputError(f"--{first} and --{flag} name the same file. Give each its own.")


def read_method(method: str, texts: list[str] | None) -> dict[str, Any]:
    """Join --method and --set, whose values are read as JSON where they are, and else as text."""
    from errorbar._settings import read_call

    settings, spelt = {}, read_call(method)
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--set needs a name and a value, as in rate=0.1, but got {text!r}.")
        with suppress(RecursionError, ValueError):
            value = json.loads(value)
        settings[name.replace("-", "_")] = value
    return spelt | settings | {"name": spelt["name"]}


def split_names(names: list[str], data: Path, reading: Reading) -> list[str]:
    """Read "a,b" as two names, unless the table has a column of that very name."""
    if not any("," in name for name in names):
        return names

    from errorbar.data.tables import find_column, read_head

    table, split = read_head(data, reading.columns()), []
    for name in names:
        try:
            split.append(find_column(table, name, role="named"))
        except InputError:
            split += name.split(",")
    return split
