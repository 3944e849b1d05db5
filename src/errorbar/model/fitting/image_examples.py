"""From the user's images to examples: open them, settle the task and the network, and read them."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, final

import numpy as np

from errorbar._arrays import Array
from errorbar._errors import InputError, count, option, warn
from errorbar.data.examples import Examples, key_arrays, require_rows, target_array
from errorbar.data.image_files import COLOUR
from errorbar.data.images import defaults, opening
from errorbar.data.images.alignment import Alignment
from errorbar.data.images.inputs import ImageInputs
from errorbar.data.images.labels import open_table
from errorbar.data.images.maps import MapReading, require_one_foreground
from errorbar.data.images.rows import pixel_sample
from errorbar.data.images.sets import ImageSet, Picture, depth_of
from errorbar.data.images.settings import Images, setting
from errorbar.data.images.survey import Survey
from errorbar.data.source import Source
from errorbar.data.sources.files import FileSource
from errorbar.data.sources.tables import TableSource
from errorbar.data.tasks import DENSE_TASKS, MASK_TASKS, PIXEL_TASKS, TASKS
from errorbar.nets import CNN, UNet
from errorbar.nets.base import Architecture
from errorbar.nets.pretrained.timm_source import preprocessing_of

_PIXEL_TASK = {of_rows: task for task, of_rows in PIXEL_TASKS.items()}
_LEAST_TILE, _SMALL_TILE, _LARGE_TILE, _WRAPPED_TILE = 32, 64, 256, 512
_MOST_OVERLAP = 0.25


@final
@dataclass(frozen=True)
class ImageRequest:
    """The arguments of `fit` or `wrap` that bear on images.

    Attributes:
        net: None if the user left the choice to us.
    """

    source: Source
    net: Any
    task: str | None
    options: Images | None
    group: Any = None
    time: Any = None
    held_out: Source | None = None
    wrapping: bool = False
    progress: bool = True

    @property
    def is_for_images(self) -> bool:
        built_for_them = isinstance(self.net, Architecture) and self.net.takes_images
        if built_for_them or self.options is not None:
            return True
        if isinstance(self.net, Architecture) and not isinstance(self.source, FileSource):
            return False
        expected = self.task in DENSE_TASKS
        return opening.holds_images(self.source, expected=expected, bytes_too=self.net is None)


def gather_images(request: ImageRequest) -> tuple[Examples, Any]:
    """Return the examples, whose `x` is a `Survey`, and the network for them."""
    return survey_images(request, *_open(request, request.options or Images()))


def open_only(request: ImageRequest) -> tuple[Any, Any, Images]:
    """Return unread examples, their task, and the options with which to survey any part of them."""
    options = request.options or Images()
    settled = options.model_copy(update={"channels": _channels(request, options)})
    return *_open(request, options), settled


def survey_images(request: ImageRequest, found: Any, task: Any) -> tuple[Examples, Any]:
    options = request.options or Images()
    dense, images = task in DENSE_TASKS, found.x
    options.check(dense=dense)
    if not dense:
        require_rows(len(images))
    labels, held_out = found.y, 0
    overlap = getattr(request.source, "overlap", 0)
    if overlap > _MOST_OVERLAP and request.held_out is None and request.group is None:
        warn(
            f"{overlap:.0%} of the loader's patches overlap others, so those that are held out are "
            "not new, and error bars will be too narrow. Give a loader of another region as "
            "held_out=, or sample a grid with no overlap."
        )
    if request.held_out is not None:
        other = replace(request, source=request.held_out, group=None, time=None)
        alike = options.model_copy(update={"dimensions": len(images[0].size)}) if dense else options
        more = _examples(other, alike, masks=task in MASK_TASKS)
        images, held_out = images + more.x, len(more.x)
        labels = None if labels is None or more.y is None else np.concatenate([labels, more.y])

    sample, source = defaults.sample_of(images), _network(request.net, dense=dense)
    if alignment := Alignment.of(sample):
        align = partial(_aligned, alignment)
        sample, images = [*map(align, sample)], images.changed(align)
    if (volumes := len(sample[0].size) > 2) and task not in PIXEL_TASKS:
        raise InputError(
            f"{sample[0].name} is a volume, which needs a class or a number for each voxel. For "
            "other targets, pass arrays of shape (n, band, depth, height, width) and your own net."
        )
    if volumes and isinstance(source, Architecture):
        source = source.for_volumes()
    inputs = _inputs(request, options, sample, source, labels, task)
    names = next((picture.bands for picture in sample if picture.bands), ())
    own = {"column": found.column, "alignment": alignment, "bands": names}
    inputs = inputs.model_copy(update=own)
    if isinstance(source, Architecture) and not volumes:
        source = source.sized(*inputs.shape[1:])
    survey = _survey(images, inputs, masks=task in MASK_TASKS, show=request.progress)
    examples = replace(found, x=survey, held_out=held_out, notes=[*found.notes, _describe(survey)])
    if request.wrapping and not (inputs.raw or options.mean):
        note = "They are prepared as the network's pretrained_cfg says. images= overrides that."
        examples = replace(examples, notes=[*examples.notes, note])
    if dense:
        return _with_pixels(examples, survey, task, options), source
    if labels is None:
        if any(label is None for label in survey.labels):
            raise InputError("fit needs targets: pass y, or a data set of (image, target) pairs.")
        labels = target_array(np.stack(survey.labels), len(survey))[0]
    return replace(examples, y=labels), source


def _aligned(alignment: Alignment, picture: Picture) -> Picture:
    return alignment(picture)._replace(original=None)


def _survey(images: ImageSet, inputs: ImageInputs, *, masks: bool, show: bool) -> Survey:
    survey = Survey.of(images, inputs, masks=masks, show=show)
    if masks and survey.values.min() < COLOUR <= survey.values.max():
        del survey  # Beside colours, a palette's indices mean nothing.
        return Survey.of(images.in_colour(), inputs, masks=masks, show=show)
    return survey


def _open(request: ImageRequest, options: Images) -> tuple[Any, Any]:
    """Return examples whose `x` is an `ImageSet` and whose `y` may be None, and the task."""
    task = request.task
    if task is not None and task not in TASKS:
        task = None  # It is refused later, along with a suggestion.
    masks = task in (*MASK_TASKS, "classification")
    found = _examples(request, options, masks=masks)
    if found.x[0].map is None:
        if task in DENSE_TASKS:
            raise InputError(
                f"{task} needs a target for each pixel. Give a folder of them, as in "
                f"{option('y', 'masks/', flag='masks')}, or an array of shape (n, height, width)."
            )
        return found, task
    if task == "instances" and request.wrapping:
        raise InputError("wrap cannot do instances. Give your network's maps to eb.instances.")
    if task == "multilabel":
        raise InputError("A pixel takes one class, or numbers. Fit a model for each label.")
    task = _PIXEL_TASK.get(task or "", task) or _guess_task(found.x)
    return found if masks or task != "segmentation" else _examples(
        request, options, masks=True
    ), task


def _examples(request: ImageRequest, options: Images, *, masks: bool) -> Any:
    if isinstance(source := request.source, TableSource):
        keys = {"task": request.task, "group": request.group, "time": request.time}
        return open_table(
            source, options.column, masks=masks, dimensions=options.dimensions, **keys
        )
    if any(isinstance(key, str) for key in (request.group, request.time, options.column)):
        raise InputError("Column names need a table of file names, but x is not one.")
    opened = opening.open_images(
        source,
        _channels(request, options),
        masks=masks,
        labelled=True,
        dimensions=options.dimensions,
    )
    size = len(opened.images)
    if not size:
        raise InputError("x holds no images.")
    labels, names = (None, None) if opened.labels is None else target_array(opened.labels, size)
    group, time = key_arrays(source, request.group, request.time, size)
    return Examples(opened.images, labels, names, group, time)  # type: ignore[arg-type]


def _channels(request: ImageRequest, options: Images) -> Any:
    """The user's own network gets its floats as they are, unless their masks say otherwise."""
    own = request.net is not None and not isinstance(request.net, Architecture)
    if options.channels or not own or request.options is not None or request.task in DENSE_TASKS:
        return options.channels
    image, target = opening.first_example(request.source)
    unprepared = str(getattr(image, "dtype", "")).endswith(("uint8", "uint16"))
    return None if np.ndim(target) > 1 or (unprepared and not request.wrapping) else "first"


def _guess_task(images: ImageSet) -> str:
    maps = [picture.map for picture in islice(images, 16) if picture.map is not None]
    values = np.unique(np.concatenate([np.unique(one[one == one]) for one in maps]))
    if (values % 1).any():
        return "pixel_regression"
    if len(values) <= 2:
        return "segmentation"
    raise InputError(
        f"The pixels' targets are whole numbers, from {values[0]:g} to {values[-1]:g}, which could "
        f"be classes or amounts. Say which, with {option('task', 'segmentation')} or "
        f"{option('task', 'pixel_regression')}."
    )


def _network(net: Any, *, dense: bool) -> Any:
    if net is None:
        return UNet() if dense else CNN()
    if not isinstance(net, Architecture):
        return net
    if not net.takes_images or (net.dense and not dense):
        what = "gives outputs for each pixel" if net.dense else "takes rows of numbers"
        raise InputError(f"The {net.name} network {what}. Leave net out, or name another.")
    return net.for_pixels() if dense else net


def _inputs(
    request: ImageRequest,
    options: Images,
    sample: list[Picture],
    source: Any,
    labels: Array | None,
    task: str | None,
) -> ImageInputs:
    dense = task in DENSE_TASKS
    ours, decoded = isinstance(source, Architecture), sample[0].decoded
    # Bytes are as unprepared as the file that they came from, unless a network was trained on them.
    decoded |= depth_of(sample[0].pixels) > 1 and not request.wrapping
    expected = source.preprocessing(defaults.bands_of(sample)) if ours else None
    raw = not (ours or decoded or options.normalise or options.mean)
    stated = request.wrapping and decoded and not (dense or options.mean or options.normalise)
    if stated:
        expected = preprocessing_of(source, defaults.bands_of(sample))
    if request.wrapping and not (raw or options.mean or expected):
        raise InputError(
            "A trained network needs images prepared as they were in its training. Pass arrays or "
            f"a data set that does so, or say how, as in {setting('mean', 0.0)[:-1]}, std=1.0)."
        )
    if dense:
        usual = _SMALL_TILE if isinstance(source, UNet) else _LARGE_TILE
        objects = defaults.tile_for_objects(sample, options) if request.task == "instances" else 0
        usual = _WRAPPED_TILE if request.wrapping else max(usual, objects)
        least = max(_LEAST_TILE, objects) if ours else np.inf  # Another may take only one size.
        # Few networks take every size, but nearly all take multiples of 32, and their own.
        alike = len({picture.pixels.shape for picture in sample}) == 1
        multiple = source.multiple if ours else 1 if alike or options.tile else 32
        shape = defaults.choose_tile(sample, options, usual=usual, multiple=multiple, least=least)
    else:
        named = labels is not None and labels.dtype.kind not in "biuf"
        crop = request.task == "classification" or (request.task is None and named)
        crop |= stated and request.task is None and getattr(source, "num_classes", 1) > 1
        shape = defaults.choose_size(sample, options, expected, raw=raw, crop=crop)
    inputs = ImageInputs(**shape, raw=raw, channels=_channels(request, options), in_units=True)
    if (
        inputs.dimensions == 3
        and task == "segmentation"
        and not (raw or options.normalise or options.mean)
    ):
        inputs = inputs.model_copy(update={"each": defaults.lack_a_unit(sample)})
    return inputs if raw else defaults.choose_scaling(inputs, sample, options, expected)


def _describe(survey: Survey) -> str:
    (bands, *sides), alignment = survey.inputs.shape, survey.inputs.alignment
    images, pixels = ("images", "pixels") if len(sides) == 2 else ("volumes", "voxels")
    verbs = {"exact": "of", "resize": "resized to", "crop": "resized and cropped to"}
    how = verbs.get(survey.inputs.fitting, "cut into tiles of")
    each = (
        f", each {'stretched' if len(sides) == 2 else 'standardised'} on its own"
        * survey.inputs.each
    )
    return (
        f"The {images} have {count(bands, 'band')}{each}, and are {how} "
        f"{' by '.join(map(str, sides))} {pixels}." + f" {alignment}" * bool(alignment)
    )


def _with_pixels(examples: Examples, survey: Survey, task: Any, options: Images) -> Examples:
    """Let a sample of the pixels' targets stand in for all, as the rows of a table."""
    first: Any = survey.store[0]
    if task == "segmentation":
        if options.ignore is None and survey.values.tolist() == [0, 1, 255]:
            require_one_foreground(survey.store[index] for index in range(len(survey)))
        reading = MapReading.of_masks(survey.values, survey.store[survey.richest], options)
    else:
        shape = {
            "channels": first.map.shape[-1],
            "layout": first.layout,
            "dimensions": len(first.size),
        }
        reading = MapReading(task=task, ignore=options.ignore or (), **shape)
    x, y = pixel_sample(survey, reading)
    if task == "segmentation":  # A rare class may be missing from the sample.
        every = reading.truth(survey.values[:, None, None], "a mask").compressed()
        y = np.concatenate([y[:, 0], *[every] * (not reading.instances)])
    notes = [*examples.notes, *reading.notes]
    return replace(examples, y=y, names=None, notes=notes, reading=reading, pixel_inputs=x)
