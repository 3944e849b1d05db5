"""Choose the figures that a comparison can support, and say how to read them."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes

from errorbar import plots
from errorbar._arrays import Floats
from errorbar.ood.report import charts, findings
from errorbar.ood.report.findings import Standings
from errorbar.ood.results import NORMAL, Results, group_of
from errorbar.reports.figures import Picture, render

# In place of a figure that cannot be drawn stands a sentence that says why.
Shown: TypeAlias = Iterator[Picture | str]
_MOST_SETS, _MOST_POINTS, _HEIGHT = 6, 300, 3.7


def of_model(comparison: Results, net: str, leaders: int) -> Shown:
    trial = comparison._trials[net]
    pooled = " Sets are pooled, as there are many." * (len(trial.scores) > 1 + _MOST_SETS)
    for name in comparison._headline(net).index[:leaders]:
        index = list(trial.detectors).index(name)
        normal, sets = _few({key: scores[index] for key, scores in trial.scores.items()})
        threshold = comparison._threshold(trial, index)
        draw = partial(plots.ood_histogram, normal, sets, threshold=threshold)
        flagged = " Those right of the threshold are flagged." * (threshold is not None)
        yield _picture(draw, f"Scores of {name}", f"Higher is more unusual.{flagged}{pooled}")
        caption = f"The nearer the top left, the better. Each AUROC is in brackets.{pooled}"
        yield _picture(partial(plots.ood_roc, normal, sets), f"ROC curves of {name}", caption)
    if trial.features:
        caption = f"Sets that overlap here may still lie apart in the other dimensions.{pooled}"
        yield _picture(partial(_projection, trial.features), "Where do the features lie?", caption)
    else:
        yield "There is no projection of the features, as only logits were given."


def of_ranks(comparison: Results, found: Standings) -> Shown:
    ranks = findings.ranks(comparison, found)
    unit = "network" if len(comparison._trials) > 1 else "set of outliers"
    if min(ranks.shape) < 2:
        yield "Ranks need two networks or two sets of outliers, and two detectors that suit all."
        return
    caption = f"A point for each {unit}. A box holds the middle half, with a line at the median."
    if len(ranks) < len(found.by_model):
        caption += " Detectors that do not suit every network are left out."
    if len(ranks) > charts.MOST_RANKED:
        caption += f" Only the best {charts.MOST_RANKED} are shown."
    height = max(1 + 0.19 * min(len(ranks), charts.MOST_RANKED), _HEIGHT)
    yield _picture(partial(charts.rank_boxes, ranks), "How steady is each rank?", caption, height)
    caption = "Spearman's correlation of the detectors' ranks. Near 1, a choice carries over."
    title = f"Does one {unit} predict another?"
    yield _picture(partial(charts.rank_correlations, ranks), title, caption)


def of_changes(comparison: Results) -> Shown:
    questions: dict[findings.Modifier, tuple[str, str]] = {
        "shaping": ("Does shaping help?", "Each at its default, against no shaping."),
        "aggregation": ("Do more layers help?", "Each aggregation, against the last features."),
    }
    for modifier, (title, caption) in questions.items():
        if changes := findings.changes(comparison, modifier):
            caption += " A point for each network, detector and group."
            yield _picture(partial(charts.gains, changes), title, caption)
        else:
            yield f"No detector was compared both with and without {modifier}."


def of_tradeoffs(comparison: Results, found: Standings) -> Shown:
    groups = list(found.by_group.columns)
    if len(groups) > 1:
        first, second = ("near", "far") if {"near", "far"} <= {*groups} else groups[:2]
        draw = partial(charts.group_against_group, found.by_group, first, second)
        caption = "A point for each detector, with the leaders in colour. The line marks equality."
        yield _picture(draw, f"Outliers: {first} against {second}", caption)
    else:
        yield "To see near against far, name two groups of outliers, as in near/a and far/b."
    accuracy = {k: t.accuracy for k, t in comparison._trials.items() if t.accuracy is not None}
    if len(accuracy) > 1:
        draw = partial(charts.against_accuracy, found.by_model, accuracy)
        caption = "A column of points for each network, with the leading detectors in colour."
        yield _picture(draw, "Do better classifiers detect better?", caption)
    else:
        yield "Accuracy against AUROC needs two classifiers, and labels in the test set."


def _picture(
    draw: Callable[..., object], title: str, caption: str, height: float = _HEIGHT
) -> Picture:
    image = render(lambda figure: draw(ax=figure.subplots()), (4.8, height), "svg")
    return Picture(title, caption, image)


def _projection(features: Mapping[str, Floats], *, ax: Axes) -> None:
    normal, sets = _few(features)
    # The space keeps it apart from a set of that name.
    plots.feature_projection({"Normal ": normal} | sets, most=_MOST_POINTS, ax=ax)
    for points in ax.collections:  # As shapes, they would be most of the file.
        points.set_rasterized(True)


def _few(sets: Mapping[str, Floats]) -> tuple[Floats, dict[str, Any]]:
    """Split off the normal examples, and pool more sets than colours can tell apart."""
    outliers = {name: values for name, values in sets.items() if name != NORMAL}
    if len(outliers) > _MOST_SETS:
        few_groups = len(set(map(group_of, outliers))) <= _MOST_SETS
        pools: dict[str, list[Floats]] = {}
        for name, values in outliers.items():
            pools.setdefault(group_of(name) if few_groups else "Outliers", []).append(values)
        outliers = {name: np.concatenate(parts) for name, parts in pools.items()}
    return sets[NORMAL], outliers
