"""List the images in a folder."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from errorbar._errors import InputError, count, listing
from errorbar._files import StrPath

_READABLE = re.compile(r"\.(png|jpe?g|jpe|jfif|tiff?|btf|bmp|gif|webp|npy|nii(\.gz)?)$", re.I)
_FOREIGN = re.compile(
    r"\.(heic|heif|avif|jxl|jp2|j2k|exr|hdr|psd|tga|p[bgpnf]m"  # Pictures
    r"|cr2|cr3|nef|arw|dng|orf|raf|rw2"  # Cameras
    r"|dcm|dicom|nrrd|mha|mhd"  # Scanners
    r"|czi|nd2|lif|lsm|oib|oir|ims|svs|ndpi|mrxs|mrc|dm3|dm4|fits?)$",  # Microscopes, telescopes
    re.IGNORECASE,
)
_CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def list_images(folder: StrPath) -> list[Path]:
    """Return the images in and below `folder`, with 2 before 10, in one order on every system."""
    root = Path(folder).expanduser()
    files = list(_walk(root, frozenset()))
    foreign = [file.relative_to(root).as_posix() for file in files if _FOREIGN.search(file.name)]
    if foreign:
        raise InputError(
            f"{folder} holds {count(len(foreign), 'image')} in a format that cannot be read: "
            f"{listing(foreign)}. Convert them to PNG, TIFF or NIfTI, or move them out."
        )
    images = [file for file in files if is_image(file.name)]
    if not images:
        others = f", only {listing(file.name for file in files)}" if files else ""
        raise InputError(f"{folder} holds no images{others}. Give a folder of PNG, JPEG or TIFF.")
    return images


def class_folders(folder: StrPath) -> tuple[list[Path], list[str]]:
    """Return the images and, for each, its class: the name of its folder just below `folder`."""
    root = Path(folder).expanduser()
    images = list_images(root)
    places = [image.parts[len(root.parts) :] for image in images]
    names = [entry.name for entry in visible(root) if is_folder(entry)]
    splits = [name for name in names if name.lower() in _SPLITS]
    training = [name for name in splits if name.lower().startswith("train")]
    # One such name among others may be a class: CIFAR-100 has trains.
    if splits and (len(splits) == len(names) or (training and len(splits) > 1)):
        raise InputError(
            f"The folders in {folder} are splits, not classes: {listing(splits)}. "
            f"Pass the train folder, such as {root / (training or splits)[0]}."
        )
    if stray := [place[0] for place in places if len(place) == 1]:
        raise InputError(
            f"{folder} has {count(len(stray), 'image')} outside any class folder: "
            f"{listing(stray)}. Put each image in a folder named after its class."
        )
    filled = {place[0] for place in places}
    if empty := [name for name in names if name not in filled]:
        raise InputError(
            f"{folder} has {count(len(empty), 'class folder')} with no images: {listing(empty)}. "
            "Add images, or remove the folder."
        )
    if len(names) == 1:
        raise InputError(
            f"{folder} has only one class folder, {names[0]!r}. Add a folder for each other "
            f"class, or pass {root / names[0]} if the classes are inside it."
        )
    return images, [composed(place[0]) for place in places]


def names_of(paths: list[Path], base: Path | None = None) -> list[str]:
    """Name each file's results by its path from `base`, by default the folder that holds all."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100, as links must stay.
    top = os.path.commonpath([path.parent for path in whole] or [Path()]) if base is None else base
    top = os.path.abspath(top)  # noqa: PTH100
    names = [stem_of(path.relative_to(top).as_posix()) for path in whole]
    if twice := [name for name, n in Counter(map(str.casefold, names)).items() if n > 1]:
        raise InputError(
            f"Several images are called {listing(twice)}, so their results would overwrite each "
            "other. Rename them, or list each once."
        )
    return names


def is_image(name: str) -> bool:
    return _READABLE.search(name) is not None


def stem_of(name: str) -> str:
    """Take off the file type, which for NIfTI may have two parts."""
    return _READABLE.sub("", name) if is_image(name) else os.path.splitext(name)[0]  # noqa: PTH122


def is_folder(entry: os.DirEntry[str] | Path) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself, or a place that we may not look into.
        return False


def composed(name: str) -> str:
    """Spell accents one way: macOS stores them apart from their letters."""
    return unicodedata.normalize("NFC", name)


def visible(folder: Path) -> list[os.DirEntry[str]]:
    """Return a folder's entries in natural order, without those that systems leave behind."""
    try:
        with os.scandir(folder) as entries:
            kept = [e for e in entries if not e.name.startswith(".") and e.name not in _CLUTTER]
    except OSError as error:
        raise InputError(
            f"Cannot list the folder {folder}: {error.strerror}. Check the path."
        ) from error
    return sorted(kept, key=lambda entry: _natural(entry.name))


def _natural(name: str) -> tuple[list[str | int], str, str]:
    stem = _READABLE.sub("", composed(name).casefold())
    pieces = re.split(r"([0-9]+)", stem)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], composed(name), name


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    real = Path(os.path.realpath(folder))
    above |= {real}
    for entry in visible(folder):
        path = folder / entry.name
        if not is_folder(entry):
            yield path
        # A link back up would loop, or bring in this folder's neighbours.
        elif not any(seen.is_relative_to(os.path.realpath(path)) for seen in above):
            yield from _walk(path, above)
