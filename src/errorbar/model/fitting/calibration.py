"""Learn from held-out rows and backtests all that makes a method's error bars hold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, final

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from errorbar._arrays import Array, Floats
from errorbar._errors import count
from errorbar.calibrators.class_sets import fit_class_sets
from errorbar.calibrators.held_out.class_bias import class_bias
from errorbar.calibrators.held_out.copula import fit_copula, intraclass_correlations
from errorbar.calibrators.held_out.corrections import BiasCorrection, Correction
from errorbar.calibrators.held_out.excess import Excess
from errorbar.data.examples import Examples
from errorbar.data.folds import Rows
from errorbar.data.targets import ClassTarget, NumberTargets
from errorbar.heads.base import to_floats
from errorbar.inference.calibration import Corrected, correction_for, held_out_by, held_out_of
from errorbar.inference.method import Fitted, Posterior
from errorbar.inference.posterior import Networks
from errorbar.metrics import Scores, evaluate
from errorbar.metrics.evaluation import answerable
from errorbar.metrics.inexact import inexact_scores
from errorbar.model.fitting.backtests import Fold, Plan
from errorbar.model.fitting.caveats import of_bias
from errorbar.model.fitting.problem import Posed
from errorbar.model.predicting.shifts import Shift, nested_periods
from errorbar.nets import MLP
from errorbar.prediction import MultivariateNormal, Quantiles
from errorbar.prediction.bands import band_scores
from errorbar.prediction.draws import (
    ClassDraws,
    DistributionDraws,
    Draws,
    held_out_loss,
    one_after_another,
)
from errorbar.training.loop import Train
from errorbar.training.objective import BeforeCalibration

_LEAST_GAIN = 0.02  # Nats a row. Units that matter less are not kept.
_CLEARLY_BETTER, _RISK_OF_A_TREND = 0.97, 1.15
_SCORES = ("rmse", "coverage", "width", "accuracy", "nll")


@final
@dataclass(frozen=True)
class Calibration:
    """What was learnt.

    Attributes:
        held_out: Some rows, and their corrected draws from members that did not train on them.
        arrays: As `Model` keeps them.
    """

    held_out: tuple[Rows, Draws] | None
    correction: dict[str, Any] | None = None
    shifts: tuple[Shift, ...] = ()
    arrays: dict[str, Array] = field(default_factory=dict)
    group_correlations: tuple[float, ...] = ()
    caveats: Sequence[str] = ()


def calibration_of(posed: Posed, fitted: Fitted, posterior: Posterior, train: Train) -> Calibration:
    problem, found = posed.problem, Calibration(fitted.held_out)
    if not problem.calibrate:
        return found
    if posed.retrained is not None or not posed.method.core.cross_validates:
        found, correction = _corrected(posed, posterior)
        posterior = Corrected(posterior, correction)
    arrays: dict[str, Array] = {}
    if found.held_out is not None:
        arrays |= _bands(posed, *found.held_out)
        arrays |= _copula(posed, *found.held_out) | _class_sets(posed, *found.held_out, "")
        if posed.examples.group is not None and posed.examples.group_column:
            groups = pd.factorize(posed.examples.group, use_na_sentinel=False)[0]
            found = replace(found, group_correlations=_of_units(posed, *found.held_out, groups))

    shifts: list[tuple[Plan, Shift]] = []
    stand_in, first = fitted.backtest or _plain_networks(posed, train), 0
    for plan in posed.data.plans:
        posteriors = [stand_in(first + index) for index in range(len(plan.folds))]
        first += len(plan.folds)
        own = None if fitted.backtest else posterior
        if result := _backtest(posed, plan, posteriors, own, shifts):
            prefix, (shift, rows, draws) = f"shifts.{len(shifts)}.", result
            arrays |= _class_sets(posed, rows, draws, prefix)
            arrays |= {} if plan.known is None else {f"{prefix}known": plan.known}
            shifts.append((plan, shift))
    return replace(found, shifts=tuple(shift for _, shift in shifts), arrays=arrays)


def _corrected(posed: Posed, posterior: Posterior) -> tuple[Calibration, Correction]:
    problem, wrapped, bias = posed.problem, posed.problem.trained is not None, None
    if posed.retrained is None:
        rows, held = held_out_by(posterior, problem)
    else:
        rows, centres = posed.retrained
        x, y = (data[torch.from_numpy(rows)].to(problem.device) for data in (problem.x, problem.y))
        held = held_out_of(problem, posterior(x), y, rows)
    caveats, classes = [], isinstance(held.draws, ClassDraws)
    # Where the network seems to be fed wrongly, a bias would only hide that.
    sound = wrapped and classes and not posed.caveats
    if sound and (bias := class_bias(held, posed.data.answers)) is not None:
        caveats.append(of_bias(held, bias, posed))
        held = replace(held, draws=held.draws.biased(bias))
    if posed.retrained is not None:
        held = replace(held, draws=_centred(held.draws, centres))
    correction: Any
    # Copies of a few rows may know nothing, and an excess would then change the labels.
    if posed.retrained is None or (classes and not wrapped):
        correction = correction_for(problem, held)
    else:
        correction = Excess.fit(held, disagreement=False)
    held_out = None if problem.dense else (rows, correction(held.draws))
    correction = correction if bias is None else BiasCorrection(bias=tuple(bias), then=correction)
    return Calibration(held_out, correction.model_dump(mode="json"), caveats=caveats), correction


def scores_of(examples: Examples, rows: Rows, p: Any, names: Sequence[str], units: Any) -> Scores:
    """Give those of the named scores that these rows allow."""
    y = examples.y[rows].reshape(p.shape)
    own: Any = {role: values[rows] for role, values in examples.per_row.items()}
    if examples.inexact:
        return inexact_scores(p, y, units=units, **own)
    return evaluate(p, y, scores=answerable(p, y, names), units=units, **own)


def _bands(posed: Posed, rows: Rows, draws: Draws) -> dict[str, Array]:
    targets, some = posed.encoding.targets, slice(min(_affordable(posed), 1000))
    if (
        not isinstance(targets, NumberTargets)
        or targets.size < 2
        or posed.examples.basis
        or posed.examples.inexact
    ):
        return {}
    p: Any = targets.decode(draws.at(some))
    y = posed.examples.y[rows[some]] * 1.0
    return {} if p._obstacle("interval") else {"together.scores": band_scores(p, y)}


def _copula(posed: Posed, rows: Rows, draws: Draws) -> dict[str, Array]:
    targets = posed.encoding.targets
    if not isinstance(targets, NumberTargets) or targets.size < 2:
        return {}
    own = isinstance(draws, DistributionDraws) and isinstance(
        draws.laws[0], MultivariateNormal | Quantiles
    )
    if own or getattr(draws, "joint", False):
        return {}
    rows, some = rows[:2000], draws.at(slice(2000))
    p: Any = targets.decode(some)
    return {} if p._obstacle("cdf") else {"copula": fit_copula(p, posed.examples.y[rows] * 1.0)}


def _correlations(posed: Posed, rows: Rows, draws: Draws, blocks: Array) -> tuple[float, ...]:
    targets, some = posed.encoding.targets, slice(_affordable(posed))
    p: Any = targets.decode(draws.at(some)) if isinstance(targets, NumberTargets) else None
    if p is None or p._obstacle("cdf"):
        return ()
    y = posed.examples.y[rows[some]].reshape(p.shape) * 1.0
    return tuple(intraclass_correlations(p, y, blocks[:, some]))


def _of_units(posed: Posed, rows: Rows, draws: Draws, units: Rows) -> tuple[float, ...]:
    found = _correlations(posed, rows, draws, units[None, rows])
    return found and (found[0] / (units.max() + 1), found[0])


def _affordable(posed: Posed) -> int:
    return max(20_000 // posed.problem.blueprint.size, 200)


def _class_sets(posed: Posed, rows: Rows, draws: Draws, prefix: str) -> dict[str, Array]:
    targets = posed.encoding.targets
    if not isinstance(targets, ClassTarget):
        return {}
    p: Any = targets.decode(draws)
    drawn = posed.problem.drawn(rows)
    state = fit_class_sets(p[drawn], posed.data.answers[rows[drawn]])
    return {f"{prefix}sets.{name}": array for name, array in state.items()}


def _plain_networks(posed: Posed, train: Train) -> Callable[[int], Posterior]:
    """Train one for each fold, since few methods are cheap enough to be fitted again and again."""
    problem, splits = posed.problem, [f.split for plan in posed.data.plans for f in plan.folds]
    blueprint = replace(problem.blueprint, adapt=None)
    if not blueprint.checks_width:
        blueprint = replace(blueprint, factory=replace(blueprint.factory, source=MLP()), frozen=())
    problem = replace(problem.reseeded(2), blueprint=replace(blueprint, checks_width=True))
    members: Any = splits and train(problem, BeforeCalibration(), splits=splits)
    return lambda index: Networks(members[index : index + 1])


def _backtest(
    posed: Posed,
    plan: Plan,
    posteriors: Sequence[Posterior],
    own: Posterior | None,
    earlier: list[tuple[Plan, Shift]],
) -> tuple[Shift, Rows, Draws] | None:
    """Fit a shift, and return it with the rows tested and their draws.

    Args:
        own: The method's posterior, if the `posteriors` give only the centres for its draws.
    """
    problem, folds = posed.problem, plan.folds
    rows, reach = (np.concatenate(each) for each in zip(*(f[1:3] for f in folds), strict=True))
    x, y = problem.x[torch.from_numpy(rows)], problem.y[torch.from_numpy(rows)]

    def predict(fold: Fold, posterior: Posterior, option: int) -> Draws:
        if (stand_ins := fold.options[option]) is not None:
            posterior = stand_ins.around(posterior, fold.reach)
        return posterior(problem.x[torch.from_numpy(fold.tested)])

    def tried(option: int) -> Draws:
        return one_after_another(
            [predict(*pair, option) for pair in zip(folds, posteriors, strict=True)]
        )

    values = y[:, : problem.blueprint.size] if y.ndim > 1 else y
    errors = np.array([_error(tried(option), values) for option in range(len(plan.options))])
    if plan.known is None:  # Any random walk seems to have a trend.
        errors *= [_RISK_OF_A_TREND if not one or one.reaches else 1 for one in plan.options]
    chosen = int(np.argmax(_CLEARLY_BETTER * errors <= errors.min()))
    draws = tried(chosen)
    if own is not None:
        draws = _centred(own(x), draws.centres.mean(0))
    for other, shift in earlier:
        new = [~np.isin(other.blocks[f.tested], other.blocks[f.split.train]) for f in folds]
        draws = shift.excess(draws, np.where(np.concatenate(new), 0, np.nan))

    persistence = 0.0 if plan.known is not None else _persistence(plan, draws, values)
    order = np.random.default_rng(0).permutation(len(rows))
    origin = np.repeat(np.arange(len(folds)), [len(fold.tested) for fold in folds])[order]
    rows, reach, draws, y = rows[order], reach[order], draws.at(order), y[order]
    held = replace(held_out_of(problem, draws, y, rows), units=plan.blocks[rows])
    excess = Excess.fit(held, reach if reach.any() else None, disagreement=own is None)
    excess = excess.model_copy(update={"persistence": persistence})
    widened = excess(draws, reach)
    gain = held.mean(held_out_loss(draws, held.y) - held_out_loss(widened, held.y))
    if plan.known is not None and plan.options[chosen] is None and gain < _LEAST_GAIN:
        return None
    how = f"forecasts from {count(len(folds), 'earlier time')}"
    how = how if plan.known is None else "folds that held out whole units"
    fields = plan.fields | {"note": f"{plan.fields['note']} get the error bars found in {how}:"}
    if plan.options[chosen] is None and plan.known is not None:
        fields["spared"] = ()
    fields["correlations"] = (
        _correlations(posed, rows, widened, nested_periods(reach) * len(folds) + origin)
        if plan.known is None
        else _of_units(posed, rows, widened, plan.blocks)
    )
    scores = _scores(posed, plan, rows, reach, widened)
    return (
        Shift(**fields, stand_ins=plan.options[chosen], excess=excess, scores=scores),
        rows,
        widened,
    )


def _centred(draws: Draws, centres: Floats) -> Draws:
    """Give a method's draws for rows that it trained on the errors of a network that did not."""
    return draws.moved_to(draws.centres - draws.centres.mean(0) + centres)


def _error(draws: Draws, y: Tensor) -> float:
    """Return a loss that neither the spread of the draws nor a few wild rows decide."""
    truth, centres = to_floats(y), draws.centres.mean(0)
    if not isinstance(draws, ClassDraws):
        edges = getattr(draws, "edges", None)
        centres = centres if edges is None else centres.clip(*edges)
        return float(np.sqrt(np.abs(centres - truth)).mean() ** 2)
    if not draws.exclusive:
        return float(np.mean((special.expit(centres) - truth) ** 2))
    hits = np.equal.outer(truth, np.arange(centres.shape[1]))
    return float(np.mean((special.softmax(centres, axis=1) - hits) ** 2))


def _persistence(plan: Plan, draws: Draws, y: Tensor) -> float:
    """Return the correlation, about zero, of a forecast's errors in one period and the next."""
    if isinstance(draws, ClassDraws):
        return 0.0
    fold = np.repeat(np.arange(len(plan.folds)), [len(f.tested) for f in plan.folds])
    period = np.concatenate([plan.blocks[f.tested] for f in plan.folds])
    errors = pd.DataFrame(to_floats(y) - draws.centres.mean(0)).groupby([fold, period]).mean()
    before = errors.groupby(level=0).shift().dropna()
    a, b = errors.loc[before.index].to_numpy().ravel(), before.to_numpy().ravel()
    return float(np.clip(a @ b / np.sqrt((a @ a) * (b @ b) + 1e-300), 0, 1))


def _scores(posed: Posed, plan: Plan, rows: Rows, reach: Floats, draws: Draws) -> dict[str, Any]:
    """Score the rows tested: for time, in a few bands of how far ahead they lay."""
    some = slice(_affordable(posed))
    targets: Any = posed.encoding.targets
    p, reach = targets.decode(draws.at(some)), reach[some]
    kinds = _SCORES[3:] if isinstance(draws, ClassDraws) else _SCORES[:3]
    bands = np.searchsorted([1 / 16, 1 / 4, 1 / 2], reach)
    scores = {}
    for band in (bands == number for number in np.unique(bands)):
        label = "new units" if plan.known is not None else "later rows"
        if reach.any():
            label = f"up to {plan.fields['horizon'] * reach[band].max():,.4g}{plan.unit} ahead"
        found = scores_of(posed.examples, rows[some][band], p[band], kinds, None)
        scores[label] = {"rows": int(band.sum())} | {
            k: found[k].value for k in kinds if k in found and np.isfinite(found[k].value)
        }
    return scores
