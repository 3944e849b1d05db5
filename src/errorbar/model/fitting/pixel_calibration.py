"""Score a model of pixels, tokens or nodes on held-out examples, and learn its totals and sets."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from errorbar._arrays import Array
from errorbar.calibrators.base import State
from errorbar.calibrators.class_sets import fit_class_sets
from errorbar.calibrators.held_out.copula import site_copula
from errorbar.data.folds import Rows
from errorbar.inference.latent import LatentMethod
from errorbar.inference.tuning import at_pixels
from errorbar.metrics import evaluate
from errorbar.model.fitting.fields import learn_sites
from errorbar.model.fitting.meshes import learn_meshes, wall_notes
from errorbar.model.fitting.problem import Posed
from errorbar.model.predicting import image_results
from errorbar.model.predicting.rows import predict_values
from errorbar.model.predicting.totals import fit_totals, sums_of
from errorbar.model.predictor import Predictor
from errorbar.prediction import Continuous, concatenate
from errorbar.prediction.bands import band_scores, standardised
from errorbar.prediction.parametric import student_t
from errorbar.training.pixels import affordable

_MOST_PIXELS, _FEWEST_IMAGES, _FEWEST_FIELDS = 2**22, 10, 20
_MOST_TILES, _TILES_OF_A_CLASS, _PIXELS_OF_A_CLASS = 1024, 64, 4000


def calibrate_pixels(predictor: Predictor, posed: Posed, unseen: Rows | None) -> Predictor:
    """`unseen` has the tiles that no draw was trained on, if there are any."""
    problem, learnt = posed.problem, dict[str, Array]()
    # A wrapped network that came with none is too small to have memorised its own.
    tiles = problem.split.held_out if problem.calibrate and not problem.holds_out else unseen
    if tiles is None and predictor.record.mesh:  # Any will show how near nodes err alike.
        tiles = problem.split.held_out
    if tiles is None:
        return predictor
    if problem.calibrate and predictor.record.classes:
        learnt |= {f"sets.{k}": v for k, v in _class_sets(predictor, posed, tiles).items()}
    scores, predictor = None, replace(predictor, learnt=learnt)
    if posed.data.image_of_row is not None:
        scores, more = _on_images(predictor, posed, tiles)
        learnt |= more if problem.calibrate else {}
    elif predictor.record.mesh:
        scores, learnt = learn_meshes(predictor, posed, tiles)
    elif predictor.record.tokens:
        scores = _on_texts(predictor, posed, tiles)
    notes = (*predictor.record.notes, *wall_notes(learnt))
    changes = {"held_out": None if unseen is None else scores, "notes": notes}
    record = predictor.record.model_copy(update=changes)
    return replace(predictor, record=record, learnt=learnt)


def _on_texts(predictor: Predictor, posed: Posed, texts: Rows) -> dict[str, object]:
    rows = np.random.default_rng(0).permutation(texts)[:_MOST_TILES]
    values: Any = posed.examples.x
    y = posed.problem.y[torch.from_numpy(rows)][:, 0].cpu().numpy()
    truth = np.ma.array(np.array(predictor.record.classes)[y], mask=y < 0)
    return evaluate(predict_values(predictor, values[rows])._with(_seen=None), truth).to_dict()


def _on_images(predictor: Predictor, posed: Posed, tiles: Rows) -> tuple[dict[str, object], State]:
    survey: Any = posed.examples.x
    targets: Any = predictor.record.targets
    image_of_row: Any = posed.data.image_of_row
    images = np.random.default_rng(0).permutation(np.unique(image_of_row[tiles]))
    pixels = np.cumsum([np.prod(survey.sizes[index]) for index in images])
    images, sums = images[: max(int((pixels <= _MOST_PIXELS).sum()), _FEWEST_IMAGES)], []
    bands, fields = list[Array](), list[tuple[Any, Array]]()
    alike = len(images) >= _FEWEST_FIELDS and len({*map(tuple, survey.sizes)}) == 1
    alike &= posed.problem.calibrate

    def pairs() -> Iterator[tuple[Any, Array]]:
        for result in image_results.pixels(
            predictor, (survey.store[index] for index in images.tolist())
        ):
            truth = image_results.truth_of(predictor, result.picture)
            sums.append(sums_of(targets, result.p, truth))
            if isinstance(result.p, Continuous) and np.ma.count(truth):
                values = np.ma.filled(truth * 1.0, np.nan)
                bands.append(band_scores(result.p, values))
                fields.extend([(result.p, values)] if alike else [])
            # It was held out, although the model knows it as an image that it was given.
            yield result.p._with(_seen=None), truth

    scores, of_row = evaluate(*image_results.unzip(pairs())).to_dict(), posed.problem.units.of_row
    units = len(of_row) + np.arange(len(survey))  # Each image that the user held out is its own.
    units[image_of_row[: len(of_row)]] = of_row
    totals = fit_totals(targets, np.array(sums), units[images])
    learnt = {f"totals.{name}": array for name, array in totals.items()}
    learnt |= {"together.scores": np.concatenate(bands)} if bands else {}
    if len(fields) < _FEWEST_FIELDS:
        return scores, learnt
    p, y = concatenate(one for one, _ in fields), np.concatenate([one for _, one in fields])
    head, latent = posed.problem.head, isinstance(posed.method.core, LatentMethod)
    if latent or head.name not in ("normal", "point") or getattr(head, "noise", None):
        return scores, learnt | {"together.factor": site_copula(standardised(p, y))}
    sites, factors = learn_sites(y - p.mean, p.std)
    p = student_t(p.mean, factors * p.std, float(sites["field.df"]))
    return evaluate(p, y).to_dict(), learnt | sites


def _class_sets(predictor: Predictor, posed: Posed, tiles: Rows) -> State:
    """Learn from equally many pixels of each class, taken from some of the tiles that have it."""
    targets: Any = predictor.record.targets
    problem, rng = posed.problem, np.random.default_rng(0)
    rows = torch.from_numpy(rng.permutation(tiles)[:_MOST_TILES])
    maps = (problem.y[row].cpu().numpy().ravel() for row in rows.split(1))
    counts = np.stack([np.bincount(y[y >= 0], minlength=targets.size) for y in maps])
    counts *= (counts > 0).cumsum(0) <= _TILES_OF_A_CLASS
    shares = (counts > 0) * _PIXELS_OF_A_CLASS / counts.sum(0).clip(1)
    parts, truths, size = [], [], affordable(1024, problem.x, problem.y)
    for some in torch.from_numpy(np.flatnonzero(counts.any(1))).split(size):
        x = problem.x[rows[some]].to(problem.device)
        y = problem.y[rows[some]].flatten(1).cpu().numpy().astype(np.intp)
        share = np.take_along_axis(shares[some.numpy()], y, axis=1) * (y >= 0)
        chosen = np.flatnonzero(rng.random(y.shape) < share)
        if len(chosen):
            draws = at_pixels(predictor.posterior, x, torch.from_numpy(chosen).to(x.device))
            parts.append(getattr(targets, "rows", targets).decode(draws)._with(_members=()))
            truths.append(y.ravel()[chosen])
    return fit_class_sets(concatenate(parts), np.concatenate(truths))
