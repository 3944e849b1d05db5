"""Assemble the page."""

import base64
import hashlib
from pathlib import Path
from typing import Any

from errorbar._errors import count
from errorbar._files import HTML_REPORT, StrPath, require_writable
from errorbar.ood.report import findings, pictures, table
from errorbar.ood.results import Results
from errorbar.reports.page import fill, source

_MOST_DRAWN, _LEADERS = 8, 3


def write_report(comparison: Results, path: StrPath) -> Path:
    require_writable(path, HTML_REPORT)
    found, columns = findings.standings(comparison), list(table.columns(comparison))
    models, script = list(comparison._trials), source("ood/report/table.js")
    leaders = max(_LEADERS + 1 - len(models), 1)
    fill(
        path,
        "ood/report/comparison.html",
        size=_size(comparison),
        named=bool(comparison._named),
        margin=comparison._margin(),
        groups=list(found.by_group.columns),
        standings=[
            {"name": name, "areas": row.tolist(), "mean": row.mean(), "models": suited}
            for (name, row), suited in zip(
                found.by_group.iterrows(), found.by_model.count(axis=1), strict=True
            )
        ],
        models=[_model(comparison, net) for net in models],
        drawn={m: list(pictures.of_model(comparison, m, leaders)) for m in models[:_MOST_DRAWN]},
        sections={
            "Ranks": list(pictures.of_ranks(comparison, found)),
            "Shaping and aggregation": list(pictures.of_changes(comparison)),
            "Kinds of outlier, and accuracy": list(pictures.of_tradeoffs(comparison, found)),
        },
        columns=columns,
        no_threshold=comparison._table["detected"].isna().any(),
        data=table.packed(comparison, columns),
        script=script,
        # The browser then runs this script and no other.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return Path(path).expanduser()


def _size(comparison: Results) -> str:
    rows = comparison._table
    parts = [count(len(comparison._trials), "network")]
    parts.append(count(rows["detector"].nunique(), "detector variant"))
    parts.append(f"{count(rows['outliers'].nunique(), 'set')} of outliers")
    return " · ".join(parts)


def _model(comparison: Results, net: str) -> dict[str, Any]:
    trial = comparison._trials[net]
    headline, every = comparison._headline(net), comparison._areas[net]
    caveats = ((name, caveat) for name, some in trial.caveats.items() for caveat in some)
    return {
        "name": net,
        "accuracy": trial.accuracy,
        "leader": (headline.index[0], headline.iloc[0].mean()),
        "best": (every.index[0], every.iloc[0].mean()),
        "further": len(every) > len(headline),
        "skipped": findings.remarks(trial.skipped.items()),
        "caveats": findings.remarks(caveats),
    }
