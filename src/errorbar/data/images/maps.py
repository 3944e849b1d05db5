"""Targets that have a value for each pixel: masks of classes, and maps of numbers."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, Self, final

import numpy as np
import scipy
from pydantic import Field

from errorbar import _limits
from errorbar._arrays import Array
from errorbar._errors import InputError, count, listing, option
from errorbar._settings import Settings
from errorbar.data.image_files import COLOUR
from errorbar.data.images.sets import Layout, Picture
from errorbar.data.images.settings import Images, setting
from errorbar.data.targets import ClassTarget, NumberTargets, Scale, fit_targets, is_rounded
from errorbar.data.tasks import task_of_rows
from errorbar.instances.star_maps import star_maps

UNKNOWN = -1
_VOID = 255
_MOST_PLAIN_CLASSES, _MOST_CLASSES = 20, 200
_LEAST_EXPLAINED = 0.8


class MapReading(Settings):
    """How the values in a target's file or array are understood.

    Attributes:
        coloured: Masks mark classes by colour, so a grey value is a colour too.
        dimensions: 3 for volumes, whose shapes have one more axis than is written here.
    """

    task: Literal["segmentation", "pixel_regression", "instances"]
    channels: int = 1
    layout: Layout = "flat"
    ignore: tuple[float, ...] = ()
    instances: bool = False
    coloured: bool = False
    dimensions: Literal[2, 3] = Field(default=2, exclude_if=lambda dimensions: dimensions == 2)

    def truth(self, values: Array, name: str) -> np.ma.MaskedArray:
        """Return `(height, width, channel)`, in which the unknown values are masked."""
        if values.shape[-1] != self.channels:
            raise InputError(
                f"The target of {name} has {count(values.shape[-1], 'channel')}, but it needs "
                f"{self.channels}. Give all the same, and for a mask one label for each pixel."
            )
        unknown = _marked(values, self.ignore) | (values != values)
        if self.task == "pixel_regression":
            if np.isinf(values[~unknown]).any():
                raise InputError(f"The target of {name} has infinite values. Mark them as NaN.")
            return np.ma.masked_array(values, unknown)
        unknown |= values < 0
        labels = np.where(unknown, 0, values)
        if labels.dtype.kind == "f" and (labels % 1).any():
            raise InputError(
                f"The mask of {name} holds fractions, not labels. Round it, or use "
                f"{option('task', 'pixel_regression')}."
            )
        labels = labels.astype(np.int64)
        if self.task == "instances":
            return np.ma.masked_array(_ids(labels), unknown)
        if self.coloured:
            labels = _as_colours(labels)
            unknown |= np.isin(labels, _as_colours(np.array(self.ignore)))
        return np.ma.masked_array(_objects(labels) if self.instances else labels, unknown)

    def arranged(self, values: Array) -> Array:
        """Put `(example, height, width, channel, ...)` into the layout of the user's targets."""
        channel = 1 + self.dimensions
        if self.layout == "flat":
            return values[(slice(None),) * channel + (0,)]
        if self.layout == "last":
            return values
        return values.transpose(0, channel, *range(1, channel), *range(channel + 1, values.ndim))

    @classmethod
    def of_masks(cls, values: Array, richest: Picture, options: Images) -> Self:
        """Guess what the user left unsaid, from all masks' values and the mask with the most."""
        assert richest.map is not None
        labels = values[values >= 0]
        coloured, instances = bool((labels >= COLOUR).any()), options.instances
        if instances is None:
            flat = len(richest.size) == 2  # A scan may well have a hundred organs.
            instances = flat and not coloured and _numbers_objects(richest.map[..., 0], labels)
        others, ignore = labels[labels != _VOID], options.ignore
        if ignore is None:  # With 0 alone, or with grey levels such as 128, it is a class.
            apart = len(others) > 1 and others.max() < min(4 * len(others), _VOID - 1)
            ignore = (_VOID,) if apart and _VOID in labels and not instances else ()
        if not instances and len(labels) > _MOST_CLASSES and options.instances is None:
            raise InputError(
                f"The masks hold {len(labels):,} different values, as that of {richest.name} does "
                "in part. If they were resized, do that again with nearest neighbours. If they "
                f"number objects, use {setting('instances', True)}; if all are classes, "
                f"{setting('instances', False)}."
            )
        found: Any = {
            "ignore": ignore,
            "dimensions": len(richest.size),
            "instances": instances,
            "coloured": coloured and not instances,
        }
        return cls(task="segmentation", layout=richest.layout, **found)

    @property
    def notes(self) -> list[str]:
        objects = (
            "The masks number objects. Class 1 is an object, and class 0 the background or the "
            "seam between two objects."
        )
        ignored = f"Pixels marked {' or '.join(f'{v:.10g}' for v in self.ignore)} are left out."
        return [objects] * self.instances + [ignored] * bool(self.ignore)


@final
class PixelTargets(MapReading):
    """Each pixel's target is encoded as a row's would be.

    Attributes:
        baseline: For each channel, a gain and an offset on the same band of the network's input.
            If there are any, `rows` stands for what they leave unexplained.
    """

    rows: Annotated[NumberTargets | ClassTarget, Field(discriminator="task")]
    baseline: tuple[tuple[float, float], ...] = ()

    @property
    def size(self) -> int:
        return self.rows.size

    @property
    def floor(self) -> tuple[float, ...]:
        return self.rows.floor

    def encode(self, values: Array, x: Array, name: str) -> Array:
        """Return class numbers `(height, width)`, or `(height, width, target)` in standard units.

        An unknown pixel is `UNKNOWN` or NaN. `x` is the network's input for the same pixels.
        """
        truth = self.truth(values, name)
        if self.task == "instances":
            maps = star_maps(truth.data[..., 0], self.size - 1)
            maps[np.ma.getmaskarray(truth)[..., 0]] = np.nan
            return maps
        if isinstance(self.rows, NumberTargets):
            rest = np.ma.filled(truth.astype(np.float64), np.nan) - self.expected(
                np.moveaxis(x, 0, -1)
            )
            return self.rows.encode(rest.reshape(-1, self.size)).reshape(rest.shape)
        classes, labels = np.array(self.rows.classes), truth.data[..., 0]
        codes, unknown = classes.searchsorted(labels), np.ma.getmaskarray(truth)[..., 0]
        if len(strange := labels[(classes.take(codes, mode="clip") != labels) & ~unknown]):
            raise InputError(
                f"The mask of {name} has the labels {listing(np.unique(strange))}, but the classes "
                f"are {listing(classes)}. Leave them out with {setting('ignore', int(strange[0]))}."
            )
        return np.where(unknown, UNKNOWN, codes).astype(np.int16)

    def encode_sample(self, x: Array, y: Array) -> Array:
        """Encode the targets of single pixels, given their inputs `(pixel, band)`."""
        if self.task == "instances":  # Rays need whole objects.
            return y
        return self.rows.encode(y - self.expected(x) if self.baseline else y)

    def expected(self, x: Array) -> Array:
        """Return the baseline for inputs whose bands come last."""
        if not self.baseline:
            return np.zeros(())
        gain, offset = np.array(self.baseline).T
        return gain * x + offset


def require_one_foreground(masks: Iterable[Picture]) -> None:
    """Refuse masks of 0 and 1 among masks of 0 and 255, whose foreground would count as unknown."""
    names: dict[tuple[int, ...], str] = {}
    for picture in masks:
        assert picture.map is not None
        values = tuple(np.unique(picture.map[picture.map >= 0]).tolist())
        if {1, _VOID} <= {*values}:
            return
        names.setdefault(values, picture.name)
    if {(0, 1), (0, _VOID)} <= names.keys():
        raise InputError(
            f"The mask of {names[0, 1]} holds 0 and 1, but that of {names[0, _VOID]} holds 0 and "
            f"255. If both mark the foreground, save all masks alike. If 255 marks unknown pixels, "
            f"say so with {setting('ignore', _VOID)}."
        )


def pixel_targets(reading: MapReading, x: Array, y: Array, *, counts: bool) -> PixelTargets:
    """Learn how to encode targets from those of some pixels, whose inputs are `x`."""
    names = [f"channel {index}" for index in range(reading.channels)]
    task = task_of_rows(reading.task)
    if (y == y[0]).all():
        raise InputError(
            f"Every known pixel has the target {y[0].tolist()}, so there is nothing to learn. "
            "Check that these are the right masks, and that their nodata value is not a class."
        )
    rows: Any = fit_targets(y, names, task, may_warp=False, counts=counts)
    if isinstance(rows, ClassTarget):
        fix = f"If the masks number objects, use {setting('instances', True)}."
        _limits.MASK_CLASSES.check(rows.size, "The set of masks", fix)
    targets = PixelTargets(**reading.model_dump(), rows=rows)
    if task != "regression" or counts or not (baseline := _fit_baseline(x, y)):
        return targets
    targets = targets.model_copy(update={"baseline": tuple(baseline)})
    rest: Any = fit_targets(y - targets.expected(x), names, task, may_warp=False)
    # What is left is no longer seen to be rounded, but it still is.
    floors = [
        old.floor * old.scale if is_rounded(column) else 0
        for old, column in zip(rows.scales, y.T, strict=True)
    ]
    scales = tuple(
        new.model_copy(update={"floor": min(max(floor / new.scale, new.floor), 0.5)})
        for new, floor in zip(rest.scales, floors, strict=True)
    )
    return targets.model_copy(update={"rows": rest.model_copy(update={"scales": scales})})


def star_targets(reading: MapReading, y: Array, size: int) -> PixelTargets:
    """Return targets of `size` maps, in their own units, given the ids `y` of some pixels."""
    if y.all() or not y.any():
        raise InputError(
            f"The masks mark {'every' if y.any() else 'no'} pixel as an object. Give the "
            "background 0, and each object a number of its own."
        )
    unchanged = Scale(warp=None, shift=0, scale=1, floor=1e-3)
    rows = NumberTargets(scales=(unchanged,) * size, flat=False)
    return PixelTargets(**reading.model_dump(), rows=rows)


def _fit_baseline(x: Array, y: Array) -> Sequence[tuple[float, float]]:
    """Return a line for each channel if the targets are much like the image, as in denoising.

    A network would spend its precision on copying the image. Both arrays are `(pixel, channel)`.
    """
    if x.shape != y.shape or not (x.std(0).all() and y.std(0).all()):
        return ()
    lines = np.array([np.polyfit(band, target, 1) for band, target in zip(x.T, y.T, strict=True)])
    unexplained = (y - lines[:, 0] * x - lines[:, 1]).var(0) / y.var(0)
    helps = (unexplained < 1 - _LEAST_EXPLAINED) & (unexplained > 1e-12)
    return [(gain, offset) for gain, offset in lines.tolist()] if helps.all() else ()


def _marked(values: Array, marks: Sequence[float]) -> Array:
    """Round the marks as the values were: in float32, -999.9 is another number."""
    with np.errstate(over="ignore"):
        return np.isin(values, np.array(marks, values.dtype if values.dtype.kind == "f" else float))


def _as_colours(labels: Array) -> Array:
    return np.where(labels < COLOUR, COLOUR + labels * 0x010101, labels)


def _ids(labels: Array) -> Array:
    """Number the parts of a mask that only marks the foreground. Black is the background."""
    labels = np.where(labels == COLOUR, 0, labels)
    return (
        labels if ((labels > 0) & (labels < labels.max())).any() else scipy.ndimage.label(labels)[0]
    )


def _objects(labels: Array) -> Array:
    """Mark the objects, but not where two touch, so that each stays a piece of its own."""
    labels = np.where(labels == COLOUR, 0, labels)  # Black is the background.
    near = (3,) * (labels.ndim - 1) + (1,)
    highest = scipy.ndimage.maximum_filter(labels, near)
    lowest = scipy.ndimage.minimum_filter(np.where(labels > 0, labels, labels.max()), near)
    return ((labels > 0) & (highest == lowest)).astype(np.int64)


def _numbers_objects(mask: Array, everywhere: Array) -> bool:
    """Whether a mask has many labels, with no gaps or in plenty, that each mark one blob."""
    found, codes = np.unique(np.where(mask > 0, mask, 0), return_inverse=True)
    counted = len(found) > 0.9 * found.max() or len(everywhere) > _MOST_CLASSES
    if len(found) <= _MOST_PLAIN_CLASSES or not counted:
        return False
    codes = codes.reshape(mask.shape)
    boxes = enumerate(scipy.ndimage.find_objects(codes), start=1)
    blobs = [scipy.ndimage.label(codes[box] == code, np.ones((3, 3)))[1] for code, box in boxes]
    return bool(np.mean(np.equal(blobs, 1)) > 0.8)
