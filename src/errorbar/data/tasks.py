"""The kinds of task, and which one some targets call for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from errorbar._errors import InputError, option, suggest

ROW_TASKS = ("regression", "classification", "multilabel")
PIXEL_TASKS = {"segmentation": "classification", "pixel_regression": "regression"}
DENSE_TASKS, MASK_TASKS = (*PIXEL_TASKS, "instances"), ("segmentation", "instances")
TASKS = (*ROW_TASKS, *DENSE_TASKS, "tokens", "mesh")
# So few distinct whole numbers could be amounts or classes.
FEW_VALUES = 20


def task_of_rows(task: str) -> str:
    """Return the task of one pixel, token or node, which is that of a row."""
    return (PIXEL_TASKS | {"tokens": "classification", "mesh": "regression"}).get(task, task)


def choose_task(y: NDArray[Any], names: Sequence[str], task: str | None) -> str:
    """Return the task that was asked for, or else the one that the targets leave no doubt about."""
    if task is not None:
        if task not in TASKS:
            raise InputError(f"There is no task {task!r}. {suggest(task, TASKS)}")
        if task == "tokens":
            raise InputError(
                "Token labels need a network of texts, as net=, and a list of labels for each text."
            )
        if task == "mesh":
            raise InputError("A mesh needs a network of your own, as net=, with outputs by node.")
        if task in DENSE_TASKS:
            raise InputError(
                f"{task} needs a target for each pixel of each image, but the targets have shape "
                f"{y.shape}. Give a folder of masks, or an array of shape (n, height, width)."
            )
        return task
    if y.dtype.kind not in "biuf":
        return "classification"
    if len(names) > 1:
        if not np.isin(y, (0, 1)).all():
            return "regression"
        if (y.sum(axis=1) == 1).all():
            raise InputError(
                "Exactly one target is 1 in every row, as with one-hot classes. Give the label "
                f"itself, or use {option('task', 'multilabel')}."
            )
        return "multilabel"
    values = np.unique(y)
    if len(values) > FEW_VALUES or (y.dtype.kind == "f" and (values % 1).any()):
        return "regression"
    if len(values) <= 2:
        return "classification"
    if len(values) > 0.7 * len(y):  # As classes, most would have one example.
        return "regression"
    raise InputError(
        f"The target {names[0]} holds {len(values)} whole numbers, from {values[0]:g} to "
        f"{values[-1]:g}, which could be amounts or classes. Say which, with "
        f"{option('task', 'regression')} or {option('task', 'classification')}."
    )
