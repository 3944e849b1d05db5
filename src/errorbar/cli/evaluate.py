"""`errorbar evaluate`."""

import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Any

from errorbar._errors import count, option, warn
from errorbar._files import HTML_REPORT, require_writable
from errorbar.cli.common import (
    DETECT,
    NO_MASKS,
    Device,
    Json,
    Masks,
    Reading,
    Result,
    refuse_overwriting,
    wants_pixels,
)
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
        refuse_overwriting(report, source, data, flag="--report")
        require_writable(report, HTML_REPORT)

    from errorbar.reports.writing import review_pixels, review_rows

    named = (data or source).resolve().name
    if wants_pixels(source, data, masks, features=features, forecast=forecast != NO_FORECAST):
        from errorbar.cli.image_sources import read_pixels

        pixels = read_pixels(source, data or source, target, masks, reading, device)
        fitted, known = pixels.model._record.group, pixels.units
        given: Any = {
            "groups": pixels.column(groups, "group"),
            "units": pixels.column(units, "unit") if units else known,
        }
        p, y, given["images"], given["names"] = pixels.streams(shown=True)
        verdict, scores = review_pixels(
            p, y, report, level=level, title=f"Pixels of {named}", **given
        )
        notes, unlabelled, flagged, noun = list[str](), 0, pixels.flagged, "image"
    else:
        from errorbar.cli.sources import read_labelled

        found = read_labelled(source, data, target, forecast, reading, level=level, device=device)
        given = {"groups": found.column(groups, "group"), "units": found.column(units, "unit")}
        given |= {"features": found.features(features), "whole_groups": True}
        if groups and not units and found.p._units is None:
            _doubt_small_groups(groups, given["groups"])
        if report and data and found.noun == "image":
            from errorbar.cli.image_sources import whole_images

            given |= whole_images(found, data)
        title = f"{', '.join(found.p.names or ['Predictions'])} in {named}"
        verdict, scores = review_rows(found.p, found.y, report, level=level, title=title, **given)
        notes, unlabelled, noun = found.notes, found.unlabelled, found.noun
        flagged = int((found.p.flags != "").sum())
        fitted = None if isinstance(found.source, Forecast) else found.source._record.group
        known = found.p._units

    if fitted and not units:
        notes.append(
            f"The table has no {fitted!r}, so its {noun}s count as independent. If they are not, "
            "add that column, or name another with --units."
            if known is None
            else f"As in fitting, the {noun}s of one {fitted!r} do not count as independent."
        )

    lines = [textwrap.fill(str(verdict), 88), "", str(scores), *notes]
    if flagged:
        lines.append(f"The scores include {count(flagged, noun)} unlike the training data.")
    if report is not None:
        lines.append(f"Wrote the report to {report}.")
    summary = {
        "verdict": asdict(verdict),
        "rows_without_target": unlabelled,
        "flagged": flagged,
        "notes": notes,
        "report": report and str(report),
    }
    Result("\n".join(lines), scores.to_dict() | summary).show(as_json=as_json)


def _doubt_small_groups(name: str, labels: Any) -> None:
    """Many small groups are more often patients than a breakdown that anyone wants."""
    groups = len(set(labels))
    if groups >= 20 and len(labels) < 20 * groups:
        warn(
            f"--groups scores each of the {groups:,} values of {name!r} apart, and still counts "
            f"rows as independent. If they are not, use {option('units', name)}."
        )
