"""A table with a column of image files or of texts, and perhaps one of labels."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from errorbar._arrays import Array, is_missing, require_same_order
from errorbar._errors import InputError, listing, option
from errorbar.data.image_files import locate_files
from errorbar.data.image_files.folders import is_image
from errorbar.data.tables import (
    Columns,
    Table,
    find_column,
    read_column,
    read_table,
    warn_of_skipped_rows,
)
from errorbar.data.tables.text import fold, spell
from errorbar.ood.sources.batches import TARGET_KEYS, inputs_in


def read_rows(
    source: Any, y: Any, column: str | None, *, labelled: bool
) -> tuple[Any, Any, Sequence[str] | None]:
    """Return the files or texts, their labels, and the names of any files."""
    table = read_table(source, Columns(), expect=[n for n in (y, column) if isinstance(n, str)])
    warn_of_skipped_rows(table)
    if isinstance(y, str):
        target: str | None = find_column(table, y, role="target")
    else:
        require_same_order(
            getattr(source, "index", None) if hasattr(source, "iloc") else None, y, "x"
        )
        target = next((n for n in table.names if fold(n) in (*TARGET_KEYS, "class")), None)
    if y is None or isinstance(y, str):
        y = labels_of(table, target, Columns()) if labelled and target else None
    base = Path() if hasattr(source, "iloc") else Path(source).expanduser().parent
    x, names = inputs_of(table, column, target, base)
    return x, y, names


def inputs_of(
    table: Table, column: str | None, target: str | None, base: Path
) -> tuple[Any, Sequence[str] | None]:
    """Return the texts; or the files, which are found from `base`, and their names."""
    chosen = find_column(table, column, role="input") if column else _input_column(table, target)
    if isinstance(chosen, tuple):
        return tuple(_cells(table, name) for name in chosen), None
    cells = _cells(table, chosen)
    # Files may be named without their endings, but seldom in several words.
    texts = fold(chosen) in ("text", "sentence") or _mostly(" " in cell.strip() for cell in cells)
    if not (_names_files(cells) or (column and not texts)):
        return cells, None
    return locate_files(cells, base, f"column {chosen!r} of {table.origin.name}"), cells


def _input_column(table: Table, target: str | None) -> Any:
    others = {fold(name): name for name in table.names if name != target}
    files = [n for n in others.values() if _names_files(list(map(spell, table.series(n)[:20])))]
    found = files[0] if len(files) == 1 else inputs_in(others)
    if isinstance(found, dict):
        raise InputError(
            f"{table.origin.name} needs one column of image files, or one named 'text', but has "
            f"{listing(table.names, most=12)}. Name the column of files or texts, as in "
            f"{option('column', 'file', within='Images', flag='image-column')}. "
            "Give numbers as an array or an .npz file."
        )
    return found


def _names_files(cells: Sequence[str]) -> bool:
    return _mostly(is_image(cell.strip()) for cell in cells)


def _mostly(facts: Iterable[bool]) -> bool:
    return sum(1 if fact else -1 for fact in facts) > 0


def _cells(table: Table, name: str) -> list[str]:
    cells = [spell(cell) for cell in table.series(name)]
    _require_filled(table, name, [not cell.strip() for cell in cells])
    return cells


def labels_of(table: Table, name: str, options: Columns) -> Array:
    values = read_column(table, name, options, role="target")[1]
    _require_filled(table, name, [is_missing(value) for value in values.tolist()])
    whole = values.dtype.kind == "f" and (values == values.round()).all()
    return values.astype(np.int64) if whole else values


def _require_filled(table: Table, name: str, blank: list[bool]) -> None:
    if any(blank):
        raise InputError(
            f"The column {name!r} is blank on {table.where(blank.index(True))}. "
            "Fill it in, or remove that row."
        )
