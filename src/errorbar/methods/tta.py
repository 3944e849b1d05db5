"""Test-time augmentation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple, final

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from errorbar._errors import InputError, listing
from errorbar.data.tasks import PIXEL_TASKS, ROW_TASKS
from errorbar.heads.base import normal_points
from errorbar.inference.method import Composite, Fitted, Posterior
from errorbar.inference.posterior import Networks, Outputs, Stream, each
from errorbar.inference.tuning import HARMLESS, first_harmless, loss_of
from errorbar.prediction.draws import Draws, join
from errorbar.training.loop import Train
from errorbar.training.problem import Problem

Transform = Literal["flip", "vertical_flip", "rotate", "shift", "noise"]

_NOISY_VIEWS = 8
_NOISES = (0.1, 0.05, 0.02, 0.01, 0.003, 0.001)


@final
class View(NamedTuple):
    """A change to the inputs, and the one that puts outputs for pixels back in their places.

    Attributes:
        lost: The index of the pixels that it pushes out of the image.
    """

    make: Callable[[Tensor], Tensor]
    undo: Callable[[Tensor], Tensor] = torch.clone
    lost: Any = None


@final
class TTA(Composite):
    """The mixture of the predictions for an input and for altered copies (Ayhan and Berens, 2018).

    Args:
        base: The method that predicts. By default one plain network.
        transforms: "flip" reverses the last axis and "vertical_flip" the one before. "rotate" gives
            three quarter turns, and "shift" moves by one pixel in four directions. "noise" gives
            eight noisy copies. By default images get those of the shift and the flips that do
            not harm held-out rows, and volumes no flips. With none of these, and for other inputs,
            it is "noise".
        noise: Its standard deviation, as a share of the inputs' own. By default the most, up to
            0.1, that does not harm held-out rows.
    """

    name = "tta"
    family = "After training"
    cost = "1 training; a pass for each copy"
    captures = "aleatoric; sensitivity to the transforms"
    tasks = (*ROW_TASKS, *PIXEL_TASKS)
    wraps = True

    transforms: tuple[Transform, ...] | None = Field(default=None, min_length=1)
    noise: PositiveFloat | None = None

    def fit(self, problem: Problem, train: Train) -> Fitted:
        if problem.blueprint.factory.packed is not None:
            raise InputError("tta alters one plain input, not several, nor texts. Try laplace.")
        seen = problem.training_data(most=2048)[0]
        for transform in self.transforms or ["noise"]:
            _check(transform, seen)
        own = replace(problem, given=problem.split)
        fitted = Fitted(train.network(own)) if self.base is None else self.base.run(own, train)
        members = fitted.members.with_extras(
            input_std=seen.std(0) if seen.ndim == 2 else seen.std()
        )
        x, y = problem.held_out_data(512)

        def using(transforms: Sequence[str], noise: float) -> Fitted:
            facts = {"transforms": list(transforms), "noise": noise, "base": fitted.facts}
            facts |= {"keeps_edge": True} if problem.dense else {}
            return replace(fitted, members=members, facts=facts, held_out=None, backtest=None)

        def loss(transforms: Sequence[str], noise: float = 0.0) -> float:
            return loss_of(self.posterior(using(transforms, noise), problem.seed), x, y)

        chosen: Sequence[str] = self.transforms or []
        if not chosen and (seen.ndim == 4 or problem.dense):
            # A mirror swaps a left organ with the right one, whose few voxels hardly move the loss.
            tried = ("shift", "flip", "vertical_flip") if seen.ndim == 4 else ("shift",)
            allowed = loss([]) + HARMLESS
            chosen = [name for name in tried if loss([name]) <= allowed]
        chosen, noise = chosen or ["noise"], self.noise or 0.0
        if "noise" in chosen and not noise:
            noise = first_harmless(_NOISES, partial(loss, chosen))
        note = f"Predictions are averaged over {listing(chosen)}."
        base = fitted.members if self.base is None else fitted.base
        return replace(using(chosen, noise), base=base, notes=(*fitted.notes, note))

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        inner = Fitted(fitted.members, fitted.facts["base"])
        predict = Networks(inner.members) if self.base is None else self.base.posterior(inner, seed)
        noise = fitted.facts["noise"] * fitted.members.extras["input_std"]
        altered, keeps = views(fitted.facts["transforms"], noise), "keeps_edge" in fitted.facts
        losses = {index: view.lost for index, view in enumerate(altered) if view.lost and keeps}

        def draws(x: Tensor) -> Draws:
            return join([predict(x), *(predict(view.make(x)) for view in altered)])

        def singly(x: Tensor) -> Iterator[Outputs]:
            """A pixel that a copy lacks keeps what the same draw gave it in the original."""
            edges = []
            for part in each(predict, x.clone()):
                edges.append({i: part.values[lost].clone() for i, lost in losses.items()})
                yield part
            for index, view in enumerate(altered):
                for part, edge in zip(each(predict, view.make(x)), edges, strict=True):
                    values = view.undo(part.values)
                    if index in edge:
                        values[view.lost] = edge[index]
                    yield part._replace(values=values)

        return Stream(draws, singly)


def views(transforms: Sequence[str], noise: Tensor) -> list[View]:
    turn = {k: partial(torch.rot90, k=k, dims=[-2, -1]) for k in (1, 2, 3)}
    moves = {(axis, by): partial(_shift, axis=axis, by=by) for axis in (-2, -1) for by in (-1, 1)}
    lost = {(axis, by): (..., -max(by, 0), *[slice(None)] * (-1 - axis)) for axis, by in moves}
    known = {
        "flip": [View(*[partial(torch.flip, dims=[-1])] * 2)],
        "vertical_flip": [View(*[partial(torch.flip, dims=[-2])] * 2)],
        "rotate": [View(turn[k], turn[4 - k]) for k in turn],
        "shift": [View(moves[axis, by], moves[axis, -by], lost[axis, by]) for axis, by in moves],
        "noise": [View(partial(_add_noise, std=noise, index=i)) for i in range(_NOISY_VIEWS)],
    }
    return [view for transform in transforms for view in known[transform]]


def _shift(x: Tensor, axis: int, by: int) -> Tensor:
    """Repeat the edge, which suits any background."""
    places = torch.arange(x.shape[axis], device=x.device) - by
    return x.index_select(axis, places.clamp(0, x.shape[axis] - 1))


def _add_noise(x: Tensor, std: Tensor, index: int) -> Tensor:
    """All examples get the same noise, so that none depends on its place in a batch."""
    point = normal_points(x.shape[1:].numel(), _NOISY_VIEWS)[index]
    return x + std.to(x) * point.to(x).view(x.shape[1:])


def _check(transform: str, x: Tensor) -> None:
    if not x.is_floating_point():
        raise InputError("tta cannot alter token numbers. Choose another method.")
    oblong = transform == "rotate" and x.shape[-1] != x.shape[-2]
    if transform != "noise" and (x.ndim < 3 or oblong):
        kind = "square images" if transform == "rotate" else "images"
        raise InputError(
            f"The transform {transform!r} needs {kind}, but an example has shape "
            f"{tuple(x.shape[1:])}. Use 'noise'."
        )
