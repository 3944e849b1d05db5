"""`errorbar evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import errorbar as eb
from errorbar._files import HTML_REPORT, refuse_overwriting, require_writable
from errorbar.cli.common import (
    DETECT,
    NO_FORECAST,
    NO_MASKS,
    Device,
    Forecast,
    Json,
    Masks,
    Reading,
    Result,
    open_source,
    wants_pixels,
)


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
    masks: Masks = NO_MASKS,
    forecast: Forecast = NO_FORECAST,
    reading: Reading = DETECT,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Judge and score a saved model, or a table of any model's predictions.

    Args:
        source: A table with predictions and true values; or a file that `errorbar fit` wrote.
        data: After a model, a table with rows that it did not train on. For images, a folder, an
            .npz file or a table of file names.
        target: The column of true values. For a model, only if it is not named as in training.
            For a model of pixels, the column of mask files.
        level: The level of the intervals or sets that are judged.
        report: Also write a verdict, scores and plots to this HTML file.
        groups: A column, such as a site, by whose values the scores are broken down.
        units: A column, such as a patient, whose rows are not independent. For a model, the
            default is the --group of fitting, if the table has it.
        features: The columns in which to search for poor coverage. By default, all the others.
    """
    from errorbar._arrays import check_level

    check_level(level)
    if report is not None:
        refuse_overwriting(report, source, data, name="report")
        require_writable(report, HTML_REPORT)
    if wants_pixels(source, data, masks, features=features, forecast=forecast != NO_FORECAST):
        from errorbar.cli.image_sources import read_pixels
        from errorbar.files.evaluation import Evaluation, unit_notes
        from errorbar.reports.writing import review_pixels

        pixels = read_pixels(source, data or source, target, masks, reading, device)
        given: Any = {
            "groups": pixels.column(groups, "group"),
            "units": pixels.column(units, "unit") if units else pixels.units,
            "title": f"Pixels of {(data or source).resolve().name}",
        }
        p, y, given["images"], given["names"] = pixels.streams(shown=True)
        verdict, scores = review_pixels(p, y, report, level=level, **given)
        notes = unit_notes(
            None if units else pixels.model._predictor.record.group, pixels.units, "image"
        )
        found = Evaluation(verdict, scores, notes, 0, pixels.flagged, "image")
    else:
        found = eb.files.evaluate(
            **open_source(source, data, target, forecast, reading, device),
            level=level,
            report=report,
            groups=groups,
            units=units,
            features=features,
            columns=reading.columns(),
        )
    summary = found.scores.to_dict() | {
        "verdict": asdict(found.verdict),
        "rows_without_target": found.rows_without_target,
        "flagged": found.flagged,
        "notes": found.notes,
        "report": report and str(report),
    }
    text = str(found) + f"\nWrote the report to {report}." * bool(report)
    Result(text, summary).show(as_json=as_json)
