"""Choose the action of highest expected utility, and push draws through a function."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np
from numpy.typing import ArrayLike

from errorbar._arrays import Array, Floats, check_share, floats, read_only, refuse, row_blocks
from errorbar._errors import InputError, count, listing
from errorbar.metrics import Score
from errorbar.metrics.sample import Sample, require_prediction, truth_of
from errorbar.metrics.summaries import Mean
from errorbar.prediction import Continuous, Discrete, Point, Prediction, Samples
from errorbar.prediction.labels import encode, label_array
from errorbar.prediction.parametric import LocationScale
from errorbar.prediction.random_effects import FEWEST_RANKS

Function = Callable[[Any, Any], ArrayLike]


@final
@dataclass(frozen=True, eq=False, repr=False)
class Decision:
    """An action for each example. A cost counts as negative utility.

    Attributes:
        actions: What there was to choose from.
        values: Shape `(n, actions)`: each action's expected utility, or its CVaR.
    """

    actions: Array
    values: Floats
    _p: Prediction
    _utility: Function

    @property
    def action(self) -> Array:
        """The best action for each example. A tie goes to the first."""
        return self.actions[self.values.argmax(1)]

    @property
    def value(self) -> Floats:
        """The expected utility, or CVaR, of each chosen action."""
        return self.values.max(1)

    def realised(self, y: ArrayLike) -> Floats:
        """Return the utility that each chosen action had, given what happened."""
        truth, chosen = truth_of(self._p, y), self.values.argmax(1)
        outcome = self._p._classes[truth] if isinstance(self._p, Discrete) else truth
        result = np.empty(len(chosen))
        for index in np.unique(chosen):
            utility = _apply(self._utility, self.actions[index], outcome[None])[0]
            result[chosen == index] = utility[chosen == index]
        return result

    def score(self, y: ArrayLike, *, units: ArrayLike | None = None) -> Score:
        """Return the mean realised utility, with a 95% interval. Higher is better."""
        sampling = replace(Sample.of(self._p, y, (), 0.9, units=units), sites=1).sampling()
        return Mean(positive=False).score(sampling, self.realised(y))

    def __repr__(self) -> str:
        return (
            f"<Decision among {count(len(self.actions), 'action')} for "
            f"{count(len(self.values), 'example')}; mean value {self.value.mean():.4g}>"
        )


def decide(
    p: Prediction,
    utility: Function | ArrayLike | None = None,
    actions: ArrayLike | None = None,
    *,
    cost: Function | ArrayLike | None = None,
    cvar: float | None = None,
    samples: int = 1000,
    seed: int = 0,
) -> Decision:
    """Pick for each example the action that is best on average over its whole prediction.

    Classes and `Samples` are summed exactly. One normal or Student t target uses `samples` evenly
    spaced quantiles, and anything else that many joint draws.

    Args:
        utility: A function `utility(action, y)`. It gets one action, and outcomes of shape
            `(draws, *p.shape)`, and returns shape `(draws, n)`; so arrays with a value for each
            example, such as prices, broadcast. For classes it may be a matrix, with a row for
            each action and a column for each class.
        actions: By default, for a matrix: the classes if it is square, and else 0, 1, ...
        cost: In place of `utility`, if lower is better.
        cvar: To be averse to risk, average only this worst share of the outcomes, such as 0.1.
    """
    require_prediction(p, "decide")
    if (utility is None) == (cost is None):
        raise InputError("Pass exactly one of utility and cost.")
    share = None if cvar is None else check_share(cvar, "cvar")
    function, choices = _as_function(p, cost if utility is None else utility, actions)
    gain = function if cost is None else lambda action, y: -np.asarray(function(action, y), float)
    values = np.empty((len(p), len(choices)))
    # The function must see all the examples at once, so memory is saved along the draws.
    if share is None:
        values[:] = 0
        for outcomes, weights in _outcomes(p, samples, seed, whole=False):
            for index, action in enumerate(choices):
                values[:, index] += _weighted(_apply(gain, action, outcomes), weights)
    else:
        ((outcomes, weights),) = _outcomes(p, samples, seed, whole=True)
        for index, action in enumerate(choices):
            values[:, index] = _tail_mean(_apply(gain, action, outcomes), weights, share)
    refuse(np.isnan(values), "The expected utility", "NaN value", "Use only one kind of infinity.")
    return Decision(read_only(choices), read_only(values), p, gain)


def _as_function(p: Prediction, given: Any, actions: Any) -> tuple[Function, Array]:
    choices = None if actions is None else np.array(label_array(actions, "actions"))
    if choices is not None and (not choices.ndim or not len(choices)):
        raise InputError(f"actions must be a list with at least one action, but got {actions!r}.")
    if callable(given):
        if choices is None:
            raise InputError("A function needs actions=, the list of what can be done.")
        return given, choices
    if not isinstance(p, Discrete) or len(p.shape) > 1:
        raise InputError(
            "A matrix needs one class for each example. Give a function of (action, y)."
        )
    if hasattr(given, "columns"):
        given, choices = _by_label(given, p._classes.tolist(), choices)
    matrix, classes = floats(given, "The matrix", infinite=True), p._classes
    if choices is None and matrix.ndim:
        choices = classes if len(matrix) == len(classes) else np.arange(len(matrix))
    if (
        choices is None
        or matrix.shape != (len(choices), len(classes))
        or len(set(choices)) < len(choices)
    ):
        raise InputError(
            f"The matrix needs a row for each distinct action and a column for each of "
            f"{len(classes)} classes, but has shape {matrix.shape}."
        )
    rows = dict(zip(choices, matrix, strict=True))
    return lambda action, y: rows[action][encode(y, classes)], choices


def _by_label(table: Any, classes: list[Any], actions: Array | None) -> tuple[Any, Array | None]:
    """Match a DataFrame's columns to the classes and its rows to the actions, if it names them."""

    def pick(labels: Any, wanted: list[Any], what: str) -> Any:
        if set(wanted) <= set(labels):
            return wanted
        if list(labels) != list(range(len(labels))):
            raise InputError(
                f"The matrix is for {listing(labels)}, but the {what} are {listing(wanted)}."
            )
        return slice(None)

    table = table.loc[:, pick(table.columns, classes, "classes")]
    if actions is not None:
        return table.loc[pick(table.index, actions.tolist(), "actions")], actions
    return table, None if list(table.index) == list(range(len(table))) else table.index.to_numpy()


def _outcomes(
    p: Prediction, samples: int, seed: int, *, whole: bool
) -> Iterator[tuple[Array, Floats]]:
    """Yield outcomes `(some, *p.shape)` with their probabilities `(some, n)`."""
    exact: Any = None
    if isinstance(p, Discrete) and len(p.shape) == 1:
        exact = np.broadcast_to(p._classes[:, None], (len(p._classes), len(p))), p._probs.T
    elif isinstance(p, Point | Samples) and not p._has_gaps:
        values = np.moveaxis(p._values, -1, 0)
        exact = values, np.broadcast_to(1 / len(values), values.shape[:2])
    size = _check_samples(samples) if exact is None else len(exact[0])
    rng = np.random.default_rng(seed)
    for part in [slice(None)] if whole else row_blocks(size, math.prod(p.shape), cells=2**21):
        levels = ((np.arange(size) + 0.5) / size)[part]
        if exact is not None:
            yield exact[0][part], exact[1][part]
            continue
        even = isinstance(p, LocationScale) and len(p.shape) == 1
        outcomes = (
            p.quantile(levels)
            if even and isinstance(p, Continuous)
            else p.sample(len(levels), seed=rng)
        )
        yield outcomes, np.broadcast_to(1 / size, outcomes.shape[:2])


def _check_samples(samples: int) -> int:
    if not isinstance(samples, int | np.integer) or samples < 1:
        raise InputError(f"samples must be a whole number from 1 up, but got {samples!r}.")
    return samples


def _apply(function: Function, action: Any, outcomes: Array) -> Floats:
    result = floats(function(action, read_only(outcomes)), "The utility", infinite=True)
    shape = outcomes.shape[:2]
    if result.shape not in ((), shape[1:], shape):
        raise InputError(
            f"For outcomes of shape {outcomes.shape} the utility must have shape {shape}, but has "
            f"shape {result.shape}. Combine several targets, as in y.sum(-1)."
        )
    return np.broadcast_to(result, shape)


def _weighted(utility: Floats, weights: Floats) -> Floats:
    """An impossible outcome counts for nothing, even if it is infinitely bad."""
    with np.errstate(invalid="ignore"):
        return (np.where(weights > 0, utility, 0) * weights).sum(0)


def _tail_mean(utility: Floats, weights: Floats, share: float) -> Floats:
    order = np.argsort(utility, axis=0)
    reached = np.minimum(np.take_along_axis(weights, order, 0).cumsum(0), share)
    parts = np.diff(reached, axis=0, prepend=0) / share
    return _weighted(np.take_along_axis(utility, order, 0), parts)


def propagate(
    p: Prediction, function: Callable[[Any], ArrayLike], *, samples: int = 1000, seed: int = 0
) -> Samples:
    """Return the distribution of a function of the targets, such as their total.

    One draw uses one member of an ensemble for all examples, so what the members disagree about
    does not average out. A model's numbers err together as its held-out rows did: across targets,
    within a new unit, and over later rows. Each draw of plain `Samples` is used once and whole.

    Args:
        function: Maps one draw, of shape `p.shape`, to a number or an array.
    """
    require_prediction(p, "propagate")
    _check_samples(samples)
    if isinstance(p, Samples) and not p._has_gaps and p._effects is None:
        batches: Any = [np.moveaxis(p._values, -1, 0)]
    else:
        rng, size = np.random.default_rng(seed), math.prod(p.shape)
        at_once = max(2**21, 0 if p._effects is None else FEWEST_RANKS * size)
        parts = row_blocks(samples, size, cells=at_once)
        batches = (p.sample(len(range(samples)[part]), seed=rng) for part in parts)
    results = [np.atleast_1d(function(draw.copy())) for batch in batches for draw in batch]
    return Samples(floats(results, "The function's result"))
