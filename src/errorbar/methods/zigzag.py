"""ZigZag."""

from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad

from errorbar.data.tasks import ROW_TASKS
from errorbar.inference.method import Fitted, Method, Posterior
from errorbar.inference.second_network import expected_target
from errorbar.inference.side_input import add_side_input, side_name
from errorbar.inference.tuning import first_harmless, mean_loss
from errorbar.nets.surgery.tracing import trace
from errorbar.prediction.draws import Draws
from errorbar.training.loop import Train
from errorbar.training.members import Members
from errorbar.training.objective import Objective
from errorbar.training.problem import Problem

_FACTORS = (1.0, 2.0, 4.0, 8.0, 0.5, 0.2, 0.05)


@final
class ZigZag(Method):
    """A network that is also trained to repeat the target when given it (Durasov et al., 2024).

    Its first answer is fed back to it. Near the training data the second answer agrees with the
    first, and the gap between them is the paper's measure of uncertainty. Here a multiple of that
    gap is the standard deviation of the mean or logits. It is 1, unless held-out rows want another.
    """

    name = "zigzag"
    family = "Others"
    cost = "2 trainings; 2 passes"
    captures = "aleatoric; a heuristic for epistemic"
    tasks = ROW_TASKS
    heads = ("normal", "student_t", "point", "categorical", "binary", "multilabel")
    takes_inexact = False

    def adapt(self, net: nn.Module, x: Tensor) -> nn.Module:
        # No head has fewer outputs than it has targets or classes, bar one. Spare inputs stay 0.
        outputs = trace(net, x)[-1].output.numel() // len(x)
        return add_side_input(net, x, outputs + 2, self.name)

    def fit(self, problem: Problem, train: Train) -> Fitted:
        members = train(problem, _TwoPasses(problem.blueprint.size))
        x, y = problem.held_out_data()
        out, gap = first_answer_and_gap(members, x)
        factor = first_harmless(_FACTORS, lambda f: mean_loss(members.marginal(out, f * gap), y))
        return Fitted(members, {"factor": factor})

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        def draws(x: Tensor) -> Draws:
            out, gap = first_answer_and_gap(fitted.members, x)
            return fitted.members.marginal(out, fitted.facts["factor"] * gap)

        return draws


def first_answer_and_gap(members: Members, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the outputs of the first pass, and for each the gap that is to spread it."""
    outs, gaps = [], []
    for (part,) in members.stack.batches(x):
        out = members.stack(part[None].clone())[0]
        first = expected_target(members, out)
        gap = (
            expected_target(members, _told(members, first).stack(part[None].clone())[0]) - first
        ).abs()
        if "classification" in members.head.tasks:
            gap = gap.norm(dim=1, keepdim=True).expand_as(out)
        outs.append(out)
        gaps.append(pad(gap, (0, out.shape[1] - gap.shape[1])))
    return torch.cat(outs), torch.cat(gaps)


def _told(members: Members, answer: Tensor) -> Members:
    """Set the side input to a 1, which tells it from a blank, and then the answer."""
    name = side_name(members)
    side = pad(
        pad(answer, (1, 0), value=1.0), (0, members.state()[name].shape[-1] - answer.shape[1] - 1)
    )
    return members.updated({name: side[None]})


@final
@dataclass(frozen=True)
class _TwoPasses(Objective):
    size: int

    def loss(self, members: Members, x: Tensor, y: Tensor) -> Tensor:
        answer = one_hot(y[0], self.size).float() if y.ndim == 2 else y[0]
        first = members.stack(x.clone(), training=True)
        second = _told(members, answer).stack(x, training=True)
        # Told the target, a network would claim no noise at all, and that loss would swamp all.
        second = torch.cat([second[..., : self.size], first[..., self.size :].detach()], dim=-1)
        constants = dict(members.constants)
        fixed = {name: value.detach() for name, value in constants.items()}
        return members.head.loss(first, constants, y) + members.head.loss(second, fixed, y)
