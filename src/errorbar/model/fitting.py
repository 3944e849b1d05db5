"""From the user's data to a fitted model."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from errorbar._errors import InputError, count, listing, warn
from errorbar.data.examples import Examples, gather
from errorbar.data.folds import Units
from errorbar.data.inputs import ColumnInputs, Inputs, RawInputs
from errorbar.data.tables import Columns
from errorbar.data.targets import Targets, choose_task, fit_targets, piles_up
from errorbar.heads import Mixture, StudentT
from errorbar.heads.base import HEADS, Head
from errorbar.methods.base import METHODS, Method
from errorbar.metrics import evaluate
from errorbar.model import caveats
from errorbar.model.extrapolation import measure_importance
from errorbar.model.familiarity import Fingerprints
from errorbar.model.model import Model, record_of
from errorbar.model.record import Record
from errorbar.nets import MLP
from errorbar.nets.factory import Factory, Net, resolve_net
from errorbar.nets.sequential import describe
from errorbar.prediction import Continuous, annotate
from errorbar.training.devices import choose_device, seeded
from errorbar.training.loop import train
from errorbar.training.problem import Blueprint, Problem
from errorbar.training.settings import Training

_DEFAULT_HEADS = {
    "regression": "student_t",
    "classification": "categorical",
    "multilabel": "multilabel",
}
_MOST_SCORED_ROWS = 5_000
_NUMBER_SCORES = ("rmse", "mae", "nll", "crps", "coverage", "width")
_LABEL_SCORES = ("accuracy", "nll", "brier", "ece")


def fit(
    x: Any,
    y: Any = None,
    *,
    method: str | Method = "cv_ensemble",
    head: str | Head | None = None,
    net: Net | None = None,
    task: str | None = None,
    training: Training | None = None,
    columns: Columns | None = None,
    group: Any = None,
    time: Any = None,
    seed: int = 0,
) -> Model:
    """Train a model that predicts a distribution. The defaults need no tuning.

    Args:
        x: An array or tensor with one example in each row, a DataFrame, the path of a table, or
            a torch data set or loader of `(inputs, targets)`.
        y: Targets shaped `(n,)` or `(n, targets)`. For a table, also the name of a column or a
            list of names; rows in which they are missing are left out, with a warning.
        method: A name, or settings from `eb.methods`.
        head: A name, or settings from `eb.heads`. For regression the default is "student_t", or
            "mixture" for a target that piles up on one value, such as zero.
        net: Settings from `eb.nets`, a module, or a function that returns one. The function takes
            no arguments, or the numbers of inputs and outputs. Only copies are trained.
        task: "regression", "classification" or "multilabel". Needed only for whole numbers with
            3 to 20 distinct values.
        columns: Overrides how a table is read.
        group: A column name or an array. Rows of one group, such as a patient, are held out
            together, so that the error bars hold for new groups. The column is not a feature.
        time: A column name or an array. Rows are held out in unbroken periods.
        seed: The same seed gives the same model on the same machine.
    """
    model = fit_quietly(**locals())
    record = record_of(model)
    if record.unlabelled:
        warn(f"Left out {count(record.unlabelled, 'row')} with no target.")
    if guessed := [column.name for column in record.table_columns if column.is_guessed_useless]:
        warn(
            f"Left out {listing(guessed)} as IDs or free text. In eb.Columns, confirm that with "
            "drop=, or keep them with numeric= or categorical=."
        )
    for caveat in record.caveats:
        warn(caveat)
    return model


def fit_quietly(
    x: Any,
    y: Any,
    *,
    method: str | Method,
    head: str | Head | None,
    net: Net | None,
    task: str | None,
    training: Training | None,
    columns: Columns | None,
    group: Any,
    time: Any,
    seed: int,
) -> Model:
    """Do what `fit` does, for a caller who will show the model's description."""
    method, source = METHODS.resolve(method), resolve_net(net)
    training, columns = _settings(training, Training), _settings(columns, Columns)
    head = None if head is None else HEADS.resolve(head)
    device = choose_device(training.device)
    if not isinstance(seed, Integral) or not 0 <= seed < 2**63:
        raise InputError(f"seed must be a whole number from 0 up, but got {seed!r}.")
    seed = int(seed)
    if task is None and head is not None and len(head.tasks) == 1:
        task = head.tasks[0]

    with seeded(seed, device):  # Data sets and factories may draw random numbers too.
        examples = gather(x, y, columns=columns, task=task, group=group, time=time)
        head, targets = _fit_targets(examples, task, head, own_net=not isinstance(source, MLP))
        inputs = _fit_inputs(examples, source)
        factory = Factory(source, inputs.shape[0], head.outputs(targets.size), inputs.continuous)
    features, answers = inputs.transform(examples.x), targets.encode(examples.y)
    problem = Problem(
        x=torch.from_numpy(features).to(device),
        y=torch.from_numpy(answers).to(device),
        units=Units.find(features, answers, group=examples.group, time=examples.time),
        blueprint=Blueprint(factory, head, targets.size, targets.floor, device),
        training=training,
    )
    if isinstance(source, MLP):
        net_spec: dict[str, Any] | None = source.spec()
    else:
        with seeded(seed, device):
            net_spec = describe(problem.blueprint.members(1, problem.x[:2]).stack.template)
    posterior, held_out = method.fit(problem, train, seed)

    scores, importance, doubts = None, None, list(caveats.of_data(examples))
    if held_out is not None:
        rows, draws = held_out
        prediction = annotate(targets.decode(draws), names=examples.names)[:_MOST_SCORED_ROWS]
        rows = rows[:_MOST_SCORED_ROWS]
        truth = examples.y[rows].reshape(prediction.shape)
        names = _NUMBER_SCORES if isinstance(prediction, Continuous) else _LABEL_SCORES
        units = None if examples.group is None else examples.group[rows]
        scores = evaluate(prediction, truth, scores=names, units=units).to_dict()
        if isinstance(prediction, Continuous):
            doubts += caveats.of_predictions(prediction, truth, examples, rows, head.name)
    if method.widens and inputs.blocks:
        importance = measure_importance(
            posterior, problem.x, inputs.blocks, np.random.default_rng(seed)
        )
    record = Record(
        inputs=inputs,
        targets=targets,
        columns=columns.for_later_files(),
        names=examples.names,
        method=method.spec(),
        head=head.spec(),
        net=net_spec,
        seed=seed,
        rows=len(features),
        unlabelled=examples.unlabelled,
        notes=(*examples.notes, *_how_held_out(examples)),
        caveats=tuple(doubts),
        held_out=scores,
    )
    return Model(record, posterior, importance, Fingerprints.of(features))


def _how_held_out(examples: Examples) -> list[str]:
    if examples.group is not None:
        return ["Each group was held out whole."]
    if examples.time is None:
        return []
    return [
        "Each period was held out whole. The 95% intervals of the held-out scores count rows as "
        "independent, so they are too narrow."
    ]


def _settings(given: Any, cls: Any) -> Any:
    if given is None or isinstance(given, Mapping):
        return cls(**(given or {}))
    if not isinstance(given, cls):
        name = cls.__name__
        raise InputError(f"{name.lower()} must be an eb.{name}, but got {given!r:.60}.")
    return given


def _fit_targets(
    examples: Examples, task: str | None, head: Head | None, *, own_net: bool
) -> tuple[Head, Targets]:
    y = examples.y
    unnamed = ["y"] if y.ndim == 1 else [f"y[:, {i}]" for i in range(y.shape[1])]
    names = [repr(name) for name in examples.names] if examples.names else unnamed
    task = choose_task(y, names, task)
    # A user's network has a fixed number of outputs, so its head must not depend on the data.
    if head is None and task == "regression" and not own_net and piles_up(y):
        head = Mixture()
    head = head or HEADS.resolve(_DEFAULT_HEADS[task])
    if task not in head.tasks:
        suitable = [name for name, cls in HEADS.classes.items() if task in cls.tasks]
        raise InputError(f"The {head.name} head cannot do {task}. Use one of {listing(suitable)}.")
    return head, fit_targets(y, names, task, may_warp=isinstance(head, StudentT) and head.warp)


def _fit_inputs(examples: Examples, source: Any) -> Inputs:
    x = examples.x
    if isinstance(x, pd.DataFrame):
        assert examples.schema is not None
        return ColumnInputs.of_table(examples.schema, x)
    if isinstance(source, MLP) and x.ndim > 2:
        raise InputError(
            f"The built-in network takes rows of numbers, but x has shape {x.shape}. "
            "Pass your own as net=, or flatten it with x.reshape(len(x), -1)."
        )
    tokens = x.dtype.kind in "iu" and not isinstance(source, MLP) and _embeds(source, x.shape[1])
    if tokens or x.ndim > 2:
        return RawInputs(shape=x.shape[1:], tokens=tokens)
    return ColumnInputs.of_matrix(x)


def _embeds(source: Any, inputs: int) -> bool:
    net = Factory(source, inputs, outputs=1).make(1)[0]
    return any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in net.modules())
