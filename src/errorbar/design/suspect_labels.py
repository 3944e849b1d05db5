"""Rank training examples by how much they surprise models that never saw them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from errorbar._errors import InputError
from errorbar._keywords import explains_keywords
from errorbar.data.examples import table_targets
from errorbar.data.images.settings import Images
from errorbar.data.source import Source
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import Columns
from errorbar.heads.base import Head
from errorbar.inference.calibration import correction_for
from errorbar.methods.cv_ensemble import CVEnsemble, held_out_draws, learns_slowly
from errorbar.model.fitting.fit import fit_quietly
from errorbar.model.fitting.problem import Posed, target_labels
from errorbar.nets.factory import Net
from errorbar.nets.surgery.feature_cache import recalling
from errorbar.prediction import Continuous, centre_of
from errorbar.training.loop import Train
from errorbar.training.objective import BeforeCalibration
from errorbar.training.settings import Training

_METHOD = CVEnsemble()


@explains_keywords()
def suspect_labels(
    x: Any,
    y: Any = None,
    *,
    head: str | Head | None = None,
    net: Net | None = None,
    task: str | None = None,
    training: Training | None = None,
    columns: Columns | None = None,
    images: Images | None = None,
    group: Any = None,
    tokenizer: Any = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Return every labelled example, the likeliest to be mislabelled first.

    It cross-validates as `fit` does, and the arguments are those of `fit`. The index is that of a
    DataFrame, the names of files, or else the positions.

    The columns are the `given` label, the `predicted` one, and `surprise`: minus the log of the
    probability of the given class, or of a number at least so far out. With several targets they
    are for the most surprising one, which `target` names.
    """
    return fit_quietly(**locals(), method=_METHOD, time=None, finish=_ranked)


def _ranked(posed: Posed, source: Source, train: Train) -> pd.DataFrame:
    problem, examples = posed.problem, posed.examples
    if problem.dense or examples.basis is not None:
        raise InputError("suspect_labels needs one label for each example, not pixels or fields.")
    folds, rows = min(_METHOD.folds, len(problem.units)), np.arange(len(problem.x))
    number = folds * (1 if learns_slowly(problem) else _METHOD.repeats)
    units = replace(problem.units, counted=None)  # fit never holds out strays and copies.
    splits = units.splits(number, folds, np.random.default_rng(problem.seed))
    with recalling():
        members = train(problem, BeforeCalibration(), splits=splits)
        held = held_out_draws(members, problem, splits, rows)
    targets: Any = posed.encoding.targets
    p = targets.decode(correction_for(problem, held)(held.draws))
    y = examples.y.reshape(p.shape)
    if isinstance(p, Continuous):
        below, above = p.cdf(y), 1 - p.cdf(np.nextafter(y, -np.inf))
        predicted, surprise = centre_of(p), -np.log((2 * np.minimum(below, above)).clip(1e-300, 1))
    else:
        predicted, surprise = p.label, -p.log_prob(y)
    worst = surprise.reshape(len(y), -1).argmax(1)
    found = {"given": y, "predicted": predicted, "surprise": surprise}
    table = pd.DataFrame({k: v.reshape(len(y), -1)[rows, worst] for k, v in found.items()})
    if y.size > len(y):
        table.insert(0, "target", np.array(examples.names or target_labels(examples))[worst])
    index = pd.RangeIndex(len(y) + examples.unlabelled) if source.index is None else source.index
    if examples.unlabelled and isinstance(source, TableSource):
        index = index[table_targets(source, problem.task, None, None)[0]]
    if examples.texts is not None:
        table["text"] = [*examples.texts]
    return table.set_axis(index).sort_values("surprise", ascending=False, kind="stable")
