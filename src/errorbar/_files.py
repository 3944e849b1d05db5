"""Write files whole or not at all, and only over errorbar's own."""

import mmap
import os
import re
import secrets
import shutil
import signal
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, final

from errorbar._errors import InputError, argument

StrPath = str | os.PathLike[str]
SIGNATURE = "Made with errorbar"
# Temporary files, each with the process that writes it, since a forked child inherits this.
_UNFINISHED: dict[Path, int] = {}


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


def archive_of(name: StrPath) -> Path:
    """Take the split or the sheet off a path such as data.npz:test or book.xlsx:test."""
    return Path(re.sub(r"(?i)(?<=\.npz):\w+$|(?<=\.xlsx):[^:/\\]+$", "", os.fspath(name)))


def require_writable(
    path: StrPath | None, kind: FileKind, *inputs: object, name: str = "out"
) -> None:
    """Fail now if `path` is given but could not be written later. An existing file is left alone.

    Args:
        inputs: Those that are paths must not be replaced.
        name: The argument that gave `path`.
    """
    if path is not None:
        refuse_overwriting(path, *inputs, name=name)
        with _temporary_beside(_destination(path, kind), path):
            pass


def require_replaceable(folder: Path, kinds: Mapping[str, FileKind], *inputs: object) -> None:
    """Fail now if a folder of results would replace a user's file, or mix with the inputs.

    Args:
        kinds: What will be written, by a pattern of paths within the folder.
    """
    if folder.is_file():
        raise InputError(f"{argument('out')} needs a folder, but {folder} is a file.")
    read = {Path(os.path.realpath(path)) for path in _paths(inputs)}
    below = {(folder / pattern.split("/")[0]).resolve() for pattern in kinds if "/" in pattern}
    for place in filter(Path.is_dir, read):
        if any(new.is_relative_to(place) or place.is_relative_to(new) for new in below):
            raise InputError(
                f"{argument('out')} would write into the input {place}. Choose another folder."
            )
    for pattern, kind in kinds.items():
        for path in folder.glob(pattern):
            if _destination(path, kind) in read:
                raise InputError(f"Cannot write {path}: it is an input. Choose another folder.")


def refuse_overwriting(out: StrPath | None, *inputs: object, name: str = "out") -> None:
    """Fail if the argument `name` is one of the inputs that are paths."""
    for own, path in product(_paths([out]), _paths(inputs)):
        if own.exists() and path.exists() and own.samefile(path):
            raise InputError(
                f"{argument(name)} would overwrite the input {out}. Choose another path."
            )


def _paths(values: Iterable[object]) -> list[Path]:
    return [archive_of(one).expanduser() for one in values if isinstance(one, str | os.PathLike)]


def save_figure(figure: Any, path: Path, **options: Any) -> None:
    with replacing(path, IMAGE) as temporary:
        figure.savefig(temporary, format="png", metadata={"Software": SIGNATURE}, **options)


@contextmanager
def replacing(path: StrPath, kind: FileKind) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` once the block has succeeded."""
    target = _destination(path, kind)
    with _temporary_beside(target, path) as temporary:
        mode = temporary.stat().st_mode
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        try:
            shutil.copymode(target, temporary)
        except FileNotFoundError:
            temporary.chmod(mode)  # A writer may have replaced it with a private file.
        temporary.replace(target)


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


@contextmanager
def _temporary_beside(target: Path, shown: StrPath) -> Iterator[Path]:
    """Yield a new, empty file. Even SIGTERM, which skips every `finally`, leaves none behind."""
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.tmp")
    in_main = threading.current_thread() is threading.main_thread()
    if unhandled := in_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _remove_and_end)
    try:
        _UNFINISHED[temporary] = os.getpid()
        _create(temporary, shown)
        yield temporary
    finally:
        with suppress(OSError):
            temporary.unlink()
        _UNFINISHED.pop(temporary, None)
        if unhandled:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _remove_and_end(number: int, _: object) -> None:
    for temporary, writer in _UNFINISHED.copy().items():
        if writer == os.getpid():
            temporary.unlink(missing_ok=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _create(temporary: Path, shown: StrPath) -> None:
    try:
        temporary.touch(exist_ok=False)
    except FileNotFoundError as error:
        raise InputError(
            f"Cannot write {shown}: no file can be created in {temporary.parent}. "
            "Create that folder, or choose another path."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot write {shown}: {error.strerror}. Choose another path.") from error
