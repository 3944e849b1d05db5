"""The table of every variant, packed by column for `variants.js`."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, final

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from errorbar.ood.results import Results


@final
class Column(NamedTuple):
    """A metric. `digits` is None for a user's, which may have any size."""

    key: str
    title: str
    meaning: str
    digits: int | None = 3
    lower_is_better: bool = False


def columns(comparison: "Results") -> Iterator[Column]:
    meaning = (
        "The chance that an outlier scores above a normal example; 0.5 is guessing. Under it is "
        "its 95% interval, for the sampling error of these test examples."
    )
    yield Column("auroc", "AUROC", meaning, digits=4)
    meaning = (
        "The share of normal examples flagged when 95% of outliers are, as in OpenOOD v1.5, "
        "OODEEL and pytorch-ood. Lower is better."
    )
    yield Column("fpr95_ood_positive", "FPR95, OOD positive", meaning, lower_is_better=True)
    meaning = (
        "The share of outliers accepted when 95% of normal examples are, as in OpenOOD v1.0. "
        "Lower is better. Neither FPR95 determines the other."
    )
    yield Column("fpr95_id_positive", "FPR95, ID positive", meaning, lower_is_better=True)
    meaning = (
        "The average precision of flagging outliers. Guessing gives their share of the examples, "
        "so compare it only at equal counts."
    )
    yield Column("aupr_out", "AUPR out", meaning)
    yield Column("aupr_in", "AUPR in", "The same for accepting normal examples.")
    if comparison._table["detected"].notna().any():
        meaning = (
            "The share of the test set above a threshold that held-out normal examples set for "
            f"{100 * comparison._rate:g}% on average. Far more suggests that the network trained "
            "on those, or that the test set differs from them."
        )
        yield Column("false_alarms", "False alarms", meaning, lower_is_better=True)
        yield Column("detected", "Detected", "The share of outliers above that threshold.")
    for name in comparison._metrics:
        yield Column(name, name, "A further metric that was asked for.", digits=None)


def packed(comparison: "Results", shown: list[Column]) -> dict[str, Any]:
    """Names are stored once, and shares as whole numbers, since there may be 100,000 rows."""
    table = comparison._table
    names = {key: pd.factorize(table[key]) for key in ("net", "detector", "outliers")}
    sets = table.drop_duplicates("outliers")
    settled = table.drop_duplicates("detector")
    # The networks of a study may have met different sets.
    counts = np.zeros((len(names["net"][1]), len(sets), 2), dtype=int)
    counts[names["net"][0], names["outliers"][0]] = table[["n_normal", "n_outliers"]]
    return {
        "names": {key: found.tolist() for key, (_, found) in names.items()},
        "codes": {key: codes.tolist() for key, (codes, _) in names.items()},
        "groups": sets["group"].tolist(),
        "defaults": (settled["default"] | settled["detector"].isin(comparison._named)).tolist(),
        "counts": counts.tolist(),
        "interval": [_numbers(table[key], 4) for key in ("auroc_low", "auroc_high")],
        "metrics": [
            {
                "title": column.title,
                "digits": column.digits,
                "ascending": column.lower_is_better,
                "values": _numbers(table[column.key], column.digits),
            }
            for column in shown
        ],
    }


def _numbers(values: "pd.Series[float]", digits: int | None) -> list[float | None]:
    def short(value: float) -> float:
        return float(f"{value:.4g}") if digits is None else round(value * 10**digits)

    return [short(value) if math.isfinite(value) else None for value in values.tolist()]
