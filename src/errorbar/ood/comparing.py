"""Score many detectors on many sets, with one pass of each network over each set."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from errorbar._arrays import Array, check_share
from errorbar._errors import InputError, listing, warn
from errorbar.data.source import Batches
from errorbar.ood.comparison import Comparison
from errorbar.ood.detectors.base import Detector
from errorbar.ood.detectors.catalogue import built_in, variants
from errorbar.ood.detectors.names import Choice, resolve
from errorbar.ood.fit_pass import FitPass, columns_for, scores_of
from errorbar.ood.hold_out import Keys
from errorbar.ood.metrics import Metrics, named
from errorbar.ood.network import as_network
from errorbar.ood.reading.anatomy import Anatomy
from errorbar.ood.reading.reader import Reader
from errorbar.ood.results import NORMAL, Trial
from errorbar.ood.rows import FEATURES, KEYS, LABELS, Rows
from errorbar.ood.summaries import Reservoir

_PROJECTED = 300


def compare(
    net: Any,
    train: Any,
    test: Any,
    outliers: Any,
    *,
    detectors: Choice | Sequence[Choice] | None = None,
    grid: bool | None = None,
    held_out: Any = None,
    metrics: Metrics = (),
    false_alarm_rate: float = 0.05,
    seed: int = 0,
    progress: bool = True,
) -> Comparison:
    """Find out which detectors tell these outliers from normal examples.

    Args:
        net: As in `fit`, or a dictionary of several by name.
        train: Normal examples to fit on, such as `(x, y)` or a loader.
        test: Other normal examples. Their labels give the network's accuracy.
        outliers: A dictionary of sets by name. Those named "far/mnist" and "far/svhn" form the
            group "far".
        detectors: Names or settings. By default, all that need one pass and suit the network.
            "all" adds ODIN and AdaSCALE, which take about 25 passes more.
        grid: Add each detector's grid, shapings and aggregations. This is the default unless you
            name the detectors.
        held_out: As in `fit`.
        metrics: Further ones, as in `evaluate`.
        false_alarm_rate: That of the thresholds, for the shares that they flag.
    """
    nets = net if isinstance(net, Mapping) else {"net": net}
    sets = _sets(test, outliers)
    if not nets:
        raise InputError("net is an empty dictionary. Give at least one network.")
    given = sets | {"train": train, "held_out": held_out}
    if len(nets) > 1 and (spent := [k for k, x in given.items() if isinstance(x, Iterator)]):
        raise InputError(
            f"Each network must read {listing(spent)}, but an iterator can be read only once. "
            "Pass a list, a loader or a data set."
        )
    further, rate = named(metrics), check_share(false_alarm_rate, "false_alarm_rate")
    gradients = isinstance(detectors, str) and detectors == "all"
    chosen = None if detectors is None or gradients else _listed(detectors)
    grid = chosen is None if grid is None else grid
    trials = {}
    for name, one in nets.items():
        reader, data = Reader.examining(as_network(one), train, None)
        wanted = _wanted(chosen, reader.anatomy, grid=grid, gradients=gradients)
        # With several networks, a detector need only suit some.
        fit_pass = FitPass(reader, [(d, required and len(nets) == 1) for d, required in wanted])
        opened = {k: reader.open(x, labelled=k == NORMAL, filled=k) for k, x in sets.items()}
        fit_pass.learn(data, held_out, seed, show=progress)
        trials[str(name)] = _trial(reader, fit_pass, opened, seed, show=progress)
    comparison = Comparison(trials, further, rate, chosen or ())
    for caveat in comparison._caveats_of(chosen or ()):
        warn(caveat)
    return comparison


def _sets(test: Any, outliers: Any) -> dict[str, Any]:
    given = outliers if isinstance(outliers, Mapping) else {"outliers": outliers}
    found = {str(name): x for name, x in given.items()}
    if not found or NORMAL in found or {"features", "logits", "input_ids"} & found.keys():
        raise InputError(
            f"outliers must be sets by name, such as {{'near': x}}, and none may be named "
            f"{NORMAL!r}. Got the names {list(found)}."
        )
    return {NORMAL: test} | found


def _listed(detectors: Any) -> list[Detector]:
    one = isinstance(detectors, str | Mapping) or not isinstance(detectors, Sequence)
    if not one and not detectors:
        raise InputError("detectors is empty. Name at least one, or leave it out.")
    return [resolve(choice) for choice in ([detectors] if one else detectors)]


def _wanted(
    chosen: list[Detector] | None, anatomy: Anatomy, *, grid: bool, gradients: bool
) -> list[tuple[Detector, bool]]:
    base = chosen or built_in(gradients=gradients)
    more = [v for one in base for v in variants(one, anatomy, gradients=gradients)] if grid else []
    if chosen is None and not grid:
        more = [resolve(name) for name in ("react", "ash_p", "ash_b", "ash_s", "scale")]
        more += [resolve("adascale")] * gradients
    # Those with one shaping go together, so that it is computed once.
    more.sort(key=lambda one: repr(getattr(one, "shaping", None) or ""))
    return [(one, chosen is not None) for one in base] + [(one, False) for one in more]


def _trial(
    reader: Reader, fit_pass: FitPass, opened: dict[str, Batches], seed: int, *, show: bool
) -> Trial:
    fitted = list(fit_pass.fitted.values())
    columns = columns_for(one.plan for one in fitted)
    scores, features, correct = {}, dict[str, Array](), list[Array]()

    def noted(blocks: Iterator[Rows], sample: Reservoir, keys: Keys) -> Iterator[Rows]:
        for rows in blocks:
            sample.add(keys(rows)._only([FEATURES, KEYS]))
            if reader.classes and LABELS in rows._columns:
                correct.append(rows.predicted == rows.labels)
            yield rows

    for name, data in opened.items():
        sample = Reservoir(_PROJECTED)
        blocks = reader.read(data, columns, name * show)
        scores[name] = scores_of(fitted, noted(blocks, sample, Keys(seed)))
        sample.trim()
        features |= {name: sample.rows.features} if reader.anatomy.features else {}
    held = scores_of(fitted, fit_pass.held._blocks())
    return Trial(
        detectors={name: one.detector for name, one in fit_pass.fitted.items()},
        scores=scores,
        calibration=[
            np.sort(s[fit_pass.first_unused(f) :]) for s, f in zip(held, fitted, strict=True)
        ],
        accuracy=float(np.concatenate(correct).mean()) if correct else None,
        features=features,
        skipped=fit_pass.skipped,
        caveats={name: one.caveats for name, one in fit_pass.fitted.items() if one.caveats},
    )
