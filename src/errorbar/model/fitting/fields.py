"""Fit fields by their coefficients, and learn from held-out examples how their sites err."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import optimize, stats
from torch import nn

from errorbar._arrays import Array, Floats
from errorbar._errors import InputError
from errorbar.calibrators.held_out.copula import site_copula
from errorbar.data.fields import FieldBasis, is_field, read_fields
from errorbar.data.folds import Rows
from errorbar.data.source import Source
from errorbar.data.sources.opening import collected
from errorbar.inference.posterior import Posterior
from errorbar.metrics import evaluate
from errorbar.model.fitting.image_examples import ImageRequest
from errorbar.model.fitting.problem import Posed
from errorbar.model.predicting.fields import site_moments
from errorbar.prediction import Continuous, StudentT, annotate
from errorbar.prediction.bands import band_scores
from errorbar.prediction.draws import Draws
from errorbar.prediction.sites import FIELDS

_MOST_VALUES, _FEWEST_ROWS, _MOST_ROWS = 2**24, 150, 2000
_PRIOR_ROWS = 10  # A site's own factor is drawn towards the common one, as by so many examples.
_SCORES = ("rmse", "mae", "crps", "coverage", "width")


def with_coefficients(
    request: ImageRequest, stated: bool, bounds: Any, *inexact: str
) -> tuple[ImageRequest, FieldBasis | None]:
    """Put their coefficients in the place of any targets that are fields, or are `stated` to be."""
    source: Source = request.source
    own = isinstance(request.net, nn.Module)
    if not stated:
        if (
            request.task not in (None, "regression")
            or not is_field(source.y)
            or request.is_for_images
        ):
            return request, None
        if request.net is not None and np.ndim(source.y[0]) == 1:  # It has an output for each.
            return request, None
    if inexact:
        raise InputError(f"{inexact[0]} is for a few targets, not for fields. Leave it out.")
    if own or bounds is not None:
        raise InputError(
            "Fields are learnt as a few coefficients, which have no bounds, and whose number is "
            "not known before. Leave bounds out, and give net as lambda inputs, outputs: ..."
        )
    source, more = collected(source), request.held_out and collected(request.held_out)
    if any(one.y is None or isinstance(one.y, str) for one in (source, more or source)):
        raise InputError("Fields must be given as an array y, of shape (n, ...).")
    basis = FieldBasis.fit(read_fields(source.y), None if more is None else read_fields(more.y))
    first, others = np.split(basis.coefficients, [len(source.y)])
    source, more = replace(source, y=first), more and replace(more, y=others)
    return replace(request, task="regression", source=source, held_out=more), basis


def learn_field(
    posed: Posed, posterior: Posterior, held_out: tuple[Rows, Draws] | None
) -> tuple[dict[str, Array], dict[str, object] | None]:
    """Return what a model keeps, and its scores, given rows and their coefficients' draws."""
    basis: Any = posed.examples.basis
    targets: Any = posed.encoding.targets
    rest = np.nansum(basis.rest**2, 0) / np.maximum((~np.isnan(basis.rest)).sum(0), 1)
    state = {"mean": basis.mean, "vectors": basis.vectors.astype(np.float32), "rest": rest}
    most = int(np.clip(_MOST_VALUES // len(rest), _FEWEST_ROWS, _MOST_ROWS))
    if held_out is None:  # Errors are then taken to go together as the fields do.
        state["factor"], df, scores = np.ones(len(rest)), 1000.0, None
        together = {"factor": site_copula(basis.fields[:most] - basis.mean.reshape(basis.shape))}
    else:
        rows, p = held_out[0][:most], targets.decode(held_out[1].at(slice(most)))
        whole = targets.decode(posterior(posed.problem.x[torch.from_numpy(rows)]))
        gain = min(np.median((whole.std**2).sum(1)) / np.median((p.std**2).sum(1)), 1)
        state["factor"], df, together, scores = _of_errors(basis, rows, p, gain)
    state = {name: one.reshape(*one.shape[:-1], *basis.shape) for name, one in state.items()}
    arrays = {f"field.{name}": one for name, one in (state | {"df": np.array(df)}).items()}
    return arrays | {f"together.{name}": one for name, one in together.items()}, scores


def _of_errors(
    basis: FieldBasis, rows: Rows, p: Continuous, gain: float
) -> tuple[Floats, float, dict[str, Array], dict[str, object]]:
    """Return each site's factor, the degrees of freedom, a `Together`, and the scores.

    Args:
        gain: The whole model's variance over that of `p`. Its coefficients err so much less, but
            what the basis leaves out stays, and that has the heavier tails.
    """
    truth, rest, known = basis.fields[rows], basis.rest[rows], ~np.isnan(basis.rest)
    mean, variance, _ = site_moments(p, basis.vectors)
    error = truth.reshape(mean.shape) - basis.mean - basis.unseen(rows, mean)
    # No example has a say in its own scale, or else the largest errors would look small.
    left_out = np.nansum(basis.rest**2, 0) - np.nan_to_num(rest) ** 2
    left_out /= np.maximum(known.sum(0) - known[rows], 1)
    std = np.sqrt(gain * variance + left_out)
    z = np.divide(gain**0.5 * (error - rest) + rest, std, np.full(std.shape, np.nan), where=std > 0)
    factor, own = _site_factors(z**2)
    stretch, df = _tails(np.abs(z / own))

    def field(centre: Floats, std: Floats) -> Continuous:
        scale = (std * stretch * ((df - 2) / df) ** 0.5).reshape(truth.shape)
        return annotate(StudentT(centre.reshape(truth.shape), scale, df), sites=FIELDS)

    z = np.where(std > 0, z / own, 0 * error).reshape(truth.shape)
    bands = band_scores(field(np.zeros(z.shape), np.ones(z.shape)), z).astype(np.float32)
    centre = np.nan_to_num(truth.reshape(mean.shape) - error)
    scores = evaluate(field(centre, own * np.sqrt(variance + left_out)), truth, scores=_SCORES)
    return stretch * factor, df, {"scores": bands, "factor": site_copula(z)}, scores.to_dict()


def _site_factors(ratios: Floats) -> tuple[Floats, Floats]:
    """Return the factor that each site's std needs, and the same without each example."""
    known, ratios = ~np.isnan(ratios), np.nan_to_num(ratios)
    prior = _PRIOR_ROWS * ratios.sum() / known.sum()
    total, rows = ratios.sum(0) + prior, known.sum(0) + _PRIOR_ROWS
    return np.sqrt(total / rows), np.sqrt((total - ratios) / (rows - known))


def _tails(sizes: Floats) -> tuple[float, float]:
    """Return the std and the degrees of freedom of the likeliest Student t for errors' sizes."""
    sizes = np.random.default_rng(0).choice(sizes[~np.isnan(sizes)], 20_000)

    def loss(point: Floats) -> float:
        df = 1 / point[1]
        return float(-stats.t.logpdf(sizes, df, 0, np.exp(point[0]) * (1 - 2 / df) ** 0.5).mean())

    log_std, inverse = optimize.minimize(loss, [0, 0.1], bounds=[(-5, 5), (1e-3, 1 / 3)]).x
    return float(np.exp(log_std)), float(1 / inverse)
