"""Open the networks and the data that a monitor is given by name or by path."""

import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, final

from errorbar._arrays import Array
from errorbar._errors import InputError, argument, import_extra
from errorbar.data.image_files import is_npz
from errorbar.data.image_files.npz import read_arrays, read_npy, read_npz
from errorbar.data.source import Needs
from errorbar.data.sources.opening import is_table_path
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import (
    Columns,
    Table,
    warn_of_skipped_rows,
)

_LIBRARIES = ("timm:", "hf:")


def open_net(name: str, device: str) -> Any:
    """Return what `eb.ood.fit` takes as its network."""
    if name.startswith(_LIBRARIES):
        from errorbar.nets.devices import choose_device
        from errorbar.nets.pretrained.named import load_named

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


def read_head(path: Path) -> tuple[Array, Array | None] | None:
    """Return the last layer's weight and bias, if the archive has them."""
    arrays = read_arrays(path, ("weight", "bias")) if is_npz(path) else {}
    return (arrays["weight"], arrays.get("bias")) if "weight" in arrays else None


@final
class Data(NamedTuple):
    """Examples, or a pair of them and their labels; and the table that they come from, if any."""

    examples: Any
    table: Table | None = None


@final
@dataclass
class Opener:
    """Opens data for some networks, or for None if they are features from elsewhere.

    Attributes:
        column: That of file names or texts, if the user names it.
        expect: The columns of the table that the monitor was fitted on.
    """

    nets: Sequence[Any]
    options: Columns
    column: str | None = None
    expect: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.nets = [None if isinstance(net, tuple) else net for net in self.nets] or [None]
        drop, net = argument("drop"), argument("net")
        column = argument("column", flag="image-column")
        if self.options.drop and self.nets[0] is not None:
            raise InputError(f"{drop} is for a table of features. With {net}, leave it out.")
        if self.column and (self.nets[0] is None or self._takes_rows):
            raise InputError(f"{column} is for a network of images or texts. Leave it out.")

    @property
    def _takes_rows(self) -> bool:
        return any(_predictor(net).record.example == "row" for net in filter(is_model, self.nets))

    def __call__(self, path: Path, target: str | None = None) -> Data:
        path, suffix = path.expanduser(), path.suffix.lower()
        if is_table_path(path):
            return self._table(path, target)
        if target is not None:
            raise InputError(
                f"{argument('target')} names a column, but {path} is not a table. Leave it out."
            )
        rows, arrays = self._takes_rows, is_npz(path) or suffix == ".npy"
        if not arrays and (rows or self.nets[0] is None):
            what = "The model takes rows" if rows else f"Images need a network as {argument('net')}"
            raise InputError(f"{what}, but {path} is a folder or an image. Give a table or arrays.")
        # The classes in an archive of rows may be outliers', so the predicted ones serve.
        return Data(read_npy(path) if suffix == ".npy" else read_npz(path)[0] if rows else path)

    def _table(self, path: Path, target: str | None) -> Data:
        needs = Needs(foreign=True, columns=self.options, expect=self.expect, column=self.column)
        source: Any = TableSource(path, target, needs)
        if by_model := all(map(is_model, self.nets)) and self.column is None:
            source = _predictor(self.nets[0]).open(source)
        warn_of_skipped_rows(table := source.table)
        if by_model or self.nets[0] is None:
            x = TableSource(table, None, needs)
            return Data(x if target is None else (x, target), table)
        return Data(
            TableSource(table, target, needs).inputs(labelled=target is not None)[:2], table
        )


def _predictor(model: Any) -> Any:
    from errorbar.model.model import predictor_of

    return predictor_of(model)
