"""The page that shows how detectors compare."""

import base64
import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from errorbar import plots
from errorbar._errors import count
from errorbar._files import HTML_REPORT, StrPath, require_writable
from errorbar.plots import detectors as charts
from errorbar.reports import variants
from errorbar.reports.page import MISSING, Cell, Row, Table, template, write_page
from errorbar.reports.pictures import SIZE, Picture, picture

if TYPE_CHECKING:
    from errorbar.ood.findings import Findings
    from errorbar.ood.results import Results

# In place of a figure that cannot be drawn stands a sentence that says why.
_Shown: TypeAlias = Iterator[Picture | str]
_MOST_DRAWN, _LEADERS = 8, 3


def write_report(found: "Findings", path: StrPath) -> Path:
    require_writable(path, HTML_REPORT)
    results, rows = found.results, found.results._table
    nets, columns = list(results._trials), list(variants.columns(results))
    script, leaders = template("variants.js"), max(_LEADERS + 1 - len(nets), 1)
    tuned = any(len(results._areas[net]) > len(results._headline(net)) for net in nets)
    size = [count(len(nets), "network"), count(rows["detector"].nunique(), "detector variant")]
    return write_page(
        path,
        "detectors.html",
        size=" · ".join([*size, f"{count(rows['outliers'].nunique(), 'set')} of outliers"]),
        named=bool(results._named),
        tuned=tuned,
        margin=results._margin(),
        means=found.by_group.mean(axis=1).tolist(),
        uneven=found.by_net.count(axis=1).nunique() > 1,
        groups=len(found.by_group.columns),
        ranking=_ranking(found),
        networks=_networks(results, tuned=tuned),
        drawn={net: list(_of_net(found, net, leaders)) for net in nets[:_MOST_DRAWN]},
        sections={
            "Ranks": list(_of_ranks(found)),
            "Shaping and aggregation": list(_of_changes(found)),
            "Kinds of outlier, and accuracy": list(_of_tradeoffs(found)),
        },
        remarks={net: _remarks(one.skipped, one.caveats) for net, one in results._trials.items()},
        columns=columns,
        no_threshold=rows["detected"].isna().any(),
        data=variants.packed(results, columns),
        script=script,
        # The browser then runs this script and no other.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _ranking(found: "Findings") -> Table:
    groups, several, rows = list(found.by_group.columns), len(found.by_net.columns) > 1, []
    for name, areas in found.by_group.iterrows():
        cells = [Cell(str(found.by_net.loc[[name]].count(axis=1).item()))] * several
        cells += [Cell(f"{areas.mean():.3f}", strong=True)] * (len(groups) > 1)
        rows.append(
            Row(str(name), cells + [Cell(f"{x:.3f}".replace("nan", MISSING)) for x in areas])
        )
    return Table(
        ["Detector", *["Networks"] * several, *["Mean"] * (len(groups) > 1), *groups], rows
    )


def _networks(results: "Results", *, tuned: bool) -> Table:
    rows = []
    for net, trial in results._trials.items():
        cells = [Cell(MISSING if trial.accuracy is None else f"{trial.accuracy:.3f}")]
        for areas in [results._headline(net), results._areas[net]][: 1 + tuned]:
            cells += [Cell(areas.index[0], words=True), Cell(f"{areas.iloc[0].mean():.3f}")]
        rows.append(Row(net, cells))
    best = ["Best variant, chosen on these outliers", "AUROC"] * tuned
    return Table(["Network", "Accuracy", "Leader", "AUROC", *best], rows)


def _remarks(skipped: dict[str, str], caveats: dict[str, Any]) -> list[dict[str, list[str]]]:
    """Gather the detectors that were skipped for one reason, and those that have one caveat."""
    found: list[dict[str, list[str]]] = [{}, {}]
    for name, reason in skipped.items():
        found[0].setdefault(reason, []).append(name)
    for name, caveat in ((name, one) for name, some in caveats.items() for one in some):
        found[1].setdefault(caveat, []).append(name)
    return found


def _of_net(found: "Findings", net: str, leaders: int) -> _Shown:
    trial, pooled = found.results._trials[net], ""
    for name in found.results._headline(net).index[:leaders]:
        index = list(trial.detectors).index(name)
        normal, sets = found.pooled({key: scores[index] for key, scores in trial.scores.items()})
        pooled = " Sets are pooled, as there are many." * (len(sets) < len(trial.scores) - 1)
        threshold = found.results._threshold(trial, index)
        draw = partial(plots.ood_histogram, normal, sets, threshold=threshold)
        flagged = " Those right of the threshold are flagged." * (threshold is not None)
        yield picture(draw, f"Scores of {name}", f"Higher is more unusual.{flagged}{pooled}")
        caption = f"The nearer the top left, the better. Each AUROC is in brackets.{pooled}"
        yield picture(partial(plots.ood_roc, normal, sets), f"ROC curves of {name}", caption)
    if trial.features:
        caption = f"Sets that overlap here may still lie apart in the other dimensions.{pooled}"
        project = partial(charts.projection, *found.pooled(trial.features))
        yield picture(project, "Principal components of the features", caption)
    else:
        yield "There is no projection of the features, as only logits were given."


def _of_ranks(found: "Findings") -> _Shown:
    ranks, unit = found.ranks(), "network" if len(found.by_net.columns) > 1 else "set of outliers"
    if min(ranks.shape) < 2:
        yield "Ranks need two networks or two sets of outliers, and two detectors that suit all."
        return
    caption = f"A point for each {unit}. A box holds the middle half, with a line at the median."
    if len(ranks) < len(found.by_net):
        caption += " Detectors that do not suit every network are left out."
    if len(ranks) > charts.MOST_RANKED:
        caption += f" Only the best {charts.MOST_RANKED} are shown."
    size = SIZE[0], max(1 + 0.19 * min(len(ranks), charts.MOST_RANKED), SIZE[1])
    yield picture(partial(charts.rank_boxes, ranks), "Ranks of the detectors", caption, size)
    caption = f"Spearman's correlation. Near 1, a choice made on one {unit} suits the other too."
    yield picture(partial(charts.rank_correlations, ranks), "Agreement of the ranks", caption)


def _of_changes(found: "Findings") -> _Shown:
    for modifier, caption in (
        ("shaping", "Each at its default, against no shaping."),
        ("aggregation", "Each way to join several layers, against the last features alone."),
    ):
        if changes := found.changes(modifier):
            caption += " A point for each network, detector and group."
            yield picture(partial(charts.gains, changes), f"Effect of {modifier}", caption)
        else:
            yield f"No detector was compared both with and without {modifier}."


def _of_tradeoffs(found: "Findings") -> _Shown:
    if len(groups := list(found.by_group.columns)) > 1:
        first, second = ("near", "far") if {"near", "far"} <= {*groups} else groups[:2]
        draw = partial(charts.group_against_group, found.by_group, first, second)
        caption = "A point for each detector, with the leaders in colour. The line marks equality."
        yield picture(draw, f"Outliers: {first} against {second}", caption)
    else:
        yield "To see near against far, name two groups of outliers, as in near/a and far/b."
    accuracy = {k: t.accuracy for k, t in found.results._trials.items() if t.accuracy is not None}
    if len(accuracy) > 1:
        draw = partial(charts.against_accuracy, found.by_net, accuracy)
        caption = "A column of points for each network, with the leading detectors in colour."
        yield picture(draw, "AUROC against accuracy", caption)
    else:
        yield "Accuracy against AUROC needs two classifiers, and labels in the test set."
