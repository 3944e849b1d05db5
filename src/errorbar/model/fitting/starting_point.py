"""Start from the user's network if it is trained, in the units that it was trained in.

Nothing says whether it is, so two things are looked at: weights with a structure that no random
draw has, and skill on the examples.
"""

import math
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor, nn

from errorbar._arrays import Array
from errorbar._errors import InputError, listing
from errorbar.data.examples import Examples
from errorbar.data.targets import NumberTargets, Scale
from errorbar.heads import Point
from errorbar.heads.base import Head, to_floats
from errorbar.inference.posterior import Networks
from errorbar.inference.tuning import judged
from errorbar.model.fitting.problem import Choices, Posed, pose, standardise
from errorbar.model.fitting.retrained_copies import retrained_centres
from errorbar.model.fitting.self_check import better_order
from errorbar.model.fitting.tensors import Encoding
from errorbar.nets.base import Architecture
from errorbar.nets.factory import Factory
from errorbar.nets.surgery.last_layer import last_layer
from errorbar.prediction.draws import ClassDraws
from errorbar.training.loop import Train
from errorbar.training.members import Members
from errorbar.training.problem import Problem

_LEAST_SKILL = 0.05  # The share of the squared error that it saves.
_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def pose_from(examples: Examples, choices: Choices, source: Any) -> Posed:
    """Pose the problem for a new network, or for one that is trained."""
    head, usual = standardise(examples, choices, source)
    if isinstance(source, Architecture):
        return pose(examples, choices, source, head, usual)
    factory = Factory(source, usual.inputs.shape[0], head.outputs(usual.targets.size))
    net = factory.make(1)[0]
    if not ((structured := _is_structured(net)) or _has_moved(net, factory)):
        return pose(examples, choices, source, head, usual)

    inputs = [usual.inputs.unscaled(), usual.inputs]
    best: tuple[float, Any] = -math.inf, None
    for own in product(inputs[inputs[0] == inputs[1] :], _units(examples, head, usual.targets)):
        posed = pose(examples, choices, source, head, Encoding(*own))
        tried = _reordered(posed, choices) or posed
        best = max(best, (_skill(tried.problem), tried), key=lambda pair: pair[0])
    if best[0] > max(_LEAST_SKILL, 4 / len(examples.y)):
        return _keeping(best[1], ())
    if posed.encoding != (rest := Encoding(inputs[not structured], usual.targets)):
        posed = pose(examples, choices, source, head, rest)
    if not structured:
        return posed
    blueprint = posed.problem.blueprint
    last = last_layer(blueprint.factory.make(1)[0].to(blueprint.example.device), blueprint.example)
    return _keeping(posed, (None if last is None else last.name,))


def with_honest_errors(posed: Posed, train: Train) -> Posed:
    """See to it that rows which the network may have learnt already do not calibrate it."""
    problem = posed.problem
    factory = problem.blueprint.factory
    if factory.untrained != () or posed.examples.held_out or not problem.calibrate:
        return posed
    anew = replace(factory, source=factory.make(1)[0], untrained=None)
    blueprint = replace(problem.blueprint, factory=anew, checks_width=True)
    try:
        own = replace(problem, blueprint=blueprint, trained=_as_given(problem))
        retrained = retrained_centres(own, train)
    except InputError as error:
        cause = "net predicts these examples already, so it may have been trained on them."
        raise InputError(f"{cause} {error}") from error
    caveat = (
        "net may have been trained on these rows, so copies trained anew set the spread and give "
        "the scores. If it knows more than they do, held_out= gives narrower error bars."
    )
    caveats = (*posed.caveats, *[caveat] * bool(retrained))
    return replace(posed, retrained=retrained, caveats=caveats)


def _keeping(posed: Posed, untrained: tuple[str | None, ...]) -> Posed:
    blueprint = posed.problem.blueprint
    blueprint = replace(blueprint, factory=replace(blueprint.factory, untrained=untrained))
    if not (untrained or isinstance(blueprint.head, Point)):
        blueprint = replace(blueprint, start={})  # An offset would add to what it has learnt.
    note = "Training starts from the weights of net" + ", which has no skill here yet" * bool(
        untrained
    )
    examples = replace(posed.examples, notes=[*posed.examples.notes, f"{note}."])
    return replace(posed, problem=replace(posed.problem, blueprint=blueprint), examples=examples)


def _units(examples: Examples, head: Head, usual: Any) -> list[Any]:
    """Return the targets as it may have learnt them: as they are, or standardised."""
    if not isinstance(usual, NumberTargets) or head.counts:
        return [usual]
    columns = examples.y.reshape(len(examples.y), -1).T.astype(np.float64)
    pairs = zip(columns, usual.scales, strict=True)
    plain = [Scale.fit(y, may_warp=False, within=own.range) for y, own in pairs]
    own = [
        s.model_copy(update={"shift": 0.0, "scale": 1.0, "floor": s.floor * s.scale}) for s in plain
    ]
    return [usual.model_copy(update={"scales": tuple(scales)}) for scales in (own, plain)]


def _as_given(problem: Problem) -> Members:
    return replace(problem.blueprint, adapt=None, checks_width=True, start={}).members(1)


@torch.no_grad()
def _with_outputs_in(order: Array, net: nn.Module, x: Tensor) -> nn.Module | None:
    """Move each output to the place of its class, by moving the weights of the last layer."""
    last = last_layer(net.to(x.device), x)
    if last is None or len(last.module.weight) not in (1, len(order)):  # type: ignore[arg-type]
        return None
    for values in last.module.parameters():
        values.copy_(-values if len(values) == 1 else values[order.argsort()])
    return net


def _reordered(posed: Posed, choices: Choices) -> Posed | None:
    """Pose it for a copy with its outputs in our order, if it has learnt the classes in another."""
    problem, examples, blueprint = posed.problem, posed.examples, posed.problem.blueprint
    if problem.task != "classification":
        return None
    order = net = None
    with suppress(InputError):
        draws, y = judged(Networks(_as_given(problem)), *problem.training_data(1024))
        order = better_order(draws.centres[0].argmax(1), y.cpu().numpy(), blueprint.size)
    if order is not None:
        net = _with_outputs_in(order, blueprint.factory.make(1)[0], blueprint.example)
    if order is None or net is None:
        return None
    targets: Any = posed.encoding.targets
    classes = getattr(targets, "rows", targets).classes
    note = f"The outputs of net stood for {listing([classes[k] for k in order], most=12)}."
    examples = replace(examples, notes=[*examples.notes, note])
    return pose(examples, choices, net, blueprint.head, posed.encoding)


def _skill(problem: Problem) -> float:
    """Return the share of the targets' variance that the network explains as it is."""
    with suppress(InputError):  # A method may not mind that it has the wrong number of outputs.
        draws, y = judged(Networks(_as_given(problem)), *problem.training_data(512))
        guess, truth = draws.centres[0], to_floats(y)
        if not isinstance(draws, ClassDraws):
            truth = truth[:, : guess.shape[1]]
        elif draws.exclusive:
            guess = special.softmax(draws.logits[0], axis=1)
            truth = np.equal.outer(truth, np.arange(guess.shape[1]))
        else:
            guess = special.expit(guess)
        return float(np.nan_to_num(1 - np.mean((guess - truth) ** 2) / (truth.var(0).mean() or 1)))
    return 0.0


def _matrices(net: nn.Module) -> list[Tensor]:
    weights = (p for name, p in net.named_parameters() if "weight" in name.rpartition(".")[2])
    real = (p.detach() for p in weights if not nn.parameter.is_lazy(p) and p.is_floating_point())
    return [p.flatten(1) for p in real if p.ndim > 1]


def _is_structured(net: nn.Module) -> bool:
    """Whether a matrix stretches clearly more than one of independent entries could.

    The largest singular value of those is near (sqrt(rows) + sqrt(columns)) times their std.
    """
    for matrix in (m[:256, :256].cpu() for m in _matrices(net) if min(m.shape) >= 8):
        centred, edge = (matrix - matrix.mean()).nan_to_num(), sum(map(math.sqrt, matrix.shape))
        if torch.linalg.matrix_norm(centred, 2) > (1.15 * edge + 3) * centred.std() > 0:
            return True
    return False


def _has_moved(net: nn.Module, factory: Factory) -> bool:
    """Whether its weights are unlike torch's first ones. A new network can have skill by chance."""
    if any(map(nn.parameter.is_lazy, net.parameters())):
        return False
    layers = [layer for layer in net.modules() if isinstance(layer, _LAYERS)]
    beyond = any(one.weight.abs().max() > 1.0001 * one.weight[0].numel() ** -0.5 for one in layers)
    biases = [layer.bias for layer in layers if layer.bias is not None]
    if not beyond or (biases and not any(bias.any() for bias in biases)):
        return False
    return all(map(torch.equal, net.parameters(), factory.make(1)[0].parameters()))
