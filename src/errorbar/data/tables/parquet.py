"""Read and write Parquet files, a batch at a time."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote

import pandas as pd

from errorbar import _limits
from errorbar._errors import InputError, import_extra, listing
from errorbar.data.tables.delimited import require_narrow
from errorbar.data.tables.text import spell

_SPLIT = "Drop the columns that hardly vary, or split it into smaller files."
_LOGS = ("_delta_log", ".hoodie")
_NO_DATA = re.compile(r"[._]|(?i:readme|licen[cs]e)(?!.*\.parquet$)")
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


def require(purpose: str = "Parquet") -> tuple[ModuleType, ModuleType]:
    """Return `pyarrow` and `pyarrow.parquet`."""
    return (
        import_extra("pyarrow", extra="tables", purpose=purpose),
        import_extra("pyarrow.parquet", extra="tables", purpose=purpose),
    )


def is_dataset(folder: Path) -> bool:
    """Say whether a folder holds Parquet files and nothing else, as Spark and pandas write it."""
    return any(_walk(folder)) and all(file.suffix == ".parquet" for file in _walk(folder))


def describe(path: Path) -> tuple[int, dict[str, Any]]:
    """Return the number of columns of a file or a folder, and what an `Origin` keeps of it."""
    with _explaining(first := _files(path)[0]):
        schema = require()[1].read_schema(first)
        index = (schema.pandas_metadata or {}).get("index_columns", ())
    kept = {key: value for key, value in (schema.metadata or {}).items() if key == b"pandas"}
    columns = [name for name in index if isinstance(name, str)]
    return len(schema), {"index": columns, "metadata": kept or None}


def frames(path: Path, rows: int) -> Iterator[pd.DataFrame]:
    """Yield the rows of a file or a folder. A folder such as year=2020 adds a column."""
    names = None
    for file in _files(path):
        keys = dict(p.split("=", 1) for p in file.relative_to(path).parts[:-1] if "=" in p)
        with _explaining(file):
            for batch in _batches(file, rows):
                batch.validate(full=True)  # Or text that is not UTF-8 would fail at its first use.
                frame = to_pandas(batch)
                for key, value in keys.items():
                    frame[unquote(key)] = None if value == _NO_KEY else unquote(value)
                if odd := {*(names := names or list(frame))} ^ {*frame}:
                    raise InputError(
                        f"Only some of the files in {path} have {listing(sorted(map(str, odd)))}, "
                        f"and {file} differs from the first. Give them all the same columns."
                    )
                yield frame if list(frame) == names else frame[names]


def to_pandas(rows: Any) -> pd.DataFrame:
    """Convert Arrow's rows. NumPy's types would turn integers into floats where they have a gap."""
    arrow, _ = require()

    def dtype(kind: Any) -> pd.ArrowDtype | None:
        return None if arrow.types.is_dictionary(kind) else pd.ArrowDtype(kind)

    return rows.to_pandas(types_mapper=dtype, ignore_metadata=True)


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name[0] not in "._"]
        yield from (Path(parent, name) for name in files if not _NO_DATA.match(name))


def _files(path: Path) -> list[Path]:
    def order(file: Path) -> str:  # Part 2 comes before part 10.
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))

    if not path.is_dir():
        return [path]
    files = sorted(_walk(path), key=order)
    for folder in {folder for file in files for folder in file.absolute().parents}:
        if any((folder / log).is_dir() for log in _LOGS):
            raise InputError(
                f"{folder} is a Delta or Hudi table, whose files also hold deleted and superseded "
                "rows. Read it with that format's library, and pass the DataFrame."
            )
    return files


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    arrow, _ = require()
    try:
        yield
    except InputError:
        raise
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"{path} is not a Parquet file, or was cut short or damaged. Save it again."
        ) from error


def _batches(path: Path, rows: int) -> Iterator[Any]:
    """Yield the rows, and count what they will take in memory before they take it."""
    arrow, parquet = require()
    compute = import_extra("pyarrow.compute", extra="tables", purpose="Parquet")
    limit = _limits.PARQUET_BYTES.plus(_limits.PARQUET_RATIO * path.stat().st_size)
    with parquet.ParquetFile(path) as file:
        footer, schema = file.metadata, file.schema_arrow
    require_narrow(footer.num_columns, str(path))
    size, coded = _survey(footer)
    limit.check(size, str(path), _SPLIT, exact=False)
    # One long text in a dictionary can stand in every row, which the footer does not show.
    texts = (arrow.string(), arrow.large_string(), arrow.binary(), arrow.large_binary())
    kept = [field.name for field in schema if field.name in coded and field.type in texts]
    with parquet.ParquetFile(path, metadata=footer, read_dictionary=kept, pre_buffer=False) as file:
        for batch in file.iter_batches(batch_size=rows):
            columns = batch.columns
            for index, (field, cells) in enumerate(zip(schema, columns, strict=True)):
                if cells.type != field.type:
                    lengths = compute.binary_length(cells.dictionary).take(cells.indices)
                    size += compute.sum(lengths).as_py() or 0
                    limit.check(size, str(path), _SPLIT, exact=False)
                    columns[index] = cells.cast(field.type)
            yield arrow.RecordBatch.from_arrays(columns, names=schema.names)


def _survey(footer: Any) -> tuple[int, set[str]]:
    """Return the bytes that the footer declares, and the columns that use only a dictionary."""
    size, coded, others = 0, set[str](), set[str]()
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for part in map(group.column, range(group.num_columns)):
            size += max(8 * max(part.num_values, group.num_rows), part.total_uncompressed_size)
            plain = part.has_dictionary_page and not any("DELTA" in e for e in part.encodings)
            (coded if plain else others).add(part.path_in_schema)
    return size, coded - others


def write(path: Path, parts: Iterable[tuple[pd.DataFrame, Any]]) -> None:
    """Write frames, which come with their metadata. The first fixes each column's type."""
    arrow, parquet = require()

    def convert(cells: "pd.Series[Any]") -> Any:
        if isinstance(cells.dtype, pd.CategoricalDtype):
            coded = arrow.array(cells)  # Its codes are only as wide as this chunk needs.
            return coded.cast(arrow.dictionary("int32", coded.type.value_type, coded.type.ordered))
        if cells.dtype != object:
            return arrow.array(cells, from_pandas=True)
        # Objects may be numbers in one chunk and words in the next, and only text holds both.
        text = [cell if isinstance(cell, str) else spell(cell) or None for cell in cells]
        return arrow.array(text, type=arrow.string())

    with ExitStack() as stack:
        file = None
        for frame, metadata in parts:
            batch = arrow.table({name: convert(c) for name, c in frame.items()}, metadata=metadata)
            file = file or stack.enter_context(parquet.ParquetWriter(path, batch.schema))
            file.write_table(batch.cast(file.schema))
