"""Read and write Parquet files, a batch at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd

from errorbar._errors import InputError, import_extra
from errorbar.data.tables.text import spell


def require() -> tuple[ModuleType, ModuleType]:
    """Return `pyarrow` and `pyarrow.parquet`."""
    return (
        import_extra("pyarrow", extra="tables", purpose="Parquet"),
        import_extra("pyarrow.parquet", extra="tables", purpose="Parquet"),
    )


def frames(path: Path, rows: int) -> Iterator[pd.DataFrame]:
    arrow, parquet = require()

    def dtype(kind: Any) -> pd.ArrowDtype | None:
        # NumPy's types would turn integers into floats in just the batches that have a gap.
        return None if arrow.types.is_dictionary(kind) else pd.ArrowDtype(kind)

    try:
        with parquet.ParquetFile(path, pre_buffer=False) as file:
            for batch in file.iter_batches(batch_size=rows):
                yield batch.to_pandas(types_mapper=dtype, ignore_metadata=True)
    except (arrow.ArrowException, OSError) as error:
        raise InputError(
            f"{path} is not a Parquet file, or was cut short or damaged. Save it again."
        ) from error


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
