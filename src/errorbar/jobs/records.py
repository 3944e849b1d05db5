"""Results and failures as files of JSON, each under the hash of its settings."""

import json
import math
import platform
import re
from collections.abc import Container, Iterator
from functools import cache
from importlib.metadata import version
from typing import Any

from errorbar import _limits
from errorbar._container import parse_json
from errorbar._errors import InputError
from errorbar._version import __version__
from errorbar.jobs.job import Job
from errorbar.jobs.store import Folder, Store

FORMAT = 1
_PACKAGES = ("torch", "numpy", "scipy", "pandas")


def write_result(store: Store, job: Job, result: dict[str, Any]) -> None:
    """Write a failure in its place if it could not be read back."""
    data, fix = _document(job, result=_strict(result)), "Split the job into smaller ones."
    try:
        _limits.METADATA_BYTES.check(len(data), "Its result", fix)
        parse_json(data.decode(), "Its result", fix)
    except InputError as error:
        return write_failure(store, job, str(error))
    return store.write(_result_name(job.key), data)


def write_failure(store: Store, job: Job, error: str, traceback: str = "") -> None:
    store.write(failure_name(job.key), _document(job, error=error, traceback=traceback))


def read_result(store: Store, key: str) -> dict[str, Any] | None:
    """Return the whole document. A damaged one counts as missing, so its job is done again."""
    found = _read(store, _result_name(key))
    return found if found and isinstance(found.get("result"), dict) else None


def read_failure(store: Store, key: str) -> str | None:
    error = (_read(store, failure_name(key)) or {}).get("error")
    return error if isinstance(error, str) else None


def read_all(folder: Folder, *, but: Container[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the key and the document of each failed or finished job."""
    for pattern in (failure_name("*"), "results/*/*.json"):
        for path in sorted(folder.path.glob(pattern)):
            if path.stem not in but and re.fullmatch("[0-9a-f]{32}", path.stem):
                found = _read(folder, path.relative_to(folder.path).as_posix()) or {}
                if isinstance(found.get("settings"), dict) and "job" in found:
                    yield path.stem, found


def failure_name(key: str) -> str:
    return f"failures/{key}.json"


def _result_name(key: str) -> str:
    return f"results/{key[:2]}/{key}.json"


def _document(job: Job, **content: Any) -> bytes:
    head = {"format": FORMAT, "job": job.label, "settings": job.settings, "versions": _versions()}
    return json.dumps(head | content).encode()


def _read(store: Store, name: str) -> dict[str, Any] | None:
    try:
        data = store.read(name) or b"null"
        _limits.METADATA_BYTES.check(len(data), name, "")
        found = parse_json(data.decode("utf-8-sig"), name, "")
    except ValueError:
        return None
    if not (isinstance(found, dict) and isinstance(found.get("format"), int)):
        return None
    if found["format"] > FORMAT:
        raise InputError(
            f"{name} has format {found['format']}, which is newer than errorbar {__version__} can "
            "read. Upgrade errorbar, or write to another folder."
        )
    return found


def _strict(value: Any) -> Any:
    """JSON has no infinity or NaN, so write them as the text that `float` reads."""
    if isinstance(value, dict):
        return {name: _strict(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@cache
def _versions() -> dict[str, str]:
    ours = {"errorbar": __version__, "python": platform.python_version()}
    return ours | {name: version(name) for name in _PACKAGES}
