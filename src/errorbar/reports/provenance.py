"""How a data set's results came about, from what was saved with them."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, final

from errorbar._errors import count
from errorbar.reports.page import MOST_ROWS

if TYPE_CHECKING:
    from errorbar.comparisons.standings import Standings
    from errorbar.jobs.execute import Outcome

_SETTINGS = ("method", "net", "head", "calibrator", "training", "lightning")
_MOST_VALUES, _MOST_SEEDS = 3, 50


@final
class Provenance(NamedTuple):
    """Names with their values in words.

    Attributes:
        facts: Those of the runs, and the settings that all candidates share.
        candidates: The rest of each one's settings.
        hidden: How many candidates were left out.
    """

    name: str
    facts: dict[str, str]
    candidates: dict[str, dict[str, str]]
    hidden: int


def provenance(standings: "Standings") -> Provenance:
    labels = [*standings.ranked, *standings.unranked]
    outcomes: dict[str, list[Outcome]] = {label: [] for label in labels[:MOST_ROWS]}
    for one in standings.outcomes:
        outcomes.get(one.job.candidate.label, []).append(one)
    each = {label: _settings(own) for label, own in outcomes.items()}
    first, *rest = each.values()
    shared = {k: v for k, v in first.items() if rest and all(one.get(k) == v for one in rest)}
    own = {label: {k: v for k, v in s.items() if k not in shared} for label, s in each.items()}
    facts = _facts(standings) | {f"Shared {name}": value for name, value in shared.items()}
    return Provenance(standings.dataset.name, facts, own, len(labels) - len(own))


def _facts(standings: "Standings") -> dict[str, str]:
    outcomes = standings.outcomes
    runs = dict.fromkeys(one.job.fold for one in outcomes)
    versions: dict[str, dict[str, None]] = {}
    for one in outcomes:
        for name, version in one.record["versions"].items() if one.record else ():
            versions.setdefault(name, {})[version] = None
    statuses = [one.status for one in outcomes]
    facts = {
        "Data fingerprint": standings.dataset.fingerprint,
        "Folds": f"{len({run.fold for run in runs}):,}",
        "Seeds": _some((str(run.seed) for run in runs), ", ", _MOST_SEEDS),
        "Jobs": ", ".join(f"{statuses.count(s):,} {s}" for s in sorted(set(statuses))),
        "Scoring": _spelt(standings.criterion.spec),
        "Versions": ", ".join(f"{name} {' and '.join(found)}" for name, found in versions.items()),
    }
    return {name: value for name, value in facts.items() if value}


def _settings(outcomes: list["Outcome"]) -> dict[str, str]:
    """What a fit resolves, such as the size of its network, may differ between runs."""
    found: dict[str, list[str]] = {}
    records = [one.record for one in outcomes if one.record]
    for record in records or [{"settings": outcomes[0].job.settings, "result": {}}]:
        asked = {name: record["settings"].get(name) for name in _SETTINGS}
        resolved = {k: v for k, v in record["result"].get("resolved", {}).items() if v}
        for name, value in (asked | resolved).items():
            if value is not None:
                found.setdefault(name, []).append(_spelt(value))
    return {name: _some(values, " or ", _MOST_VALUES) for name, values in found.items()}


def _some(texts: Iterable[str], separator: str, most: int) -> str:
    distinct = list(dict.fromkeys(texts))
    rest = [count(len(distinct) - most, "other")] * (len(distinct) > most)
    return separator.join(distinct[:most] + rest)


def _spelt(value: Any) -> str:
    if not isinstance(value, Mapping):
        return str(value)
    if "object" in value:  # The rest is its address in memory, which means nothing to a reader.
        return f"your own {value['object']}"
    own = {k: _spelt(v) if _is_named(v) else repr(v) for k, v in value.items()}
    listed = ", ".join(f"{key}={text}" for key, text in own.items() if key != "name")
    return f"{value['name']}({listed})" if "name" in value else listed


def _is_named(value: Any) -> bool:
    return isinstance(value, Mapping) and ("name" in value or "object" in value)
