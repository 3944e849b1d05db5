"""Members that share each weight matrix, and differ by a factor on its rows and its columns."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor

from errorbar._errors import InputError, listing
from errorbar.inference.variational import Drawn
from errorbar.training.members import Members, State, section


def matrices(members: Members, modules: Sequence[str]) -> list[str]:
    state = members.state()
    if not (names := [name for name in members.select(modules) if state[name].ndim > 2]):
        raise InputError(f"The modules {listing(modules)} have no weight matrix. Name a layer.")
    return names


def with_factors(members: Members, modules: Sequence[str], number: int, spread: float) -> Members:
    """Add the trainable extras "rows.NAME" and "columns.NAME", near 1, and "shifts.NAME" of biases.

    Each is `(1, member, size)`.
    """
    state, names = members.state(), matrices(members, modules)
    biases = [bias for name in names if (bias := "bias".join(name.rsplit("weight", 1))) != name]

    def factors(axis: int) -> State:
        shapes = {name: (1, number, state[name].shape[axis]) for name in names}
        near_one = {
            k: 1 + spread * torch.randn(v, device=members.device) for k, v in shapes.items()
        }
        return {name: value.requires_grad_() for name, value in near_one.items()}

    shifts = {
        name: state[name].new_zeros(1, number, state[name].shape[1]).requires_grad_()
        for name in biases
        if name in state and state[name].ndim == 2
    }
    members = with_statistics(members, [*names, *shifts], number)
    return members.with_extras(rows=factors(1), columns=factors(2), shifts=shifts)


def with_statistics(members: Members, varying: Collection[str], number: int) -> Members:
    """Give each member its own batch statistics, from the first `varying` weight on.

    A member trains on the statistics of its own part of a batch. If it predicted with the mean of
    all members', it would be off, and the members would disagree for no reason.
    """
    if not members.statistics():
        return members
    rest, _ = members.after_start(members.stack.network.example, varying)
    after, state = rest.stack.weights, members.state()
    return members.with_extras(
        statistics={
            name: torch.stack([state[name]] * number, dim=1)
            for name in members.statistics()
            if name.removeprefix("net.") in after
        }
    )


def member_statistics(members: Members, which: slice) -> State:
    """Return views, so that a pass in training mode updates the members' statistics."""
    return {k: v[0, which] for k, v in section(members.extras, "statistics").items()}


def member_weights(members: Members, value: Callable[[str], Tensor]) -> State:
    """Return the members' own weights, given the `(member, size)` value of each extra."""
    state = members.state()
    weights = {
        name: state[name] + value(f"shifts.{name}") for name in section(members.extras, "shifts")
    }
    for name in section(members.extras, "rows"):
        factor = value(f"rows.{name}")[:, :, None] * value(f"columns.{name}")[:, None, :]
        weights[name] = scaled(state[name], factor)
    return weights


def scaled(weight: Tensor, factor: Tensor) -> Tensor:
    """Multiply by `(member, row, column)` factors, which hold for the whole of a kernel."""
    return weight * factor.view(*factor.shape, *[1] * (weight.ndim - 3))


def per_member(data: Tensor, number: int) -> Tensor:
    """Deal a `(1, example, ...)` batch out to `number` members, so that each step costs the same.

    If the examples do not divide evenly, some go to two members. Each member gets at least two,
    for the sake of batch norm.
    """
    each = max(-(-data.shape[1] // number), 2)
    rows = torch.arange(number * each, device=data.device) % data.shape[1]
    return data[0, rows].unflatten(0, (number, each))


@final
@dataclass(frozen=True)
class Together(Drawn):
    """Trains `number` members at once, each on its share of a batch.

    Attributes:
        own: Returns the tensors in which some of the members differ.
    """

    number: int
    own: Callable[[Members, slice], State]

    def draw(self, members: Members, number: int) -> State:
        return self.own(members, slice(None))

    def loss(self, members: Members, x: Tensor, y: Tensor) -> Tensor:
        each = members.updated(self.draw(members, self.number))
        return (
            super().loss(each, per_member(x, self.number), per_member(y, self.number)) / self.number
        )
