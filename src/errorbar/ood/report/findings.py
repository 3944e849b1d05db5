"""What a comparison shows across its networks and sets, as small tables."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple, final

import pandas as pd

from errorbar._settings import changed
from errorbar.ood.detectors.base import Detector, FeatureDetector, LogitDetector
from errorbar.ood.detectors.names import label
from errorbar.ood.results import Results

Modifier = Literal["shaping", "aggregation"]


@final
class Standings(NamedTuple):
    """The headline detectors, from the best down. Those that suit more networks come first.

    Attributes:
        by_group: AUROC, averaged over the networks that each detector suits.
        by_model: AUROC, averaged over the groups; NaN where a detector was skipped.
    """

    by_group: pd.DataFrame
    by_model: pd.DataFrame


def standings(comparison: Results) -> Standings:
    areas = {net: comparison._headline(net) for net in comparison._trials}
    by_model = pd.DataFrame({net: part.mean(axis=1) for net, part in areas.items()})
    keys = pd.DataFrame({"models": by_model.count(axis=1), "mean": by_model.mean(axis=1)})
    order = keys.sort_values(["models", "mean"], ascending=False).index
    by_group = pd.concat(areas.values()).groupby(level=0).mean()
    return Standings(by_group.loc[order], by_model.loc[order])


def ranks(comparison: Results, found: Standings) -> pd.DataFrame:
    """Rank the detectors that suit every network: in each network, or with one, on each set."""
    areas = found.by_model.dropna()
    if len(areas.columns) == 1:
        by_set = comparison._table.pivot_table("auroc", "detector", "outliers", sort=False)
        areas = by_set.loc[areas.index]
    # Rounding in the means must not break a tie.
    return areas.round(12).rank(ascending=False)


def changes(comparison: Results, modifier: Modifier) -> dict[str, pd.DataFrame]:
    """Return each shaping's or aggregation's gains in AUROC, by group, over the plain detector.

    There is a row for each network and detector. Grid points of a shaping are left out.
    """
    gains = defaultdict(list)
    for net, trial in comparison._trials.items():
        areas = comparison._areas[net]
        for name, detector in trial.detectors.items():
            if (pair := _without(detector, modifier)) and pair[1] in trial.detectors:
                gains[pair[0]].append(areas.loc[name] - areas.loc[pair[1]])
    return {kind: pd.DataFrame(rows) for kind, rows in gains.items()}


def _without(detector: Detector, modifier: Modifier) -> tuple[str, str] | None:
    """Return the detector's shaping or aggregation, and its label without that."""
    if modifier == "shaping" and isinstance(detector, LogitDetector):
        if detector.shaping and not changed(detector.shaping):
            return detector.shaping.name, label(detector._with(shaping=None))
    elif modifier == "aggregation" and isinstance(detector, FeatureDetector) and detector.layers:
        plain = detector._with(layers=None, aggregation="fisher")
        if detector.layers == "stages" or len(detector.layers) > 1:
            return detector.aggregation, label(plain)
    return None


def remarks(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Gather the detectors of which the same is said, from pairs of a detector and a remark."""
    found = defaultdict(list)
    for detector, remark in pairs:
        found[remark].append(detector)
    return found
