"""The flags of the commands that train."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, final

from cyclopts import Parameter

import errorbar as eb
from errorbar._errors import InputError
from errorbar.cli.common import Device, Reading, split_names

Task = Literal[
    "regression",
    "classification",
    "multilabel",
    "segmentation",
    "pixel_regression",
    "instances",
    "field",
]
_Names = Annotated[list[str] | None, Parameter(group="Choosing columns")]
Name = Annotated[str | None, Parameter(group="Choosing columns")]


@final
@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Targets:
    """Flags for what is predicted from what.

    Attributes:
        target: The column to predict. For several, repeat the flag or use commas.
        masks: A folder with a mask, or a map of numbers, for each image. Or an .npy file with a
            field for each row.
        task: Needed for instances, and when the target's values are ambiguous.
        bounds: The target's least and greatest value, as in 0 100 or 0 inf. By default, bounds
            and counts are recognised.
        drop: Columns to leave out.
        categorical: Columns whose numbers are codes.
        numeric: Columns to read as numbers, even if they look like IDs or dates.
        text: Columns of free text, which a frozen language model turns into numbers.
        encoder: That model, as a name on the Hugging Face hub or a folder.
        group: A column, such as a patient, whose rows are held out together. By default, such
            units are found automatically.
        time: A column of dates or numbers, by which later rows are told. By default, a date.
    """

    target: list[str] | None = None
    masks: Path | None = None
    task: Task | None = None
    bounds: Annotated[tuple[float, float] | None, Parameter(allow_leading_hyphen=True)] = None
    drop: _Names = None
    categorical: _Names = None
    numeric: _Names = None
    text: _Names = None
    encoder: Name = None
    group: Name = None
    time: Name = None

    def arguments(self, data: Path, reading: Reading) -> dict[str, Any]:
        """Return them as `fit` takes them."""
        if self.target and self.masks:
            raise InputError("Give --target or --masks, but not both.")
        kinds = {
            name: split_names(getattr(self, name) or [], data, reading)
            for name in ("target", "drop", "categorical", "numeric", "text")
        }
        targets = kinds.pop("target")
        return {
            "y": targets[0] if len(targets) == 1 else targets or self.masks,
            "columns": reading.columns(**kinds, encoder=self.encoder),
            **{name: getattr(self, name) for name in ("task", "group", "time", "bounds")},
        }


@final
@Parameter(name="*", group="Training")
@dataclass(frozen=True, kw_only=True)
class TrainingFlags:
    """Flags for the network and its training.

    Attributes:
        head: For numbers: student_t, normal, laplace, mixture, point, quantile, evidential,
            multivariate_normal or negative_binomial. By default, chosen for you.
        net: For tables: mlp, with settings as in 'mlp(steps=0)'. For images: cnn, unet, or a
            pretrained one as in timm:resnet18, smp:unet/resnet18 or hf:microsoft/resnet-50. For
            texts alone: hf:NAME. A folder can take the place of a timm or hf name.
        freeze: Train the last layer only.
        freeze_module: A part that is not trained, such as backbone. Can be repeated.
        epochs: The most passes over the rows. By default, chosen from their number.
        batch_size: Rows in each step.
        learning_rate: The peak rate of AdamW.
        optimiser: One of torch's in its place, as in "SGD(lr=0.1, momentum=0.9)".
        class_weights: Train on every class equally often. Probabilities stay those of the data.
        calibrate: Correct the method on held-out rows, and look for units, dates and bounds.
    """

    head: str | None = None
    net: str | None = None
    freeze: bool = False
    freeze_module: list[str] | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    optimiser: str | None = None
    class_weights: Literal["balanced"] | None = None
    calibrate: Annotated[bool, Parameter(negative="--no-calibrate")] = True
    device: Device = "auto"

    def arguments(self) -> dict[str, Any]:
        if self.freeze and self.freeze_module:
            raise InputError("Give --freeze or --freeze-module, but not both.")
        training = eb.Training(
            epochs=self.epochs,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            optimiser=self.optimiser,
            class_weights=self.class_weights,
            device=self.device,
            freeze=tuple(self.freeze_module or ()) or self.freeze,
        )
        return {
            "head": self.head,
            "net": self.net,
            "training": training,
            "calibrate": self.calibrate,
        }


@final
@Parameter(name="*", group="Reading images")
@dataclass(frozen=True, kw_only=True)
class ImageFlags:
    """Flags for images.

    Attributes:
        column: The column of the table that holds the file names.
        size: The side, or with two flags the height and width, to which images are resized.
        tile: For pixel targets, the same of the pieces that the network sees. Volumes take three.
        normalise: "each" stretches every image on its own, which removes its exposure.
        augment: Train on mirrored or turned copies too. Can be repeated.
        ignore: A value that marks a pixel's target as unknown. Can be repeated.
        instances: Whether the masks number objects, not classes. By default, guessed.
        channels: Which axis of an array in an .npz file holds the bands.
        dimensions: 3 if the pages of a TIFF are slices, and not bands. By default, guessed.
    """

    column: Annotated[str | None, Parameter(name="--image-column")] = None
    size: list[int] | None = None
    tile: list[int] | None = None
    normalise: Literal["bands", "each"] | None = None
    augment: list[Literal["flip", "vertical_flip", "rotate"]] | None = None
    ignore: Annotated[list[float] | None, Parameter(allow_leading_hyphen=True)] = None
    instances: Annotated[bool | None, Parameter(negative="--no-instances")] = None
    channels: Literal["first", "last"] | None = None
    dimensions: Literal[2, 3] | None = None

    def settings(self) -> Any:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return given | {k: given[k] * 2 for k in _SIDES if len(given.get(k, ())) == 1} or None


_SIDES = ("size", "tile")
NO_TARGETS, USUAL_TRAINING, NO_IMAGE_FLAGS = Targets(), TrainingFlags(), ImageFlags()
