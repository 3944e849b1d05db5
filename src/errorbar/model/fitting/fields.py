"""Fit fields by their coefficients, and learn from held-out examples how their sites err."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize, stats
from torch import nn

from errorbar._arrays import Floats
from errorbar._errors import InputError
from errorbar.calibrators.base import State
from errorbar.calibrators.held_out.copula import site_copula
from errorbar.calibrators.held_out.corrections import SpreadCorrection
from errorbar.calibrators.held_out.evidence import LEVEL, student_ratio
from errorbar.data.fields import FEWEST_FIELDS, FieldBasis, is_field, read_fields
from errorbar.data.folds import Rows
from errorbar.data.gaps import filled
from errorbar.data.meshes import are_meshes
from errorbar.data.source import Source
from errorbar.data.sources.opening import collected
from errorbar.inference.method import Fitted
from errorbar.methods import CVEnsemble
from errorbar.metrics import evaluate
from errorbar.model.fitting.image_examples import ImageRequest
from errorbar.model.fitting.problem import Posed
from errorbar.model.predicting.fields import site_moments
from errorbar.prediction import Continuous, annotate
from errorbar.prediction.bands import band_scores
from errorbar.prediction.draws import Draws
from errorbar.prediction.parametric import student_t
from errorbar.prediction.sites import FIELDS

_MOST_VALUES, _FEWEST_ROWS, _MOST_ROWS = 2**24, 150, 2000
_PRIOR_ROWS, _ERROR_RANK = (3, 10, 100, 1e6), 16
SCORES = ("rmse", "mae", "crps", "coverage", "width")


def with_coefficients(
    request: ImageRequest, stated: bool, bounds: Any, *inexact: str
) -> tuple[ImageRequest, FieldBasis | None]:
    """Put their coefficients in the place of any targets that are fields, or are `stated` to be."""
    source: Source = request.source
    own = isinstance(request.net, nn.Module)
    if request.net is None and _differ_in_size(source.y) and not request.is_for_images:
        raise InputError("Meshes of varying size need a network of your own, as net=.")
    if not stated:
        if (
            request.task not in (None, "regression")
            or not is_field(source.y)
            or request.is_for_images
            or are_meshes(source)
        ):
            return request, None
        if request.net is not None and np.ndim(source.y[0]) == 1:  # It has an output for each.
            return request, None
    if inexact:
        raise InputError(f"{inexact[0]} is for a few targets, not for fields. Leave it out.")
    if own or bounds is not None:
        raise InputError(
            "Fields are learnt as a few coefficients, which have no bounds, and whose number is "
            "not known before. Leave bounds out, and give net as lambda inputs, outputs: ... "
            "For a network with outputs at each node, say task='mesh'."
        )
    source, more = collected(source), request.held_out and collected(request.held_out)
    if any(one.y is None or isinstance(one.y, str) for one in (source, more or source)):
        raise InputError("Fields must be given as an array y, of shape (n, ...).")
    basis = FieldBasis.fit(read_fields(source.y), None if more is None else read_fields(more.y))
    first, others = np.split(basis.coefficients, [len(source.y)])
    source, more = replace(source, y=first), more and replace(more, y=others)
    return replace(request, task="regression", source=source, held_out=more), basis


def _differ_in_size(y: Any) -> bool:
    return isinstance(y, list) and len({len(one) for one in y if getattr(one, "ndim", 0)}) > 1


def learn_field(
    posed: Posed, fitted: Fitted, held_out: tuple[Rows, Draws] | None, copula: Floats | None
) -> tuple[State, dict[str, object] | None]:
    """Return what a model keeps, and its scores, given rows and their coefficients' draws.

    The `copula` of the coefficients shapes each site's variance, so it must be that of `predict`.
    """
    basis: Any = posed.examples.basis
    targets: Any = posed.encoding.targets
    rest = np.nansum(basis.rest**2, 0) / np.maximum((~np.isnan(basis.rest)).sum(0), 1)
    rest += basis.doubt
    state = {"mean": basis.mean, "vectors": basis.vectors.astype(np.float32), "rest": rest}
    state = {f"field.{k}": one.reshape(*one.shape[:-1], *basis.shape) for k, one in state.items()}
    most = int(np.clip(_MOST_VALUES // len(rest), _FEWEST_ROWS, _MOST_ROWS))
    if held_out is None:  # Errors are then taken to go together as the fields do.
        state["together.factor"] = site_copula(basis.fields[:most] - state["field.mean"])
        return state | {"field.factor": np.ones(basis.shape), "field.df": np.array(1000.0)}, None
    rows, draws = held_out[0][:most], held_out[1].at(slice(most))
    p = whole = targets.decode(draws, copula)
    if isinstance(posed.method, CVEnsemble) and fitted.facts["kind"] == "spread":
        correction = SpreadCorrection(**fitted.facts)
        whole = targets.decode(correction.without_loan(draws, len(fitted.members)), copula)
    learnt, field = _of_coefficients(basis, rows, p, whole)
    return state | learnt, evaluate(field, basis.fields[rows], scores=SCORES).to_dict()


def _of_coefficients(
    basis: FieldBasis, rows: Rows, p: Continuous, whole: Continuous
) -> tuple[State, Continuous]:
    """Return what `learn_sites` does, but with the prediction of these fields.

    Args:
        p: From the few members that held out these rows.
        whole: The same, with the spread that all members would give. Their coefficients err less,
            by one gain for all fields: where members disagree most, they also share most error.
    """
    truth, rest, known = basis.fields[rows], basis.rest[rows], ~np.isnan(basis.rest)
    mean, variance = site_moments(p, basis.vectors)[:2]
    usual = variance if whole is p else site_moments(whole, basis.vectors)[1]
    gain = np.divide(*(np.median((one / basis.unit**2).sum(1)) for one in (usual, variance)))
    error = truth.reshape(mean.shape) - basis.mean - basis.unseen(rows, mean)
    # No example has a say in its own scale, or else the largest errors would look small.
    left_out = np.nansum(basis.rest**2, 0) - np.nan_to_num(rest) ** 2
    left_out /= np.maximum(known.sum(0) - known[rows], 1)
    left_out += basis.doubt
    parts = gain**0.5 * (error - rest) + rest, np.sqrt(usual + left_out)
    del mean, usual, rest
    learnt, factors = learn_sites(*(part.reshape(truth.shape) for part in parts), fill=True)
    # A scale that few examples set may be far too small, and a band fails at its weakest site.
    far = stats.t.isf(1e-4, np.maximum(known[rows].sum(0), FEWEST_FIELDS)).reshape(basis.shape)
    learnt["field.factor"] *= far / far.min()
    centre = np.nan_to_num(truth - error.reshape(truth.shape))
    std = factors * np.sqrt(variance + left_out).reshape(truth.shape)
    return learnt, annotate(student_t(centre, std, float(learnt["field.df"])), sites=FIELDS)


def learn_sites(error: Floats, std: Floats, *, fill: bool = False) -> tuple[State, Floats]:
    """Learn each site's scale, the tails, the bands and the copula from fields of one shape.

    Also return the factors for these fields' own `std`, which none of them had a say in. With
    `fill`, missing errors are drawn, so that bands and the copula are those of whole fields.
    """
    z = np.divide(error, std, np.full(std.shape, np.nan, np.float32), where=std > 0)
    factor, own = _site_factors(np.abs(z).reshape(len(z), -1))
    stretch, df = tails(np.abs(z := z / own.reshape(z.shape)))
    z[(std == 0) & ~np.isnan(error)] = 0
    if fill and np.isnan(z).any():
        size = np.sqrt(np.nanmean(z[std > 0] ** 2)) or 1
        drawn = size * filled(z.reshape(len(z), -1).astype(float) / size, _ERROR_RANK, draw=True)
        z = np.where(np.isnan(z).all(0), np.nan, drawn.reshape(z.shape))
    unit = annotate(student_t(np.zeros(z.shape), np.array(stretch), df), sites=FIELDS)
    return {
        "field.factor": stretch * factor.reshape(z.shape[1:]).astype(np.float64),
        "field.df": np.array(df),
        "together.scores": band_scores(unit, z).astype(np.float32),
        "together.factor": site_copula(z),
    }, stretch * own.reshape(z.shape)


def _site_factors(sizes: Floats) -> tuple[Floats, Floats]:
    """Return the factor that each site's std needs, and the same without each example.

    Fields with very large errors are scaled down, or a few would decide. A site's own factor is
    drawn towards the common one, as by the number of examples that predicts best.
    """
    known, sizes = ~np.isnan(sizes), np.nan_to_num(sizes)
    common = max(sizes.sum() / known.sum(), 1e-6)
    sizes /= (sizes.sum(1) / known.sum(1).clip(1)).clip(1.5 * common)[:, None]
    sizes /= max(sizes.sum() / known.sum(), 1e-6)

    def factors(prior: float) -> tuple[Floats, Floats]:
        total, rows = sizes.sum(0) + prior, known.sum(0) + prior
        return total / rows, (total - sizes) / (rows - known)

    def loss(prior: float) -> float:
        own = factors(prior)[1]
        return float(np.sum(np.log(own) + sizes / own, where=known, dtype=np.float64))

    factor, own = factors(min(_PRIOR_ROWS, key=loss))
    return common * factor, common * own


def tails(sizes: Floats) -> tuple[float, float]:
    """Return the std and the degrees of freedom of a Student t for some fields' errors.

    The tails are the likeliest. The likeliest std would miss the level where errors are skewed.
    """
    allowance = student_ratio(max(len(sizes), 2))
    sizes = np.random.default_rng(0).choice(sizes[~np.isnan(sizes)], 20_000)

    def loss(point: Floats) -> float:
        df = 1 / point[1]
        return float(-stats.t.logpdf(sizes, df, 0, np.exp(point[0]) * (1 - 2 / df) ** 0.5).mean())

    df = 1 / optimize.minimize(loss, [0, 0.1], bounds=[(-5, 5), (1e-3, 1 / 3)]).x[1]
    scale = max(np.quantile(sizes, LEVEL) / stats.t.ppf((1 + LEVEL) / 2, df), 1e-3)
    return float(allowance * scale * (df / (df - 2)) ** 0.5), float(df)
