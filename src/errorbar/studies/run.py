"""Run a study."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from errorbar._errors import InputError, option, study_wording, warn
from errorbar._files import StrPath, require_writable
from errorbar.jobs.engines import choose_engine
from errorbar.jobs.engines.base import Engine, Resources
from errorbar.jobs.execute import bundled, check_budget, execute, outcomes_of
from errorbar.jobs.job import Options
from errorbar.jobs.store import Folder
from errorbar.studies import revisions
from errorbar.studies.fill import fill
from errorbar.studies.forms import RunSettings
from errorbar.studies.nodes import Faults, Node, node_of
from errorbar.studies.output_folder import check_folder, usual_folder
from errorbar.studies.plan import Plan, plan_of
from errorbar.studies.sources import StudyFolder
from errorbar.studies.study import SUMMARIES, Study
from errorbar.studies.study_file import overridden, read_file

GOES_ON = "The finished jobs are saved. Run the study again to go on from there."


def run(
    study: StrPath | Mapping[str, Any],
    *,
    out: StrPath | None = None,
    workers: int | None = None,
    on: str = "local",
    shard: str | tuple[int, int] | None = None,
    set: Mapping[str, Any] | Sequence[str] | None = None,
    budget: float | None = None,
    dry_run: bool = False,
    revision: int | None = None,
) -> Study:
    """Do the jobs of a study that have no result yet, and write its table and its report.

    A study that names a `module:function` is code, which is run even in a dry run. A job that
    fails does not stop the others, and gives a warning.

    Args:
        study: A YAML file, or what one would hold. Paths in it start from the file's folder, or
            for a mapping from the working directory.
        out: The folder of results. By default the study's own `out`, or else one named after the
            file, or else "study".
        workers: The most jobs at a time. By default, as many as there is room for.
        on: "local", "ray" or "slurm".
        shard: Such as "2/4" or `(2, 4)`: do only the second of four parts. A later run with no
            shard merges them.
        set: Changes to the study, as `{"training.epochs": 3}` or `["training.epochs=3"]`.
        budget: The seconds after which no job starts, and training stops at a checkpoint.
        dry_run: Check the study and count its jobs, but write nothing.
        revision: Run no job, and open the results that were made under this earlier revision of
            errorbar's defaults: 1 for release 0.1.0. No other run uses those.

    Raises:
        InputError: With all the faults of the study, before any job has started.
    """
    check_budget(budget)
    index, shards = _shard(shard)
    plan, settings, path = _planned(study, set, out)
    options = getattr(settings, on) if on in ("ray", "slurm") else None
    engine = choose_engine(on, workers, settings.resources or Resources(), dict(options or {}))
    folder, bundles = Folder(path), bundled(plan.jobs)[index - 1 :: shards]
    others = revisions.other_revisions(folder, plan.jobs)
    if revision is not None:
        return _reopened(folder, plan, engine, revision, others, dry_run=dry_run)
    notes = [revisions.note_on(*one) for one in others.items()]
    own = frozenset(job.key for jobs in bundles for job in jobs)
    outcomes = outcomes_of(plan.jobs, folder)
    reused = sum(one.status == "done" for one in outcomes)
    if dry_run:
        return Study(path, plan, engine, outcomes, reused, own, True, notes)

    path.mkdir(parents=True, exist_ok=True)
    for name, kind in SUMMARIES.items():
        require_writable(path / name, kind)
    for other in others.items():
        revisions.keep_summaries(folder, *other)
    try:
        pace = Options(settings.checkpoint_seconds)
        execute(bundles, plan.shared_data, engine, folder, budget=budget, options=pace)
        outcomes = outcomes_of(plan.jobs, folder)
        found = Study(path, plan, engine, outcomes, reused, own, False, notes)
        found._write()
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(GOES_ON)
        raise
    if failure := found.failure:
        warn(failure)
    return found


def _reopened(
    folder: Folder,
    plan: Plan,
    engine: Engine,
    revision: int,
    others: Mapping[int, revisions.Documents],
    *,
    dry_run: bool,
) -> Study:
    """Return an earlier revision's study, and write its table and report if they were not kept."""
    if revision not in others:
        fix = f"Try {option('revision', max(others))}" if others else "Check the folder"
        raise InputError(f"{folder.path} has no results of an earlier revision {revision}. {fix}.")
    outcomes = revisions.outcomes_under(folder, revision, others[revision], plan.jobs)
    done, name = sum(one.status == "done" for one in outcomes), revisions.subfolder(revision)
    notes = [f"These results are from revision {revision} of errorbar's defaults. No job was run."]
    found = Study(folder.path, plan, engine, outcomes, done, frozenset(), False, notes, name)
    if not dry_run:
        revisions.keep_summaries(folder, revision, others[revision])
        found._write()
    return found


def _planned(study: Any, changes: Any, out: StrPath | None) -> tuple[Plan, RunSettings, Path]:
    if isinstance(study, Mapping):
        file, faults, home, root = None, Faults("The study"), StudyFolder(Path()), node_of(study)
    elif isinstance(study, str | os.PathLike):
        file = Path(study).expanduser()
        faults, home = Faults(str(file)), StudyFolder(file.parent, [file])
        root = read_file(file, faults)
    else:
        raise InputError(f"study must be the path of a YAML file, or a mapping, not {study!r:.60}.")
    if not (root.is_mapping or root.value is None):
        faults.stop(root, "A study is keys and values, such as data: and methods:.")
    root = overridden(root, changes, faults)
    shared = {key: node for key, node in root.items() if key in RunSettings.model_fields}
    settings = fill(RunSettings, Node(shared), faults)
    named = settings.out and home.folder / os.path.expanduser(settings.out)  # noqa: PTH111
    path = Path(named or usual_folder(file) if out is None else out).expanduser()
    with study_wording():
        plan = plan_of(root, home, faults)
        with faults.at(root["out"] if named and out is None else Node(None)):
            check_folder(path, home.inputs)
    faults.settle()
    return plan, settings, path


def _shard(shard: Any) -> tuple[int, int]:
    if shard is None:
        return 1, 1
    text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise InputError(
            f"A shard is i/n with i from 1 to n, as in {option('shard', '1/4')}, not {shard!r}."
        )
    return int(found[1]), int(found[2])
