"""Take the inputs of an OOD job to a machine without our disk."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

from errorbar._files import archive_of
from errorbar.data.image_files.folders import is_folder, visible
from errorbar.data.sources.datasets import in_order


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


def packed(value: Any) -> Any:
    """Read every file that it names, and every data set, which may well read files."""

    def pack(one: Any) -> Any:
        if isinstance(one, Path):
            return ShippedFiles(one.name, {name: file.read_bytes() for name, file in files_of(one)})
        if isinstance(one, DataLoader):
            return list(items_of(one))
        if isinstance(one, Dataset):
            items: Any = list(items_of(one))
            return Subset(items, range(len(items)))
        return one

    return mapped(value, pack)


def unpacked(value: Any, into: Path) -> Any:
    return mapped(value, lambda one: one.unpack(into) if isinstance(one, ShippedFiles) else one)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Change what is inside plain tuples, lists and dictionaries."""
    if type(value) is dict:
        return {key: mapped(one, change) for key, one in value.items()}
    if type(value) in (tuple, list):
        return type(value)(mapped(one, change) for one in value)
    return change(value)


def items_of(several: Any) -> Iterator[Any]:
    if isinstance(several, DataLoader):
        return iter(in_order(several))
    if isinstance(several, IterableDataset):
        return iter(several)
    return map(several.__getitem__, range(len(several)))


def files_of(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[tuple[str, Path]]:
    """Yield each file that a path stands for, with its name from the path's own on."""
    if not path.is_dir():
        yield (file := archive_of(str(path))).name, file
    elif (real := path.resolve()) not in above:  # A link may lead back up.
        for entry in visible(path):
            if is_folder(entry) or entry.is_file():
                for name, file in files_of(path / entry.name, above | {real}):
                    yield f"{path.name}/{name}", file
