"""`errorbar evaluate`."""

import textwrap
from dataclasses import asdict
from pathlib import Path

from errorbar._errors import count
from errorbar._files import require_writable
from errorbar.cli.common import DETECT, Device, Json, Reading, Result, refuse_overwriting
from errorbar.cli.forecasts import NO_FORECAST, Forecast


def evaluate(
    source: Path,
    data: Path | None = None,
    /,
    *,
    target: list[str] | None = None,
    level: float = 0.9,
    report: Path | None = None,
    groups: str | None = None,
    units: str | None = None,
    features: list[str] | None = None,
    forecast: Forecast = NO_FORECAST,
    reading: Reading = DETECT,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Judge and score a saved model, or a table of any model's predictions.

    Args:
        source: A table with predictions and true values; or a file that `errorbar fit` wrote.
        data: After a model, a table with rows that it did not train on.
        target: The column of true values. For a model, only if it is not named as in training.
        level: The level of the intervals or sets that are judged.
        report: Also write a verdict, scores and plots to this HTML file.
        groups: A column by whose values the scores are broken down.
        units: A column, such as a patient, whose rows are not independent.
        features: The columns in which to search for poor coverage. By default, all the others.
    """
    from errorbar._arrays import check_level

    check_level(level)
    if report is not None:
        refuse_overwriting(report, source, data, flag="--report")
        require_writable(report)

    from errorbar import metrics, reports
    from errorbar.cli.sources import read_labelled

    found = read_labelled(source, data, target, forecast, reading, level=level, device=device)
    p, y = found.p, found.y
    group, unit = found.column(groups, "group"), found.column(units, "unit")
    scores = metrics.evaluate(p, y, level=level, groups=group, units=unit)
    table = found.features(features)
    if report is None:
        verdict = metrics.verdict(p, y, level=level, features=table, groups=group, units=unit)
    else:
        title = f"{', '.join(p.names or ['Predictions'])} in {(data or source).name}"
        verdict = reports.report(
            p, y, report, level=level, features=table, groups=group, units=unit, title=title
        )

    lines = [textwrap.fill(str(verdict), 88), "", str(scores), *found.notes]
    if flagged := int((p.flags != "").sum()):
        lines.append(f"The scores include {count(flagged, 'row')} unlike the training data.")
    if report is not None:
        lines.append(f"Wrote the report to {report}.")
    summary = {
        "verdict": asdict(verdict),
        "rows_without_target": found.unlabelled,
        "flagged": flagged,
        "notes": found.notes,
        "report": report and str(report),
    }
    Result("\n".join(lines), scores.to_dict() | summary).show(as_json=as_json)
