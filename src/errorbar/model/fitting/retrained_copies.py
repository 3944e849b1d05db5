"""Measure the errors of a wrapped network that came with no rows that are new to it.

Its errors on its own training rows are too small, by as much as it has memorised. So copies start
afresh on parts of the rows, and train until they fit theirs as closely as it does. What they then
predict for the other rows stands in for what it would have.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np
import torch
from scipy import special
from torch import Tensor

from errorbar._arrays import Floats
from errorbar._errors import ErrorbarError, InputError, count
from errorbar.calibrators.held_out.class_bias import class_bias
from errorbar.calibrators.held_out.evidence import HeldOut
from errorbar.data.folds import Rows, Split
from errorbar.heads.base import to_floats
from errorbar.prediction.draws import ClassDraws
from errorbar.training.loop import Train
from errorbar.training.members import Members
from errorbar.training.objective import Objective
from errorbar.training.problem import Problem
from errorbar.training.settings import Training
from errorbar.training.validation import Validation

_VALUES_FOR_A_WEIGHT = 20  # Training errors are then within about 5% of new ones.
_MOST_WEIGHTS, _MOST_INPUTS = 1_000_000, 3 * 64 * 64
_FOLDS, _MOST_ROWS = 4, 512


def retrained_centres(problem: Problem, train: Train) -> tuple[Rows, Floats] | None:
    """Return some rows and honest centres for them, or None if the network's own will do."""
    assert problem.trained is not None
    weights = sum(p.numel() for p in problem.trained.stack.network.template.parameters())
    values = problem.observations if problem.dense else problem.y.numel()
    values *= max(problem.streamed // problem.rows, 1)
    if _VALUES_FOR_A_WEIGHT * weights <= values:
        return None
    refusal = (
        f"A network of {count(weights, 'weight')} may have memorised its training examples, so its "
        "errors on them give no honest error bar, and {}. Pass examples that it was not trained "
        "on, as held_out=(x, y). Or pass calibrate=False, and call model.calibrate on such later."
    )
    if problem.dense or weights > _MOST_WEIGHTS or math.prod(problem.x.shape[1:]) > _MOST_INPUTS:
        raise InputError(refusal.format("it is too large to be trained again in folds"))

    x, y = problem.training_data(2048)
    draws, truth = problem.trained[:1].draws(x), to_floats(y)
    # The copies train with no class weights, so they are to match it without the bias of any.
    if isinstance(draws, ClassDraws):
        bias = class_bias(HeldOut(draws, truth), truth)
        draws = draws if bias is None else draws.biased(bias)
    own = _squared_error(draws, y[None]).item()
    splits = problem.units.splits(_FOLDS, _FOLDS, np.random.default_rng(problem.seed))
    training = Training(device=problem.training.device, progress=problem.training.progress)
    fresh = replace(
        problem, blueprint=replace(problem.blueprint, adapt=None, frozen=()), training=training
    )
    try:
        members = train(fresh, _FitAsClosely(own), splits=[Split(s.train, s.train) for s in splits])
    except ErrorbarError as error:
        raise InputError(refusal.format("it could not be trained again in folds")) from error

    errors, rows, centres = [], [], []
    for index, split in enumerate(splits):
        member, order = members[index : index + 1], np.random.default_rng(0)
        for some in (order.permutation(part)[:_MOST_ROWS] for part in split):
            x, y = (
                data[torch.from_numpy(some)].to(problem.device) for data in (problem.x, problem.y)
            )
            errors.append(_squared_error(draws := member.draws(x), y[None]).item())
        rows.append(some)
        centres.append(draws.centres[0])
    trained, held_out = np.reshape(errors, (-1, 2)).mean(0)
    # Copies that overfit will do, however closely. Those that have not even learnt will not.
    if trained > max(3 * own, 0.7 * held_out):
        raise InputError(refusal.format("copies trained in folds fitted them far less well"))
    return np.concatenate(rows), np.concatenate(centres)


@final
@dataclass(frozen=True)
class _FitAsClosely(Objective):
    """Keep the weights whose error on the training rows is nearest to `error`."""

    error: float

    decays = False

    def held_out_loss(self, members: Members, validation: Validation) -> Tensor:
        out, y, _ = validation.outputs(members)
        return (_squared_error(members.law(out), y) / self.error).log().abs()


def _squared_error(draws: Any, y: Tensor) -> Tensor:
    """Return each member's, of its means or its probabilities. `y` has an axis of members."""
    guess, truth = draws.centres, to_floats(y)
    if isinstance(draws, ClassDraws) and draws.exclusive:
        guess = special.softmax(draws.logits, axis=2)
        truth = np.equal.outer(truth, np.arange(guess.shape[2]))
    elif isinstance(draws, ClassDraws):
        guess = special.expit(guess)
    truth = truth[..., : guess.shape[2]]  # An inexact target has more columns.
    return torch.from_numpy(((guess - truth) ** 2).mean((1, 2)) + 1e-30).float()
