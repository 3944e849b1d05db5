"""Features that were computed elsewhere: in an .npy file, an .npz file or a table."""

from pathlib import Path

from numpy.lib.npyio import NpzFile

from errorbar._arrays import Array
from errorbar._errors import InputError, argument, listing, warn
from errorbar.data.image_files import is_npz
from errorbar.data.image_files.raster import opened
from errorbar.data.tables import Columns, Schema, Table, infer_schema
from errorbar.experiments.ood_inputs.paths import archive_of


def read_head(path: Path) -> tuple[Array, Array | None] | None:
    """Return the last layer's weight and bias, if the archive has them."""
    if not is_npz(path):
        return None
    with opened(archive_of(str(path))) as file, NpzFile(file, allow_pickle=False) as arrays:
        return (arrays["weight"], arrays.get("bias")) if "weight" in arrays else None


def layout_of(table: Table, options: Columns, target: str | None) -> Schema:
    """Decide which columns are the features."""
    schema = infer_schema(table, options, exclude=[target] if target else [])[0]
    net, drop = argument("net"), argument("drop")
    if others := [c.name for c in schema.used if c.kind not in ("number", "boolean")]:
        raise InputError(
            f"With no {net}, features must be numbers, unlike {listing(others)}. Leave those out "
            f"with {drop}, name the labels with {argument('target')}, or give a model of this "
            f"table as {net}."
        )
    if not schema.used:
        raise InputError(f"{table.origin.name} has no column of features. Give {net} for images.")
    if guessed := [column.name for column in schema.columns if column.is_guessed_useless]:
        warn(f"Left out {listing(guessed)} as IDs or free text. Confirm that with {drop}.")
    return schema
