"""The table of a prediction of labels that has a row for each class."""

from typing import Any

import numpy as np

from errorbar._arrays import Array
from errorbar.metrics import Score, Scores, evaluate
from errorbar.metrics.pixels.pool import Pool
from errorbar.metrics.sample import truth_of
from errorbar.prediction import Bernoulli, Discrete
from errorbar.reports.page import MISSING, Cell, Row, Table
from errorbar.reports.pictures import quietly

_MOST_CLASSES = 50
_TITLES = {
    "precision": "Precision",
    "recall": "Recall",
    "average_precision": "Average precision",
    "coverage": "Coverage",
    "set_size": "Set size",
}


def of_rows(p: Any, y: Array, scores: Scores, **sampling: Any) -> Table:
    """A class's calibration error is that of its probability, against all the other classes."""
    if not isinstance(p, Discrete):
        return Table([], [])
    codes, more = truth_of(p, y), {}
    for label in _shown(scores):
        k = p._classes.tolist().index(label)
        with quietly():
            own = evaluate(Bernoulli(p._probs[:, k]), codes == k, scores="positive_ece", **sampling)
        chance = f"up to {own.if_calibrated['positive_ece'].high:.1%} by chance"
        more[label] = [Cell(f"{own['positive_ece'].value:.1%}", chance)]
    return _table(scores, "Examples", ["Calibration error"], more)


def of_pixels(pool: Pool, scores: Scores) -> Table:
    """Pixels are counted together, but the intervals take the image as the unit."""
    if not pool.classes:
        return Table([], [])
    totals = [pool.sums("classes")[:, 0], pool.sums("class_probs")]
    shares, more = np.sum(totals, axis=1) / pool.sizes.sum(), {}
    position = {label: k for k, label in pool.classes.items()}
    (example, site, _), areas = pool.sites, "miou" in scores
    for label in _shown(scores):
        more[label] = [_share(scores.get(f"iou_{label}"))] * areas
        more[label] += [Cell(f"{share:.2%}") for share in shares[:, position[label]]]
    titles = ["IoU"] * areas + [f"Share of {site}s", "Mean probability"]
    return _table(scores, f"{example.title()}s", titles, more)


def _shown(scores: Scores) -> list[Any]:
    """Of many classes, return those that are most surely covered least, or found least."""

    def at_most(label: Any) -> float:
        own = scores.classes[label]
        return next((own[name].high for name in ("coverage", "recall") if name in own), np.inf)

    labels = list(scores.classes)
    return sorted(labels, key=at_most)[:_MOST_CLASSES] if len(labels) > _MOST_CLASSES else labels


def _table(scores: Scores, counted: str, titles: list[str], more: dict[Any, list[Cell]]) -> Table:
    """Put each class's own scores before its cells in `more`."""
    names, rows = [name for name in _TITLES if name in scores], []
    for label, cells in more.items():
        own = scores.classes[label]
        rows.append(Row(str(label), [Cell(f"{own.n:,}"), *(_cell(own, n) for n in names), *cells]))
    header = ["Class", counted, *(_TITLES[name] for name in names), *titles]
    return Table(header, rows, len(scores.classes) - len(rows))


def _cell(scores: Scores, name: str) -> Cell:
    if name == "set_size" and name in scores:
        return Cell(f"{scores[name].value:.2f}")
    cell = _share(scores.get(name))
    low = name == "coverage" and name in scores and scores[name].high < scores.level
    return Cell(f"Low: {cell.text}", cell.under, strong=True) if low else cell


def _share(score: Score | None) -> Cell:
    if score is None or np.isnan(score.value):
        return Cell(MISSING)
    return Cell(f"{score.value:.1%}", f"{score.low:.1%} to {score.high:.1%}")
