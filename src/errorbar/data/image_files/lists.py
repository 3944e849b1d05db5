"""Text files that list images and their classes, as OpenOOD has them."""

import os
import re
from pathlib import Path
from typing import TypeAlias

import numpy as np

from errorbar._arrays import Array
from errorbar._errors import InputError, count, listing
from errorbar._files import StrPath
from errorbar.data.image_files.folders import is_image

Listed: TypeAlias = tuple[list[str], Array | None]

_LINE = re.compile(r"(.+?)(?:\s+(-?\d+))?")
_IMAGE_FOLDERS = ("images_classic", "images_largescale")


def is_image_list(path: Path) -> bool:
    """Tell a list from a table, which may have the same ending, by its first line."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first = _LINE.fullmatch(next(filter(str.strip, file.read(4096).splitlines()), "").strip())
    if first is None or is_image(first[1]):
        return True
    # A name and a word make a faulty list, whose reader says what is wrong. A table has a header.
    return is_image(first[1].rpartition(" ")[0])


def read_image_list(path: StrPath, root: StrPath | None = None) -> Listed:
    """Read lines of a file's name and perhaps its class. If all classes are -1, there are none.

    Args:
        root: Where the names start. By default beside the list, or where OpenOOD keeps images.
    """
    file = Path(path).expanduser()
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path}: {error}. Give a text file in UTF-8.") from error
    rows = {n: row for n, line in enumerate(lines, 1) if (row := _LINE.fullmatch(line.strip()))}
    if not rows:
        raise InputError(f"{path} is empty. It needs a line for each image.")
    with_labels = next(iter(rows.values()))[2] is not None
    for number, row in rows.items():
        if not is_image(row[1]) or (row[2] is not None) != with_labels:
            raise InputError(
                f"Line {number:,} of {path} is {row[0]!r:.80}. Each line must name an image, as in "
                "'cats/1.png 0', with the number of its class on all lines or on none."
            )
    names = [row[1].replace("\\", "/") for row in rows.values()]
    base = _root_of(file, names) if root is None else Path(root).expanduser()
    # A million Path objects would take ten times as long.
    files = [os.path.join(base, name) for name in names]  # noqa: PTH118
    if missing := [name for name in files if not os.path.isfile(name)]:  # noqa: PTH113
        raise InputError(
            f"Cannot find {count(len(missing), 'file')} of the {len(files):,} in {path}: "
            f"{listing(missing, most=3)}. Download them, or remove those lines."
        )
    labels = np.array([int(row[2] or -1) for row in rows.values()])
    return files, None if (labels == -1).all() else labels


def _root_of(file: Path, names: list[str]) -> Path:
    above = file.absolute().parent.parent
    if above.name != "benchmark_imglist":
        return file.parent
    roots = [above.parent / folder for folder in _IMAGE_FOLDERS]
    usual = roots["imagenet" in file.absolute().parent.name and "texture" not in file.name]
    return next((root for root in (usual, *roots) if (root / names[0]).is_file()), usual)
