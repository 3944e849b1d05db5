"""OpenOOD's lists of images, and its benchmarks."""

from dataclasses import dataclass
from pathlib import Path
from typing import final

from errorbar._errors import InputError, listing, suggest
from errorbar._files import StrPath
from errorbar.data.image_files.lists import Listed, read_image_list
from errorbar.ood.reading.pictures import Recipe

_SMALL_FAR = ("mnist", "svhn", "texture", "places365")
_LARGE = (
    Recipe(size=(224, 224), crop=224 / 256, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    "openimage_o",
    ("ssb_hard", "ninco"),
    ("inaturalist", "textures", "openimage_o"),
)
# The preprocessing, then the outliers for tuning, the near ones and the far ones.
_BENCHMARKS = {
    "cifar10": (
        Recipe(size=(32, 32), crop=1, mean=(0.4914, 0.4822, 0.4465), std=(0.2470, 0.2435, 0.2616)),
        "tin",
        ("cifar100", "tin"),
        _SMALL_FAR,
    ),
    "cifar100": (
        Recipe(size=(32, 32), crop=1, mean=(0.5071, 0.4867, 0.4408), std=(0.2675, 0.2565, 0.2761)),
        "tin",
        ("cifar10", "tin"),
        _SMALL_FAR,
    ),
    "imagenet200": _LARGE,
    "imagenet": _LARGE,
}


@final
@dataclass(frozen=True, eq=False, repr=False)
class Benchmark:
    """Sets of `(files, labels)`.

    Attributes:
        held_out: The normal validation set.
        outliers: The test sets, named like "near/tin" and "far/svhn".
        tuning_outliers: The validation outliers, for `fit(..., outliers=...)`.
        preprocess: What OpenOOD's own networks expect, for `Network(net, preprocess=...)`.
        train, test: The normal examples.
    """

    train: Listed
    held_out: Listed
    test: Listed
    outliers: dict[str, Listed]
    tuning_outliers: Listed
    preprocess: Recipe


def openood(root: StrPath, name: str) -> Benchmark:
    """List the files of an OpenOOD v1.5 benchmark, and check that all are there.

    Args:
        root: The folder that holds benchmark_imglist, and images_classic or images_largescale.
        name: "cifar10", "cifar100", "imagenet200" or "imagenet".
    """
    if name not in _BENCHMARKS:
        raise InputError(f"OpenOOD has no benchmark {name!r}. {suggest(name, _BENCHMARKS)}")
    recipe, tuning, near, far = _BENCHMARKS[name]
    folder = Path(root).expanduser() / "benchmark_imglist" / name
    outliers = {f"near/{one}": f"test_{one}" for one in near}
    outliers |= {f"far/{one}": f"test_{one}" for one in far}
    stems = [f"train_{name}", f"val_{name}", f"test_{name}", f"val_{tuning}", *outliers.values()]
    if missing := [f"{stem}.txt" for stem in stems if not (folder / f"{stem}.txt").is_file()]:
        raise InputError(
            f"{folder} lacks {listing(missing, most=12)}. Give the folder into which OpenOOD v1.5 "
            "downloads its data, which holds benchmark_imglist."
        )
    train, held_out, test, tuned, *sets = (read_image_list(folder / f"{s}.txt") for s in stems)
    named: dict[str, Listed] = {
        key: (one[0], None) for key, one in zip(outliers, sets, strict=True)
    }
    return Benchmark(train, held_out, test, named, (tuned[0], None), recipe)
