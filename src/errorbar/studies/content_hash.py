"""Hash the inputs of an OOD job by their content."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd
import torch
from PIL.Image import Image
from torch.utils.data import DataLoader, Dataset

from errorbar._arrays import to_numpy
from errorbar._errors import InputError
from errorbar.data.sources.tables import TableSource
from errorbar.files.monitor_inputs import is_model
from errorbar.ood import Network
from errorbar.studies.shipped_files import files_of, items_of


@final
@dataclass
class Hasher:
    """It reads each path once, however many jobs use it."""

    _paths: dict[Path, str] = field(default_factory=dict)

    def __call__(self, value: Any) -> str:
        digest = hashlib.sha256()
        for piece in self._pieces(value):
            data = piece.encode(errors="replace") if isinstance(piece, str) else piece
            digest.update(b"%d " % len(data))
            digest.update(data)
        return digest.hexdigest()[:32]

    def _pieces(self, value: Any) -> Iterator[str | bytes]:
        if isinstance(value, Path):
            yield self._of_path(value)
        elif value is None or isinstance(value, str | bytes | int | float):
            yield repr(value)
        elif isinstance(value, TableSource):
            yield from (
                value.table.cells.to_csv(index=False),
                value.needs.columns.model_dump_json(),
            )
        elif isinstance(value, pd.DataFrame | pd.Series):
            yield value.to_csv(index=False)
        elif isinstance(value, Mapping):
            yield from self._pieces([[str(key), one] for key, one in value.items()])
        elif isinstance(value, list | tuple | Dataset | DataLoader):
            yield "["
            for one in items_of(value):
                yield from self._pieces(one)
            yield "]"
        elif isinstance(value, Image) or hasattr(value, "__array__"):
            array = (
                to_numpy(value, "the data")
                if isinstance(value, torch.Tensor)
                else np.asarray(value)
            )
            yield f"{array.dtype}{array.shape}"
            yield repr(array.tolist()) if array.dtype.kind == "O" else array.tobytes()
        else:
            yield from self._pieces(_weights(value))

    def _of_path(self, path: Path) -> str:
        if path not in self._paths:
            # The name of a file does not matter, but its kind does, and those inside a folder.
            found = [] if path.is_dir() else [path.suffix.lower()]
            for name, file in files_of(path):
                with file.open("rb") as opened:
                    content = hashlib.file_digest(opened, "sha256").hexdigest()
                found += [name.partition("/")[2], content]
            self._paths[path] = self(found)
        return self._paths[path]


def _weights(net: Any) -> Any:
    if isinstance(net, Network):
        return net.net
    if is_model(net):
        with tempfile.TemporaryDirectory() as folder:
            net.save(file := Path(folder) / "model")
            return file.read_bytes()
    if isinstance(net, torch.nn.Module):
        return [one for one in net.state_dict().values() if isinstance(one, torch.Tensor)]
    if hasattr(net, "get_weights"):
        return net.get_weights()
    raise InputError(
        f"A later run could not recognise a {type(net).__name__}. Return arrays, tables, paths, or "
        "a PyTorch data set or loader as data, and a PyTorch, Keras or errorbar model as a net."
    )
