"""Judge and score a model, or any model's predictions, on a file."""

import os
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, final

from errorbar._arrays import check_level
from errorbar._errors import argument, count, option, warn
from errorbar._files import HTML_REPORT, StrPath, refuse_overwriting, require_writable
from errorbar._keywords import explains_keywords
from errorbar.data.tables import Columns
from errorbar.files.prediction_columns import PredictionColumns
from errorbar.files.prediction_table import Names, read_labelled, require_predictor
from errorbar.metrics import Scores, Verdict
from errorbar.reports.writing import review_rows

if TYPE_CHECKING:
    from errorbar.model import Model


@final
@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What `evaluate` found. Print it for the verdict, the scores and the notes.

    Attributes:
        verdict: As from `eb.verdict`.
        scores: As from `eb.evaluate`.
        notes: How the data were read, and which examples counted as independent.
        rows_without_target: How many were left out.
        flagged: How many of the scored examples are unlike the training data.
    """

    verdict: Verdict
    scores: Scores
    notes: tuple[str, ...]
    rows_without_target: int
    flagged: int
    _noun: str

    def __repr__(self) -> str:
        unlike = f"The scores include {count(self.flagged, self._noun)} unlike the training data."
        lines = [textwrap.fill(str(self.verdict), 88), "", str(self.scores), *self.notes]
        return "\n".join(lines + [unlike] * bool(self.flagged))


@explains_keywords()
def evaluate(
    source: "Model | PredictionColumns",
    data: Any,
    *,
    target: Names = None,
    level: float = 0.9,
    report: StrPath | None = None,
    groups: str | None = None,
    units: str | None = None,
    features: Names = None,
    columns: Columns | None = None,
) -> Evaluation:
    """Judge and score the predictions of a table or a model, as `errorbar evaluate` does.

    ```python
    print(eb.files.evaluate(model, "test.csv", groups="site", report="report.html"))
    normal = eb.files.PredictionColumns(mean="mu", std="sigma")
    eb.files.evaluate(normal, "forecasts.csv", target="y").scores["coverage"]
    ```

    Args:
        source: A model, or the columns of `data` that hold another model's predictions.
        data: The path of a table, or a DataFrame. For a model of images, also a folder or an .npz
            file. Rows with no true value are counted and left out.
        target: The column of true values. For a model, only if it is not named as in training.
        report: Also write the verdict, scores and plots to this HTML file.
        groups: A column, such as a site, by whose values the scores are broken down.
        units: A column, such as a patient, whose rows are not independent. For a model, the
            default is the `group` of fitting, if the table has it.
        features: The columns in which to search for poor coverage. By default, all the others.
        columns: How to read the file, where it leaves doubt.
    """
    level, options = check_level(level), columns or Columns()
    if report is not None:
        refuse_overwriting(report, data, name="report")
        require_writable(report, HTML_REPORT)
    noun, fitted = "row", None
    if not isinstance(source, PredictionColumns):
        record = require_predictor(source, " or eb.files.PredictionColumns").record
        noun, fitted = record.example, record.group
    named = Path(data).resolve().name if isinstance(data, str | os.PathLike) else "a DataFrame"

    found = read_labelled(source, data, target, level, options)
    given = {"groups": found._filled(groups, "group"), "units": found._filled(units, "unit")}
    given["features"] = found.features(features)
    if groups and not units and found.p._units is None:
        _doubt_small_groups(groups, given["groups"])
    if report and noun == "image":
        from errorbar.files.labelled_images import whole_images

        given |= whole_images(source, found, data)
    title = f"{', '.join(found.p.names or ['Predictions'])} in {named}"
    verdict, scores = review_rows(found.p, found.y, report, level=level, title=title, **given)
    notes = found.notes + unit_notes(None if units else fitted, found.p._units, noun)
    flagged = int((found.p.flags != "").sum())
    return Evaluation(verdict, scores, notes, found._unlabelled, flagged, noun)


def unit_notes(fitted: str | None, known: object, noun: str) -> tuple[str, ...]:
    """Say what became of the group column of fitting."""
    if fitted is None:
        return ()
    if known is not None:
        return (f"As in fitting, the {noun}s of one {fitted!r} do not count as independent.",)
    return (
        f"The table has no {fitted!r}, so its {noun}s count as independent. If they are not, "
        f"add that column, or name another with {argument('units')}.",
    )


def _doubt_small_groups(name: str, labels: Any) -> None:
    """Many small groups are more often patients than a breakdown that anyone wants."""
    groups = len(set(labels))
    if groups >= 20 and len(labels) < 20 * groups:
        warn(
            f"{argument('groups')} scores each of the {groups:,} values of {name!r} apart, and "
            f"still counts rows as independent. If they are not, use {option('units', name)}."
        )
