"""Turn examples into the tensors that a problem holds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import tee
from typing import Any, final

import numpy as np
import torch

from errorbar._arrays import Array, to_numpy
from errorbar._errors import InputError, count
from errorbar.data.encoder import Encoder
from errorbar.data.examples import Examples
from errorbar.data.folds import Rows, Split, Units, first_copies
from errorbar.data.images.defaults import FEWEST_TILES
from errorbar.data.images.maps import PixelTargets
from errorbar.data.images.rows import ImageRows, flipping
from errorbar.data.images.settings import Images, setting
from errorbar.data.images.survey import Survey
from errorbar.data.inputs import ColumnInputs
from errorbar.data.lazy import Data, Lazy
from errorbar.data.source import Source
from errorbar.data.sources.datasets import Redraw
from errorbar.data.sources.opening import parts_of
from errorbar.data.token_labels import in_places
from errorbar.data.tree_inputs import TreeInputs
from errorbar.model.fitting.backtests import Plan, plan_backtests
from errorbar.model.record import AnyInputs, AnyTargets
from errorbar.training.batches import take

_FEWEST_IMAGES = 5
_PERIODS = 40


@final
@dataclass(frozen=True)
class Encoding:
    inputs: AnyInputs
    targets: AnyTargets

    def __call__(self, x: Any, y: Array) -> tuple[Array, Array]:
        x = x[:, None] if isinstance(x, np.ndarray) and x.ndim == 1 else x
        return self.inputs.transform(x), self.answers(y, None)  # type: ignore[union-attr]

    def of_batch(self, x: Any, y: Any) -> tuple[Array, Array]:
        """Encode what a loader gives."""
        if not isinstance(inputs := self.inputs, TreeInputs):
            return self(to_numpy(x, "x"), to_numpy(y, "y"))
        rows = inputs.rows([x])
        labels = inputs.labels(y, rows) if inputs.tagging else None
        return inputs.transform(rows), self.answers(*labels or (to_numpy(y, "y"), None))

    def of_stream(self, source: Source) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        inputs: Encoder = self.inputs
        for part in parts_of(source, 256, labelled=True):
            y = self.answers(to_numpy(part.y, "y"), None)
            x = [inputs.encode(block, {}).x for block in inputs.split(inputs.read(part), len(y))]
            tensors = map(torch.from_numpy, x)
            yield from zip(tensors, torch.from_numpy(y).split([*map(len, x)]), strict=True)

    def answers(self, y: Array, known: Array | None) -> Array:
        """Encode targets. Those of tokens or nodes become maps of one row, given their places."""
        codes = self.targets.encode(y)  # type: ignore[call-arg]
        unknown = np.nan if codes.dtype.kind == "f" else -1
        return codes if known is None else in_places(codes, known, unknown)[:, None]


@final
@dataclass(frozen=True)
class Prepared:
    """The data of a `Problem`, which says what most of these are.

    Attributes:
        answers: Encoded targets as rows: all, or a sample of the pixels'.
        seen: What identifies each example.
        plans: The backtests that a table's units and times call for.
        image_of_row: For tiles, unless they are held out singly.
    """

    x: Data
    y: Data
    units: Units
    given: Split | None
    redraw: Any
    answers: Array
    seen: Array
    known: Rows | None = None
    image_of_row: Rows | None = None
    caveats: tuple[str, ...] = ()
    plans: Sequence[Plan] = ()


def prepare(
    examples: Examples,
    encoding: Encoding,
    device: torch.device,
    options: Images | None,
    backtest_seed: int | None,
) -> Prepared:
    """`backtest_seed` is None if there are to be no backtests."""
    if isinstance(examples.x, Survey):
        return _of_images(examples, examples.x, encoding.targets, device, options or Images())
    if examples.encoder is not None:
        return _of_packed(examples, examples.encoder, encoding, device)
    features, answers = encoding(examples.x, examples.y)
    x, y = (torch.from_numpy(array).to(device) for array in (features, answers))
    own = len(features) - examples.held_out
    units = Units.find(features[:own], answers[:own], group=examples.group, time=examples.time)
    redraw = None if examples.augmenting is None else Redraw(examples.augmenting, encoding.of_batch)
    units, plans = units.counting(first_copies(features[:own], answers[:own])), []
    inputs, plain = encoding.inputs, own == len(x) and redraw is None
    if backtest_seed is not None and isinstance(inputs, ColumnInputs) and plain:
        # Backtests see to later rows, so the other folds may lie anywhere in time.
        within = (
            units.periods(_PERIODS if examples.group is None else len(units))
            if units.ordered
            else units
        )
        plans = plan_backtests(examples, inputs, features, answers, within, backtest_seed)
        units = within if any(plan.known is None for plan in plans) else units
        for plan in plans:  # A row that is alone in its unit says nothing of known units.
            if plan.known is not None:
                units = units.counting(np.bincount(plan.blocks)[plan.blocks] > 1)
    seen = inputs.keys(examples.x, features) if isinstance(inputs, ColumnInputs) else features
    return Prepared(x, y, units, _given(own, len(x)), redraw, answers, seen, plans=plans)


def with_inexact_target(data: Prepared, examples: Examples, targets: Any) -> Prepared:
    """Put each target's error, in standard units, and its censoring beside it."""
    noise, side = (examples.per_row.get(k, np.zeros(len(data.y))) for k in ("noise", "censored"))
    y = data.y[:]
    y = torch.cat([y, y.new_tensor(np.column_stack([noise / targets.scales[0].scale, side]))], 1)

    def redraw(batches: Iterable[torch.Tensor]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        batches, rows = tee(batches)
        return ((x, y[own]) for (x, _), own in zip(data.redraw(batches), rows, strict=True))

    return replace(data, y=y, redraw=data.redraw and redraw)


def _given(own: int, rows: int) -> Split | None:
    return Split(np.arange(own), np.arange(own, rows)) if own < rows else None


def _of_packed(
    examples: Examples, inputs: TreeInputs, encoding: Encoding, device: torch.device
) -> Prepared:
    rows: Any = examples.x
    width, own, seen = (
        inputs.packing.width_for(rows),
        len(rows) - examples.held_out,
        inputs.keys(rows),
    )
    x = Lazy(lambda row: inputs.transform(rows[row : row + 1], width)[0], np.arange(len(rows)))
    answers, places = encoding.answers(examples.y, examples.known), examples.known
    y, labels = (
        torch.from_numpy(answers).to(device),
        answers[:own] if places is None else seen[:own],
    )
    units = Units.find(
        seen[:own], labels * (places is None), group=examples.group, time=examples.time
    )
    return Prepared(
        x.loaded(device),
        y,
        units.counting(first_copies(seen[:own], labels)),
        _given(own, len(rows)),
        examples.augmenting and Redraw(examples.augmenting, encoding.of_batch),
        answers if places is None else answers[:, 0][places],
        seen,
        None if places is None else places.sum(1),
    )


def _of_images(
    examples: Examples, survey: Survey, targets: Any, device: torch.device, options: Images
) -> Prepared:
    rows, own = ImageRows(survey, targets), len(survey) - examples.held_out
    dense, seen = isinstance(targets, PixelTargets), survey.hashes[:, None]
    if "rotate" in options.augment and len({*survey.inputs.shape[-2:]}) > 1:
        raise InputError(
            f"'rotate' needs a square, as in {setting('tile' if dense else 'size', 64)}."
        )
    if dense:
        answers = targets.encode_sample(examples.pixel_inputs, examples.y)
        y, labels = rows.y.loaded(device), np.zeros((own, 1))
    else:
        answers = targets.encode(examples.y)
        y, labels = torch.from_numpy(answers).to(device), answers[:own]
    x = rows.x.loaded(device)
    redraw: Any = rows.fresh if survey.changing else None
    if options.augment:
        rays = targets.task == "instances"
        redraw = flipping(redraw or partial(take, x, y), options.augment, rays=rays)
    units = Units.find(seen[:own], labels, group=examples.group, time=examples.time)
    if not dense:
        units = units.counting(first_copies(seen[:own], labels))
        return Prepared(x, y, units, _given(own, len(x)), redraw, answers, seen)

    images, known = rows.image_of_row, np.array([number for *_, number in rows.tiles])
    tiles, caveats = int((images < own).sum()), []
    of_row = np.unique(units.of_row[images[:tiles]], return_inverse=True)[1]
    units, singly = Units(of_row, ordered=units.ordered), False
    if tiles < FEWEST_TILES:
        raise InputError(
            f"An error bar needs at least {FEWEST_TILES} images or tiles with known pixels, but "
            f"got {tiles}. Add images, or make the tiles smaller, as in {setting('tile', 32)}."
        )
    if len(units) < _FEWEST_IMAGES and tiles == len(x) and examples.group is None:
        caveats.append(
            f"With only {count(len(units), 'image')}, tiles were held out instead. They are more "
            "alike than new images will be, so expect error bars that are too narrow on those."
        )
        units, singly = Units(np.arange(tiles)), True
    rest = known, None if singly else images, tuple(caveats)
    return Prepared(x, y, units, _given(tiles, len(x)), redraw, answers, seen, *rest)
