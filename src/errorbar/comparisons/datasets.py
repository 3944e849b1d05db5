"""A data set, opened once, of which each job takes some rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, final

import numpy as np
import pandas as pd

from errorbar._arrays import Array
from errorbar._errors import InputError, count, listing
from errorbar._progress import progress_bar
from errorbar.comparisons.candidates import Entry
from errorbar.data.examples import Examples, gather, joined, target_array, with_more
from errorbar.data.folds import Rows, Split, Units
from errorbar.data.images.sets import ImageSet, fingerprint
from errorbar.data.images.settings import Images
from errorbar.data.tables import Columns
from errorbar.data.tasks import PIXEL_TASKS, choose_task
from errorbar.heads.base import Head
from errorbar.jobs.content_hash import Hasher
from errorbar.jobs.user_code import Code
from errorbar.model.fitting.fields import with_coefficients
from errorbar.model.fitting.image_examples import ImageRequest, open_only
from errorbar.model.fitting.network_inputs import NetworkInputs, or_default
from errorbar.model.fitting.problem import settings, target_labels
from errorbar.nets.base import Architecture
from errorbar.nets.factory import resolve_net
from errorbar.nets.pretrained.hf_text import for_texts
from errorbar.nets.seeding import all_seeded


@final
@dataclass(frozen=True, eq=False)
class Dataset:
    """Examples in the user's units. Nothing has been learnt from them but how to read them.

    Attributes:
        examples: For images, their `x` is an `ImageSet`; for pixels, their `y` is None.
        images: None unless they are images.
        given: The splits, if the user chose them.
        fitting: The `bounds` and `calibrate` of `fit`, where they are not its defaults.
        tokenizer: The user's, for every network.
        fields: The targets are fields, whose basis each job learns from its own rows.
        fingerprint: Differs between any two sets that could give different results.
    """

    name: str
    examples: Any
    task: str
    columns: Columns
    images: Images | None
    units: Units
    given: tuple[Split, ...]
    fingerprint: str
    caveats: tuple[str, ...] = ()
    fitting: Mapping[str, Any] = field(default_factory=dict)
    tokenizer: Any = None
    fields: bool = False

    def __len__(self) -> int:
        return len(self.examples.x)

    @property
    def kind(self) -> str:
        """What is predicted, in the words of calibrators."""
        numbers = self.task in ("regression", "pixel_regression")
        return "pixel " * (self.task in PIXEL_TASKS or self.fields) + (
            "numbers" if numbers else "labels"
        )

    def part(self, rows: Rows) -> Any:
        whole = self.examples
        x = whole.x[rows] if isinstance(whole.x, np.ndarray) else whole.x.take(rows)
        others = {name: getattr(whole, name) for name in ("y", "group", "time", "texts")}
        return replace(whole, x=x, **{k: v[rows] for k, v in others.items() if v is not None})

    def portable(self) -> Self:
        images = self.examples.x
        if not isinstance(images, ImageSet) or images.changes:
            return self
        plain = list(images)
        coloured = plain
        if self.task == "segmentation" and images.load_colours:
            pairs = zip(plain, images.in_colour(), strict=True)
            coloured = [one._replace(map=other.map) for one, other in pairs]
        read = ImageSet(len(plain), plain.__getitem__, load_colours=coloured.__getitem__)
        return replace(self, examples=replace(self.examples, x=read))


def open_dataset(
    x: Any,
    y: Any = None,
    *,
    name: str = "data",
    net: Any = None,
    task: str | None = None,
    columns: Columns | Mapping[str, Any] | None = None,
    images: Images | Mapping[str, Any] | None = None,
    group: Any = None,
    time: Any = None,
    bounds: Any = None,
    calibrate: Any = True,
    test: Any = None,
    splits: Sequence[Any] | None = None,
    tokenizer: Any = None,
    progress: bool = True,
) -> Dataset:
    """Read and check what `fit` takes.

    Args:
        net: One of the networks, which helps to tell images, texts and other arrays apart.
        test: A fixed test set in the form of `x`, or a pair of that and its `y`.
        splits: For each split, the numbers of its test rows, counted from 0.
    """
    reading = settings(columns, Columns)
    options = None if images is None else settings(images, Images)
    if task == "instances":
        raise InputError("Comparisons cannot do instances. Fit each model, and call its evaluate.")
    if test is not None and splits is not None:
        raise InputError("Give a test set or splits, but not both.")
    maps: Any
    with all_seeded(0):  # A data set may draw random numbers.
        reader = NetworkInputs(resolve_net(net := or_default(net, x, y, task)), tokenizer)
        source = reader.open(x, y, reading, group, time)
        other = None if test is None else reader.open(test, None, reading, group, time)
        if other is not None and other.y is None and isinstance(y, str | list):
            other = replace(other, y=y)
        if other and any(key is not None and not isinstance(key, str) for key in (group, time)):
            raise InputError("With a test set, group and time must be names of columns.")
        request = ImageRequest(source, net, task, options, group, time, other)
        request, basis = with_coefficients(request, task == "field", bounds)
        source, other, task = request.source, request.held_out, request.task
        if isinstance(found := reader.packed(request), Examples):
            examples, own = _comparable(found), len(found.x) - found.held_out
            inputs, maps = examples.encoder.keys(examples.x), None
        elif found is None:
            examples, task, options = open_only(request := replace(request, held_out=None))
            own = len(examples.x)
            if other is not None:
                more = open_only(replace(request, source=other, task=task))[0]
                examples = joined(examples, more, examples.x + more.x)
            examples, inputs, maps = _read_images(examples, progress)
        else:
            keys = {"task": task, "group": group, "time": time}
            examples = gather(source, found, **keys)
            own = len(examples.x)
            examples = examples if other is None else with_more(examples, other, "test", **keys)
            inputs, maps = _as_numbers(examples.x), None
    if basis is not None:
        examples = replace(examples, y=basis.fields)
    elif task not in PIXEL_TASKS:
        task = choose_task(examples.y, target_labels(examples), task)
    assert task is not None

    size, y = len(inputs), examples.y
    maps = maps if basis is None else np.array([*map(fingerprint, y)], np.int64)
    targets = (
        maps[:, None] if y is None or basis else _as_numbers(pd.DataFrame(y.reshape(size, -1)))
    )
    if test is not None and all(np.array_equal(v[:own], v[own:]) for v in (inputs, targets)):
        raise InputError(
            "The test set is the training set. Give other examples, or leave it out. Two sheets of "
            "a workbook are written as book.xlsx:train and book.xlsx:test."
        )
    strata = (
        np.unique(targets, return_inverse=True)[1].ravel() if task == "classification" else None
    )
    units = Units.find(
        inputs, targets if strata is None else strata, group=examples.group, time=examples.time
    )
    tests = [np.arange(own, size)] if test is not None else _test_rows(splits, examples)
    described = [
        "field" if basis else task,
        reading.for_later_files(),
        options,
        examples.schema,
        examples.names,
    ]
    fitting = {"bounds": bounds} if bounds is not None else {}
    fitting |= {} if calibrate is True else {"calibrate": calibrate}
    content = [examples.x if options is None else inputs, maps if y is None else y]
    if examples.encoder is not None:
        content[0] = [examples.encoder, *examples.x] if examples.texts is None else examples.texts
    mark = Hasher()([described, fitting, content, units.of_row, units.ordered, tests])
    given = tuple(Split(np.delete(np.arange(size), rows), rows) for rows in tests)
    caveats = (
        *_caveats(examples),
        *_of_folds(examples, units),
        *([] if basis else _of_targets(y, task)),
    )
    examples = replace(examples, augmenting=None, unlabelled=0, ids={})
    rest = mark, caveats, fitting, tokenizer, basis is not None
    return Dataset(name, examples, task, reading, options, units, given, *rest)


def hints(nets: Sequence[Entry], head: Head | None) -> dict[str, Any]:
    """Return the `net` and `task` for `open_dataset`, as far as the candidates settle them."""
    values = [one.value.value if isinstance(one.value, Code) else one.value for one in nets]
    values = [*map(for_texts, values)]
    kinds = {_takes(one) for one in values}
    task = head.tasks[0] if head and len(head.tasks) == 1 else None
    return {"net": values[0] if len(kinds) == 1 else None, "task": task}


def _takes(net: Any) -> str:
    if not isinstance(net, Architecture):
        return "default" if net is None else "any"
    return "images" if net.takes_images else "any" if net.takes_texts else "rows"


def _comparable(examples: Examples) -> Any:
    if examples.known is not None:
        raise InputError(
            "Meshes and token labels cannot be compared. Fit each model, and evaluate it."
        )
    if examples.held_out and not (examples.group is None and examples.time is None):
        raise InputError("For texts, give a test set or else a group or a time, but not both.")
    return replace(examples, held_out=0)


def _read_images(examples: Any, show: bool) -> tuple[Any, Array, Any]:
    """Read each once, and return hashes of the images and of their maps."""
    hashes, maps, labels = [], [], []
    with progress_bar("Reading", len(examples.x), show=show) as report:
        for picture in examples.x:
            hashes.append(fingerprint(picture.pixels))
            maps.append(0 if picture.map is None else fingerprint(picture.map))
            labels.append(picture.label)
            report(len(hashes))
    if examples.y is None and picture.map is None:
        if any(label is None for label in labels):
            raise InputError("The images need targets: pass y, or a data set of pairs.")
        examples = replace(examples, y=target_array(np.stack(labels), len(labels))[0])
    return examples, np.array(hashes, dtype=np.int64)[:, None], np.array(maps, dtype=np.int64)


def _test_rows(splits: Sequence[Any] | None, examples: Examples) -> list[Rows]:
    if splits is None:
        return []
    if examples.unlabelled:
        raise InputError("Splits number the rows, so each row needs a target. Remove the others.")
    found, size = [np.asarray(rows) for rows in splits], len(examples.x)
    for rows in found or [np.empty(0)]:
        whole = rows.ndim == 1 and rows.dtype.kind in "iu" and 0 < len(rows) < size
        if not (whole and 0 <= rows.min() <= rows.max() < size and len({*rows}) == len(rows)):
            raise InputError(
                f"Each split must list some test rows, once each, by numbers from 0 to {size - 1}."
            )
    return [rows.astype(np.intp) for rows in found]


def _as_numbers(x: Any) -> Array:
    """Return numbers that are equal where the values are."""
    if isinstance(x, pd.DataFrame):
        return np.column_stack([pd.factorize(column)[0] for _, column in x.items()])
    return x


def _caveats(examples: Any) -> list[str]:
    found = [f"Left out {count(examples.unlabelled, 'row')} with no target."] * bool(
        examples.unlabelled
    )
    found += [note for note in examples.notes if note.startswith("Skipped the totals")]
    columns = () if examples.schema is None else examples.schema.columns
    if guessed := [column.name for column in columns if column.is_guessed_useless]:
        found.append(f"Left out {listing(guessed)} as IDs or free text.")
    if examples.augmenting is not None:
        found.append("The data set was read once, so training sees no further augmentations.")
    if isinstance(examples.x, ImageSet) and examples.x.changes:
        found.append(
            "The data set changes its images at random, so the test images are changed too. "
            "Give a plain one, and ask for augment in eb.Images."
        )
    return found


def _of_folds(examples: Any, units: Units) -> list[str]:
    if examples.group is None or examples.time is None:
        return []
    spans = pd.Series(pd.factorize(examples.time, sort=True)[0]).groupby(units.of_row)
    overlap = (spans.max().to_numpy()[:-1] > spans.min().to_numpy()[1:]).any()
    return [
        "The groups overlap in time and each is held out whole, so training sees rows later than "
        "some test rows. To score forecasts for the same groups, give only the time."
    ] * bool(overlap)


def _of_targets(y: Any, task: str) -> list[str]:
    if task != "regression" or np.ptp(std := y.reshape(len(y), -1).std(0)) <= 9 * std.min():
        return []
    return [
        "The targets' spreads differ more than tenfold. Scores are averaged in the targets' own "
        "units, so the widest decides all but the nll. Rescale them to weigh them alike."
    ]
