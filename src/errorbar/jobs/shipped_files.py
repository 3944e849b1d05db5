"""Take files and streams to a machine without our disk."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, final

from errorbar._files import archive_of
from errorbar.data.image_files.folders import is_folder, visible
from errorbar.data.source import Needs, Source
from errorbar.data.sources.batches import IterableSource


@final
@dataclass(frozen=True)
class ShippedFiles:
    """A file or a folder, in memory. Its `name` may end in an archive's split."""

    name: str
    files: Mapping[str, bytes]

    def unpack(self, into: Path) -> Path:
        place = Path(tempfile.mkdtemp(dir=into))
        for name, data in self.files.items():
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            (place / name).write_bytes(data)
        return place / self.name


def packed(value: Any, batch_size: int | None = None) -> Any:
    """Read every file that it names, and every stream, which may well read files."""

    def pack(one: Any) -> Any:
        if isinstance(one, Path):
            return ShippedFiles(one.name, {name: file.read_bytes() for name, file in files_of(one)})
        if isinstance(one, Source) and one.streams:
            batches = packed(list(batches_of(one, batch_size)))
            return IterableSource(batches, None, one.needs, one.label_names)
        return one

    return _mapped(value, pack)


def unpacked(value: Any, into: Path) -> Any:
    def unpack(one: Any) -> Any:
        if isinstance(one, IterableSource):
            return replace(one, x=unpacked(one.x, into))
        return one.unpack(into) if isinstance(one, ShippedFiles) else one

    return _mapped(value, unpack)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Change what is inside plain tuples, lists and dictionaries."""
    if type(value) is dict:
        return {key: _mapped(one, change) for key, one in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_mapped(one, change) for one in value)
    return change(value)


def batches_of(source: Source, size: int | None = None) -> Iterator[Any]:
    """Yield batches with all their keys, which any network's reader can then split."""
    whole = replace(source, needs=Needs(foreign=True, by_name=True))
    return (x if y is None else (x, y) for x, y in whole.batches(size, labelled=True).pairs)


def files_of(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[tuple[str, Path]]:
    """Yield each file that a path stands for, with its name from the path's own on."""
    if not path.is_dir():
        yield (file := archive_of(path)).name, file
    elif (real := path.resolve()) not in above:  # A link may lead back up.
        for entry in visible(path):
            if is_folder(entry) or entry.is_file():
                for name, file in files_of(path / entry.name, above | {real}):
                    yield f"{path.name}/{name}", file
