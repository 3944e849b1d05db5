"""The user's say in how images are read."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, final

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from errorbar._errors import InputError, option
from errorbar._settings import Settings

Flip = Literal["flip", "vertical_flip", "rotate"]


def _several(value: Any) -> Any:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def _both_sides(value: Any) -> Any:
    return value if isinstance(value, Iterable) else (value, value)


_Side = Annotated[int, Field(ge=1, le=2**14)]
Size = Annotated[tuple[_Side, _Side], BeforeValidator(_both_sides)]
Tile = Annotated[tuple[_Side, ...], Field(min_length=2, max_length=3), BeforeValidator(_both_sides)]
Several = BeforeValidator(_several)


@final
class Images(Settings):
    """How images are read and prepared. What is left at None is chosen from the data.

    Args:
        column: The column of a table that holds the file names.
        channels: Which axis of an array holds the bands, if its shape is ambiguous.
        size: For one target an image: the height and width, or one side, to which all are resized.
        tile: For pixel targets: the height and width, or one side, of the pieces that the network
            sees, in training and in prediction. For volumes, three sides or one.
        normalise: "bands" standardises each band over the training images. "each" first stretches
            every image between its own 1st and 99.8th percentiles, which removes its exposure.
            A volume is standardised on its own instead, as is the default for segmenting MRI.
        mean, std: Your own, for each band, of values scaled to 0..1.
        augment: Train on randomly mirrored or turned copies. Targets are mirrored with them.
        ignore: The values that mark a target pixel as unknown. NaN and negative labels always do.
        instances: Whether masks number objects, not classes. The classes are then 0 for the
            background, and for the seam between objects that touch, and 1 for the objects.
        dimensions: 3 if the pages of a TIFF, or a third axis of an array, are slices and not bands.
    """

    column: str | None = None
    channels: Literal["first", "last"] | None = None
    size: Size | None = None
    tile: Tile | None = None
    normalise: Literal["bands", "each"] | None = None
    mean: Annotated[tuple[float, ...], Several] | None = None
    std: Annotated[tuple[PositiveFloat, ...], Several] | None = None
    augment: Annotated[tuple[Flip, ...], Several] = ()
    ignore: Annotated[tuple[float, ...], Several] | None = None
    instances: bool | None = None
    dimensions: Literal[2, 3] | None = Field(default=None, exclude_if=lambda n: n is None)

    @model_validator(mode="before")
    @classmethod
    def _none_is_unset(cls, values: Any) -> Any:
        return {name: value for name, value in values.items() if value is not None}

    @model_validator(mode="after")
    def _mean_with_std(self) -> Self:
        if len(self.mean or ()) != len(self.std or ()):
            raise InputError("mean and std need equally many values: one for each band.")
        return self

    def check(self, *, dense: bool) -> None:
        """Refuse the settings that would have no effect on this task."""
        idle = ("size",) if dense else ("tile", "ignore", "instances")
        if given := [name for name in idle if getattr(self, name) is not None]:
            advice = "Images are cut into tiles, not resized" if dense else "It is for masks"
            task = "pixel targets" if dense else "one target an image"
            raise InputError(f"{given[0]} has no use with {task}. {advice}, so leave it out.")


def setting(name: str, value: object) -> str:
    """Spell one field of `Images` as this user would type it."""
    return option(name, value, within="Images")
