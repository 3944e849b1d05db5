"""Load a data set by name, through its own library."""

import inspect
from functools import partial
from pathlib import Path
from typing import Any

from errorbar._errors import ErrorbarError, InputError, import_extra, suggest
from errorbar.data.image_files.lists import read_image_list


def dataset(name: str, /, split: str | None = None, **options: Any) -> Any:
    """Return a library's own data set, which `fit`, `compare` and `split_classes` take as it is.

    Args:
        name: Such as "torchvision:CIFAR10", "hf:uoft-cs/cifar10", "hf:some/folder", "tfds:mnist",
            or "list:images.txt" for one of OpenOOD's lists.
        split: "train" by default.
        options: For the library's loader. Without a `root`, torchvision downloads to torch's cache.
    """
    library, _, rest = str(name).partition(":")
    if library not in _LOADERS or not rest:
        raise InputError(
            f"A data set's name starts with 'torchvision:', 'hf:', 'tfds:' or 'list:', as in "
            f"'torchvision:CIFAR10', but got {name!r}."
        )
    try:
        return _LOADERS[library](rest, split, options)
    except ErrorbarError:
        raise
    except (AssertionError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot load {name!r}: {' '.join(str(error).split()):.400}") from error


def _torchvision(name: str, split: str | None, options: dict[str, Any]) -> Any:
    sets = import_extra("torchvision.datasets", extra="vision", purpose="A torchvision data set")
    known = {one.casefold(): one for one in sets.__all__ if one[0].isupper()}
    if name.casefold() not in known:
        raise InputError(f"torchvision has no data set {name!r}. {suggest(name, known.values())}")
    kind = getattr(sets, known[name.casefold()])
    takes, defaults = inspect.signature(kind).parameters, dict[str, Any]()
    if "root" in takes and "root" not in options:
        import torch

        defaults = {"root": Path(torch.hub.get_dir()).parent / "datasets"}
        defaults |= {"download": True} if "download" in takes else {}
    if split is not None and "train" in takes:
        if split not in ("train", "test"):
            raise InputError(f"{name} has the splits 'train' and 'test', but not {split!r}.")
        defaults["train"] = split == "train"
    elif split is not None:
        if "split" not in takes:
            raise InputError(f"{name} has no splits. Leave split out.")
        defaults["split"] = split
    return kind(**defaults | options)


def _hugging_face(name: str, split: str | None, options: dict[str, Any]) -> Any:
    library = import_extra("datasets", extra="hf", purpose="A Hugging Face data set")
    folder = Path(name).expanduser()
    if not any((folder / file).is_file() for file in ("dataset_dict.json", "state.json")):
        place = str(folder) if folder.is_dir() else name
        return library.load_dataset(place, split=split or "train", **options)
    saved = library.load_from_disk(str(folder), **options)
    if not isinstance(saved, dict) and split in (None, str(saved.split)):
        return saved
    splits = saved if isinstance(saved, dict) else {}
    if (split or "train") not in splits:
        advice = suggest(split, splits) if splits else "Leave split out."
        raise InputError(f"{name} has no split {split or 'train'!r}. {advice}")
    return splits[split or "train"]


def _tfds(name: str, split: str | None, options: dict[str, Any]) -> Any:
    needed = partial(import_extra, extra="tfds", purpose="Loading a TensorFlow data set")
    tfds, _ = needed("tensorflow_datasets"), needed("tensorflow")
    if options.get("with_info") or options.get("batch_size") == -1:
        raise InputError("with_info and batch_size=-1 give no data set. Use tfds.load for those.")
    try:
        return tfds.load(name, split=split or "train", **options)
    except tfds.core.DatasetNotFoundError as error:  # Its message lists over a thousand names.
        raise ValueError("there is none of that name. tfds.list_builders() lists them.") from error


def _list(name: str, split: str | None, options: dict[str, Any]) -> Any:
    if split is not None:
        raise InputError("A list of images has no splits. Leave split out.")
    return read_image_list(name, **options)


_LOADERS = {"torchvision": _torchvision, "hf": _hugging_face, "tfds": _tfds, "list": _list}
