"""The flags that the commands for monitors share."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, final

from cyclopts import Parameter

import errorbar as eb
from errorbar._errors import InputError
from errorbar.cli.common import DETECT, Device, Reading

Several = Parameter(consume_multiple=True)
InputColumn = Annotated[
    str | None,
    Parameter(
        name=("--image-column", "--text-column"),
        help="The column of a table that holds the file names or the texts.",
    ),
]
_OF_IMAGES = ("size", "mean", "std")


@final
@Parameter(name="*", group="Reading the network")
@dataclass(frozen=True, kw_only=True)
class NetFlags:
    """Flags for how a network is read.

    Attributes:
        head_layer: The last linear layer, by name or by index such as -1. For a model of a table,
            it makes that layer's input the features, in place of the encoded columns.
        size: The side, or the height and width, to which images are resized.
        mean: For each band, of values scaled to 0..1, unless the network states its own.
        std: Likewise.
        batch_size: How many examples run at once.
    """

    head_layer: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    size: Annotated[list[int] | None, Several] = None
    mean: Annotated[list[float] | None, Several] = None
    std: Annotated[list[float] | None, Several] = None
    batch_size: int | None = None

    def applied(self, names: Sequence[str | None]) -> "list[eb.ood.Network]":
        """The flags for images go to those networks that do not prepare their own."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        if self.head_layer is not None and self.head_layer.removeprefix("-").isdecimal():
            given["head_layer"] = int(self.head_layer)
        if self.size and len(self.size) == 1:
            given["size"] = self.size * 2
        images = {name: given.pop(name) for name in _OF_IMAGES if name in given}
        bare = [bool(re.search(r"^(timm|hf):|(?i:\.keras)$", name or "")) for name in names]
        if images and not any(bare):
            raise InputError(
                f"--{next(iter(images))} is for a timm, hf or .keras network. An errorbar model "
                "prepares its own inputs, and features need no preparing. Leave it out."
            )
        return [
            eb.ood.Network(name, images=images if images and takes else None, **given)
            for name, takes in zip(names, bare, strict=True)
        ]


@final
@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Fitting:
    """Flags for what a detector learns from.

    Attributes:
        target: The column of classes. Without any classes, the predicted ones are used.
        held_out: Normal examples that the network has not trained on, which set the threshold. Or
            the share of the data that does so. By default a fifth, if it is known to be new.
        drop: A column that is not a feature, if there is no --net. Can be repeated.
        seed: For which examples are held out.
    """

    target: str | None = None
    column: InputColumn = None
    held_out: str | None = None
    drop: list[str] | None = None
    network: NetFlags = NetFlags()
    reading: Reading = DETECT
    device: Device = "auto"
    seed: int = 0

    def arguments(self) -> dict[str, Any]:
        """Return all but `network` as the calls in `eb.files` take them."""
        given = {name: getattr(self, name) for name in ("target", "column", "device", "seed")}
        held = self.held_out and _share_or_path(self.held_out)
        return given | {"held_out": held, "columns": self.reading.columns(drop=self.drop)}


USUAL_FITTING = Fitting()


def _share_or_path(text: str) -> float | str:
    try:
        share = float(text)
    except ValueError:
        return text
    if Path(text).exists():
        return text
    if not 0 < share < 1:
        raise InputError(f"--held-out must be a path, or a share such as 0.2, but got {text}.")
    return share
