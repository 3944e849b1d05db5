"""Open a network that is named by a file or a library."""

import os
import zipfile
from pathlib import Path
from typing import Any

from errorbar._errors import InputError, argument, import_extra

_LIBRARIES = ("timm:", "hf:")


def open_net(name: str | None, device: str) -> Any:
    """Return what `eb.ood.fit` takes as its network."""
    if name is None:
        return None
    if name.startswith(_LIBRARIES):
        from errorbar.nets.devices import choose_device
        from errorbar.ood.extractors.named import load_named

        where = choose_device(device)
        return load_named(name).to(where)
    path = Path(name).expanduser()
    if not path.is_file():
        raise InputError(
            f"{argument('net')} must be a model file, a .keras file, timm:NAME or hf:NAME, but "
            f"there is no file {name}."
        )
    if path.suffix.lower() == ".keras":
        return _open_keras(path)
    if path.suffix.lower() in (".h5", ".hdf5", ".pt", ".pth", ".pkl", ".ckpt"):
        raise InputError(
            f"{name} can run code as it loads, so the command does not open it. Save a Keras model "
            "as .keras, or load the network in Python and pass it to eb.ood.fit."
        )
    from errorbar.model import load

    return load(path, device=device)


def is_model(net: Any) -> bool:
    """Tell an errorbar model, without importing torch."""
    return hasattr(type(net), "_ood_extractor")


def _open_keras(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a Keras 3 file. Write it with model.save('net.keras').")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    keras = import_extra("keras", extra="keras", purpose="Opening a .keras file")
    try:
        return keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    except (ImportError, KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
        reason = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")[:200]
        raise InputError(
            f"Cannot open {path} in Keras's safe mode: {reason}. Load it in Python, and pass it to "
            "eb.ood.fit."
        ) from error
