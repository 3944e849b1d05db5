"""What a comparison shows across its networks and sets, as small tables."""

from collections import defaultdict
from collections.abc import Mapping
from typing import final

import numpy as np
import pandas as pd

from errorbar._arrays import Floats
from errorbar._settings import changed
from errorbar.ood.detectors.base import Detector, FeatureDetector, LogitDetector
from errorbar.ood.detectors.names import label
from errorbar.ood.results import NORMAL, Results, group_of

_MOST_SETS = 6


@final
class Findings:
    """The headline detectors, from the best down. Those that suit more networks come first.

    Attributes:
        by_group: AUROC, averaged over the networks that each detector suits.
        by_net: AUROC, averaged over the groups; NaN where a detector was skipped.
    """

    def __init__(self, results: Results) -> None:
        areas = {net: results._headline(net) for net in results._trials}
        by_net = pd.DataFrame({net: part.mean(axis=1) for net, part in areas.items()})
        keys = pd.DataFrame({"nets": by_net.count(axis=1), "mean": by_net.mean(axis=1)})
        order = keys.sort_values(["nets", "mean"], ascending=False).index
        self.results, self.by_net = results, by_net.loc[order]
        self.by_group = pd.concat(areas.values()).groupby(level=0).mean().loc[order]

    def ranks(self) -> pd.DataFrame:
        """Rank the detectors that suit every network: in each network, or with one, on each set."""
        areas = self.by_net.dropna()
        if len(areas.columns) == 1:
            by_set = self.results._table.pivot_table("auroc", "detector", "outliers", sort=False)
            areas = by_set.loc[areas.index]
        # Rounding in the means must not break a tie.
        return areas.round(12).rank(ascending=False)

    def changes(self, modifier: str) -> dict[str, pd.DataFrame]:
        """Return the gains in AUROC of each "shaping" or "aggregation" over the plain detector.

        There is a row for each network and detector. Grid points of a shaping are left out.
        """
        gains = defaultdict(list)
        for net, trial in self.results._trials.items():
            areas = self.results._areas[net]
            for name, detector in trial.detectors.items():
                if (pair := _without(detector, modifier)) and pair[1] in trial.detectors:
                    gains[pair[0]].append(areas.loc[name] - areas.loc[pair[1]])
        return {kind: pd.DataFrame(rows) for kind, rows in gains.items()}

    @staticmethod
    def pooled(sets: Mapping[str, Floats]) -> tuple[Floats, dict[str, Floats]]:
        """Split off the normal examples, and pool more sets than colours can tell apart."""
        outliers = {name: values for name, values in sets.items() if name != NORMAL}
        if len(outliers) > _MOST_SETS:
            few_groups = len(set(map(group_of, outliers))) <= _MOST_SETS
            pools = defaultdict(list)
            for name, values in outliers.items():
                pools[group_of(name) if few_groups else "Outliers"].append(values)
            outliers = {name: np.concatenate(parts) for name, parts in pools.items()}
        return sets[NORMAL], outliers


def _without(detector: Detector, modifier: str) -> tuple[str, str] | None:
    """Return the detector's shaping or aggregation, and its label without that."""
    if modifier == "shaping" and isinstance(detector, LogitDetector):
        if detector.shaping and not changed(detector.shaping):
            return detector.shaping.name, label(detector._with(shaping=None))
    elif modifier == "aggregation" and isinstance(detector, FeatureDetector) and detector.layers:
        plain = detector._with(layers=None, aggregation="fisher")
        if detector.layers == "stages" or len(detector.layers) > 1:
            return detector.aggregation, label(plain)
    return None
