"""Score a prediction against the truth."""

from numpy.typing import ArrayLike

from errorbar._arrays import Array, check_level
from errorbar._errors import InputError
from errorbar.metrics._definitions import CLASSIFICATION, REGRESSION, Classification, Regression
from errorbar.metrics._scores import Scores
from errorbar.prediction import Continuous, Discrete, Prediction, UnanswerableError


def evaluate(p: Prediction, y: ArrayLike, *, level: float = 0.9) -> Scores:
    """Return every score that is defined for `p`, each with a 95% interval.

    Numbers get `rmse`, `mae`, `nll`, `crps`, `coverage` and `width`. Labels get `accuracy`,
    `nll`, `brier` and `ece`. Several targets or pixels are pooled, and `scores.targets` holds
    each target's own scores. The intervals assume independent examples, and cover the luck of
    the test set only, not that of training.

    Args:
        y: The true values or labels, with shape `p.shape`. If `p` has names, the columns of a
            DataFrame are matched by name.
        level: The level of the prediction interval whose coverage and width are scored.
    """
    level = check_level(level)
    if not isinstance(p, Continuous | Discrete):
        raise InputError(
            f"evaluate needs a prediction first, but got {type(p).__name__}. Wrap arrays, as in "
            "eb.Normal(mean, std), eb.Point(values) or eb.Categorical(probs)."
        )
    if 0 in p.shape:
        raise InputError(f"There is nothing to score: the prediction has shape {p.shape}.")
    case = Regression(p, y, level) if isinstance(p, Continuous) else Classification(p, y)
    table = REGRESSION if isinstance(p, Continuous) else CLASSIFICATION

    terms: dict[str, Array] = {}
    absent: dict[str, str] = {}
    for name, definition in table.items():
        try:
            values = definition.terms(case)
        except UnanswerableError as error:
            absent[name] = str(error)
        else:
            terms[name] = values.reshape(len(p), -1, *values.shape[len(p.shape) :])

    def summarise(sites: slice, targets: dict[str, Scores] | None = None) -> Scores:
        scores = {name: table[name].summary(values[:, sites]) for name, values in terms.items()}
        return Scores(scores, n=len(p), level=level, targets=targets, absent=absent)

    several = len(p.shape) == 2 and p.shape[1] > 1
    names = (p.names or range(p.shape[1])) if several else ()
    targets = {str(name): summarise(slice(i, i + 1)) for i, name in enumerate(names)}
    return summarise(slice(None), targets)
