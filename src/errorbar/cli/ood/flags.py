"""The flags that the commands for monitors share."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, final

from cyclopts import Parameter

import errorbar as eb
from errorbar._errors import InputError
from errorbar._files import refuse_overwriting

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

    def applied(self, nets: Sequence[Any]) -> "list[eb.ood.Network]":
        """The flags for images go to those networks that do not prepare their own."""
        from errorbar.files.monitor_inputs import is_model

        given = {name: value for name, value in asdict(self).items() if value is not None}
        if self.head_layer is not None and self.head_layer.removeprefix("-").isdecimal():
            given["head_layer"] = int(self.head_layer)
        if self.size and len(self.size) == 1:
            given["size"] = self.size * 2
        images = {name: given.pop(name) for name in _OF_IMAGES if name in given}
        bare = [not (net is None or isinstance(net, tuple) or is_model(net)) for net in nets]
        if images and not any(bare):
            raise InputError(
                f"--{next(iter(images))} is for a timm, hf or .keras network. An errorbar model "
                "prepares its own inputs, and features need no preparing. Leave it out."
            )
        return [
            eb.ood.Network(net, images=images if images and takes else None, **given)
            for net, takes in zip(nets, bare, strict=True)
        ]


AS_IT_IS = NetFlags()


def share_or_path(held_out: str | None) -> float | Path | None:
    if held_out is None:
        return None
    try:
        share = float(held_out)
    except ValueError:
        return Path(held_out)
    if Path(held_out).exists():
        return Path(held_out)
    if not 0 < share < 1:
        raise InputError(f"--held-out must be a path, or a share such as 0.2, but got {held_out}.")
    return share


def protect(out: Path, *inputs: object, name: str = "out") -> None:
    """Refuse to overwrite an input. Those that are no paths are passed over."""
    from errorbar.files.monitor_inputs import archive_of

    named = [archive_of(str(one)) for one in inputs if isinstance(one, str | Path)]
    refuse_overwriting(out, *named, name=name)
