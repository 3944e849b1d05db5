"""Find a Hugging Face model's tokenizer or image processor, and what the latter does."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np

from errorbar._errors import InputError, listing
from errorbar.data.images.preprocessing import Preprocessing
from errorbar.nets.pretrained.fetch import reading
from errorbar.nets.pretrained.hf_config import library

Kind = Literal["AutoTokenizer", "AutoImageProcessor"]
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")


def load_processor(kind: Kind, location: str, **where: str) -> Any:
    """Return None if a folder or a repository has none."""
    # A tokenizer's class may get as far as opening a vocabulary that is not there.
    absent = (OSError, TypeError, ValueError) if kind == "AutoTokenizer" else (OSError,)
    with reading(location), suppress(*absent):
        found = getattr(library(), kind).from_pretrained(location, trust_remote_code=False, **where)
        # Where the files are missing, transformers makes one that knows only the special tokens.
        if kind != "AutoTokenizer" or len(found) > len(found.all_special_tokens):
            return found
    return None


def processor_of(kind: Kind, config: Any) -> Any:
    """Return the one that lies beside the weights of a model that the user loaded, or None.

    A model remembers its folder or repository, but not its subfolder or revision. So all that hold
    such weights on this machine are tried, and must agree.
    """
    if not (location := config.name_or_path):
        return None
    found, first = dict[str, Any](), None
    for place, where in _places(location, config):
        if (one := load_processor(kind, location, **where)) is not None:
            first = one if first is None else first
            found[str(place)] = one.get_vocab() if kind == "AutoTokenizer" else one.to_dict()
    if any(facts != next(iter(found.values())) for facts in found.values()):
        raise InputError(
            f"The model may come from any of {listing(found)}, which prepare its inputs "
            f"differently. Load the right one with {kind}.from_pretrained, and pass it too."
        )
    return load_processor(kind, location) if first is None else first


def _places(location: str, config: Any) -> Iterator[tuple[Path, dict[str, str]]]:
    from huggingface_hub import constants

    cache = Path(constants.HF_HUB_CACHE, f"models--{location.replace('/', '--')}", "snapshots")
    local = Path(location).is_dir()
    for root in [Path(location)] if local else sorted(cache.glob("*")):
        files = (file for depth in range(3) for file in root.glob("*/" * depth + "config.json"))
        for folder in sorted(file.parent for file in files):
            if any(folder.glob("*.safetensors")) or any(folder.glob("pytorch_model*.bin")):
                stated = type(config).get_config_dict(folder)[0].get("model_type")
                where = {"subfolder": "/".join(folder.relative_to(root).parts)}
                if stated == config.model_type:
                    yield folder, where if local else where | {"revision": root.name}


def measure(processor: Any, bands: int) -> Preprocessing:
    """Find what a processor does by trying it, since each class has settings of its own."""
    images = [np.full((32, 32, bands), value, np.uint8) for value in (0, 255)]
    pixels = processor(images, return_tensors="pt", input_data_format="channels_last")
    black, white = pixels["pixel_values"].double()
    height, width = black.shape[1:]
    black, white = black[:, height // 2, width // 2], white[:, height // 2, width // 2]
    mean, std = (
        v.round(decimals=6).tolist() for v in ((0 - black) / (white - black), 1 / (white - black))
    )
    order, size = -1 if takes_bgr(processor) else 1, getattr(processor, "size", None) or {}
    crop = min(min(height, width) / (size.get("shortest_edge") or size.get("height") or height), 1)
    if share := getattr(processor, "crop_pct", None):
        crop = share if min(height, width) < 384 else 1  # Such processors squash larger images.
    return Preprocessing(
        mean=tuple(mean[::order]),
        std=tuple(std[::order]),
        size=(height, width) if getattr(processor, "do_resize", False) else None,
        crop=float(crop),
        crop_mode="squash" if size.get("height") or (share and crop == 1) else "center",
        interpolation=_FILTERS[int(getattr(processor, "resample", None) or 0)],
    )


def takes_bgr(processor: Any) -> bool:
    return bool(getattr(processor, "do_flip_channel_order", False))
