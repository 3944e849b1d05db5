"""Reasons to distrust a model that its own training data reveal."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from errorbar._arrays import Array, Floats
from errorbar._errors import DivergenceError, listing, option
from errorbar.calibrators.held_out.evidence import HeldOut
from errorbar.data.examples import Examples
from errorbar.metrics.units import Sampling
from errorbar.model.fitting.problem import Posed, target_labels
from errorbar.prediction import Continuous, centre_of
from errorbar.prediction.draws import Draws, held_out_loss
from errorbar.training.problem import Problem

_SENTINELS = (-99, -200, -999, -9999, -99999, 999, 9999, 99999)
_LEAST_COVERAGE = 0.87
_LEAST_HARM = 0.1
_FEWEST_UNITS = 10


def of_data(examples: Examples, targets: Any) -> Iterator[str]:
    """Point out stray targets, and values such as -999 that stand far from the rest of a column."""
    columns = examples.y.reshape(len(examples.y), -1).T
    strays = [
        (name, y[y != y.clip(*scale.usual)], scale.usual)
        for name, y, scale in zip(
            target_labels(examples), columns, getattr(targets, "scales", ()), strict=False
        )
        if scale.usual is not None
    ]
    for name, values, (low, high) in strays[:3]:
        if not np.isin(values, _SENTINELS).all() or not isinstance(examples.x, pd.DataFrame):
            found = ", ".join(f"{value:.12g}" for value in np.unique(values)[:5])
            yield (
                f"The target {name} has {found}, "
                f"far from its other values, which lie from {low:g} to {high:g}. Training took the "
                "nearer of those in its place. If it is a mistake, correct it."
            )
    yield from _of_marks(examples)


def _of_marks(examples: Examples) -> Iterator[str]:
    if not isinstance(examples.x, pd.DataFrame):
        return
    columns = {str(name): values.to_numpy() for name, values in examples.x.items()}
    columns |= zip(examples.names or (), examples.y.reshape(len(examples.y), -1).T, strict=False)
    for mark in _SENTINELS:
        if names := [name for name, values in columns.items() if _stands_apart(values, mark)]:
            yield (
                f"{mark} is far from the other values in {listing(names)}. If it marks a missing "
                f"value, fit again with {option('missing', [mark], within='Columns')}."
            )


def _stands_apart(values: Array, mark: int) -> bool:
    if values.dtype.kind not in "if" or not (values == mark).any():
        return False
    others = values[(values != mark) & ~np.isnan(values)]
    if not len(others):
        return False
    gap = others.min() - mark if mark < 0 else mark - others.max()
    return gap > np.ptp(others)


def of_predictions(
    p: Continuous,
    y: Floats,
    examples: Examples,
    problem: Problem,
    units: Array | None,
    drawn: Array,
) -> Iterator[str]:
    """Check held-out predictions for some of the `examples`, whose targets are `y`.

    Args:
        drawn: The rows to check, with as many copies as their weights call for.
    """
    advice = f"Try {option('head', 'student_t' if problem.head.name == 'mixture' else 'mixture')}."
    if not problem.calibrate:
        advice = "Calibration is turned off. Turn it on, or calibrate on other rows."
    elif units is not None:
        advice = "Some groups or periods are unlike the others."
    elif problem.trained is not None:
        advice = "Check that they are like the rows that the network was trained on."
    if (drawn != np.arange(len(y))).any():
        p, y, units = p[drawn], y[drawn], drawn if units is None else units[drawn]
    sampling = Sampling(len(y), None if units is None else np.unique(units, return_inverse=True)[1])
    for target in range(y.size // len(y)):
        one, truth = (p[:, target], y[:, target]) if y.ndim > 1 else (p, y)
        of = (
            f" of {examples.names[target]!r}"
            if examples.names
            else f" of y[:, {target}]" * (y.ndim > 1)
        )
        lower, upper = one.interval(0.9)
        covered, errors = (lower <= truth) & (truth <= upper), centre_of(one) - truth
        if covered.mean() + sampling.t * sampling.standard_error(covered * 1.0) < _LEAST_COVERAGE:
            yield f"The 90% intervals{of} hold only {covered.mean():.0%} of held-out rows. {advice}"
        elif one._obstacle("mean") or len(sampling) < _FEWEST_UNITS:
            pass  # A median rightly differs from the mean of the truth, and a few rows may too.
        elif abs(errors.mean()) > max(
            0.15 * errors.std(),
            0.03 * truth.std(),
            2 * sampling.t * sampling.standard_error(errors),
        ):
            yield (
                f"On held-out rows the mean{of} averages {one.mean.mean():.4g}, but the truth "
                f"averages {truth.mean():.4g}. {advice}"
            )


def of_bias(held: HeldOut, bias: Floats, posed: Posed) -> str:
    """Name the class that a wrapped network favours most, or neglects if it has several labels."""
    logits = held.draws.logits
    targets: Any = posed.encoding.targets
    if held.draws.exclusive:
        probs, worst = special.softmax(logits, axis=2), int(bias.argmin())
        name, hits = repr(getattr(targets, "rows", targets).classes[worst]), held.y == worst
    else:
        probs, worst = special.expit(logits), int(np.abs(bias).argmax())
        name, hits = target_labels(posed.examples)[worst], held.y[:, worst]
    which = "held-out" if posed.problem.holds_out else "training"
    return (
        f"The network gives {name} {probs[..., worst].mean():.1%} on average, but that is true of "
        f"{hits.mean():.1%} of the {which} labels. Class weights and resampling have this effect. "
        "Its probabilities are corrected to those frequencies, which changes some of its labels."
    )


def require_finite(draws: Draws, method: str) -> None:
    if not np.isfinite(draws.centres).all():
        raise DivergenceError(
            f"{method} gave NaN or infinity. Use a narrower prior or a lower rate."
        )


def of_harm(draws: Draws, base: Draws, y: Array, method: str) -> Iterator[str]:
    """Compare a method's predictions with those of the plain network that it started from."""
    require_finite(draws, method)
    ours, plain = held_out_loss(draws, y), held_out_loss(base, y)
    harm = ours - plain
    if harm.mean() > _LEAST_HARM + 2 * harm.std() / len(y) ** 0.5:
        yield (
            f"{method} predicts worse than the network that it started from: the loss of a row is "
            f"{harm.mean():.2f} higher, on average. Give it a narrower prior, or a smaller scale "
            "or step, or name fewer modules."
        )
