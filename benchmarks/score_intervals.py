"""Simulate how often the interval of each score holds its true value, and the verdict's alarms.

The true value of a score is taken from two million examples. Each case has 500.
"""

import numpy as np
import pandas as pd
from common import parser, show

import errorbar as eb
from errorbar.prediction import CensoredNormal, Prediction

ROWS = 500


def numbers(rng: np.random.Generator, n: int, fault: float) -> tuple:
    mean, std = rng.normal(0, 2, n), rng.uniform(0.5, 1.5, n)
    return eb.Normal(mean, std), rng.normal(mean, fault * std)


def labels(rng: np.random.Generator, n: int, fault: float, classes: int = 4) -> tuple:
    logits = 1.5 * rng.normal(size=(n, classes))
    y = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    return eb.Categorical(logits=fault * logits), y


def draws(rng: np.random.Generator, n: int, fault: float) -> tuple:
    return eb.Samples(rng.normal(size=(8, n, 2))), fault * rng.normal(size=(n, 2))


CASES = {
    "numbers": (numbers, None),
    "draws": (draws, ["fair_crps", "energy_score"]),
    "labels": (labels, None),
    "binary": (
        lambda *given: labels(*given, classes=2),
        ["auroc", "positive_ece", "precision", "recall", "average_precision"],
    ),
}


def scores_of(p: Prediction, y: np.ndarray, names: list | None, weighted: bool) -> eb.Scores:
    """Weights are log-normal, and three times as large where the prediction is poor."""
    if not weighted or isinstance(p, eb.Samples):
        return eb.evaluate(p, y, scores=names)
    weights = np.random.default_rng(y[:50].argsort()).lognormal(0, 0.7, len(y))
    return eb.evaluate(p, y, scores=names, weights=weights * np.where(p.log_prob(y) < -2, 3, 1))


def intervals(trials: int) -> pd.DataFrame:
    rng, shares = np.random.default_rng(0), {}
    for column, fault in (("calibrated", 1.0), ("overconfident", 1.4), ("weighted", 1.4)):
        weighted = column == "weighted"
        for case, (draw, names) in CASES.items():
            truths = scores_of(*draw(rng, 2 * 10**6, fault), names, weighted)
            held = dict.fromkeys(truths, 0)
            for _ in range(trials):
                for name, score in scores_of(*draw(rng, ROWS, fault), names, weighted).items():
                    exact = fault == 1 and name in truths.if_calibrated
                    held[name] += score.low <= (0 if exact else truths[name].value) <= score.high
            shares.setdefault(column, {}).update({(case, k): v / trials for k, v in held.items()})
    return pd.DataFrame(shares)


def calibrated(kind: str, rng: np.random.Generator) -> tuple:
    mean = rng.normal(size=ROWS)
    if kind == "11 draws":
        members = mean + rng.normal(size=(12, ROWS))
        return eb.Samples(members[1:]), members[0]
    p = {
        "normal": eb.Normal(mean, np.exp(mean / 2)),
        "student_t": eb.StudentT(mean, 1, 3),
        "censored": CensoredNormal(mean, 1),
        "labels": labels(rng, ROWS, 1)[0],
    }[kind]
    return p, p.sample(1, seed=rng)[0]


def false_alarms(trials: int) -> pd.DataFrame:
    rng, rates = np.random.default_rng(0), {}
    for kind in ("normal", "student_t", "censored", "11 draws", "labels"):
        alarms = 0
        for _ in range(trials):
            features, groups = rng.normal(size=(ROWS, 3)), rng.integers(5, size=ROWS)
            found = eb.verdict(*calibrated(kind, rng), features=features, groups=groups)
            alarms += found.status == "miscalibrated"
        rates[kind] = alarms / trials
    return pd.DataFrame({"false_alarms": rates})


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--trials", type=int, default=1000)
    trials = options.parse_args().trials
    print(false_alarms(trials), flush=True)
    show(intervals(trials))


if __name__ == "__main__":
    main()
