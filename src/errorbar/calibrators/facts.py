"""What a calibrator remembers of its examples, and how new ones are matched to that."""

from dataclasses import replace
from typing import Any, Literal, final

import numpy as np

from errorbar._arrays import Array, Floats, factorise, floats, refuse
from errorbar._errors import InputError, count, listing
from errorbar._settings import Settings
from errorbar.calibrators.base import Given
from errorbar.metrics.sample import labelled_rows, truth_of
from errorbar.prediction import Continuous, Discrete, Prediction
from errorbar.prediction.sites import SITES, Sites


@final
class Facts(Settings):
    """What a calibrator learnt from, which later predictions must match.

    Attributes:
        sites: The prediction's shape after its first axis. Empty for pixels, as any size will do.
        groups: The labels of the groups or folds, as text.
        features: Their names, or their positions if they had none.
        source: Which columns of a table held the prediction, if `eb.files.calibrate` read it.
    """

    method: dict[str, Any]
    kind: Literal[
        "numbers",
        "labels",
        "pixel numbers",
        "pixel labels",
        "token labels",
        "site numbers",
        "node numbers",
        "confidence scores",
    ]
    n: int
    sites: tuple[int, ...]
    targets: tuple[str, ...] | None
    classes: tuple[str, ...] | None
    groups: tuple[str, ...] | None
    weighted: bool
    features: tuple[str, ...] | None
    source: dict[str, Any] | None = None

    @property
    def of_sites(self) -> Sites | None:
        return SITES.get(self.kind.split()[0])


def each_target(p: Prediction) -> list[Prediction]:
    return [p] if len(p.shape) == 1 else [p[:, target] for target in range(p.shape[1])]


def label_text(label: Any) -> str:
    """Spell 1, 1.0 and True alike, as Python compares them."""
    label = label.item() if isinstance(label, np.bool_ | np.number) else label
    whole = isinstance(label, bool) or (isinstance(label, float) and label.is_integer())
    return str(int(label) if whole else label)


def class_names(p: Prediction) -> tuple[str, ...] | None:
    return tuple(map(label_text, p._classes.tolist())) if isinstance(p, Discrete) else None


def group_names(labels: Any, rows: int) -> tuple[Array, list[str]]:
    codes, found = factorise(labels, "groups", rows)
    return codes, list(map(label_text, found))


def feature_names(features: Any) -> tuple[str, ...]:
    names = getattr(features, "columns", None)
    shape = np.shape(features)
    return tuple(map(str, range(shape[1] if len(shape) > 1 else 1) if names is None else names))


def gather(
    facts: Facts, p: Prediction, groups: Any, weights: Any, features: Any, seed: Any
) -> Given:
    given = Given(
        np.zeros(len(p), dtype=np.intp), rng=None if seed is None else np.random.default_rng(seed)
    )
    if groups is not None and facts.groups is not None:
        codes, found = group_names(groups, len(p))
        position = {label: i for i, label in enumerate(dict.fromkeys([*facts.groups, *found]))}
        group = np.array([position[label] for label in found], dtype=np.intp)[codes]
        given = replace(given, group=group, labels=tuple(position), known_groups=len(facts.groups))
    if weights is not None:
        values = _matrix(weights, "weights", len(p), 1)[:, 0]
        refuse(values < 0, "weights", "negative value", "A density ratio cannot be negative.")
        given = replace(given, weights=values)
    if features is not None and facts.features is not None:
        named = {str(name): name for name in getattr(features, "columns", ())}
        if named and not facts.features[0].isdigit():
            if lacking := [name for name in facts.features if name not in named]:
                raise InputError(f"features lacks {listing(lacking)}, which calibration had.")
            features = features[[named[name] for name in facts.features]]
        given = replace(given, features=_matrix(features, "features", len(p), len(facts.features)))
    return given


def _matrix(values: Any, name: str, rows: int, columns: int) -> Floats:
    array = floats(values, name)
    if array.shape != (rows, columns) and (array.shape, columns) != ((rows,), 1):
        raise InputError(
            f"{name} needs {count(rows, 'row')} of {count(columns, 'number')}, "
            f"but has shape {array.shape}."
        )
    return array.reshape(rows, columns)


def outcomes_of(p: Prediction, y: Any) -> tuple[Any, Array | None]:
    """Return each target's outcomes, with 0 where they are unknown, and the rows that are known."""
    if y is None:
        return [None] * len(each_target(p)), None
    values, known = labelled_rows(p, y)
    truth = np.zeros(p.shape, dtype=float if isinstance(p, Continuous) else int)
    if known.any():
        truth[known] = truth_of(p[known], values[known])
    return np.atleast_2d(truth.T), known
