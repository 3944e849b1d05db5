"""Pair images with their masks by name."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from errorbar._errors import InputError, count, listing
from errorbar._files import StrPath
from errorbar.data.image_files.folders import composed, list_images, stem_of

_WORD = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)
_PROBES = 32

_Name = tuple[str, str]  # The subfolder and the stem.


class _Affixes(NamedTuple):
    """What one side puts around the part of a name that both sides share."""

    prefix: str = ""
    suffix: str = ""


class _Rule(NamedTuple):
    old: _Affixes = _Affixes()
    new: _Affixes = _Affixes()

    def rename(self, name: _Name) -> _Name | None:
        folder, stem = name
        core = stem[len(self.old.prefix) : len(stem) - len(self.old.suffix)]
        if core.join(self.old) != stem or (self.old != self.new and not core.strip("_-. ")):
            return None
        return folder, core.join(self.new)


def pair_files(
    images_folder: StrPath, masks_folder: StrPath, files: list[Path] | None = None
) -> list[tuple[Path, Path]]:
    """Return each image with the mask of the same relative path, whatever their file types.

    The names on each side may have a prefix and a suffix of their own, the same throughout.

    Args:
        files: Those of the first folder, if they are not just its images.
    """
    image_root, mask_root = Path(images_folder).expanduser(), Path(masks_folder).expanduser()
    if image_root.resolve() == mask_root.resolve():
        raise InputError(f"{images_folder} is given for images and masks. Put them in two folders.")
    images, masks = _by_name(image_root, mask_root, files), _by_name(mask_root, image_root)
    rule = _best_rule(images, masks)
    partners = {path: masks.get(rule.rename(name) or ("", "")) for name, path in images.items()}
    used = set(partners.values())
    lone_images = [path for path, mask in partners.items() if mask is None]
    lone_masks = [path for path in masks.values() if path not in used]
    problems = [
        f"{root} has {count(len(paths), noun)} with no {other}: {_relative(paths, root)}."
        for root, paths, noun, other in (
            (image_root, lone_images, "image", "mask"),
            (mask_root, lone_masks, "mask", "image"),
        )
        if paths
    ]
    if problems:
        raise InputError(
            f"{' '.join(problems)} Add the missing files or remove these. Names must match, "
            "apart from one prefix or suffix throughout, as in a.jpg and a_mask.png."
        )
    return [(image, mask) for image, mask in partners.items() if mask is not None]


def pair_lists(images: list[Path] | Path, masks: list[Path] | Path) -> list[tuple[Path, Path]]:
    """Pair two folders, or a list and a folder, by name. Two lists are paired by position."""
    if isinstance(images, list) and isinstance(masks, list):
        _require_in_step(images, masks)
        return list(zip(images, masks, strict=True))
    pairs = pair_files(_folder_of(images), _folder_of(masks))
    if isinstance(images, Path) and isinstance(masks, Path):
        return pairs
    side, listed = (0, images) if isinstance(images, list) else (1, masks)
    assert isinstance(listed, list)
    found = {pair[side]: pair for pair in pairs}
    wanted = list(map(_absolute, listed))
    if stray := [path for path in wanted if path not in found]:
        raise InputError(f"Cannot find {listing(stray)}. Check the paths.")
    if side and (lone := sorted(found.keys() - {*wanted})):
        raise InputError(f"The list of masks lacks {listing(lone)}. Give one for each image.")
    return pairs if side else [(p, found[key][1]) for p, key in zip(listed, wanted, strict=True)]


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100, as links must stay.


def _folder_of(files: list[Path] | Path) -> Path:
    if isinstance(files, Path):
        return files
    return Path(os.path.commonpath([_absolute(path).parent for path in files]))


def _require_in_step(images: list[Path], masks: list[Path]) -> None:
    """Refuse lists that name the same images in two orders, as unsorted listings of folders do."""
    if len(images) != len(masks):
        raise InputError(
            f"There are {count(len(images), 'image')} but {count(len(masks), 'target file')}. "
            "Give one for each image."
        )
    if {*images} == {*masks}:  # Each noisy shot is another's target.
        return
    for part in (r".+", r"\d+"):
        own, its = ([re.findall(part, stem_of(p.name)) for p in paths] for paths in (images, masks))
        if own != its and sorted(own) == sorted(its):
            at = next(index for index in range(len(own)) if own[index] != its[index])
            raise InputError(
                f"Lists are paired by position, which gives {images[at]} the target {masks[at]}. "
                "Sort both in the same way. If that is meant, pair them in a table."
            )


def _relative(paths: list[Path], root: Path) -> str:
    return listing(path.relative_to(root).as_posix() for path in paths)


def _by_name(root: Path, other: Path, files: list[Path] | None = None) -> dict[_Name, Path]:
    """Index the images of `root`, less those of `other` if that lies inside it."""
    paths = files or list_images(root)
    if other.resolve().is_relative_to(root.resolve()):
        inner = root / other.resolve().relative_to(root.resolve())
        paths = [path for path in paths if not path.is_relative_to(inner)]
    groups: dict[_Name, list[Path]] = {}
    for path in paths:
        folder = "/".join(path.parts[len(root.parts) : -1])
        groups.setdefault((composed(folder), composed(stem_of(path.name))), []).append(path)
    if twins := [path for group in groups.values() if len(group) > 1 for path in group]:
        raise InputError(
            f"{root} has {count(len(twins), 'file')} with the same name as another, apart from "
            f"the file type: {_relative(twins, root)}. Keep one of each."
        )
    return {name: group[0] for name, group in groups.items()}


def _best_rule(images: dict[_Name, Path], masks: dict[_Name, Path]) -> _Rule:
    """Go by the majority, so that an error names the one stray file and not all the others."""
    if images.keys() == masks.keys() or not images or not masks:
        return _Rule()
    if len(masks) < len(images):
        return _Rule(*reversed(_best_rule(masks, images)))
    probes = _spread(images)

    def merit(rule: _Rule) -> tuple[int, int]:
        paired = sum(rule.rename(name) in masks for name in probes)
        return paired, -len("".join(rule.old + rule.new))

    rules = _rules([stem for _, stem in probes], [stem for _, stem in _spread(masks)])
    return max([_Rule(), *filter(_is_plausible, rules)], key=merit)


def _spread(names: dict[_Name, Path]) -> list[_Name]:
    return list(names)[:: -(-len(names) // _PROBES)]


def _rules(old: list[str], new: list[str]) -> Iterator[_Rule]:
    prefixes, suffixes = (_differing_ends(old, new, step) for step in (1, -1))
    for (old_prefix, new_prefix), (old_suffix, new_suffix) in product(prefixes, suffixes):
        yield _Rule(_Affixes(old_prefix, old_suffix), _Affixes(new_prefix, new_suffix))
    # An addition to one side alone may be joined to a word, as in "catmask".
    for short, long in product(old, new):
        prefix, found, suffix = long.partition(short)
        cuts = (prefix[-1:] + short[:1], short[-1:] + suffix[:1])
        if found and not any(len(cut) == 2 and cut.isdigit() for cut in cuts):
            yield _Rule(new=_Affixes(prefix, suffix))


def _differing_ends(old: list[str], new: list[str], step: int) -> list[tuple[str, str]]:
    """Pair the runs of words that start (`step` 1) or end (-1) most of each side's names."""

    def common(stems: list[str]) -> list[tuple[str, ...]]:
        words = [tuple(_WORD.findall(stem))[::step] for stem in stems]
        runs = Counter(each[:n] for each in words for n in range(len(each)))
        return [run for run, times in runs.items() if 2 * times > len(stems)]

    return [
        ("".join(a[::step]), "".join(b[::step]))
        for a, b in product(common(old), common(new))
        if a == b == () or a[-1:] != b[-1:]  # A word that both have can stay in the shared part.
    ]


def _is_plausible(rule: _Rule) -> bool:
    """Names that differ only in a number, such as plate1_a and plate2_a, are different images."""
    return all(
        old == new or re.sub(r"\d", "", old) != re.sub(r"\d", "", new)
        for old, new in zip(rule.old, rule.new, strict=True)
    )
