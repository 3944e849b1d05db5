"""Read and write Parquet files, a batch at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd

from errorbar import _limits
from errorbar._errors import InputError, import_extra
from errorbar.data.tables.delimited import require_narrow
from errorbar.data.tables.text import spell

_SPLIT = "Drop the columns that hardly vary, or split it into smaller files."


def require() -> tuple[ModuleType, ModuleType]:
    """Return `pyarrow` and `pyarrow.parquet`."""
    return (
        import_extra("pyarrow", extra="tables", purpose="Parquet"),
        import_extra("pyarrow.parquet", extra="tables", purpose="Parquet"),
    )


def frames(path: Path, rows: int) -> Iterator[pd.DataFrame]:
    arrow, _ = require()

    def dtype(kind: Any) -> pd.ArrowDtype | None:
        # NumPy's types would turn integers into floats in just the batches that have a gap.
        return None if arrow.types.is_dictionary(kind) else pd.ArrowDtype(kind)

    try:
        for batch in _batches(path, rows):
            batch.validate(full=True)  # Or text that is not UTF-8 would fail at its first use.
            yield batch.to_pandas(types_mapper=dtype, ignore_metadata=True)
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


@contextmanager
def writer(path: Path) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Yield a function that appends rows. The first rows fix each column's type."""
    arrow, parquet = require()
    file = None

    def convert(cells: "pd.Series[Any]") -> Any:
        if cells.dtype != object and not isinstance(cells.dtype, pd.CategoricalDtype):
            return arrow.array(cells, from_pandas=True)
        # Objects may be numbers in one chunk and words in the next, and only text holds both.
        text = [cell if isinstance(cell, str) else spell(cell) or None for cell in cells]
        return arrow.array(text, type=arrow.string())

    def append(frame: pd.DataFrame) -> None:
        nonlocal file
        batch = arrow.table({name: convert(cells) for name, cells in frame.items()})
        file = file or stack.enter_context(parquet.ParquetWriter(path, batch.schema))
        file.write_table(batch.cast(file.schema))

    with ExitStack() as stack:
        yield append
