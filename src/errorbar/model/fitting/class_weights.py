"""How much more often training sees each class, as the settings or a loader's sampler say."""

from typing import Any

import numpy as np
import pandas as pd

from errorbar._arrays import Array, Floats
from errorbar._errors import InputError, listing
from errorbar.data.examples import Examples
from errorbar.data.targets import ClassTarget
from errorbar.heads.base import Head
from errorbar.inference.method import Method
from errorbar.training.settings import Training


def with_sampler(training: Training, examples: Examples, weights: Floats) -> Training:
    """Turn the weights of a sampler into those of classes, whose effect alone can be undone."""
    y = examples.y[: len(examples.y) - examples.held_out]
    if y.shape == weights.shape and training.class_weights is None and weights.min() > 0:
        ends = pd.Series(weights).groupby(y).agg(["min", "max"])
        if len(ends) <= len(y) / 2 and np.allclose(ends["min"] / ends["max"], 1, rtol=1e-4):
            return training.model_copy(update={"class_weights": ends["max"].to_dict()})
    raise InputError(
        "The loader's sampler would distort the predictions, unless it is all that weights the "
        "classes and has one weight for each. Pass loader.dataset, with weights= if the "
        "predictions are to be for the population that the sampler draws."
    )


def class_weights_of(
    given: Any, examples: Examples, targets: Any, codes: Array, head: Head, method: Method
) -> Floats:
    """Return one for each class. `codes` are the numbers of the examples' classes."""
    of_rows = isinstance(targets, ClassTarget) and targets.task == "classification"
    if not (of_rows and head.name in ("categorical", "binary")):
        raise InputError("Class weights need one class for each example, and a head of logits.")
    if not (method.core.wraps or method.core.family == "Ensembles"):
        raise InputError(
            f"{method.core.name} trains on a bound of the data's own likelihood, which class "
            "weights would distort. Leave them out, or use an ensemble or laplace."
        )
    if given == "balanced":
        rows = np.bincount(codes, examples.per_row.get("weights"), targets.size)
        return 1 / np.where(rows > 0, rows, rows.max())
    weights, classes = np.ones(targets.size), targets.classes
    number: dict[Any, int] = {
        key: k for k, label in enumerate(classes) for key in (str(label), label)
    }
    for label, weight in given.items():
        if label not in number:
            raise InputError(
                f"class_weights has {label!r}, but the classes are {listing(classes)}."
            )
        weights[number[label]] = weight
    return weights
