"""What every network that can be chosen by name has in common."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from torch import nn

from errorbar._errors import InputError, option
from errorbar._settings import Named, Registry
from errorbar.data.images.preprocessing import Preprocessing

NETS: Registry["Architecture"] = Registry("net")


class Architecture(Named):
    """Settings from which networks of any input and output width can be built.

    Attributes:
        takes_images: Inputs are `(example, band, height, width)`, not rows.
        takes_texts: Inputs are tokens, which go to its `backbone` as keywords.
        dense: Outputs are `(example, output, height, width)`, not `(example, output)`.
    """

    registry = NETS

    takes_images: ClassVar[bool] = False
    takes_texts: ClassVar[bool] = False
    dense: ClassVar[bool] = False

    @abstractmethod
    def build(self, inputs: int, outputs: int, continuous: Sequence[int] = ()) -> nn.Module:
        """Return a new network, drawn from torch's global generator.

        Args:
            inputs: The number of columns, or of an image's bands.
            continuous: The positions of the columns that take many values.
        """

    @property
    def multiple(self) -> int:
        """The number of which height and width must be multiples."""
        return 1

    @property
    def self_contained(self) -> bool:
        """Whether it can be built with no download and no file."""
        return True

    def preprocessing(self, bands: int) -> Preprocessing | None:
        """Return what the pretrained weights expect, if there are any."""
        return None

    def sized(self, height: int, width: int) -> Self:
        """Return the settings for images of this size."""
        return self

    def parts(self, net: nn.Module) -> dict[str, list[str]]:
        """Return the modules of `net` for which "backbone" and "decoder" stand."""
        return {part: [part] for part in ("backbone", "decoder") if part in net._modules}

    def for_pixels(self) -> "Architecture":
        """Return the form of this network that has outputs for every pixel."""
        if self.dense:
            return self
        raise InputError(
            f"The {self.name} network gives one output for each example, not for each pixel. "
            f"Use {option('net', 'unet')} or {option('net', 'smp:unet/resnet18')}."
        )

    def for_volumes(self) -> "Architecture":
        """Return the form of this network that has outputs for every voxel."""
        raise InputError(
            f"The {self.name} network takes flat images, not volumes. Use {option('net', 'unet')}, "
            "or a 3-D network of your own."
        )

    def saved(self) -> dict[str, Any]:
        """Return a JSON form that builds the same network with no download and no other file."""
        return self.spec()


def restore(saved: Mapping[str, Any]) -> Architecture:
    """Read what `saved` gave. A model file must not be able to send us to a server or a folder."""
    architecture = NETS.resolve(saved)
    if not architecture.self_contained:
        raise InputError(
            f"Its {architecture.name} network cannot be built from the file alone. If the file "
            "comes from a newer version of that library, update yours."
        )
    return architecture
