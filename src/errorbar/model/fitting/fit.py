"""From the user's data to a fitted model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from errorbar._keywords import explains_keywords
from errorbar.data.examples import Examples, as_name, gather, open_held_out, with_held_out
from errorbar.data.images.settings import Images
from errorbar.data.per_row import with_per_row
from errorbar.data.source import Source
from errorbar.data.sources.datasets import without_weighted_sampler
from errorbar.data.tables import Columns
from errorbar.data.tasks import choose_task
from errorbar.heads.base import Head
from errorbar.inference.method import Method
from errorbar.methods import GP
from errorbar.model.fitting.class_weights import with_sampler
from errorbar.model.fitting.fields import with_coefficients
from errorbar.model.fitting.image_examples import ImageRequest, gather_images
from errorbar.model.fitting.network_inputs import NetworkInputs, or_default, settled
from errorbar.model.fitting.problem import (
    Choices,
    Posed,
    require_new,
    settings,
    target_labels,
)
from errorbar.model.fitting.solve import announce, isolated, solve
from errorbar.model.fitting.starting_point import pose_from, with_honest_errors
from errorbar.model.model import Model
from errorbar.nets.factory import Net, resolve_net
from errorbar.nets.pretrained.hf_text import for_texts
from errorbar.training.loop import Train
from errorbar.training.settings import Training

_FEWEST_FOR_NETWORKS = 50
_MOST_TINY_TARGETS = 256


@explains_keywords()
def fit(
    x: Any,
    y: Any = None,
    *,
    method: str | Method | None = None,
    head: str | Head | None = None,
    net: Net | None = None,
    task: str | None = None,
    training: Training | None = None,
    columns: Columns | None = None,
    images: Images | None = None,
    group: Any = None,
    time: Any = None,
    held_out: Any = None,
    weights: Any = None,
    noise: Any = None,
    censored: Any = None,
    bounds: Any = None,
    calibrate: bool = True,
    output: str | int | Sequence[str | int] | None = None,
    tokenizer: Any = None,
    seed: int = 0,
) -> Model:
    """Train a model that predicts a distribution. The defaults need no tuning.

    Args:
        x: An array or tensor with one example in each row, a DataFrame, the path of a table, or
            a torch data set or loader of `(inputs, targets)`. Images may also be a folder, a list
            of files, a table of file names or an .npz file. Texts are a list of strings or pairs.
            A network of your own may take dictionaries or tuples of tensors, of any sizes.
        y: Targets shaped `(n,)` or `(n, targets)`, or curves and fields of any shape; for meshes,
            a list of `(node,)` or `(node, channel)` arrays. For a table, also the name of a column
            or a list of names; rows in which they are missing are left out, with a warning. For
            pixels, a folder or an array of masks or maps. A folder with a folder for each class
            needs none.
        method: A name, or settings from `eb.methods`. `errorbar methods` lists them. The default
            is "cv_ensemble", or "gp" for a regression on fewer than 50 rows.
        head: A name, or settings from `eb.heads`. For regression the default is "student_t", or
            "mixture" for a target that piles up on one value, such as zero. For pixels: "normal".
        net: A name such as "timm:resnet18", settings from `eb.nets`, a module, or a function that
            returns one. The function takes no arguments, or the numbers of inputs (for images,
            bands) and outputs. Only copies are trained. A trained one is where they start.
        task: "regression", "classification", "multilabel", "segmentation", "pixel_regression",
            "instances", "tokens", "field" or "mesh". Needed for instances, and where whole numbers
            could be classes or amounts.
        columns: Overrides how a table is read.
        images: Overrides how images are read.
        group: A column name or an array, in place of the units that are found automatically. Rows
            of one group, such as a patient, are held out together, and all error bars are for new
            groups. The column is not a feature.
        time: A column name or an array, in place of a table's date. Later rows get the error bars
            that forecasts from earlier times had, and rows are held out in unbroken periods.
        held_out: Examples that are never trained on, as `(x, y)` or data with targets. They
            calibrate the model and give its scores, in place of rows of our choice.
        weights: A column name or an array: how much each row counts, in training, calibration and
            scores. Only their ratios matter. Like the next two, the column is not a feature, and
            an array may go on with the values of the held-out rows.
        noise: A column name or an array: the standard deviation of each target's measurement
            error. Precise rows then count more, and predictions are of the true value.
        censored: A column name or an array: True or 1 where the true target is at least `y`, -1
            where it is at most `y`, and False or 0 where it is `y`.
        bounds: The target's range as `(low, high)`, where None leaves an end open, or a dictionary
            of such pairs by the targets' names. By default, bounds and counts are recognised.
        calibrate: False gives the method as its paper has it: held-out rows correct nothing, and
            no units, dates or bounds are looked for.
        output: The key or position of the prediction in what your network returns, or several to
            take side by side. By default "logits", a dictionary's only tensor or a tuple's first.
        tokenizer: One from transformers, or its name, for your network of texts. By default the
            one that lies beside a Hugging Face model's weights.
        seed: The same seed gives the same model on the same machine.
        training: The settings of the training loop, as `eb.Training(...)`.
    """
    return announce(fit_quietly(**locals()))


def fit_quietly(
    x: Any,
    y: Any,
    *,
    method: str | Method | None,
    head: str | Head | None,
    net: Net | None,
    task: str | None,
    training: Training | None,
    columns: Columns | None,
    images: Images | None,
    group: Any,
    time: Any,
    seed: int,
    bounds: Any = None,
    calibrate: bool = True,
    output: Any = None,
    tokenizer: Any = None,
    held_out: Any = None,
    train: Train | None = None,
    finish: Callable[[Posed, Source, Train], Any] | None = None,
    **per_row: Any,
) -> Any:
    """Do what `fit` does, for a caller who will describe the model, or `finish` in its own way."""
    per_row = {role: as_name(v, x) for role, v in per_row.items() if v is not None}
    task = task or ("regression" if per_row.keys() - {"weights"} else None)
    field, task = task == "field", "regression" if task == "field" else task
    choices = Choices.read(method, head, task, training, seed, images, calibrate, bounds, output)
    net = or_default(net, x, y, choices.task)
    source, columns = for_texts(resolve_net(net)), settings(columns, Columns)
    no_features = (*columns.drop, *(v for v in per_row.values() if isinstance(v, str)))
    columns = columns.model_copy(update={"drop": no_features})
    with isolated(choices):  # Data sets and factories may draw random numbers too.
        named, show = None if net is None else source, choices.training.progress
        inputs = NetworkInputs(source, tokenizer)
        x, sampled = without_weighted_sampler(x)
        data = inputs.open(x, y, columns, group, time)
        more = open_held_out(held_out, data)
        request = ImageRequest(
            data, named, choices.task, choices.images, group, time, more, progress=show
        )
        request, basis = with_coefficients(request, field, bounds, *per_row.keys() - {"weights"})
        if basis is not None:
            data, more, choices = (
                request.source,
                request.held_out,
                replace(choices, task="regression"),
            )
        if (found := inputs.packed(request)) is None:
            examples, source = gather_images(request)
        elif isinstance(found, Examples):
            examples, source = settled(found, source)
        else:
            examples = gather(data, found, task=choices.task, group=group, time=time)
            examples = with_held_out(examples, more, choices.task)
        examples = replace(examples, label_names=data.label_names, basis=basis)
        examples.notes.extend([basis.note] if basis else [])
        examples = with_per_row(examples, data, more, per_row, choices.task)
        if sampled is not None:
            choices = replace(choices, training=with_sampler(choices.training, examples, sampled))
        if method is None and net is None and head is None and _is_tiny(examples, choices):
            choices = replace(choices, method=GP(features=512))
        posed = pose_from(examples, choices, source)
        if examples.held_out:
            require_new(posed)
        if finish is not None:
            return finish(posed, data, train or Train())
        return solve(with_honest_errors(posed, train := train or Train()), train, columns)


def _is_tiny(examples: Examples, choices: Choices) -> bool:
    """Whether networks would learn too little, and the user has not said how to train them."""
    training = choices.training
    asked = training != Training(device=training.device, progress=training.progress)
    if asked or examples.per_row:
        return False
    if getattr(examples.x, "ndim", 0) != 2 or len(examples.y) >= _FEWEST_FOR_NETWORKS:
        return False
    labels = target_labels(examples)
    return (
        len(labels) <= _MOST_TINY_TARGETS
        and choose_task(examples.y, labels, choices.task) == "regression"
    )
