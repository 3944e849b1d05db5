"""Fit one recipe to some rows of a data set, and predict others."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, final

from errorbar._errors import InputError
from errorbar.calibrators.calibrator import Calibrator
from errorbar.comparisons.candidates import Recipe
from errorbar.comparisons.datasets import Dataset
from errorbar.comparisons.splits import Run
from errorbar.data.fields import FieldBasis
from errorbar.data.folds import Rows
from errorbar.inference.method import Method
from errorbar.jobs.checkpoints import Resumable
from errorbar.jobs.job import JobContext, key_of
from errorbar.jobs.lightning import LightningOptions
from errorbar.jobs.user_code import Code
from errorbar.metrics.sample import require_prediction
from errorbar.model.fitting.image_examples import ImageRequest, survey_images
from errorbar.model.fitting.network_inputs import NetworkInputs, settled
from errorbar.model.fitting.problem import Choices, Posed
from errorbar.model.fitting.solve import isolated, solve
from errorbar.model.fitting.starting_point import pose_from
from errorbar.model.model import Model, predictor_of
from errorbar.model.predicting import image_results
from errorbar.model.predicting.rows import predict_values
from errorbar.nets.factory import resolve_net
from errorbar.nets.pretrained.hf_text import HuggingFaceText, for_texts
from errorbar.nets.seeding import all_seeded
from errorbar.prediction import Prediction, annotate
from errorbar.prediction.sites import FIELDS
from errorbar.training.loop import Train
from errorbar.training.members import Members
from errorbar.training.problem import Problem


@final
@dataclass(frozen=True)
class Trained:
    """A model or a baseline's function, and what it would have cost if it had shared nothing."""

    model: Any
    seconds: float


def choices_for(dataset: Dataset, recipe: Recipe, seed: int, *, show: bool = False) -> Choices:
    training = recipe.training.model_copy(update={"progress": show})
    chosen = recipe.method, recipe.head, dataset.task, training, seed, dataset.images
    return Choices.read(*chosen, **dataset.fitting)


def posed_on(dataset: Dataset, rows: Rows, recipe: Recipe, choices: Choices) -> Posed:
    """Learn scales, categories and sizes from these rows alone. Call it inside `isolated`."""
    net = recipe.net.value if isinstance(recipe.net, Code) else recipe.net
    examples, source = dataset.part(rows), for_texts(resolve_net(net))
    source = HuggingFaceText() if net is None and examples.texts is not None else source
    examples, source = settled(NetworkInputs(source, dataset.tokenizer).repacked(examples), source)
    if dataset.fields:
        basis = FieldBasis.fit(examples.y)
        examples = replace(examples, y=basis.coefficients, basis=basis)
    if dataset.images is not None:
        unused: Any = None  # The images are open already.
        request = ImageRequest(unused, net, dataset.task, dataset.images, progress=False)
        examples, source = survey_images(request, examples, dataset.task)
    return pose_from(examples, choices, source)


def train(
    dataset: Dataset,
    rows: Rows,
    recipe: Recipe,
    run: Run,
    context: JobContext,
    basis: Mapping[str, Any],
) -> Trained:
    """Fit, going on from any checkpoint.

    Args:
        basis: What else decides the result, with any settings for "lightning".
    """
    began, seed = time.perf_counter(), run.training_seed
    if isinstance(recipe.method, Code):
        part = dataset.part(rows)
        with all_seeded(seed):
            predict = recipe.method.value(_as_given(part), part.y, seed)
        if not callable(predict):
            raise InputError(
                f"The baseline {recipe.method.label} must return a function from new inputs to a "
                f"prediction, but returned {predict!r:.60}."
            )
        return Trained(predict, time.perf_counter() - began)

    def engine(slot: str, settings: Mapping[str, Any]) -> Resumable:
        key = key_of({**basis, **settings})
        lightning = basis.get("lightning")
        own = Resumable(context, key, LightningOptions(**lightning) if lightning else None)
        context.remove_with(slot, own.name)
        return own

    def plain(problem: Problem) -> tuple[Members, float]:
        own, start = engine("base", base), time.perf_counter()
        members = Train(own)(problem)
        own.save_if_long()
        return members, own.earlier + time.perf_counter() - start

    def shared(asked: Problem) -> Members | None:
        nonlocal began
        # A method that has changed the problem or the network needs a training of its own.
        if asked is not problem or is_adapted():
            return None
        start = time.perf_counter()
        members, seconds = context.once("base", key_of(base), lambda: plain(asked))
        began += time.perf_counter() - start - seconds
        return members

    def is_adapted() -> bool:
        if type(posed.method.core).adapt is Method.adapt:
            return False
        bare = replace(problem, blueprint=replace(problem.blueprint, adapt=None))
        return len({repr(one.blank.stack.network.template) for one in (bare, problem)}) > 1

    choices = choices_for(dataset, recipe, seed)
    with isolated(choices):
        posed = posed_on(dataset, rows, recipe, choices)
        problem = replace(posed.problem, start=run.start, order=run.order)
        base = recipe.spec | {"method": None, "head": problem.head.spec()}
        own = engine("fit", recipe.spec)
        model = solve(replace(posed, problem=problem), Train(own, shared=shared), dataset.columns)
    return Trained(model, own.earlier + time.perf_counter() - began)


def predict(model: Any, dataset: Dataset, rows: Rows) -> tuple[Prediction, Any]:
    """Return the uncalibrated prediction of rows or whole images, and their true values."""
    part = dataset.part(rows)
    if not isinstance(model, Model):
        with all_seeded(0):
            require_prediction(p := model(_as_given(part)), "Scoring a baseline")
        return p, part.y
    inputs: Any = predictor_of(model).record.inputs
    x = part.x if part.texts is None else inputs.rows([_as_given(part)])
    return predict_values(predictor_of(model), x), part.y


def _as_given(part: Any) -> Any:
    return part.x if part.texts is None else [*part.texts]


def predict_pixels(
    model: Model, dataset: Dataset, rows: Rows, calibrator: Calibrator | None = None
) -> Iterator[tuple[Prediction, Any]]:
    if dataset.fields:
        whole, y = predict(model, dataset, rows)
        whole = annotate(whole, sites=FIELDS)
        whole = whole if calibrator is None else calibrator(whole)
        yield from ((whole[row], y[row : row + 1]) for row in range(len(y)))
        return
    images, predictor = dataset.part(rows).x, predictor_of(model)
    images = images.in_colour() if getattr(predictor.record.targets, "coloured", False) else images
    for result in image_results.pixels(predictor, images):
        p: Any = result.p
        yield (
            p if calibrator is None else calibrator(p),
            image_results.truth_of(predictor, result.picture),
        )


def held_out(model: Any, dataset: Dataset, rows: Rows) -> Any:
    """Return predictions and true values, as `calibrate` takes them."""
    if dataset.kind.startswith("pixel"):
        return image_results.unzip(predict_pixels(model, dataset, rows))
    return predict(model, dataset, rows)
