"""Fetch other people's networks quietly, and read their weights only once."""

import copy
import json
import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, wraps
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from errorbar._errors import ErrorbarError, InputError, MissingExtraError, import_extra
from errorbar._settings import Settings
from errorbar.nets.seeding import seeded

_P = ParamSpec("_P")
_R = TypeVar("_R")
_S = TypeVar("_S", bound=Settings)
_REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+")
_USE_FOLDER = (
    "Or put the model's config.json and model.safetensors in a folder, with any "
    "preprocessor_config.json, and give the folder's path in place of the name."
)

Location = Annotated[
    str, BeforeValidator(lambda v: fspath(v) if isinstance(v, PathLike) else v), Field(min_length=1)
]
"""A name, a repository on the Hugging Face hub, or a folder."""


def import_library(module: str, *, extra: str, purpose: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return import_extra(module, extra=extra, purpose=purpose)
    except RuntimeError as error:
        raise MissingExtraError(
            f"{purpose} needs {module}, which is installed but fails to load ({error}). The usual "
            "cause is a torchvision built for another torch. Install both from one index."
        ) from error


def folder_of(location: str) -> Path | None:
    """Return the folder, or None if `location` has the form of a repository's name."""
    if (folder := Path(location).expanduser()).is_dir():
        return folder
    if _REPOSITORY.fullmatch(location):
        return None
    raise InputError(
        f"{location!r} is neither a folder nor the name of a model on the Hugging Face hub, "
        "which has the form 'owner/model'."
    )


def fetch(location: str, *names: str) -> Path:
    """Return the first of the named files that a folder or a repository has."""
    folder = folder_of(location)
    for name in names:
        found = folder / name if folder else _download(location, name)
        if found and found.is_file():
            return found
    raise InputError(f"{location!r} has no {' or '.join(names)}.")


def _download(repository: str, name: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repository, name))
    except errors.LocalEntryNotFoundError:  # No connection, although it is a kind of the next.
        raise
    except errors.EntryNotFoundError:
        return None


def read_config(location: str) -> dict[str, Any]:
    with reading(location):
        return dict(json.loads(fetch(location, "config.json").read_text(encoding="utf-8")))


@contextmanager
def reading(location: str, otherwise: str = _USE_FOLDER) -> Iterator[None]:
    """Explain a failure to get a model's files, or to fit them together."""
    try:
        with quiet():
            yield
    except (ErrorbarError, MemoryError):
        raise
    except Exception as error:  # Each library, and each HTTP client under it, has its own kinds.
        reason = f"{type(error).__name__}: {' '.join(str(error).split()):.300}"
        clients = ("httpx", "huggingface_hub", "requests")
        remote = isinstance(error, OSError) or type(error).__module__.startswith(clients)
        if not remote or Path(location).expanduser().is_dir():
            raise InputError(f"Cannot build a network from {location!r} ({reason}).") from error
        raise InputError(
            f"Cannot download {location!r} ({reason}). Check the name and the connection. "
            f"{otherwise}"
        ) from error


@contextmanager
def quiet() -> Iterator[None]:
    """Silence logs, warnings and progress bars, and then put their switches back."""
    from huggingface_hub import utils as hub

    with warnings.catch_warnings(action="ignore"), ExitStack() as undo:
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        hidden = hub.are_progress_bars_disabled()
        undo.callback(hub.disable_progress_bars if hidden else hub.enable_progress_bars)
        hub.disable_progress_bars()
        switches = sys.modules.get("transformers.utils.logging")
        if switches and switches.is_progress_bar_enabled():
            undo.callback(switches.enable_progress_bar)
            switches.disable_progress_bar()
        yield


def remembered(function: Callable[Concatenate[_S, _P], _R]) -> Callable[Concatenate[_S, _P], _R]:
    """Keep the last results of a function of settings, until the files that they name change.

    The function has a generator of its own, so the caller's draws do not depend on whether it ran.
    """
    boxes = lru_cache(maxsize=2)(lambda *key: list[Any]())

    @wraps(function)
    def recall(settings: Any, /, *arguments: _P.args, **keywords: _P.kwargs) -> _R:
        location = getattr(settings, "model", None) or settings._location
        if not (kept := boxes(settings.model_dump_json(), _stamp(location), *arguments)):
            with seeded(0, torch.device("cpu")), torch.inference_mode(False):
                kept.append(function(settings, *arguments, **keywords))
        return kept[0]

    return recall


def _stamp(location: str) -> frozenset[tuple[Path, int, int]]:
    files = filter(Path.is_file, Path(location).expanduser().absolute().glob("*"))
    return frozenset((file, file.stat().st_size, file.stat().st_mtime_ns) for file in files)


@torch.no_grad()
def try_size(net: nn.Module, shape: tuple[int, int, int], name: str, advice: str) -> Tensor:
    """Return the output for one blank image of `(band, height, width)`."""
    try:
        with quiet(), seeded(0, torch.device("cpu")):
            # A copy, since some networks remember the size that they saw last.
            return copy.deepcopy(net).eval()(torch.zeros(1, *shape))
    except (AssertionError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{name} cannot take images of height {shape[1]} and width {shape[2]} "
            f"({str(error).rstrip('.'):.200}). {advice}"
        ) from error


def require_multiple(height: int, width: int, multiple: int, name: str) -> None:
    if height % multiple or width % multiple:
        near = [max(round(side / multiple), 1) * multiple for side in (height, width)]
        raise InputError(
            f"{name} cuts images into patches of {multiple} pixels, so it cannot take height "
            f"{height} and width {width}. Resize them to {near[0]} and {near[1]}."
        )
