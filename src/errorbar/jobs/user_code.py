"""The user's own functions and networks, which a study names as "module:function"."""

import hashlib
import importlib
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Self, final

import cloudpickle

from errorbar._errors import InputError, suggest
from errorbar._settings import as_call

_REFERENCE = re.compile(r"(\w+(?:\.\w+)*):(\w+)")
_LIBRARIES = ("timm", "hf", "smp")


def is_reference(text: object) -> bool:
    found = isinstance(text, str) and _REFERENCE.fullmatch(text)
    return bool(found and found[1] not in _LIBRARIES)


@final
@dataclass(frozen=True, eq=False)
class Code:
    """Something of the user's, and what stands for it among the settings of a result."""

    value: Any
    label: str
    spec: Mapping[str, Any]

    @classmethod
    def of(cls, value: Any, label: str | None = None) -> Self:
        """Take an object of this process. Its results must not outlive that."""
        named = getattr(value, "func", value)
        label = label or getattr(named, "__name__", type(value).__name__)
        return cls(value, label, {"object": label, "id": id(value)})

    @classmethod
    def named(cls, reference: str, folder: Path, arguments: Mapping[str, Any] = {}) -> Self:
        """Import a function from a module in `folder`, or else from an installed one."""
        if not (found := _REFERENCE.fullmatch(reference)):
            raise InputError(f"Name your code as module:function, not {reference!r}.")
        module = _import(found[1], folder.resolve())
        if not callable(function := getattr(module, found[2], None)):
            own = [name for name, value in vars(module).items() if callable(value)]
            raise InputError(f"{found[1]} has no function {found[2]!r}. {suggest(found[2], own)}")
        digest = hashlib.sha256()
        for one in sorted(_own_modules(module, folder.resolve()), key=lambda one: one.__name__):
            digest.update(Path(one.__file__ or "").read_bytes().replace(b"\r\n", b"\n"))
            if _is_in(one, folder.resolve()):  # Then a worker needs no copy of its file.
                cloudpickle.register_pickle_by_value(one)
        spec = {"factory": reference, "with": dict(arguments), "source": digest.hexdigest()[:16]}
        value = partial(function, **arguments) if arguments else function
        return cls(value, as_call(found[2], arguments), spec)


def _import(name: str, folder: Path) -> ModuleType:
    top = name.partition(".")[0]
    local = (folder / f"{top}.py").exists() or (folder / top / "__init__.py").exists()
    if local and top in sys.modules and not _is_in(sys.modules[top], folder):
        raise InputError(
            f"Another module called {top!r} is in use already, so the one in {folder} cannot be "
            "imported. Rename yours."
        )
    if str(folder) not in sys.path:  # It stays, for what the user's functions import late.
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise InputError(
            f"Cannot import {name} ({type(error).__name__}: {error}). It must be in {folder}, or "
            "installed, and import without an error."
        ) from error


def _own_modules(module: ModuleType, folder: Path) -> set[ModuleType]:
    """Return it and the modules in `folder` that it uses, however indirectly."""
    found, waiting = set[ModuleType](), [module] if getattr(module, "__file__", None) else []
    while waiting:
        found.add(one := waiting.pop())
        for value in list(vars(one).values()) if _is_in(one, folder) else ():
            home = getattr(value, "__module__", None) if callable(value) else None
            used = value if isinstance(value, ModuleType) else sys.modules.get(str(home))
            if used is not None and used not in found and _is_in(used, folder):
                waiting.append(used)
    return found


def _is_in(module: ModuleType, folder: Path) -> bool:
    """Whether it was found by way of `folder`, and not of an environment that lies inside that."""
    file, place = getattr(module, "__file__", None), folder.joinpath(*module.__name__.split("."))
    ours = module.__name__.partition(".")[0] == "errorbar"
    return (
        not ours and bool(file) and Path(str(file)).with_suffix("") in (place, place / "__init__")
    )
