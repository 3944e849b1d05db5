"""The weights that training visits at a constant rate, and batch statistics to go with them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, final

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from errorbar.inference.method import Method
from errorbar.inference.weights import require_room
from errorbar.nets.surgery.selection import Modules
from errorbar.training.loop import Train
from errorbar.training.members import Members, State, prefixed
from errorbar.training.objective import Objective
from errorbar.training.optimiser import SGD, Optimiser
from errorbar.training.problem import Problem
from errorbar.training.settings import Schedule

_NORMS = nn.modules.batchnorm._NormBase
_STATISTICS_BATCH = 128


@final
@dataclass(frozen=True)
class _Wander(Objective):
    number: int
    learning_rate: float | None
    plain_sgd: bool

    length = 0.25
    stops_early = False
    leeway = 100.0  # At a high rate, single steps are far worse than their mean.
    advice = "Give the method a lower learning_rate."

    @property
    def least_steps(self) -> int:  # type: ignore[override]
        return self.number

    def optimiser(self, parameters: State, decay: float, schedule: Schedule) -> Optimiser:
        return SGD(parameters) if self.plain_sgd else super().optimiser(parameters, decay, schedule)

    def rate(self, schedule: Schedule, step: int) -> float:
        # Adam's first steps move every weight by the full rate, whatever its gradient.
        return (self.learning_rate or 0.3 * schedule.peak_rate) * min(step / 10, 1)

    def snapshots(self, steps: int) -> Sequence[int]:
        return (np.arange(1, self.number + 1) * steps // self.number).tolist()


class TrajectoryMethod(Method):
    """A method that goes on training a network at a constant rate, and watches its weights."""

    wraps = True

    modules: Modules | None = None
    snapshots: int = Field(default=20, ge=2)
    learning_rate: PositiveFloat | None = None
    optimiser: Literal["adam", "sgd"] = "adam"

    def wander(self, problem: Problem, train: Train) -> tuple[Members, Members, State]:
        """Return the trained network, the one with the mean weights, and the deviations from it."""
        blank = problem.blank
        names = blank.select(self.modules or ["layers"])
        if self.modules is None:
            names += [name for name in blank.select(["all"]) if _is_of_norm(blank, name)]
        require_room(blank, names, self.snapshots, "snapshots")
        base = train.network(problem)
        wander = _Wander(self.snapshots, self.learning_rate, self.optimiser == "sgd")
        visited = train(problem.reseeded(1), wander, start=base.freezing_all_but(names))
        mean, deviations = moments({name: visited.state()[name] for name in names})
        return base, base.updated(mean), deviations


def _is_of_norm(members: Members, name: str) -> bool:
    owner = name.removeprefix("net.").rpartition(".")[0]
    return isinstance(members.stack.network.template.get_submodule(owner), _NORMS)


def moments(snapshots: State) -> tuple[State, State]:
    """Return the mean of the snapshots, each counted once, and their deviations from it."""
    mean = {name: value.mean(0, keepdim=True) for name, value in snapshots.items()}
    return mean, {name: value - mean[name] for name, value in snapshots.items()}


@torch.no_grad()
def batch_statistics(members: Members, x: Tensor) -> State:
    """Return the running statistics that one member's unfrozen batch-norm layers have on `x`."""
    network = members.stack.network
    owners = {name.rpartition(".")[0] for name in network.statistics}
    layers = {k: m for k, m in network.template.named_modules() if k in owners}
    layers = {name: layer for name, layer in layers.items() if isinstance(layer, _NORMS)}
    if not layers:
        return {}
    own = {name: members.stack.weights[name].clone() for name in network.statistics}
    weights = members.stack.updated(own).member(0)
    replace(network, awake=frozenset(layers)).set_mode(False)
    before = [layer.momentum for layer in layers.values()]
    size = min(_STATISTICS_BATCH, 4 * members.stack.rows_at_once())
    try:
        for index, batch in enumerate(x.tensor_split(max(len(x) // size, 1))):
            for layer in layers.values():
                layer.momentum = 1 / (index + 1)  # A plain mean, with nothing left of the old.
            network.run(weights, batch.clone())
    finally:
        for layer, momentum in zip(layers.values(), before, strict=True):
            layer.momentum = momentum
    return prefixed(own, "net")
