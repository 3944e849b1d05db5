"""What the user says of each row besides its target: its weight, its error and its censoring."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from errorbar._arrays import Array, Floats, floats, refuse, require_same_order
from errorbar._errors import InputError, argument, option
from errorbar.data.examples import Examples, require_rows, table_targets
from errorbar.data.source import Source
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import read_column


def read_per_row(source: Source, role: str, given: Any, labelled: Array) -> Floats:
    """Return the values of the `labelled` rows, from an array or the name of a column."""
    if isinstance(given, str):
        if not isinstance(source, TableSource):
            raise InputError(f"{role} names a column, but these data are no table. Give an array.")
        kind: Any = None if role == "censored" else "number"
        given = read_column(source.table, given, source.needs.columns, kind=kind, role=role)[1]
    for owner, index in (("x", source.index), ("y", getattr(source.y, "index", None))):
        require_same_order(index if isinstance(index, pd.Index) else None, given, owner, role)
    values = floats(given, role, nan=True)
    if values.shape != labelled.shape:
        raise InputError(
            f"{role} needs one value for each of {len(labelled)} rows, not shape {values.shape}."
        )
    values = floats(values[labelled], role)
    if role == "censored":
        fix = "Give 1 or True where the true target is at least y, -1 where at most y, and else 0."
        refuse(~np.isin(values, (-1, 0, 1)), role, "unclear value", fix)
    else:
        refuse(values < 0, role, "negative value", "The least is 0.")
    return values


def with_per_row(
    examples: Examples, source: Source, held_out: Source | None, given: Mapping[str, Any], task: Any
) -> Examples:
    """Add the `given` arguments. An array may go on with the values of the held-out rows."""
    if not given:
        return examples
    if examples.reading is not None or examples.known is not None:
        raise InputError(f"{argument(next(iter(given)))} is for rows, not for pixels or tokens.")
    own, notes, found = len(examples.y) - examples.held_out, [*examples.notes], {}
    labelled = _labelled(source, own, task, examples)
    for role, values in given.items():
        more = values
        if held_out is not None and np.ndim(values) == 1 and len(values) > len(labelled):
            both = getattr(values, "iloc", values)
            values, more = both[: len(labelled)], both[len(labelled) :]
        elif held_out is not None and not isinstance(values, str):
            if role != "weights":
                raise InputError(
                    f"The held-out rows need their {role}= too. Name a column of both tables, or "
                    "give one array with the training rows first and the held-out ones after them."
                )
            more = None
            notes.append("The held-out rows have no weights, so they count alike.")
        parts = [read_per_row(source, role, values, labelled)]
        if held_out is not None:
            rows = _labelled(held_out, examples.held_out, task, examples)
            more = np.ones(len(rows)) if more is None else more
            parts.append(read_per_row(held_out, role, more, rows))
        if role == "weights":
            if not all(part.any() for part in parts):
                raise InputError("The weights are all zero. They must be positive for some rows.")
            parts = [part / part[part > 0].mean() for part in parts]
        found[role] = np.concatenate(parts)
        notes.append(_describe(role, parts[0]))
    _check_censoring(examples, found.get("censored"))
    columns = {role: v if isinstance(v, str) else None for role, v in given.items()}
    return _without_weightless(
        replace(examples, per_row=found, per_row_columns=columns, notes=notes)
    )


def _labelled(source: Source, rows: int, task: Any, examples: Examples) -> Array:
    """Mark the rows that have targets, of which there are so many."""
    if not isinstance(source, TableSource) or len(source.table) == rows:
        return np.ones(rows, bool)
    named = replace(source, y=examples.names) if source.y is None else source
    return table_targets(named, task, None, None)[0]


def _describe(role: str, values: Floats) -> str:
    if role == "weights":
        worth = values.sum() ** 2 / (values @ values)
        return f"The rows are weighted, and are worth about {worth:,.0f} equal ones."
    if role == "noise":
        return "The targets have known errors. Predictions are of the true value, without those."
    return f"{np.mean(values != 0):.0%} of the targets are censored. Predictions are not."


def _check_censoring(examples: Examples, censored: Floats | None) -> None:
    if censored is None or not censored.any():
        return
    if censored.min() == censored.max():
        raise InputError("Every target is censored, so no distribution can be learnt.")
    x: Any = examples.x
    if getattr(x, "ndim", 0) != 2 or examples.encoder is not None:
        return
    for name, values in pd.DataFrame(x).items():
        if np.array_equal(pd.factorize(values)[0], pd.factorize(censored)[0]):
            raise InputError(
                f"The column {name!r} of x tells which targets are censored, which is not known "
                f"of a new row. Leave it out, as with {option('drop', name, within='Columns')}."
            )


def _without_weightless(examples: Examples) -> Examples:
    """Rows of weight 0 have no say in scales and bounds either, if they are at hand."""
    kept, x = examples.per_row.get("weights", np.ones(1)) > 0, examples.x
    if kept.all() or examples.augmenting or not isinstance(x, np.ndarray | pd.DataFrame):
        return examples
    own = kept[: len(kept) - examples.held_out]
    require_rows(int(own.sum()))
    return replace(
        examples,
        x=x[kept],
        y=examples.y[kept],
        group=None if examples.group is None else examples.group[own],
        time=None if examples.time is None else examples.time[own],
        ids={name: values[own] for name, values in examples.ids.items()},
        per_row={role: values[kept] for role, values in examples.per_row.items()},
        held_out=int(kept[len(own) :].sum()),
    )
