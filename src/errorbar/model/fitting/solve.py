"""Run a method on a posed problem, check the result, and make it a model."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from errorbar._errors import Described, count, listing, warn
from errorbar.calibrators.held_out.corrections import read_correction
from errorbar.data.examples import Examples
from errorbar.data.folds import Rows
from errorbar.data.tables import Columns
from errorbar.inference.calibration import Corrected
from errorbar.inference.posterior import Networks
from errorbar.inference.tuning import judged
from errorbar.model.fingerprints import Fingerprints
from errorbar.model.fitting import caveats
from errorbar.model.fitting.calibration import calibration_of, scores_of
from errorbar.model.fitting.fields import learn_field
from errorbar.model.fitting.instance_calibration import calibrate_instances
from errorbar.model.fitting.pixel_calibration import calibrate_pixels
from errorbar.model.fitting.problem import Choices, Posed, target_labels
from errorbar.model.model import Model, predictor_of
from errorbar.model.predicting.extrapolation import measure_importance
from errorbar.model.predictor import Predictor
from errorbar.model.record import Record
from errorbar.nets.surgery.feature_cache import recalling
from errorbar.nets.torch_state import fitting
from errorbar.prediction import Continuous, annotate
from errorbar.prediction.draws import Draws
from errorbar.training.loop import Train

_MOST_SCORED_ROWS = 5_000
_MOST_PAIRED = 100  # The CRPS takes every pair of members.
_MOST_CAVEATS = 4
_NUMBER_SCORES = ("rmse", "mae", "nll", "crps", "coverage", "width")
_LABEL_SCORES = ("accuracy", "nll", "brier", "ece")


def isolated(choices: Choices) -> AbstractContextManager[None]:
    return fitting(choices.seed, choices.device)


def solve(posed: Posed, train: Train, columns: Columns) -> Model:
    with fitting(posed.problem.seed, posed.problem.device), recalling():
        return _solve(posed, train, columns)


def _solve(posed: Posed, train: Train, columns: Columns) -> Model:
    problem, method, examples = posed.problem, posed.method, posed.examples
    inputs, fitted = posed.encoding.inputs, method.run(problem, train)
    posterior = method.posterior(fitted, problem.seed)

    scores = importance = None
    notices = [*caveats.of_data(examples, posed.encoding.targets), *posed.caveats, *fitted.caveats]
    if fitted.base is not None:
        caveats.require_finite(judged(posterior, *problem.held_out_data(64))[0], method.name)
    calibration = calibration_of(posed, fitted, posterior, train)
    notices += calibration.caveats
    raw = posterior
    if calibration.correction is not None:
        posterior = Corrected(posterior, read_correction(calibration.correction))
    learnt = calibration.arrays
    if examples.basis is not None:
        copula = calibration.arrays.get("copula")
        arrays, scores = learn_field(posed, fitted, calibration.held_out, copula)
        learnt = learnt | arrays
    elif calibration.held_out is not None:
        scores, found = _score(posed, *calibration.held_out)
        notices += found
    if fitted.base is not None:
        x, y = problem.held_out_data(1024)
        # On rows that the network memorised, honest error bars would seem to do harm.
        pair = posterior if posed.retrained is None else raw, Networks(fitted.base)
        (ours, _), (plain, y) = (judged(one, x, y) for one in pair)
        notices += caveats.of_harm(ours, plain, y.cpu().numpy(), method.name)
    if method.core.widens and inputs.blocks:
        rng = np.random.default_rng(problem.seed)
        importance = measure_importance(posterior, problem.x[:], inputs.blocks, rng)
    classes = getattr(posed.encoding.targets, "classes", ())
    numbered = {*classes} == {*range(len(examples.label_names))}
    record = Record(
        inputs=inputs,
        targets=posed.encoding.targets,
        columns=columns.for_later_files(),
        names=examples.names,
        target_units=examples.target_units,
        field=examples.basis.shape if examples.basis else (),
        label_names=tuple(examples.label_names[int(k)] for k in classes) if numbered else (),
        grouped=examples.group is not None,
        group=examples.group_column,
        inexact={role: examples.per_row_columns[role] for role in examples.inexact},
        group_correlations=calibration.group_correlations,
        method=method.spec(),
        head=problem.head.spec(),
        net=posed.net,
        output=problem.blueprint.factory.output,
        frozen=tuple(sorted(problem.blueprint.frozen)),
        knows_its_rows=problem.trained is None
        and examples.augmenting is None
        and not getattr(examples.x, "changing", False),
        seed=problem.seed,
        rows=problem.streamed + examples.held_out if problem.streamed else len(examples.x),
        unlabelled=examples.unlabelled,
        notes=(*examples.notes, *_of_ranges(posed), *_how_held_out(examples), *fitted.notes),
        caveats=tuple(notices),
        held_out=scores,
        facts=dict(fitted.facts),
        correction=calibration.correction,
        shifts=calibration.shifts,
        keeps_mean=True,
    )
    unseen = fitted.unseen
    if problem.given is not None and problem.holds_out:
        unseen = problem.given.held_out
    fingerprints = Fingerprints.of(posed.data.seen, None if problem.dense else unseen)
    predictor = Predictor(record, fitted.members, importance, fingerprints, learnt)
    if record.instances:
        return Model(calibrate_instances(predictor, posed, unseen))
    return Model(calibrate_pixels(predictor, posed, unseen) if problem.dense else predictor)


def announce(model: Model) -> Model:
    """Warn of what the user would otherwise find only in the model's description."""
    record = predictor_of(model).record
    if record.unlabelled:
        warn(Described(f"Left out {count(record.unlabelled, 'row')} with no target."))
    if guessed := [column.name for column in record.table_columns if column.is_guessed_useless]:
        text = Described(
            f"Left out {listing(guessed)} as IDs or free text. In eb.Columns, confirm that with "
            "drop=, or keep them with text=, numeric= or categorical=."
        )
        warn(text)
    for caveat in record.caveats:
        warn(Described(caveat))
    return model


def _score(posed: Posed, rows: Rows, draws: Draws) -> tuple[dict[str, object], list[str]]:
    examples, rows = posed.examples, rows[:_MOST_SCORED_ROWS]
    targets: Any = posed.encoding.targets
    p = annotate(targets.decode(draws.at(slice(len(rows)))), names=examples.names)
    truth = examples.y[rows].reshape(p.shape)
    wanted = _NUMBER_SCORES if isinstance(p, Continuous) else _LABEL_SCORES
    few = len(draws.centres) <= _MOST_PAIRED
    names = [name for name in wanted if name != "crps" or few]
    apart = examples.group is None and examples.time is None
    units = None if apart or examples.held_out else posed.problem.units.of_row[rows]
    found = scores_of(examples, rows, p, names, units)
    scores = found.to_dict()
    if examples.inexact or not (isinstance(p, Continuous) and "coverage" in found):
        return scores, []
    drawn = posed.problem.drawn(rows)
    notices = list(caveats.of_predictions(p, truth, examples, posed.problem, units, drawn))
    if len(notices) > _MOST_CAVEATS:
        notices[_MOST_CAVEATS - 1 :] = [
            f"There are {len(notices) - _MOST_CAVEATS + 1} more such caveats, of other targets."
        ]
    return scores, notices


def _of_ranges(posed: Posed) -> list[str]:
    scales = getattr(posed.encoding.targets, "scales", ())
    ranges = [
        (name, s.range)
        for name, s in zip(target_labels(posed.examples), scales, strict=False)
        if s.range
    ]
    notes = [f"The target {name} is taken to be {range_}." for name, range_ in ranges]
    return notes if len(notes) <= 5 else [*notes[:4], f"{len(notes) - 4} more targets have bounds."]


def _how_held_out(examples: Examples) -> list[str]:
    unit = "group" if examples.group is not None else "period" * (examples.time is not None)
    return [f"Each {unit} was held out whole."] * bool(unit)
