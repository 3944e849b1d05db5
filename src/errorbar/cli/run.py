"""`errorbar run`."""

import sys
import warnings
from pathlib import Path
from typing import Literal

import errorbar as eb
from errorbar._errors import ErrorbarError, InputError
from errorbar.cli.common import Json, Result, Set


def run(
    study: Path | None = None,
    /,
    *,
    out: Path | None = None,
    workers: int | None = None,
    on: Literal["local", "ray", "slurm"] = "local",
    shard: str | None = None,
    changes: Set = None,
    dry_run: bool = False,
    budget: float | None = None,
    revision: int | None = None,
    schema: bool = False,
    as_json: Json = False,
) -> None:
    """Run a study from a YAML file. A rerun does only what is missing.

    Args:
        study: The file. If it names a module:function, it is code, and even --dry-run runs that.
        out: The folder of results. By default, one named after the file, beside it.
        workers: The most jobs at a time. By default, as many as there is room for.
        on: Where the jobs run.
        shard: Such as 2/4: do only the second of four parts. A later plain run merges them.
        changes: Change the study, as in training.epochs=3. Can be repeated.
        dry_run: Check the study and show its plan, but write nothing.
        budget: Stop after so many seconds. A rerun goes on from there.
        revision: Run no job, and open the results of earlier defaults: 1 for release 0.1.0.
        schema: Print the JSON schema of study files, and do nothing else.
    """
    if schema:
        from errorbar.studies.schema import study_schema

        Result("", study_schema()).show(as_json=True)
        return
    if study is None:
        raise InputError("Name the study, as in: errorbar run study.yaml")

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"[\d,]+ jobs? failed")  # It ends the output.
            found = eb.run(
                study,
                out=out,
                workers=workers,
                on=on,
                shard=shard,
                set=changes,
                budget=budget,
                dry_run=dry_run,
                revision=revision,
            )
    except KeyboardInterrupt as interrupt:
        for note in getattr(interrupt, "__notes__", ()):
            print(note, file=sys.stderr)
        raise
    Result(str(found), found.to_dict() if as_json else {}).show(as_json=as_json)
    sys.stdout.flush()
    if failure := found.failure:
        raise ErrorbarError(failure)
