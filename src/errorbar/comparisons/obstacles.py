"""Find out what cannot work before any training."""

from collections.abc import Iterable, Sequence

import numpy as np

from errorbar._errors import InputError
from errorbar.calibrators.choice import resolve_method
from errorbar.comparisons.candidates import Candidate, Entry, Recipe, method_entry
from errorbar.comparisons.datasets import Dataset
from errorbar.comparisons.training import choices_for, posed_on
from errorbar.data.tasks import PIXEL_TASKS
from errorbar.heads import Normal
from errorbar.jobs.job import key_of
from errorbar.jobs.user_code import Code
from errorbar.model.fitting.solve import isolated

_FOR_ROWS = ("single", "laplace", "swag", "mc_dropout", "ensemble", "cv_ensemble")
_FOR_IMAGES = ("single", "laplace", "swag", "mc_dropout", "cv_ensemble")
_TRIAL_ROWS, _TRIAL_IMAGES = 2000, 32


def shortlist(dataset: Dataset) -> list[Entry]:
    """Return a cheap and a thorough method of the families that suit most problems."""
    if dataset.examples.texts is not None:  # Dropout would run a language model for each draw.
        return [method_entry(name) for name in _FOR_IMAGES if name != "mc_dropout"]
    return list(map(method_entry, _FOR_ROWS if dataset.images is None else _FOR_IMAGES))


def obstacles(dataset: Dataset, candidates: Sequence[Candidate]) -> dict[Candidate, str]:
    """Say why each candidate that does not suit the data set does not."""
    found, tried = {}, dict[str, str | None]()
    for candidate in candidates:
        try:
            if candidate.calibrator is not None:
                resolve_method(candidate.calibrator, dataset.kind)
            _check(dataset, candidate.recipe, tried)
        except InputError as error:
            found[candidate] = str(error)
    return found


def _check(dataset: Dataset, recipe: Recipe, tried: dict[str, str | None]) -> None:
    if isinstance(recipe.method, Code):
        packed = dataset.examples.encoder is not None and dataset.examples.texts is None
        if dataset.images is not None or packed:
            raise InputError("A baseline takes rows or texts. Give your own network as a net.")
        return
    choices = choices_for(dataset, recipe, 0)
    head = choices.head_for(dataset.task, *[Normal()] * (dataset.task in PIXEL_TASKS))
    core = recipe.method.core
    # Building a network can take seconds, so each is tried once with each head.
    key = key_of(recipe.spec | {"method": core.replaces_last_layer, "head": head.spec()})
    if key not in tried:
        try:
            with isolated(choices):
                posed_on(dataset, _some_rows(dataset), recipe, choices)
            tried[key] = None
        except InputError as error:
            tried[key] = str(error)
        except Exception as error:
            # A study must list its other faults too. From Python, the traceback tells more.
            if not (isinstance(recipe.net, Code) and "factory" in recipe.net.spec):
                raise
            tried[key] = f"{recipe.net.spec['factory']} failed ({type(error).__name__}: {error})."
    if fault := tried[key]:
        raise InputError(fault)


def _some_rows(dataset: Dataset) -> np.ndarray:
    """Return enough rows to build a network for, with each class among them."""
    pixels = dataset.kind.startswith("pixel")  # Any image may be the only one with some class.
    most = len(dataset) if pixels else _TRIAL_ROWS if dataset.images is None else _TRIAL_IMAGES
    rows: list[Iterable[int]] = [np.random.default_rng(0).permutation(len(dataset))[:most]]
    if dataset.task == "classification":
        labels = dataset.examples.y.ravel().tolist()
        rows.append({label: row for row, label in enumerate(labels)}.values())
    first = np.unique(dataset.units.of_row, return_index=True)[1]
    return np.array(sorted({*first[:10], *(row for part in rows for row in part)}))
