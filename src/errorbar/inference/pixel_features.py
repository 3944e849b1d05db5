"""Treat each pixel's last features as a row, on which the last layer is a linear model."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from torch import Tensor, nn

from errorbar._errors import InputError
from errorbar.nets.network import Network, join_names, with_same_weights
from errorbar.nets.stack import Stack
from errorbar.nets.surgery.last_layer import last_layer, without_last_layer
from errorbar.training.members import Members
from errorbar.training.pixels import affordable, at_rows, some_known, target_rows
from errorbar.training.problem import Problem

_MOST_PIXELS = 2**18


def thinning(problem: Problem) -> float:
    """Return how many of the training pixels each row of `training_features` stands for."""
    return max(problem.observations / _MOST_PIXELS, 1.0) if problem.dense else 1.0


def training_features(members: Members, problem: Problem) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the outputs and targets of all training rows, or of some pixels from every tile."""
    x, y = problem.all_training_data()
    size = None if problem.dense else affordable(4096, x, y)
    for part, targets in members.stack.batches(x, y, size=size):
        if not problem.dense:
            yield members.outputs(part)[0], targets
            continue
        known = int(target_rows(targets[None])[1].sum())
        rows, targets = some_known(targets, max(round(known / thinning(problem)), 1))
        yield at_rows(members.outputs(part), rows)[0], targets


def has_features(net: nn.Module, x: Tensor) -> bool:
    """Whether its maps are linear in features that it can give. A neural operator's seldom are."""
    with suppress(InputError):
        without_last_layer(with_same_weights(net), x, "")
        return True
    return False


def split_last(members: Members, method: str) -> tuple[Members, Members, dict[str, str]]:
    """Split one network for pixels before its last convolution.

    Returns:
        The part that gives features, the linear layer that turns a pixel's into its outputs, and
        for each tensor of that layer its name in the whole.
    """
    network, weights = members.stack.network, members.stack.weights
    if "body" not in network.memo:
        net, x = network.template, network.example
        own = without_last_layer(with_same_weights(net), x, method)
        network.memo["body"] = Network(own, x, packing=network.packing), last_layer(net, x)
    body, last = network.memo["body"]
    names = {slot: join_names(last.name, slot) for slot, _ in last.module.named_parameters()}
    linear = {slot: weights[name] for slot, name in names.items()}
    linear["weight"] = linear["weight"].flatten(2)
    _, outputs, inputs = linear["weight"].shape
    layer = nn.utils.skip_init(nn.Linear, inputs, outputs, "bias" in names, device=members.device)
    example = network.example.new_ones(2, inputs)
    for slot, value in linear.items():
        getattr(layer, slot).data.copy_(value[0])
    return (
        replace(members, stack=Stack(body, {name: weights[name] for name in body.places.values()})),
        replace(members, stack=Stack(Network(layer, example), linear)),
        {f"net.{slot}": f"net.{name}" for slot, name in names.items()},
    )
