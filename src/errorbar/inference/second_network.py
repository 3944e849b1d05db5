"""A small network that learns from what a trained one sees and says."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from errorbar.data.folds import Split
from errorbar.data.lazy import Data
from errorbar.inference.pixel_features import split_last, training_features
from errorbar.nets.stack import Stack
from errorbar.nets.surgery.tracing import gives_pixels, hooked, output_layer
from errorbar.prediction.draws import ClassDraws
from errorbar.training.members import Members
from errorbar.training.pixels import output_rows
from errorbar.training.problem import Problem


@torch.no_grad()
def features_and_outputs(members: Members, x: Data) -> tuple[Tensor, Tensor]:
    """Return one member's last hidden layer, if it has one, and its outputs. Pixels become rows."""
    stack, network = members.stack, members.stack.network
    if "dense" not in network.memo:
        network.memo["dense"] = gives_pixels(network.template, network.example)
    if network.memo["dense"]:
        body, linear, _ = split_last(members, "This method")
        rows = output_rows(body.outputs(x))[0]
        return rows, linear.stack(rows[None])[0]
    if "output_layer" not in network.memo:
        network.memo["output_layer"] = output_layer(network.template, network.example)
    last, features = network.memo["output_layer"], []
    layers = [] if last is None else [(last.name, last.module)]
    network.set_mode(False)
    with hooked(layers, lambda _, __, arguments, ___: features.append(arguments[0])):
        out = torch.cat(
            [network.run(stack.member(0), part.clone()) for (part,) in stack.batches(x)]
        )
    return torch.cat(features) if features else out, out


def training_rows(members: Members, problem: Problem) -> tuple[Tensor, Tensor, Problem]:
    """Return features and outputs, and the problem whose rows they are: for pixels, a sample."""
    if not problem.dense:
        return *features_and_outputs(members, problem.x), problem
    body, linear, _ = split_last(members, "This method")
    features, y = map(torch.cat, zip(*training_features(body, problem), strict=True))
    rows = np.random.default_rng(problem.seed).permutation(len(y))
    epochs = max(2**19 // len(y), 1)
    plain = problem.trained_with(
        epochs=min(problem.training.epochs or epochs, epochs), batch_size=256
    )
    own = replace(plain, x=features, y=y, given=Split(rows, rows), known=None)
    return features, linear.stack(features[None])[0], own


def standardiser(values: Tensor) -> dict[str, Tensor]:
    """Return a centre for each column and one spread, so that idle columns are not blown up."""
    centre = values.mean(0)
    return {"centre": centre, "spread": (values - centre).square().mean().sqrt().clamp(min=1e-6)}


def as_members(net: nn.Module, inputs: int, base: Members) -> Members:
    example = torch.zeros(2, inputs, device=base.device)
    return Members(Stack.of([net.to(base.device)], example), base.head, {})


def second_problem(problem: Problem, x: Tensor, y: Tensor) -> Problem:
    plain = problem.reseeded(1).trained_with(spectral_norm=None, optimiser=None)
    return replace(plain, x=x, y=y, redraw=None)


def expected_target(members: Members, out: Tensor) -> Tensor:
    """Return the means, or the probabilities, that one member's outputs stand for."""
    draws = members.law(out[None])
    if not isinstance(draws, ClassDraws):
        return torch.from_numpy(draws.centres[0]).to(out)
    logits = torch.from_numpy(draws.logits[0]).to(out)
    return logits.softmax(-1) if draws.exclusive else logits.sigmoid()
