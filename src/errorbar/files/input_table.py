"""Open data that can only be a table, in any form that a model of tables takes."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from errorbar._errors import InputError
from errorbar.data.source import Needs
from errorbar.data.sources.opening import open_source, parts_of
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import Columns


def open_table(data: Any, columns: Columns, expect: Sequence[str] = ()) -> TableSource:
    source = open_source(data, None, Needs(by_name=True, columns=columns, expect=expect))
    parts = list(parts_of(source, 256)) if source.streams else [source]
    tables = [part for part in parts if isinstance(part, TableSource)]
    if not parts or len(tables) < len(parts):
        raise InputError(
            f"Predictions in columns need a table, but got {data!r:.60}. Give a CSV, TSV, Parquet "
            "or xlsx file, a DataFrame or a list of records."
        )
    if len(tables) == 1:
        return tables[0]
    frames = [part.table.cells.set_axis(part.table.positions) for part in tables]
    return TableSource(pd.concat(frames), None, source.needs)
