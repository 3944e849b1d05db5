"""Fit a monitor, and choose its detector if there are example outliers."""

from typing import Any

import numpy as np

from errorbar._arrays import Floats
from errorbar._errors import InputError, warn
from errorbar._keywords import explains_keywords
from errorbar.data.tables import Columns
from errorbar.ood.detectors.base import Detector
from errorbar.ood.detectors.catalogue import built_in, grid_of, variants
from errorbar.ood.detectors.combined import Auto
from errorbar.ood.detectors.names import Choice, label, resolve
from errorbar.ood.fit_pass import FitPass, Fitted, columns_for, scores_of
from errorbar.ood.metrics import placements
from errorbar.ood.monitor import History, Monitor
from errorbar.ood.network import as_network
from errorbar.ood.reading.anatomy import Anatomy, Layer
from errorbar.ood.reading.reader import Reader
from errorbar.ood.rows import SEEN
from errorbar.ood.saving import probe
from errorbar.ood.trained_examples import known_to_be_new, reads_weights, trained_share

_FEWEST_TO_CHOOSE = 10
_FEWEST_FOR_A_RATE = 19  # Of 5%.


@explains_keywords()
def fit(
    net: Any,
    x: Any,
    y: Any = None,
    *,
    detector: Choice = "auto",
    held_out: Any = None,
    outliers: Any = None,
    columns: Columns | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Monitor:
    """Learn what a network makes of normal examples, in one pass. The network is left as it was.

    Args:
        net: A PyTorch, Keras, Hugging Face or errorbar model, or an `eb.ood.Network`. If `x`
            holds features, the head's `(weight, bias)`, or None.
        x: The network's inputs, or a data set, loader, iterator of batches or folder of images.
        y: Their classes. Without them, the predicted ones are used.
        detector: A name such as "mahalanobis", "msp + react" or "dknn(k=10)", or its settings.
        held_out: Normal examples that the network has not trained on, which set the threshold.
            Or the share of `x` that does so, if it has not trained on `x`. By default a fifth,
            which sets a threshold only if it is known to be new to the network.
        outliers: Example outliers. "auto" then chooses among all detectors that need one pass and
            keep no single example, and any other detector among its own grid.
        columns: How to read these tables, and which of their columns are no inputs.
        seed: For which examples are held out and sampled.
    """
    wanted = resolve(detector)
    reader, data = Reader.examining(as_network(net), x, y, columns)
    others = [] if outliers is None else _candidates(wanted, reader.anatomy)
    fit_pass = FitPass(reader, [(wanted, True), *((other, False) for other in others)])
    strange = None if outliers is None else reader.open(outliers, filled="outliers")
    fit_pass.learn(data, held_out, seed, show=progress)

    chosen = fit_pass.fitted[name := label(wanted)]
    start = fit_pass.first_unused(chosen)
    if strange is not None:
        fitted, third = list(fit_pass.fitted.values()), len(fit_pass.held) // 3
        if isinstance(wanted, Auto):
            fitted = [one for one in fitted if not one.keeps_examples]
        if not reads_weights(chosen.plan, reader.anatomy) and trained_share(fit_pass.held):
            fitted = [one for one in fitted if not reads_weights(one.plan, reader.anatomy)]
        blocks = reader.read(
            strange, columns_for(one.plan for one in fitted), "Choosing" * progress
        )
        chosen = _choose(
            fitted,
            scores_of(fitted, fit_pass.held._take(slice(third, start := 2 * third))._blocks()),
            scores_of(fitted, blocks),
        )
        name = label(chosen.detector)
    for caveat in chosen.caveats:
        warn(caveat)
    held = fit_pass.held._take(slice(start, None))
    trained, doubtful = 0.0, fit_pass.reused
    if reads_weights(chosen.plan, reader.anatomy):
        if trained := trained_share(held):
            held = held._take(held._columns[SEEN][:, 0] == 0)
            trained *= len(held) < _FEWEST_FOR_A_RATE
        doubtful |= held_out is None and not known_to_be_new(held, reader)
    calibration = np.zeros(0) if trained or doubtful else scores_of([chosen], held._blocks())[0]
    history = History(label=name, size=fit_pass.size, trained=trained, doubtful=doubtful)
    reader.options = reader.anatomy.reading
    return Monitor(reader, chosen, np.sort(calibration), history, probe(reader))


def layers(net: Any, x: Any) -> list[Layer]:
    """List the layers that a network runs on these inputs, of which one batch is read."""
    return list(Reader.examining(as_network(net), x, None)[0].anatomy.layers)


def _candidates(wanted: Detector, anatomy: Anatomy) -> list[Detector]:
    if not isinstance(wanted, Auto):
        return list(grid_of(wanted, anatomy))
    every = built_in(gradients=False)
    return [found for one in every for found in variants(one, anatomy, gradients=False)]


def _choose(fitted: list[Fitted], normal: Floats, outliers: Floats) -> Fitted:
    """Take the highest AUROC, unless the first detector's is within a standard error of it.

    The best of many is partly the luckiest, so a narrow lead counts for little.
    """
    if min(normal.shape[1], outliers.shape[1]) < _FEWEST_TO_CHOOSE:
        raise InputError(
            f"Choosing a detector needs at least {_FEWEST_TO_CHOOSE} outliers and "
            f"{3 * _FEWEST_TO_CHOOSE} held-out examples. Give more, or leave outliers out."
        )
    found = [placements(*pair) for pair in zip(normal, outliers, strict=True)]
    best = int(np.argmax([own.mean() for own, _ in found]))
    gains = [ahead - behind for ahead, behind in zip(found[best], found[0], strict=True)]
    error = np.sqrt(sum(gain.var(ddof=1) / len(gain) for gain in gains))
    return fitted[best if gains[0].mean() > error else 0]
