"""Scores of the logits."""

from typing import ClassVar, final

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from errorbar._arrays import Array, Floats
from errorbar.ood.detectors.base import Grid, LogitDetector, Needs
from errorbar.ood.detectors.plans import HELD_OUT, State
from errorbar.ood.detectors.shaping import Share
from errorbar.ood.detectors.softmax import log_sum_exp, softmax_of
from errorbar.ood.known import Known
from errorbar.ood.rows import INPUTS, Rows, Tap
from errorbar.ood.summaries import Moments


class _Tempered(LogitDetector):
    """A score of the softmax.

    Args:
        temperature: Divides the logits.
    """

    temperature: PositiveFloat = 1.0


@final
class MSP(_Tempered):
    """The log-odds against the likeliest class (Hendrycks and Gimpel, 2017).

    It has the order of minus the maximum softmax probability, and never rounds to a tie.
    """

    name = "msp"

    def score(self, state: State, rows: Rows) -> Floats:
        return softmax_of(rows, self.temperature).against


@final
class MLS(LogitDetector):
    """Minus the largest logit (Hendrycks et al., 2022)."""

    name = "mls"
    uses: ClassVar[tuple[str, ...]] = ("logits", "true logits")

    def score(self, state: State, rows: Rows) -> Floats:
        return -rows.logits.max(1)


@final
class Energy(_Tempered):
    """-T log sum exp(logits / T) (Liu et al., 2020)."""

    name = "energy"
    uses: ClassVar[tuple[str, ...]] = ("logits", "true logits")

    def score(self, state: State, rows: Rows) -> Floats:
        return -self.temperature * softmax_of(rows, self.temperature).total


@final
class Entropy(LogitDetector):
    """The entropy of the softmax, in nats."""

    name = "entropy"

    def score(self, state: State, rows: Rows) -> Floats:
        log_p = softmax_of(rows).log_p
        return -np.einsum("ij,ij->i", np.exp(log_p), log_p)


@final
class GEN(LogitDetector):
    """The sum of (p (1 - p)) ** gamma over the `top` classes (Liu, Lochman and Zach, 2023)."""

    name = "gen"
    grid: ClassVar[Grid] = {
        "gamma": (0.01, 0.1, 0.5, 1.0, 2.0, 5.0, 10.0),
        "top": (10, 50, 100, 200, 500, 1000),
    }

    gamma: PositiveFloat = 0.1
    top: PositiveInt = 100

    def score(self, state: State, rows: Rows) -> Floats:
        def products() -> Floats:
            found = softmax_of(rows)
            log_p = np.sort(found.log_p)[:, ::-1]
            rest = np.log1p(-np.exp(log_p[:, 1:]))
            return log_p + np.column_stack([found.against + log_p[:, 0], rest])

        return np.exp(self.gamma * rows._cached("gen", products)[:, : self.top]).sum(1)


@final
class ODIN(_Tempered):
    """`MSP` after a step of the input towards higher confidence (Liang, Li and Srikant, 2018).

    Args:
        epsilon: The step, for pixels of 0..1. It is divided by each channel's standard deviation
            where that is known, and is otherwise in the units of the network's input.
    """

    name = "odin"
    grid: ClassVar[Grid] = {
        "temperature": (1.0, 10.0, 100.0, 1000.0),
        "epsilon": (0.0, 0.0014, 0.0028),
    }

    temperature: PositiveFloat = 1000.0
    epsilon: NonNegativeFloat = 0.0014

    def _uses(self) -> tuple[str, ...]:
        return super()._uses() + ("head", "gradient") * (self.epsilon > 0)

    def _needs(self, tap: Tap) -> Needs:
        yield from [INPUTS] * (self.epsilon > 0)

    def score(self, state: State, rows: Rows) -> Floats:
        def uphill() -> Array:
            # The gradient of log p divided by 1 - p, which has its signs and cannot underflow.
            found = softmax_of(rows, self.temperature)
            others = found.log_p - (found.against + found.log_p[found.at_top])[:, None]
            others[found.at_top] = -np.inf
            return np.sign(rows._gradient(rows.weight[found.top] - np.exp(others) @ rows.weight))

        if self.epsilon:
            signs = rows._cached(("odin", self.temperature), uphill)
            rows = rows._moved(self.epsilon * signs, in_pixels=True)
        return softmax_of(rows, self.temperature).against


@final
class DICE(LogitDetector):
    """`Energy` without the weights that contribute least on average (Sun and Li, 2022).

    Args:
        quantile: The share of the weights that is dropped.
    """

    name = "dice"
    uses: ClassVar[tuple[str, ...]] = ("logits", "head")
    grid: ClassVar[Grid] = {"quantile": (0.1, 0.3, 0.5, 0.7, 0.9)}

    quantile: Share = 0.9

    def _needs(self, tap: Tap) -> Needs:
        yield Moments(tap, scatter=False)

    def fit(self, known: Known) -> State:
        def kept() -> Array:
            mean = known._summary(Moments(known._tap, scatter=False)).mean
            contributions = known._held_out.weight * mean
            return contributions > np.quantile(contributions, self.quantile)

        return {"kept": known._cached(("dice", self.quantile), kept)}

    def score(self, state: State, rows: Rows) -> Floats:
        return -log_sum_exp(rows.features @ (rows.weight * state["kept"]).T + rows.bias)


@final
class KLMatching(LogitDetector):
    """The least divergence from a class's typical softmax (Hendrycks et al., 2022)."""

    name = "kl_matching"

    def _needs(self, tap: Tap) -> Needs:
        yield HELD_OUT

    def fit(self, known: Known) -> State:
        found = softmax_of(known.held_out)
        parts = [found.log_p[found.top == label] for label in np.unique(found.top)]
        known._keeps_groups(map(len, parts))
        return {"templates": np.array([log_sum_exp(part.T) - np.log(len(part)) for part in parts])}

    def score(self, state: State, rows: Rows) -> Floats:
        log_p = softmax_of(rows).log_p
        p = np.exp(log_p)
        return np.einsum("ij,ij->i", p, log_p) - (p @ state["templates"].T).max(1)


@final
class GradNorm(_Tempered):
    """Minus the head's L1 gradient towards a uniform softmax (Huang, Geng and Li, 2021)."""

    name = "gradnorm"
    uses: ClassVar[tuple[str, ...]] = ("logits", "head")

    def score(self, state: State, rows: Rows) -> Floats:
        p = np.exp(softmax_of(rows, self.temperature).log_p)
        return -np.abs(rows.features).sum(1) * np.abs(p - 1 / p.shape[1]).sum(1) / self.temperature
