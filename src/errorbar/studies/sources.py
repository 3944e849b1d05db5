"""Open the data sets of a study."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, final

import numpy as np

from errorbar._errors import InputError, listing, suggest
from errorbar._files import archive_of
from errorbar.comparisons.datasets import Dataset, open_dataset
from errorbar.data.sources.opening import is_table_path
from errorbar.data.tables.encoding import detect_encoding
from errorbar.studies.factories import made_by
from errorbar.studies.fill import fill
from errorbar.studies.forms import Source
from errorbar.studies.nodes import Faults, Node

_RETURNED = ("x", "y", "task", "columns", "images", "group", "time", "test", "splits")
_PATHS = ("path", "masks", "test", "test_masks", "splits")
_ROW = re.compile(r"[0-9]{1,15}(\.0*)?|[0-9]\.[0-9]+e\+[0-9]{2}")  # The second is np.savetxt's.


@final
@dataclass
class StudyFolder:
    """The folder that paths start from. It remembers the inputs, so that none is overwritten."""

    folder: Path
    inputs: list[Path] = field(default_factory=list)

    def find(self, name: str) -> Path:
        """Return the path of an input, which for an archive may end in a split's name."""
        try:
            path = self.folder / Path(name).expanduser()
        except RuntimeError:  # There is no such user, so the ~ is part of a name.
            path = self.folder / name
        if not (stored := archive_of(path)).exists():
            near = [one.name for one in stored.parent.glob("*")]
            advice = suggest(stored.name, near) if near else ""
            start = "Paths start from the study's folder."
            raise InputError(
                f"There is no file or folder {stored}. {advice if advice[-1:] == '?' else start}"
            )
        self.inputs.append(stored)
        return path


def read_dataset(
    name: str, node: Node, home: StudyFolder, faults: Faults, **shared: Any
) -> Dataset | None:
    """Return None if it has faults. `shared` has arguments for a data set that gives none."""
    before, form = len(faults), fill(Source, node, faults)
    paths = {}
    for key in _PATHS:
        if text := getattr(form, key):
            with faults.at(node[key]):
                found = home.find(text)
                paths[key] = read_splits(found) if key == "splits" else found
    if len(faults) > before:
        return None
    with faults.at(node):
        return open_dataset(name=name, **shared | _arguments(form, paths, home))
    return None


def _arguments(form: Source, paths: Mapping[str, Any], home: StudyFolder) -> dict[str, Any]:
    if bool(form.path) == bool(form.factory):
        raise InputError("Give either a path or a factory.")
    if form.arguments is not None and form.path:
        raise InputError("with holds the arguments of a factory. With a path, leave it out.")
    if form.target and form.masks:
        raise InputError("Give target or masks, but not both.")
    if bool(form.test_masks) != bool(form.test and form.masks):
        raise InputError("test_masks is for the masks of test. Give it if and only if both are.")
    if not (form.factory or form.target or form.masks) and is_table_path(paths["path"]):
        raise InputError(f"Name the column of {form.path} to predict, as in target: strength.")
    keys = ("task", "columns", "images", "group", "time", "bounds")
    given = {key: getattr(form, key) for key in keys}
    given |= {
        "x": paths.get("path"),
        "y": form.target or paths.get("masks"),
        "test": (paths["test"], paths["test_masks"]) if form.test_masks else paths.get("test"),
        "splits": paths.get("splits"),
    }
    made = _made(form.factory, form.arguments, home) if form.factory else {}
    return made | {key: value for key, value in given.items() if value is not None}


def _made(factory: str, arguments: Any, home: StudyFolder) -> dict[str, Any]:
    made = made_by(factory, arguments, home.folder, _RETURNED)
    pair = isinstance(made, tuple) and len(made) == 2
    found = dict(zip("xy", made, strict=True)) if pair else {"x": made}
    found = dict(made) if isinstance(made, Mapping) else found
    if found.get("x") is None:
        raise InputError(
            f"{factory} returned no inputs. It must return (x, y), a data set, or a dictionary "
            f"with x and any of {listing(_RETURNED[1:], most=8)}."
        )
    home.inputs += [Path(one) for one in found.values() if isinstance(one, Path)]
    return found


def read_splits(path: Path) -> list[Any]:
    """Read a line of test rows for each split, parted by spaces, commas or semicolons."""
    splits = []
    text = path.read_text(detect_encoding(path, None), errors="replace").lstrip("\ufeff")
    for number, line in enumerate(text.splitlines(), 1):
        words = re.findall(r"[^\s,;]+", line.partition("#")[0])
        for word in words:
            if not (_ROW.fullmatch(word) and float(word).is_integer() and float(word) < 2**53):
                raise InputError(
                    f"Line {number} of {path} has {word!r:.40}. Each line must list the test rows "
                    "of one split, by their numbers from 0."
                )
        splits += [np.array(words, dtype=float).astype(np.intp)] * bool(words)
    return splits
