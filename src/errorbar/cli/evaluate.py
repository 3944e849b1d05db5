"""`errorbar evaluate`."""

from pathlib import Path

from errorbar._errors import count
from errorbar.cli.common import DETECT, Device, Json, Reading, Result, split_names


def evaluate(
    model: Path,
    data: Path,
    /,
    *,
    target: list[str] | None = None,
    level: float = 0.9,
    reading: Reading = DETECT,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score a model on a table that holds the true values.

    Args:
        model: A file that `errorbar fit` wrote.
        data: A table with rows that the model did not train on.
        target: The column of true values, if it is not named as in training.
        level: The level of the intervals whose coverage and width are scored.
    """
    from errorbar._arrays import check_level

    check_level(level)

    from errorbar import metrics
    from errorbar.model import load
    from errorbar.model.truth import predict_labelled

    names = split_names(target or [], data, reading)
    p, y, unlabelled = predict_labelled(load(model, device=device), data, names, reading.columns())
    scores, flagged = metrics.evaluate(p, y, level=level), int((p.flags != "").sum())
    lines = [str(scores)]
    if unlabelled:
        lines.append(f"Left out {count(unlabelled, 'row')} with no target.")
    if flagged:
        lines.append(f"The scores include {count(flagged, 'row')} unlike the training data.")
    summary = scores.to_dict() | {"rows_without_target": unlabelled, "flagged": flagged}
    Result("\n".join(lines), summary).show(as_json=as_json)
