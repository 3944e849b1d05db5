"""`errorbar methods`."""

import inspect
import re
import shutil
import textwrap
from typing import Any

import errorbar as eb
from errorbar.cli.common import Json, Result

_FAMILIES = (
    *("Ensembles", "Dropout", "After training", "Variational"),
    *("Gaussian processes", "Sampling", "Generative", "Others"),
)


def methods(name: str | None = None, /, *, as_json: Json = False) -> None:
    """List the methods, with their tasks, their cost and the uncertainty that they capture.

    Args:
        name: Describe this method and its settings.
    """
    registry = eb.methods.Method.registry
    assert registry is not None
    if name is not None:
        method = registry.resolve(name)
        row, cls = _declarations(type(method)), type(method)
        settings = {key: value for key, value in method.spec().items() if key != "name"}
        call = ", ".join(f"{key}={getattr(method, key)!r}" for key in settings)
        text = f"{_entry(row)}\n\n{inspect.getdoc(cls)}\n\neb.methods.{cls.__name__}({call})"
        return Result(text, row | {"settings": settings}).show(as_json=as_json)

    order = {family: index for index, family in enumerate(_FAMILIES)}
    classes = sorted(registry.classes.values(), key=lambda c: order.get(c.family, len(order)))
    rows = [_declarations(cls) for cls in classes]
    return Result(_listing(rows), {"methods": rows}).show(as_json=as_json)


def _declarations(cls: Any) -> dict[str, Any]:
    from errorbar.data.tasks import task_of_rows

    tasks, registry = set(map(task_of_rows, cls.tasks)), eb.heads.Head.registry
    assert registry is not None
    heads = [
        k for k, head in registry.classes.items() if cls.accepts(head) and tasks & {*head.tasks}
    ]
    summary = (inspect.getdoc(cls) or "").partition("\n")[0]
    return {
        "name": cls.name,
        "family": cls.family,
        "summary": re.sub(r" \([^()]*\d{4}\)", "", summary),
        "tasks": list(cls.tasks),
        "heads": heads,
        "head_rule": ", ".join(heads)
        if cls.heads
        else "likelihoods"
        if cls.needs_likelihood
        else "all",
        "wraps": cls.wraps,
        "cost": cls.cost,
        "captures": cls.captures,
    }


def _entry(row: dict[str, Any]) -> str:
    width = max(shutil.get_terminal_size((100, 24)).columns, 60)
    tasks = ", ".join(row["tasks"]) + "; also for a trained network" * row["wraps"]
    lines = [
        row["summary"],
        f"Tasks: {tasks}",
        f"Cost: {row['cost']}",
        f"Captures: {row['captures']}",
    ]
    firsts = [f"  {row['name']:<16}", *[" " * 18] * 3]
    return "\n".join(
        textwrap.fill(line, width, initial_indent=first, subsequent_indent=" " * 20)
        for first, line in zip(firsts, lines, strict=True)
    )


def _listing(rows: list[dict[str, Any]]) -> str:
    families = dict.fromkeys(row["family"] for row in rows)
    parts = ["\n".join([f, *(_entry(row) for row in rows if row["family"] == f)]) for f in families]
    return "\n\n".join(
        [*parts, "Costs are for training; then for prediction. For settings: errorbar methods NAME"]
    )
