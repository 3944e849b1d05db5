"""Choose the folder of a study's results."""

import os
from collections.abc import Iterable
from pathlib import Path

from errorbar._errors import InputError
from errorbar._files import require_replaceable
from errorbar.studies.study import SUMMARIES

_WRITTEN = (*SUMMARIES, "results", "failures", "checkpoints", "scores")


def usual_folder(file: Path | None) -> Path:
    if file is None:
        return Path("study")
    return file.with_name(file.stem if file.suffix else f"{file.name}-results")


def check_folder(folder: Path, inputs: Iterable[Path]) -> None:
    """Refuse one that cannot be written, or has a user's file in the way. Nothing is written."""
    real = Path(os.path.realpath(folder))
    written = [Path(os.path.realpath(real / name)) for name in _WRITTEN]
    for path in inputs:
        source = Path(os.path.realpath(path))
        if any(source.is_relative_to(one) or one.is_relative_to(source) for one in written):
            raise InputError(
                f"Results in {folder} would overwrite or mix with the input {path}. "
                "Choose another folder as out."
            )
    nearest = next(one for one in (real, *real.parents) if one.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        why = "read-only" if nearest.is_dir() else "a file"
        raise InputError(
            f"Cannot keep results in {folder}, as {nearest} is {why}. Choose another folder as out."
        )
    require_replaceable(folder, SUMMARIES)
