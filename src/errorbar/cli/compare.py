"""`errorbar compare`."""

import json
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import errorbar as eb
from errorbar._arrays import json_rows
from errorbar._container import require_savable
from errorbar._errors import InputError
from errorbar._files import HTML_REPORT, refuse_overwriting, require_writable
from errorbar.cli import fit_flags
from errorbar.cli.common import DETECT, Json, Reading, Result, require_apart

_COMPARING = Parameter(group="Comparing")
_Several = Annotated[list[str] | None, Parameter(consume_multiple=True), _COMPARING]


def compare(
    data: Path,
    /,
    *,
    targets: fit_flags.Targets = fit_flags.NO_TARGETS,
    report: Path | None = None,
    out: Path | None = None,
    save: Path | None = None,
    methods: _Several = None,
    calibrators: _Several = None,
    folds: Annotated[int | None, _COMPARING] = None,
    seeds: Annotated[int, _COMPARING] = 2,
    score: Annotated[str | None, _COMPARING] = None,
    level: Annotated[float, _COMPARING] = 0.9,
    utility: Annotated[str | None, _COMPARING] = None,
    actions: Annotated[str | None, _COMPARING] = None,
    variance: Annotated[bool, _COMPARING] = False,
    budget: Annotated[float | None, _COMPARING] = None,
    workers: Annotated[int | None, _COMPARING] = None,
    reading: Reading = DETECT,
    images: fit_flags.ImageFlags = fit_flags.NO_IMAGE_FLAGS,
    training: fit_flags.TrainingFlags = fit_flags.USUAL_TRAINING,
    as_json: Json = False,
) -> None:
    """Find the method that suits your data, and whether the differences are real.

    Args:
        data: A table or images, as for fit.
        report: Write the ranking and its plots to this HTML file.
        out: Write every run's scores to this .csv, .tsv, .parquet or .xlsx file.
        save: Train the recommended candidate on all the data, and save it here.
        methods: Such as laplace "ensemble(members=3)". By default, a shortlist.
        calibrators: Such as none conformal. Each is tried after each method.
        folds: By default 5.
        seeds: How many times the rows are split into folds and trained on.
        score: What ranks. By default crps for numbers and nll for labels.
        level: That of the intervals and sets that are scored.
        utility: Rank by decisions: a JSON matrix with a row for each action and a column for each
            class, or your own module:function of (action, y), which is run.
        actions: A JSON list of what can be done.
        variance: Also find out why the recommended candidate's score varies, in up to 40 more runs.
        budget: Stop after so many seconds, and rank on the runs that all have finished.
        workers: How many processes train. By default one for each core, or for each GPU.
    """
    outputs = {"report": report, "out": out, "save": save}
    require_apart(**outputs)
    for flag, path in outputs.items():
        if path is not None:
            refuse_overwriting(path, data, targets.masks, name=flag)
    if report is not None:
        require_writable(report, HTML_REPORT)
    require_savable(save, "record", name="save")

    from errorbar.data.tables import check_table_path, write_frame
    from errorbar.jobs.execute import RESULTS

    if out is not None:
        check_table_path(out, RESULTS)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is not ranked")  # The summary says so.
        found = eb.compare(
            data,
            methods=methods and [name for text in methods for name in _names(text)],
            calibrators=calibrators and [name for text in calibrators for name in _names(text)],
            images=images.settings(),
            folds=folds,
            seeds=seeds,
            score=score,
            level=level,
            utility=_utility(utility),
            actions=actions and _json(actions, "--actions", "[0, 1, 2]"),
            budget=budget,
            workers=workers,
            **training.arguments() | targets.arguments(data, reading),
        )

    def say(text: str) -> None:
        """What follows can take long, or fail, so show and write each part when it is known."""
        if not as_json:
            print(text)
            sys.stdout.flush()

    say(f"{found}\n")
    summary: dict[str, Any] = {"report": report, "out": out, "saved": save}
    summary = {name: path and str(path) for name, path in summary.items()}
    summary |= found.to_dict() | {"variance": None}
    if out is not None:
        write_frame(out, found.results, RESULTS)
        say(f"Wrote every run's scores to {out}.")
    if report is not None:
        found.report(report)
        say(f"Wrote the report to {report}.")
    if save is not None:
        found.refit().save(save)
        say(f"Trained {found.recommended} on all the data, and saved it to {save}.")
    if variance:
        spread = found.variance()
        summary["variance"] = _variance_as_json(spread)
        say(f"\n{spread}")
        if report is not None:
            found.report(report, variance=spread)
    if as_json:
        Result("", summary).show(as_json=True)


def _variance_as_json(spread: Any) -> dict[str, Any]:
    import pandas as pd

    found = {"sources": json_rows(spread.sources.rename_axis("source").reset_index())}
    for name in ("one_run", "across_runs", "cross_validated"):
        rows = [{"score": key} | one._asdict() for key, one in getattr(spread, name).items()]
        found[name] = json_rows(pd.DataFrame(rows))
    return {"candidate": spread.candidate, "runs": spread.runs} | found


def _names(text: str) -> list[str]:
    return [text] if "(" in text else list(filter(None, text.split(",")))


def _utility(text: str | None) -> Any:
    from errorbar.jobs.user_code import Code, is_reference

    if text is None:
        return None
    matrix = "[[1, -5], [0, 0]], or module:function"
    return Code.named(text, Path()) if is_reference(text) else _json(text, "--utility", matrix)


def _json(text: str, flag: str, example: str) -> Any:
    try:
        return json.loads(text)
    except (RecursionError, ValueError):
        raise InputError(f"Cannot read {flag} {text!r}. Write it as {example}.") from None
