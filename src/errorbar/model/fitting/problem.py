"""From the user's data and choices to the problem that a method solves."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any, Self, final

import numpy as np
import pandas as pd
import torch
from torch import nn

from errorbar._arrays import Array
from errorbar._errors import InputError, argument, listing
from errorbar.data.examples import FEWEST_TO_SPLIT, Examples, require_rows
from errorbar.data.folds import Rows, first_copies
from errorbar.data.images.maps import pixel_targets, star_targets
from errorbar.data.images.settings import Images
from errorbar.data.images.survey import Survey
from errorbar.data.inputs import ColumnInputs, RawInputs
from errorbar.data.lazy import Data
from errorbar.data.output import Output
from errorbar.data.target_range import Bounds, read_bounds
from errorbar.data.targets import fit_targets, piles_up
from errorbar.data.tasks import choose_task, task_of_rows
from errorbar.data.tree_inputs import TreeInputs
from errorbar.heads import Mixture, Normal, StudentT
from errorbar.heads.base import HEADS, Head
from errorbar.inference.method import METHODS, Method
from errorbar.metrics.sample import overlap_of
from errorbar.model.fingerprints import Fingerprints, input_hashes
from errorbar.model.fitting.class_weights import class_weights_of
from errorbar.model.fitting.tensors import Encoding, Prepared, prepare, with_inexact_target
from errorbar.model.record import AnyInputs
from errorbar.nets import MLP
from errorbar.nets.base import Architecture
from errorbar.nets.devices import choose_device, is_small
from errorbar.nets.embedding import ranks_of
from errorbar.nets.factory import Factory
from errorbar.nets.pretrained.embedder import Embedder
from errorbar.nets.pretrained.tuning import tuning_of
from errorbar.nets.sequential import describe
from errorbar.nets.surgery.selection import named_parameters
from errorbar.nets.surgery.tracing import rows_of
from errorbar.nets.trial import activation_of, is_strided
from errorbar.nets.wiring import alike_rows, unwired, wire
from errorbar.training.problem import Blueprint, Problem
from errorbar.training.settings import Training

_ROWS_TO_CALIBRATE, _ROWS_FOR_RANKS = 20, 10_000
_LIGHTNING = ("lightning.", "pytorch_lightning.")
_MOST_REPEATED = 0.1  # Beyond chance. Public test sets often repeat a few training examples.
# A GPU trains the 15 small networks of a cross-validation in the time that it takes for one.
_MOST_CPU_ROWS, _MOST_CPU_ROWS_IN_FOLDS = 100_000, 2_000
_MESH_HEADS = ("normal", "student_t", "laplace", "point")
DEFAULT_METHOD = "cv_ensemble"
DEFAULT_HEADS = {
    "regression": "student_t",
    "classification": "categorical",
    "multilabel": "multilabel",
    "instances": "star_convex",
}


@final
@dataclass(frozen=True)
class Choices:
    """The arguments that `fit` and `wrap` share, checked.

    Attributes:
        device: For "auto", the CPU until `device_for` has seen the work.
    """

    method: Method
    head: Head | None
    task: str | None
    training: Training
    seed: int
    device: torch.device
    images: Images | None = None
    calibrate: bool = True
    bounds: Any = None
    output: Output = field(default_factory=Output)

    @classmethod
    def read(
        cls,
        method: Any,
        head: Any,
        task: str | None,
        training: Any,
        seed: Any,
        images: Any,
        calibrate: Any = True,
        bounds: Any = None,
        output: Any = None,
    ) -> Self:
        if not isinstance(calibrate, bool | np.bool_):
            raise InputError(
                f"calibrate must be True or False, but got {calibrate!r:.60}. For a calibrator, "
                "call model.calibrate afterwards."
            )
        method, training = METHODS.resolve(method or DEFAULT_METHOD), settings(training, Training)
        head = None if head is None else HEADS.resolve(head)
        if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
            raise InputError(f"seed must be a whole number from 0 up, but got {seed!r}.")
        if task is None and head is not None and len(head.tasks) == 1:
            task = head.tasks[0]
        images = None if images is None else settings(images, Images)
        device = choose_device(training.device, small=True)
        rest = images, bool(calibrate), bounds, Output.named(output)
        return cls(method, head, task, training, int(seed), device, *rest)

    def device_for(self, net: nn.Module, shape: tuple[int, ...], rows: int) -> torch.device:
        """Settle "auto" for a network that is to learn from so many examples of this shape."""
        weights = [weight for weight in net.parameters() if not nn.parameter.is_lazy(weight)]
        few = rows <= (_MOST_CPU_ROWS_IN_FOLDS if self.method.cross_validates else _MOST_CPU_ROWS)
        small = is_small(shape, sum(map(torch.numel, weights))) and all(w.is_cpu for w in weights)
        small = (small and few) or not self.method.core.uses_network
        return choose_device(self.training.device, small=small)

    def bounds_for(self, examples: Examples, task: str) -> list[Bounds | None]:
        """Return them as `fit_targets` takes them."""
        if self.bounds is not None and task != "regression":
            raise InputError(f"bounds are for a regression on rows or images, but this is {task}.")
        if task != "regression":
            return []
        targets = examples.y.size // len(examples.y)
        stated = read_bounds(self.bounds, examples.names, targets)
        return stated if self.calibrate else [own or (None, None) for own in stated]

    def head_for(self, task: str, *preferred: Head, wrapping: bool = False) -> Head:
        """Return the user's head, or else the first that suits both the task and the method."""
        core, asked, task = self.method.core, task, task_of_rows(task)
        usual = [*preferred, *map(HEADS.resolve, [DEFAULT_HEADS[task], *core.heads])]
        fit = (head for head in usual if task in head.tasks and core.accepts(type(head)))
        head = self.head or next(fit, usual[len(preferred)])
        if asked == "mesh" and head.name not in _MESH_HEADS:
            raise InputError(f"A mesh needs one of the heads {listing(_MESH_HEADS)}.")
        if task not in head.tasks or not (head.pixels or task == asked):
            suitable = [
                name
                for name, cls in HEADS.classes.items()
                if task in cls.tasks and name != head.name
            ]
            raise InputError(
                f"The {head.name} head cannot do {asked}. Use one of {listing(suitable, most=12)}."
            )
        self.method.check(asked, head, wrapping=wrapping)
        return head.for_task(task)


def settings(given: Any, cls: Any) -> Any:
    if given is None or isinstance(given, Mapping):
        return cls(**(given or {}))
    if not isinstance(given, cls):
        name = cls.__name__
        raise InputError(f"{name.lower()} must be an eb.{name}, but got {given!r:.60}.")
    return given


@final
@dataclass(frozen=True)
class Posed:
    """A problem, and what turns its solution into a model.

    Attributes:
        net: The JSON form of the network, if it has one.
        retrained: For a trained network with no held-out rows, what `retrained_centres` gives.
    """

    problem: Problem
    method: Method
    examples: Examples
    encoding: Encoding
    net: dict[str, Any] | None
    data: Prepared
    caveats: tuple[str, ...] = ()
    retrained: tuple[Rows, Array] | None = None


def target_labels(examples: Examples) -> list[str]:
    y = examples.y
    unnamed = ["y"] if y.ndim == 1 else [f"y[:, {i}]" for i in range(y.shape[1])]
    return [repr(name) for name in examples.names] if examples.names else unnamed


def standardise(examples: Examples, choices: Choices, source: Any) -> tuple[Head, Encoding]:
    """Choose the head, and the units in which a new network trains well."""
    y, labels, first = examples.y, target_labels(examples), np.ones(len(examples.y), bool)
    if isinstance(x := examples.x, pd.DataFrame) or (isinstance(x, np.ndarray) and x.ndim == 2):
        first = first_copies(x, y)  # Many copies of a row would pass for a peak, or a bound.
        examples = examples if first.all() else replace(examples, x=x[first], y=(y := y[first]))
    inputs = _fit_inputs(examples, source)
    if (reading := examples.reading) is not None:
        choices.bounds_for(examples, reading.task)
        head = choices.head_for(reading.task, Normal())
        if reading.task == "instances":
            return head, Encoding(inputs, star_targets(reading, y, head.outputs(1)))
        maps = pixel_targets(reading, examples.pixel_inputs, y, counts=head.counts)
        return head, Encoding(inputs, maps)
    if examples.encoder and examples.encoder.mesh:
        choices.bounds_for(examples, "mesh")
        numbers = fit_targets(y, labels, "regression", may_warp=False)
        return choices.head_for("mesh", Normal()), Encoding(inputs, numbers)
    if examples.known is not None:
        classes = fit_targets(y, labels, "classification", may_warp=False)
        tokens = classes.model_copy(update={"task": "tokens"})
        choices.bounds_for(examples, "tokens")
        return choices.head_for("tokens"), Encoding(inputs, tokens)
    if examples.inexact:
        censored = examples.per_row["censored"][first] if "censored" in examples.inexact else None
        head, targets = _for_inexact(examples, choices, censored)
        return head, Encoding(inputs, targets)
    task = choose_task(y, labels, choices.task)
    # A user's network has a fixed number of outputs, so its head must not depend on the data.
    piled = task == "regression" and isinstance(source, MLP) and piles_up(y)
    head = choices.head_for(task, *[Mixture()] * int(piled))
    may_warp = isinstance(head, StudentT) and head.warp and examples.basis is None
    bounds = [] if examples.basis else choices.bounds_for(examples, task)
    targets = fit_targets(y, labels, task, may_warp=may_warp, counts=head.counts, bounds=bounds)
    return head, Encoding(inputs, targets)


def _for_inexact(examples: Examples, choices: Choices, censored: Array | None) -> tuple[Head, Any]:
    """Return the head and targets. Known errors are normal in the target's own units."""
    y, noisy, what = examples.y, "noise" in examples.inexact, argument(examples.inexact[0])
    if choices.task != "regression" or y.size > len(y):
        raise InputError(f"{what} is for a regression with one target.")
    head, core = choices.head_for("regression", *[Normal()] * noisy), choices.method.core
    able = ["normal", "mixture", *["student_t"] * (not noisy)]
    if not (core.takes_inexact and core.accepts(Normal)):
        raise InputError(f"{core.name} needs exact targets. For {what}, use the default method.")
    if head.name not in able:
        raise InputError(f"The {head.name} head cannot take {what}. Use one of {listing(able)}.")
    # Errors carry measurements across any bound that the true values have.
    bounds = [choices.bounds_for(examples, "regression")[0] or ((None, None) if noisy else None)]
    rest: Any = {"may_warp": getattr(head, "warp", False), "bounds": bounds, "censored": censored}
    return head, fit_targets(y, target_labels(examples), "regression", **rest)


def pose(
    examples: Examples,
    choices: Choices,
    source: Any,
    head: Head,
    encoding: Encoding,
    *,
    needs_raw: bool = True,
    wrapping: bool = False,
) -> Posed:
    inputs, targets, core = encoding.inputs, encoding.targets, choices.method.core
    if not core.uses_network and source != MLP():
        raise InputError(
            f"{core.name} has no network, and takes only tables. Leave net out, or use dkl."
        )
    if choices.output != Output() and isinstance(source, Architecture):
        raise InputError("output is for a network of your own. Pass that as net=.")
    if examples.reading is None and not choices.method.cross_validates:
        require_rows(len(examples.x) - examples.held_out, fewest=FEWEST_TO_SPLIT)
    seed = choices.seed if choices.calibrate else None
    if isinstance(source, MLP):
        default = core.name == DEFAULT_METHOD
        source = source._suited(len(inputs.continuous), classes=not targets.floor, steps=default)
    factory = Factory(source, inputs.shape[0], head.outputs(targets.size), inputs.continuous)
    factory = replace(factory, output=choices.output, packed=examples.encoder)
    nets = factory.make(1)
    if not wrapping:
        _refuse_own_training(nets[0], choices)
    device = choices.device_for(nets[0], inputs.shape, len(examples.x))
    data = prepare(examples, encoding, device, choices.images, seed)
    data = with_inexact_target(data, examples, targets) if examples.inexact else data
    example = example_of(data.x[:256] if examples.encoder else data.x, examples.encoder).to(device)
    if examples.reading is not None and not (wrapping or isinstance(source, Architecture)):
        factory = enlarging(nets, example, factory)
    if not (wrapping or targets.floor or isinstance(source, Architecture)):
        factory = replace(factory, output=reading_logits(nets, example, factory))
    if isinstance(source, MLP) and source.steps and inputs.continuous:
        rows = torch.arange(0, len(data.units.of_row), len(data.x) // _ROWS_FOR_RANKS + 1)
        numbers = data.x[rows][:, inputs.continuous].cpu().numpy().astype(float)
        factory = replace(factory, ranks=[*map(ranks_of, numbers.T)])
    scales = getattr(getattr(targets, "rows", targets), "scales", ())
    blueprint = Blueprint(
        factory,
        head,
        targets.size,
        targets.floor,
        example,
        checks_width=not core.replaces_last_layer,
        needs_raw=needs_raw,
        start=head.start(torch.from_numpy(data.answers), torch.tensor([s.scale for s in scales])),
        dense=examples.reading is not None or examples.known is not None,
        edges=getattr(targets, "edges", None),
    )
    network = blueprint.of(nets).stack.network
    frozen = network.frozen | _to_freeze(
        network.template, network.example, choices.training, source
    )
    tuning = tuning_of(network.template, network.example, frozen)
    problem = Problem(
        x=data.x,
        y=data.y,
        units=data.units,
        blueprint=replace(blueprint, frozen=frozen, adapt=core.adapt, tuning=tuning),
        training=choices.training,
        seed=choices.seed,
        given=data.given,
        redraw=data.redraw,
        known=data.known,
        calibrate=choices.calibrate,
        weights=examples.per_row.get("weights"),
    )
    if (given := choices.training.class_weights) is not None:
        weights = class_weights_of(given, examples, targets, data.answers, head, choices.method)
        problem = replace(problem, class_weights=weights)
    if (stream := examples.stream) is not None:
        again = None if stream.source is None else partial(encoding.of_stream, stream.source)
        problem = replace(problem, streamed=stream.examples, again=again)
    if choices.method.cross_validates:
        problem = replace(problem, backtests=tuple(f.split for p in data.plans for f in p.folds))
    elif choices.calibrate and not (core.cross_validates or wrapping):
        # Rows can calibrate only if none of the method's networks trains on them.
        problem = replace(problem, given=problem.splits(1, _folds(problem, choices.method))[0])
    with unwired(network.template) as own:
        net = source.saved() if isinstance(source, Architecture) else describe(own)
    return Posed(problem, choices.method, examples, encoding, net, data, data.caveats)


def _refuse_own_training(net: nn.Module, choices: Choices) -> None:
    """A LightningModule's steps cannot train members side by side, nor give a distribution."""
    stated = {"training_step": choices.head, "configure_optimizers": choices.training.optimiser}
    for hook in (hook for hook, choice in stated.items() if choice is None):
        if not getattr(getattr(net, hook, None), "__module__", "lightning.").startswith(_LIGHTNING):
            raise InputError(
                f"fit would ignore {type(net).__name__}.{hook}, since it trains copies by a head's "
                "loss. To keep your training, run it with a Trainer and then call eb.wrap. Or say "
                "what takes its place, as in head='categorical' and "
                "training=eb.Training(optimiser=torch.optim.AdamW)."
            )


def require_new(posed: Posed) -> None:
    """Refuse held-out examples that are training examples."""
    parts = [posed.data.seen, *[posed.data.answers] * (not posed.problem.dense)]
    keys, held_out = np.column_stack([input_hashes(a) for a in parts]), posed.examples.held_out
    seen = Fingerprints.of(keys[:-held_out]).seen(keys[-held_out:])
    if overlap_of([seen]) and (share := np.nanmean(seen[:, 0])) > seen[0, 1] + _MOST_REPEATED:
        raise InputError(
            f"About {share:.0%} of held_out is also among the training examples, so the error bars "
            "would be too narrow. Give examples that the network has not seen, or no held_out."
        )


def example_of(x: Data, packed: TreeInputs | None) -> torch.Tensor:
    """Return two inputs with which to try a network. Packed ones have the commonest shape."""
    if packed is None:
        return x[:2].clone()
    return rows_of(x[max(alike_rows(x[:], packed.packing), key=len)], 2)


def enlarging(nets: list[nn.Module], example: torch.Tensor, factory: Factory) -> Factory:
    """Wire networks whose maps are a fraction of their images' size so that they are enlarged."""
    if not is_strided(nets[0].to(example.device), example):
        return factory
    factory = replace(factory, output=factory.output.model_copy(update={"enlarged": True}))
    for net in nets:
        wire(net, factory.output, factory.packed)
    return factory


def reading_logits(nets: list[nn.Module], example: torch.Tensor, factory: Factory) -> Output:
    """Wire classifiers that give probabilities so that they give logits, and say how."""
    activation = activation_of(nets[0].to(example.device), example)
    output = factory.output.model_copy(update={"activation": activation})
    for net in nets:
        wire(net, output, factory.packed)
    return output


def _folds(problem: Problem, method: Method) -> int:
    """Hold out a tenth, but up to a fifth if that would be too few rows to set a scale."""
    folds = getattr(method, "folds", 10)
    if folds != 10 or problem.dense:
        return folds
    return int(np.clip(problem.units.eligible.sum() // _ROWS_TO_CALIBRATE, 5, folds))


def _to_freeze(net: nn.Module, x: torch.Tensor, training: Training, source: Any) -> set[str]:
    if training.freeze is True:
        return {name for name, _ in net.named_parameters()} - {*named_parameters(net, x, ["last"])}
    parts = source.parts(net) if isinstance(source, Architecture) else {}
    modules = [module for name in training.freeze or () for module in parts.get(name, [name])]
    return set(named_parameters(net, x, modules)) if modules else set()


def _fit_inputs(examples: Examples, source: Any) -> AnyInputs:
    x = examples.x
    if examples.encoder is not None:
        return examples.encoder
    if isinstance(source, Architecture) and source.takes_texts:
        raise InputError("This network takes texts alone, but x was read as rows of numbers.")
    if isinstance(x, Survey):
        return x.inputs
    if isinstance(x, pd.DataFrame):
        assert examples.schema is not None
        texts = (Embedder.named(c.encoder) for c in examples.schema.used if c.kind == "text")
        return ColumnInputs.of_table(examples.schema, x, next(texts, None))
    if isinstance(source, MLP) and x.ndim > 2:
        raise InputError(
            f"The mlp network takes rows of numbers, but x has shape {x.shape}. For images use "
            "net='cnn'. Otherwise pass your own as net=, or flatten it with x.reshape(len(x), -1)."
        )
    tokens = not isinstance(source, MLP) and takes_tokens(source, x)
    if x.ndim == 3 and not _has_embedding(source, x):
        return RawInputs.of_sequences(x)
    if tokens or x.ndim > 2:
        return RawInputs(shape=x.shape[1:], tokens=tokens)
    return ColumnInputs.of_matrix(x)


def takes_tokens(source: Any, x: Array) -> bool:
    return x.dtype.kind in "iu" and _has_embedding(source, x)


def _has_embedding(source: Any, x: Array) -> bool:
    net = Factory(source, x.shape[1], outputs=1).make(1)[0]
    return any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in net.modules())
