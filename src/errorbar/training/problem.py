"""Everything that a method needs to know, with nothing left of the user's formats."""

import math
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self, final

import numpy as np
import torch
from torch import Tensor, nn

from errorbar._arrays import Array
from errorbar._errors import InputError, count
from errorbar.data.folds import Rows, Split, Units, in_proportion
from errorbar.data.lazy import Data, subset
from errorbar.data.packing import USED
from errorbar.heads.base import HEADS, Head
from errorbar.nets.factory import Factory
from errorbar.nets.pretrained.tuning import FEWEST_TO_TUNE, Tuning
from errorbar.nets.seeding import seeded, substream
from errorbar.nets.stack import Stack
from errorbar.nets.trial import trial_output
from errorbar.training.members import Members, State
from errorbar.training.pixels import affordable, has_pixels, pixels_in, sites_of
from errorbar.training.settings import Schedule, Training

Redraw = Callable[[Iterable[Tensor]], Iterator[tuple[Tensor, Tensor]]]

_RATE_FOR_TRAINED = 1e-3  # A higher one would undo what the network has learnt.


@final
@dataclass(frozen=True)
class Blueprint:
    """How to make untrained members.

    Attributes:
        size: The number of targets or classes.
        floor: The smallest scale of each numeric target, in standard units.
        example: A few inputs, on the device that is to be used.
        frozen: The parameters that are not to be trained.
        adapt: The method's change to each network.
        checks_width: False if the method replaces the last layer, whose width is then no matter.
        needs_raw: False if the outputs are in the targets' own units, and so may be bounded.
        start: The head's constants that depend on the targets.
        dense: Each pixel of an input has outputs of its own.
        edges: Shape `(2, target)`, if targets have bounds: where those lie in standard units.
        tuning: What trains of a large language model, if more than its last layer does.
    """

    factory: Factory
    head: Head
    size: int
    floor: tuple[float, ...]
    example: Tensor
    frozen: Collection[str] = ()
    adapt: Callable[[nn.Module, Tensor], nn.Module] | None = None
    checks_width: bool = True
    needs_raw: bool = True
    start: State = field(default_factory=dict)
    dense: bool = False
    edges: Array | None = None
    tuning: Tuning | None = None

    def members(self, number: int) -> Members:
        """Draw new members from torch's global generator."""
        return self.of(self.factory.make(number, partial(freeze, names=self.frozen)))

    def of(self, nets: list[nn.Module]) -> Members:
        """Check and adapt networks that we own, and make them members."""
        x = self.example
        nets = [net.to(x.device) for net in nets]
        for net in nets:  # The first pass also gives lazy layers their weights.
            self._check(net, x)
        if self.adapt is not None:
            nets = [self.adapt(net, x).to(x.device) for net in nets]
        start = {**self.head.constants(torch.tensor(self.floor)), **self.start}
        if self.edges is not None and self.head.censors:
            start["edges"] = torch.from_numpy(self.edges)
        constants = {
            k: torch.stack([v.detach().to(x.device)] * len(nets)) for k, v in start.items()
        }
        return Members(Stack.of(nets, x), self.head, constants)

    def _check(self, net: nn.Module, x: Tensor) -> None:
        shape, needed = tuple(trial_output(net, x, raw=self.needs_raw).shape), self.factory.outputs
        if self.dense and shape[2:] != sites_of(x):
            raise InputError(
                f"For pixel targets, net must give shape {(len(x), needed, *x.shape[2:])} for "
                f"inputs of shape {tuple(x.shape)}, but gave {shape}. Pad its convolutions, so "
                "that it keeps the size, or divides it by a whole number."
            )
        if self.checks_width and shape[: 2 if self.dense else None] != (len(x), needed):
            each = "example" if not self.dense else "pixel" if x.ndim > 2 else "token"
            by_node = not self.dense and len(shape) == 3 and shape[:2] == x.shape[:2]
            raise InputError(
                f"The {self.head.name} head needs {count(needed, 'output')} for each {each}, but "
                f"net gave shape {shape} for {count(len(x), 'example')}. "
                f"Give it {count(needed, 'output')}{self._other_heads(shape[1])}."
                + " For outputs at each node of a mesh, say task='mesh'."
                * by_node
            )

    def _other_heads(self, outputs: int) -> str:
        names = []
        for name, cls in sorted(HEADS.classes.items()):
            with suppress(InputError):
                if cls.tasks == self.head.tasks and cls().outputs(self.size) == outputs:
                    names += [f"head={name!r}"] * (name != self.head.name)
        return f", or use {' or '.join(names)}" if names else ""


def freeze(net: nn.Module, names: Collection[str]) -> None:
    for name, parameter in net.named_parameters():
        parameter.requires_grad = name not in names


@final
@dataclass(frozen=True)
class Problem:
    """Encoded examples, the members to fit to them, and how.

    Attributes:
        x: Inputs, ready for the network.
        y: Targets in standard units `(example, target)`, or class numbers `(example,)`. For pixels
            an example is a tile, and the axes of its sites follow the first. An inexact
            target has three columns, as `Head.censors` says.
        units: Which rows must stay together when some are held out. Rows that the user held out
            come after them.
        given: The rows to train on and to hold out, if they are not ours to choose.
        trained: The user's networks, if they are to be used as they are.
        redraw: Reads training batches anew, if the inputs are augmented.
        known: For pixels, how many of each tile's are known.
        start, order: Other numbers than 0 change only the first weights, or only the order of the
            batches and the random numbers of each step.
        calibrate: Whether held-out rows are to correct the draws.
        backtests: Splits for more networks, which show how errors grow on new units and later
            rows. A method may train them along with its own.
        streamed: If the training rows are a sample of a stream, how many that has.
        again: Reads all of that stream, unless it could be read only once.
        weights: How much each row counts, if not all alike. Rows are then drawn in proportion.
        class_weights: How much more often each class is drawn, in stages of plain training.
    """

    x: Data
    y: Data
    units: Units
    blueprint: Blueprint
    training: Training
    seed: int
    given: Split | None = None
    trained: Members | None = None
    redraw: Redraw | None = None
    known: Rows | None = None
    start: int = 0
    order: int = 0
    calibrate: bool = False
    backtests: tuple[Split, ...] = ()
    streamed: int = 0
    again: Callable[[], Iterator[tuple[Tensor, Tensor]]] | None = None
    weights: Array | None = None
    class_weights: Array | None = None

    @property
    def head(self) -> Head:
        return self.blueprint.head

    @property
    def device(self) -> torch.device:
        return self.blueprint.example.device

    @property
    def task(self) -> str:
        """The task of one row, or of one pixel."""
        if self.blueprint.floor:
            return "regression"
        return "multilabel" if self.y.ndim == 2 else "classification"

    @property
    def dense(self) -> bool:
        return has_pixels(self.y)

    @cached_property
    def noisy(self) -> bool:
        """Whether the targets have known errors."""
        inexact = self.y.shape[1:] == (3,) and len(self.blueprint.floor) == 1
        return inexact and bool(self.y[:][:, 1].any())

    @property
    def set_aside(self) -> Rows:
        """The rows that the user held out, which no network may train on."""
        return np.arange(len(self.units.of_row), len(self.x))

    def drawn(self, rows: Rows) -> Rows:
        """Return as many positions among `rows`, in proportion to any weights."""
        if self.weights is None:
            return np.arange(len(rows))
        return in_proportion(self.weights[rows], np.random.default_rng(self.seed))

    def splits(self, number: int, folds: int = 10) -> list[Split]:
        """Return so many splits into training and held-out rows, one for each member."""
        if self.given is not None:
            return [self.given] * number
        return self.units.splits(number, folds, np.random.default_rng(self.seed))

    @cached_property
    def split(self) -> Split:
        """The split of a method that needs just one."""
        return self.splits(1)[0]

    @property
    def rows(self) -> int:
        """How many rows that split trains on."""
        return len(self.split.train)

    @property
    def observations(self) -> int:
        """How many rows or known pixels that split trains on."""
        return self.rows if self.known is None else int(self.known[self.split.train].sum())

    @property
    def holds_out(self) -> bool:
        """False if a trained network came with no rows that are new to it."""
        return self.split.held_out is not self.split.train

    def schedule(self, *, rows: int, weights: int) -> Schedule:
        plan, blueprint = self._schedule(rows, weights), self.blueprint
        if blueprint.factory.untrained is None or blueprint.frozen or self.training.learning_rate:
            return plan
        return replace(plan, peak_rate=min(plan.peak_rate, _RATE_FOR_TRAINED))

    def _schedule(self, rows: int, weights: int) -> Schedule:
        # A stage that trains only what follows the language model has few weights.
        if self.blueprint.tuning and weights > FEWEST_TO_TUNE:
            whole = self.blueprint.tuning == "whole"
            return Schedule.for_tuning(self.training, rows=rows, weights=weights, whole=whole)
        if self.x.ndim < 4 and not self.dense:
            return Schedule.choose(self.training, rows=rows, weights=weights)
        pixels = pixels_in(self.y) if self.dense else math.prod(self.x.shape[2:])
        return Schedule.for_images(
            self.training,
            rows=rows,
            weights=weights,
            pixels=pixels,
            dense=self.dense,
            fewest=4 if self.x.ndim < 5 else 2,
        )

    def all_training_data(self) -> tuple[Data, Data]:
        """Return the training rows, which stay unread if they are too many for memory."""
        rows = self.split.train[self.drawn(self.split.train)]
        if self.blueprint.factory.packed is not None and isinstance(self.x, Tensor):
            # Neighbours of one shape run together.
            rows = rows[self.x[rows, USED].argsort(stable=True).cpu().numpy()]
        return subset(self.x, rows), subset(self.y, rows)

    def training_data(self, most: int) -> tuple[Tensor, Tensor]:
        """Return inputs and targets of at most `most` training rows, and fewer of images."""
        return self._data(self.split.train, most)

    def held_out_data(self, most: int = 2048) -> tuple[Tensor, Tensor]:
        """Return inputs and targets of at most `most` held-out rows."""
        return self._data(self.split.held_out, most)

    def untrained(self, number: int = 1) -> Members:
        with seeded(self._varied(self.start, "start"), self.device):
            return self.blueprint.members(number)

    @cached_property
    def blank(self) -> Members:
        """A network whose layers can be looked at, and requests refused, before any training."""
        return self.trained or self.untrained()

    def reseeded(self, index: int) -> Self:
        """Return the problem with other random numbers, but the same split."""
        return replace(self, seed=substream(self.seed, index), given=self.split)

    def trained_with(self, **settings: object) -> Self:
        return replace(self, training=self.training.model_copy(update=settings))

    @property
    def order_seed(self) -> int:
        return self._varied(self.order, "order")

    def _varied(self, number: int, what: str) -> int:
        index = zlib.crc32(f"{what} {number}".encode())
        return substream(self.seed, index) if number else self.seed

    def _data(self, rows: Rows, most: int) -> tuple[Tensor, Tensor]:
        rows = rows[self.drawn(rows)]
        if len(rows) > (most := affordable(most, self.x, self.y)):
            rows = np.random.default_rng(self.seed).choice(rows, most, replace=False)
        index = torch.from_numpy(rows)
        return self.x[index].to(self.device), self.y[index].to(self.device)
