"""Find the files that a table's column names."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import final

from errorbar._errors import InputError, count, listing
from errorbar.data.image_files.folders import composed, is_folder, is_image, stem_of, visible

_SEARCH_DEPTH = 2


def locate_files(names: Sequence[str], base: Path, what: str) -> list[Path]:
    """Return the file for each name, relative to `base` or to the one subfolder that has them all.

    Errors count rows from 1, without the header.

    Args:
        what: Where the names come from, for errors, such as "column 'file' of labels.csv".
    """
    index = _Index()
    cleaned = [name.strip().replace("\\", "/") if isinstance(name, str) else "" for name in names]
    searched = {base: [index.find(base, name) for name in cleaned]}
    lost = [name for name, found in zip(cleaned, searched[base], strict=True) if not found]
    level, probes = [base], lost[:: max(1, len(lost) // 16)]
    for _ in range(_SEARCH_DEPTH):
        if any(all(found) for found in searched.values()):
            break
        level = [sub for folder in level for sub in index.subfolders(folder)]
        for folder in level:
            if any(index.find(folder, name) for name in probes):
                searched[folder] = [index.find(folder, name) for name in cleaned]
    complete = [folder for folder, found in searched.items() if all(found)]
    if len(complete) > 1:
        folders = [folder.relative_to(base).as_posix() for folder in complete]
        raise InputError(
            f"The files in {what} are in more than one folder: {listing(folders)}. "
            f"Write the folder before each name, as in '{folders[0]}/{cleaned[0]}' in row 1."
        )
    folder = max(searched, key=lambda folder: sum(map(bool, searched[folder])))
    found = searched[folder]
    if missing := [row for row, paths in enumerate(found) if not paths]:
        raise InputError(
            f"Cannot find {count(len(missing), 'file')} of {what} in {folder}: "
            f"{_rows(missing, cleaned)}. Give paths from the table's folder, or remove those rows."
        )
    if unclear := [row for row, paths in enumerate(found) if len(paths) > 1]:
        raise InputError(
            f"More than one file fits {count(len(unclear), 'name')} of {what}: "
            f"{_rows(unclear, cleaned)}. The first could be "
            f"{listing(path.name for path in found[unclear[0]])}. Write the names in full."
        )
    return [paths[0] for paths in found]


def _rows(rows: list[int], names: list[str]) -> str:
    shown = [
        f"{repr(names[row]) if names[row] else 'a blank'} in row {row + 1:,}" for row in rows[:5]
    ]
    return ", ".join(shown) + (f" and {len(rows) - 5:,} more" if len(rows) > 5 else "")


@final
class _Index:
    """Look names up as people write them, listing each folder at most once."""

    def __init__(self) -> None:
        self._spellings: dict[tuple[Path, bool], dict[str, list[str]]] = {}
        self._folders: dict[tuple[Path, str], Path] = {}

    def find(self, base: Path, name: str) -> list[Path]:
        """Return the files that `name` could mean."""
        head, slash, tail = name.rpartition("/")
        folder = self._folder(base, head + slash)
        return [folder / match for match in self._matches(folder, tail, folders=False)]

    def subfolders(self, folder: Path) -> list[Path]:
        try:
            return [folder / entry.name for entry in visible(folder) if is_folder(entry)]
        except InputError:
            return []

    def _folder(self, base: Path, written: str) -> Path:
        if (base, written) not in self._folders:
            folder = base
            for part in Path(os.path.expanduser(written)).parts:  # noqa: PTH111
                if not is_folder(folder / part):
                    matches = self._matches(folder, part, folders=True)
                    part = matches[0] if len(matches) == 1 else part
                folder /= part
            self._folders[base, written] = folder
        return self._folders[base, written]

    def _matches(self, folder: Path, name: str, *, folders: bool) -> list[str]:
        if (folder, folders) not in self._spellings:
            self._spellings[folder, folders] = _spellings(folder, folders=folders)
        loose = self._spellings[folder, folders].get(composed(name).casefold(), [])
        if len(loose) < 2:
            return loose
        exact = [match for match in loose if match == name]
        return exact or [match for match in loose if stem_of(match) == name] or loose


def _spellings(folder: Path, *, folders: bool) -> dict[str, list[str]]:
    """Map names in one case and Unicode form, with and without a suffix, to the true names."""
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if is_folder(entry) == folders]
    except (OSError, ValueError):
        return {}
    spellings: dict[str, list[str]] = {}
    for name in sorted(names):
        key = composed(name).casefold().strip()
        spellings.setdefault(key, []).append(name)
        if is_image(name) and not name.startswith("."):
            spellings.setdefault(stem_of(key), []).append(name)
    return spellings
