"""From paths to what `eb.ood` takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, final

from errorbar._errors import InputError, argument
from errorbar.data.image_files import is_npz
from errorbar.data.image_files.npz import read_npy, read_npz
from errorbar.data.inputs import matrix_of
from errorbar.data.source import Needs
from errorbar.data.sources.opening import is_table_path
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import (
    Columns,
    Schema,
    Table,
    read_column,
    warn_of_skipped_rows,
)
from errorbar.experiments.ood_inputs import features
from errorbar.experiments.ood_inputs.nets import is_model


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
        layout: The columns of such features. The first table decides them.
    """

    nets: Sequence[Any]
    options: Columns
    column: str | None = None
    layout: Schema | None = None

    def __post_init__(self) -> None:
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
        needs = Needs(foreign=True, columns=self.options, column=self.column)
        source: Any = TableSource(path, target, needs)
        if by_model := all(map(is_model, self.nets)) and self.column is None:
            source = _predictor(self.nets[0]).open(source)
        warn_of_skipped_rows(table := source.table)
        source = TableSource(table, target, needs)
        x: Any
        if by_model:
            x = TableSource(table, None, needs)
            return Data(x if target is None else (x, target), table)
        if self.nets[0] is not None:
            return Data(source.inputs(labelled=target is not None)[:2], table)
        self.layout = self.layout or features.layout_of(table, self.options, target)
        x = matrix_of(source, self.layout)
        if target is not None:
            x = x, read_column(table, target, self.options, role="target")[1]
        return Data(x, table)


def _predictor(model: Any) -> Any:
    from errorbar.model.model import predictor_of

    return predictor_of(model)


def require_present(*paths: object) -> None:
    """Refuse a missing file or folder. An archive, which may name a split, checks itself."""
    for path in paths:
        if isinstance(path, Path) and not (is_npz(path) or path.expanduser().exists()):
            raise InputError(f"There is no file or folder {path}.")
