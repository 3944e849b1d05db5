"""Read a table of features that were computed elsewhere."""

from errorbar._errors import InputError, argument, listing, warn
from errorbar.data.inputs import matrix_of
from errorbar.data.source import Batches
from errorbar.data.sources.arrays import sliced
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import Column, Schema, infer_schema, without_index
from errorbar.data.tables.columns import override

_NUMBERS = ("number", "boolean")
_UNNAMED = {"0", "column 1"}


def features_in(
    source: TableSource, layout: Schema | None, size: int | None, *, labelled: bool, every: bool
) -> Batches:
    """Match the columns by name with the `layout` of fitting, or else decide on one.

    Args:
        every: A head takes the features, so that none is left out by a guess.
    """
    y, names = source.labels(labelled=labelled), source.table.names
    known = [column.name for column in layout.used] if layout else []
    if layout is None or (_UNNAMED & {*known, *names} and not {*known} & {*names}):
        layout = _layout_of(source, every=every)
    columns = [column.name for column in layout.used]
    return sliced(matrix_of(source, layout), y, size)._replace(columns=columns, layout=layout)


def _layout_of(source: TableSource, *, every: bool) -> Schema:
    table, options, net = source.table, source.needs.columns, argument("net")
    keep = without_index(table, table.names, options) if every else ()
    found = infer_schema(table, options, exclude=source.target_names, keep=keep)[0].columns
    # A number that never changed in fitting is the surest sign of an outlier when it does.
    schema = Schema(
        columns=tuple(
            Column(name=c.name, kind=c.spelling, unit=c.unit)
            if c.kind == "ignored" and c.spelling in _NUMBERS
            else c.model_copy(update={"levels": ()})
            for c in found
        )
    )
    if others := [c.name for c in schema.used if c.kind not in _NUMBERS]:
        raise InputError(
            f"With no {net}, features must be numbers, unlike {listing(others)}. Leave those out "
            f"with {override('drop', others[0])}, name the labels as the target, or give a model "
            f"of this table as {net}."
        )
    if not schema.used:
        raise InputError(f"{table.origin.name} has no column of features. Give {net} for images.")
    if guessed := [column.name for column in schema.columns if column.is_guessed_useless]:
        confirm = override("drop", guessed[0])
        warn(f"Left out {listing(guessed)} as IDs or free text. Confirm that with {confirm}.")
    return schema
