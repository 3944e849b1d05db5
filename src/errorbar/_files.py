"""Write files so that a failure never leaves half of one."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from errorbar._errors import InputError

StrPath = str | os.PathLike[str]


def require_writable(path: StrPath) -> None:
    """Fail now if `path` could not be written later. An existing file is left alone."""
    _create_beside(_destination(path), path).unlink()


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` once the block has succeeded."""
    target = _destination(path)
    temporary = _create_beside(target, path)
    try:
        mode = temporary.stat().st_mode
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        else:
            temporary.chmod(mode)  # A writer may have replaced it with a private file.
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _destination(path: StrPath) -> Path:
    """Follow links, so that the rename replaces the file and not the link to it."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    if os.path.isdir(target) or os.fspath(path).endswith(("/", os.sep)):  # noqa: PTH112
        raise InputError(f"Cannot write {path}: it is a folder. Give the name of a file.")
    try:
        exists = target.exists()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error
    if exists and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not an ordinary file. Choose another path.")
    if exists and not os.access(target, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only. Choose another path.")
    return target


def _create_beside(target: Path, shown: StrPath) -> Path:
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.tmp")
    try:
        temporary.touch(exist_ok=False)
    except FileNotFoundError as error:
        raise InputError(
            f"Cannot write {shown}: no file can be created in {target.parent}. "
            "Create that folder, or choose another path."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot write {shown}: {error.strerror}. Choose another path.") from error
    return temporary
