"""Use what was loaded on made-up examples, so that a faulty file fails now and not later."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from errorbar._errors import InputError, silenced
from errorbar.calibrators.base import CalibrationMethod, Given, State
from errorbar.calibrators.choice import CONFIDENCE
from errorbar.calibrators.confidence import ranked
from errorbar.calibrators.facts import Facts
from errorbar.calibrators.pixels import apply_to_images
from errorbar.prediction import Bernoulli, Categorical, Normal, Prediction

ROWS = 7  # Unlike the length of most states, so that a wrong one does not broadcast.


@contextmanager
def rehearsing() -> Iterator[None]:
    """A refusal may be the fault of the made-up examples. If not, it will come again in use."""
    with silenced(), np.errstate(all="ignore"), suppress(InputError):
        yield


def read_off(p: Any) -> None:
    """Ask a prediction for its main answers, which many compute only when asked."""
    for name, arguments in (("probs", None), ("interval", [0.5]), ("band", [0.5]), ("sets", [0.5])):
        with rehearsing():
            if (answer := getattr(p, name, None)) is None:
                continue
            if np.isnan(answer if arguments is None else answer(*arguments)).any():
                raise ValueError(f"its {name} would be NaN")


def rehearse(method: CalibrationMethod, facts: Facts, state: State) -> None:
    """Apply one target's state."""
    list(map(float, method.parameters(state).values()))
    p, groups = _made_up(facts), facts.groups or ()
    if facts.kind == CONFIDENCE:
        p = ranked(np.zeros(ROWS), state["knots"])
    given = Given(np.zeros(ROWS, dtype=np.intp), rng=np.random.default_rng(0), members=(p,))
    with rehearsing():
        if facts.of_sites:
            return read_off(apply_to_images(method, state, p, given))
        if "folds" in method.needs:
            given = replace(given, members=(p,) * len(groups))
        elif groups:
            ends = np.resize([0, len(groups) - 1], ROWS)
            given = replace(given, group=ends, labels=groups, known_groups=len(groups))
        if facts.weighted:
            given = replace(given, weights=np.ones(ROWS))
        if facts.features is not None:
            given = replace(given, features=np.zeros((ROWS, len(facts.features))))
        if "y" in method.needs:
            truth = np.zeros(ROWS, dtype=int if facts.classes else float)
            given = replace(given, y=truth, known=np.ones(ROWS, dtype=bool))
        read_off(method.apply(state, p, given))
    return None


def _made_up(facts: Facts) -> Prediction:
    shape = (ROWS, 2, 2) if facts.of_sites else (ROWS,)
    if facts.kind.endswith("numbers"):
        return Normal(np.ones(shape), 1.0)
    if len(facts.classes or ()) == 2:
        return Bernoulli(np.full(shape, 0.6))
    return Categorical(logits=np.zeros((*shape, len(facts.classes or ()))))
