"""Results that were made under an earlier revision of the defaults: kept, and opened on request."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

from errorbar._errors import count, option
from errorbar._files import replacing
from errorbar.jobs import records
from errorbar.jobs.execute import Outcome, outcomes_of
from errorbar.jobs.job import REVISION, Job
from errorbar.jobs.store import Folder
from errorbar.studies.study import REPORT, SUMMARIES, TABLE

# The documents of finished and failed jobs, by key.
Documents = Mapping[str, Mapping[str, Any]]


def subfolder(revision: int) -> str:
    """Return where that revision's table and report are kept."""
    return f"revision-{revision}"


def other_revisions(folder: Folder, jobs: Sequence[Job]) -> dict[int, Documents]:
    found: dict[int, Any] = {}
    for key, document in records.read_all(folder, but={job.key for job in jobs}):
        found.setdefault(document["settings"].get("revision", 1), {})[key] = document
    found.pop(REVISION, None)
    return found


def note_on(revision: int, documents: Documents) -> str:
    return (
        f"The folder also holds {count(len(documents), 'job')} from revision {revision} of "
        "errorbar's defaults. They are not reused, as the defaults have changed. A run keeps their "
        f"table and report in {subfolder(revision)}/, and {option('revision', revision)} opens "
        "them."
    )


def keep_summaries(folder: Folder, revision: int, documents: Documents) -> None:
    """Copy the table and the report aside if they are that revision's, before they are replaced."""
    # Another shard replaces the table first, so the report is read first.
    files = {name: folder.read(name) for name in (REPORT, TABLE)}
    if _keys_in(files[TABLE]).isdisjoint(documents):
        return
    (place := folder.path / subfolder(revision)).mkdir(exist_ok=True)
    for name, data in files.items():
        if data:
            with replacing(place / name, SUMMARIES[name]) as temporary:
                temporary.write_bytes(data)


def outcomes_under(
    folder: Folder, revision: int, documents: Documents, jobs: Sequence[Job]
) -> list[Outcome]:
    """Give each job the earlier outcome of its label, as the earlier keys cannot be computed.

    Of several, it takes the one with the most settings in common, and then the one in the table.
    """
    listed = _keys_in(folder.read(f"{subfolder(revision)}/{TABLE}") or folder.read(TABLE))
    keys: dict[str, list[str]] = {}
    for key, document in documents.items():
        keys.setdefault(document["job"], []).append(key)

    def earlier(job: Job) -> Job:
        def likeness(key: str) -> tuple[int, bool]:
            theirs = documents[key]["settings"]
            return sum(theirs.get(k) == v for k, v in settings.items()), key in listed

        settings, twin = job.settings, copy(job)
        vars(twin)["key"] = max(keys.get(job.label, ()), key=likeness, default="")
        return twin

    return outcomes_of(map(earlier, jobs), folder)


def _keys_in(table: bytes | None) -> set[str]:
    return {line.rpartition(b",")[2].decode("latin-1") for line in (table or b"").splitlines()}
