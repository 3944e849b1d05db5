"""Write files whole or not at all, and only over errorbar's own."""

import mmap
import os
import re
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, final

from errorbar._errors import InputError

StrPath = str | os.PathLike[str]
SIGNATURE = "Made with errorbar"


@final
class FileKind(NamedTuple):
    """Something that errorbar writes. It replaces only an empty file, or one of its own kind.

    Files are told by their content, so that they can be moved, and need no list beside them.
    """

    noun: str
    recognises: Callable[[Path], bool]


def marked(noun: str, pattern: str) -> FileKind:
    """Return the kind of file in whose bytes a regular expression is found."""

    def recognises(path: Path) -> bool:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return bool(re.search(pattern.encode(), data, re.DOTALL))

    return FileKind(noun, recognises)


# The second is that of an OOD study with no results.
HTML_REPORT = marked("a report", rf"<p>{SIGNATURE} [^<]*</p>\s*</footer>|<p>No job has finished")
IMAGE = marked("an image", rf"\A(II|.PNG).*?{SIGNATURE}")
# For names that no user would choose: hashes, and those in a temporary folder.
INTERNAL = FileKind("a file", lambda _: True)


def require_writable(path: StrPath, kind: FileKind) -> None:
    """Fail now if `path` could not be written later. An existing file is left alone."""
    _create_beside(_destination(path, kind), path).unlink()


def require_replaceable(
    folder: Path, kinds: Mapping[str, FileKind], inputs: Iterable[Path] = ()
) -> None:
    """Fail now if a folder holds a file that must not be replaced. Nothing is written.

    Args:
        kinds: What will be written, by a pattern of paths within the folder.
        inputs: Files, and folders of files, that are read.
    """
    read = {Path(os.path.realpath(path.expanduser())) for path in inputs}
    for pattern, kind in kinds.items():
        for path in folder.glob(pattern):
            target = _destination(path, kind)
            if read & {target, *(target.parents if kind is IMAGE else ())}:
                raise InputError(f"Cannot write {path}: it is an input. Choose another folder.")


@contextmanager
def replacing(path: StrPath, kind: FileKind) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` once the block has succeeded."""
    target = _destination(path, kind)
    temporary = _create_beside(target, path)
    try:
        mode = temporary.stat().st_mode
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        try:
            shutil.copymode(target, temporary)
        except FileNotFoundError:
            temporary.chmod(mode)  # A writer may have replaced it with a private file.
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _destination(path: StrPath, kind: FileKind) -> Path:
    """Follow links, so that the rename replaces the file and not the link to it."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    if os.path.isdir(target) or os.fspath(path).endswith(("/", os.sep)):  # noqa: PTH112
        raise InputError(f"Cannot write {path}: it is a folder. Give the name of a file.")
    try:
        found = target.stat()  # Only once, as another process may take the file away.
        foreign = stat.S_ISREG(found.st_mode) and found.st_size and not kind.recognises(target)
    except FileNotFoundError:
        return target
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error
    if not stat.S_ISREG(found.st_mode):
        raise InputError(f"Cannot write {path}: it is not an ordinary file. Choose another path.")
    if not os.access(target, os.W_OK) and target.exists():
        raise InputError(f"Cannot write {path}: it is read-only. Choose another path.")
    if foreign:
        raise InputError(
            f"Cannot write {path}: it exists, and is not {kind.noun} that errorbar wrote. "
            "Choose another path, or remove the file first."
        )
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
