"""Fit a calibration method, apply it to new predictions, and save it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast, final

import numpy as np
from numpy.typing import ArrayLike

from errorbar._arrays import common_index
from errorbar._container import opening, read_file, require_kind, require_numbers, write_file
from errorbar._errors import InputError, count, listing, option, warn
from errorbar._files import StrPath
from errorbar._keywords import explains_keywords
from errorbar.calibrators.base import CALIBRATORS, CalibrationMethod, State, warn_of_shared_units
from errorbar.calibrators.choice import CONFIDENCE, check_extras, kind_of
from errorbar.calibrators.choice import MethodChoice as MethodChoice
from errorbar.calibrators.choice import resolve_method as resolve_method
from errorbar.calibrators.confidence import knots_of, ranked
from errorbar.calibrators.conformal.bands import band_state, learns_bands, with_bands
from errorbar.calibrators.conformal.predictions import ConformalIntervals
from errorbar.calibrators.facts import (
    Facts,
    class_names,
    each_target,
    feature_names,
    gather,
    group_names,
    outcomes_of,
)
from errorbar.calibrators.load_check import rehearse
from errorbar.calibrators.pixels import apply_to_images, fit_images, peek
from errorbar.metrics.confidence import is_confidence, require_right_or_wrong
from errorbar.metrics.pixels.images import (
    Predictions,
    is_pixels,
    may_be_tokens,
    read_images,
    refuse_ignore,
)
from errorbar.metrics.sample import require_prediction, training_overlap, truth_of
from errorbar.prediction import (
    Continuous,
    Discrete,
    Prediction,
    Quantiles,
    UnanswerableError,
    annotate,
    side_by_side,
)
from errorbar.prediction.bands import band_scores
from errorbar.prediction.bounded import Bounded, bounded
from errorbar.prediction.sites import TOKENS


@explains_keywords()
def calibrate(
    p: Predictions | ArrayLike,
    y: ArrayLike | Iterable[ArrayLike],
    *,
    method: MethodChoice | None = None,
    groups: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    features: Any = None,
    folds: ArrayLike | None = None,
    seed: int | np.random.Generator | None = None,
    ignore: Any = None,
) -> "Calibrator":
    """Learn to repair predictions, from examples that the model did not train on.

    Each of several targets is calibrated on its own. Whatever is given here as `groups`,
    `weights` or `features` must be given for the new examples too.

    Args:
        p: For pixels or tokens, it may also be a stream, as in `evaluate`. They all share one
            calibration, which then suits images or texts of any size. Or a confidence score for
            each of a model's answers: any number that is higher for a surer one. The calibrator
            then gives a `Bernoulli` of being right, which `selective` takes as such a score.
        y: The true values. For confidence scores, whether each answer was right.
        method: A name, or settings from `eb.calibrators`. By default "conformal", or for
            confidence scores "isotonic".
        groups: A label for each example. A conformal method then covers each group.
        weights: For a conformal method: how much likelier each example's inputs are among the
            new examples than in calibration.
        features: Numbers for "crps_net", as a matrix or DataFrame.
        folds: For "cv_plus": the fold that held each example out.
        seed: For the uniform draws of "aps" and "raps", and for a sample of pixels.
        ignore: One or more values of `y` that mark the truth of a pixel or token as unknown.
    """
    extras = {"groups": groups, "weights": weights, "features": features, "folds": folds}
    knots = {"knots": knots_of(p)} if is_confidence(p) else {}
    if knots:
        require_right_or_wrong(y)
        p = ranked(p, **knots)
    if method is None:
        method = "isotonic" if knots else "conformal"
    if is_pixels(p, y):
        corner, images = peek(read_images(p, y, ignore, groups=groups))
        chosen = _choose(method, corner, extras)
        facts, state = fit_images(chosen, corner, images, seed)
        return Calibrator(facts, (state,))
    chosen = _choose(method, p, extras)
    assert isinstance(p, Prediction)
    refuse_ignore(ignore)
    common_index(p._index, y=y, **extras)
    if len(p) < chosen.fewest:
        raise InputError(
            f"{chosen.name} needs at least {chosen.fewest} examples, but got {len(p)}."
        )

    if overlap := training_overlap(p):
        warn(f"{overlap} Calibrate on others, or the error bars will be too small.")
    if p._units is not None and p._units.dtype == object:  # Units that fit found are numbers.
        warn_of_shared_units(chosen, p._units, "row")

    labels = groups if folds is None else folds
    facts = Facts(
        method=chosen.spec(),
        kind=kind_of(p),
        n=len(p),
        sites=p.shape[1:],
        targets=p.names,
        classes=class_names(p),
        groups=None if labels is None else tuple(dict.fromkeys(group_names(labels, len(p))[1])),
        weighted=weights is not None,
        features=None if features is None else feature_names(features),
    )
    # Calibration and application must not share their draws, even if they share a seed.
    rng = np.random.default_rng([seed, 1]) if isinstance(seed, int) else seed
    given, truth = gather(facts, p, labels, weights, features, rng), truth_of(p, y)
    if given.weights is not None and not given.weights.any():
        raise InputError("weights are all 0. They must be positive for some examples.")
    columns = truth.reshape(len(p), -1).T
    states = [
        chosen.fit(part, column, given) | knots
        for part, column in zip(each_target(p), columns, strict=True)
    ]
    if learns_bands(chosen, p) and weights is None:
        states[0] = states[0] | band_state(band_scores(cast(Continuous, p), truth), given.group)
    return Calibrator(facts, tuple(states))


@final
@dataclass(frozen=True, eq=False, repr=False)
class Calibrator:
    """A map from predictions to calibrated ones. Get one from `calibrate` or `Calibrator.load`."""

    _facts: Facts
    _states: tuple[State, ...]

    @property
    def method(self) -> CalibrationMethod:
        """The method's settings."""
        return CALIBRATORS.resolve(self._facts.method)

    @property
    def parameters(self) -> dict[str, float]:
        """The main fitted numbers, such as "temperature". Several targets prefix their names."""
        each = [self.method.parameters(state) for state in self._states]
        if not self._facts.weighted:
            each = [{k: x for k, x in found.items() if k != "effective_size"} for found in each]
        if len(each) == 1:
            return each[0]
        pairs = zip(self._facts.targets or range(len(each)), each, strict=True)
        return {f"{target}_{name}": x for target, found in pairs for name, x in found.items()}

    def __call__(
        self,
        p: Prediction | Sequence[Prediction] | ArrayLike,
        *,
        groups: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        features: Any = None,
        y: ArrayLike | None = None,
        seed: int | np.random.Generator | None = None,
    ) -> Prediction:
        """Return the calibrated prediction.

        Args:
            p: From the same model as in calibration. For "cv_plus", a list with one prediction
                from each fold's model.
            y: For "adaptive": the outcomes, with NaN for those not yet known.
            groups, weights, features: Those of the new examples, if `calibrate` was given any.
            seed: For the uniform draws of "aps" and "raps".
        """
        facts, method = self._facts, self.method
        members = self._members(p)
        used = {
            "groups": (groups, facts.groups is not None and "folds" not in method.needs),
            "weights": (weights, facts.weighted),
            "features": (features, facts.features is not None),
            "y": (y, "y" in method.needs),
        }
        for name, (value, wanted) in used.items():
            if wanted != (value is not None):
                raise InputError(
                    f"This {method.name} calibrator {'needs' if wanted else 'takes no'} {name}=."
                )
        first = members[0]
        folds = {f"p[{i}]": member._row_labels for i, member in enumerate(members[1:], 1)}
        common_index(first._index, **folds, **{name: value for name, (value, _) in used.items()})
        given = gather(facts, first, groups, weights, features, seed)
        if first._sites:
            whole = apply_to_images(method, self._states[0], first, given)
            return with_bands(
                whole._with(_stated_sites=first._stated_sites, **first._row_notes()),
                self._states[0],
                given,
            )
        outcomes, known = outcomes_of(first, y)
        parts = [
            method.apply(state, own[0], replace(given, members=own, y=outcome, known=known))
            for state, outcome, own in zip(
                self._states, outcomes, zip(*map(each_target, members), strict=True), strict=True
            )
        ]
        result: Any = side_by_side(parts) if len(first.shape) > 1 else parts[0]
        if isinstance(first, Bounded) and not isinstance(result, ConformalIntervals):
            result = bounded(result, first._low, first._high, first._step)
        result = result._with(_names=first.names, **first._row_notes())
        return with_bands(result, self._states[0], given)

    def _members(self, p: Any) -> list[Prediction]:
        facts, members = self._facts, [p]
        if "folds" in self.method.needs:
            if not isinstance(p, list | tuple) or len(p) != len(facts.groups or ()):
                raise InputError(
                    f"cv_plus needs a list with one prediction for each of the folds "
                    f"{listing(facts.groups or ())}, in that order."
                )
            members = list(p)
        if facts.kind == CONFIDENCE:
            members = [ranked(p, self._states[0]["knots"])]
        if facts.of_sites == TOKENS and may_be_tokens(p):
            members = [annotate(p, sites=TOKENS)]
        for member in members:
            _check(member, empty=True)
            same_targets = None in (facts.targets, member.names) or facts.targets == member.names
            if member._sites != facts.of_sites:
                what = f"{facts.of_sites.example}s" if facts.of_sites else "rows"
                raise InputError(f"This calibrator is for {what}, but got {member!r}.")
            same_sites = facts.of_sites or (
                np.prod(member.shape[1:]) == np.prod(facts.sites)
                and member.shape == members[0].shape
            )
            if not (same_targets and same_sites and class_names(member) == facts.classes):
                what = f"the classes {listing(facts.classes)}" if facts.classes else "numbers"
                names = f" ({listing(facts.targets)})" if facts.targets else ""
                raise InputError(
                    f"This calibrator is for {count(len(self._states), 'target')}{names} with "
                    f"{what}, but got {member!r}."
                    + " For tokens, calibrate on eb.Categorical(..., tokens=True)."
                    * (may_be_tokens(member) and not same_sites)
                )
        return members

    def save(self, path: StrPath) -> None:
        """Write one file, which holds no code."""
        content, arrays = self._pack("calibrator.")
        write_file(path, {"calibrator": content}, arrays)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Open a saved calibrator. It needs no torch."""
        content, arrays = read_file(path)
        require_kind(content, "calibrator", path)
        with opening(path, "calibrator"):
            return cls._unpack(content["calibrator"], arrays, "calibrator.")

    def _pack(self, prefix: str) -> tuple[dict[str, Any], State]:
        arrays = {
            f"{prefix}{i}.{k}": v for i, state in enumerate(self._states) for k, v in state.items()
        }
        return self._facts.model_dump(mode="json"), arrays

    @classmethod
    def _unpack(cls, content: dict[str, Any], arrays: State, prefix: str) -> Self:
        facts = Facts(**content)
        found = defaultdict[str, State](dict)
        for name in filter(lambda name: name.startswith(prefix), arrays):
            target, _, own = name.removeprefix(prefix).partition(".")
            found[target][own] = arrays[name]
        if len(facts.sites) > 1 or len(found) != math.prod(facts.sites) or not found:
            raise ValueError(f"it has {len(found)} targets' numbers, for the shape {facts.sites}")
        made = cls(facts, tuple(found[str(target)] for target in range(len(found))))
        if len(facts.targets or made._states) != len(made._states) and not facts.of_sites:
            raise ValueError("its targets and their names differ in number")
        for state in made._states:
            require_numbers(state)
            rehearse(made.method, facts, state)
        return made

    def __repr__(self) -> str:
        shown = self.parameters
        numbers = ", ".join(f"{name} {value:.4g}" for name, value in shown.items())
        noun = self._facts.of_sites.example if self._facts.of_sites else "example"
        start = f"{self._facts.method['name']} on {count(self._facts.n, noun)}"
        return f"<Calibrator: {start}{f'; {numbers}' * bool(shown)}>"


def _check(p: Any, *, empty: bool = False) -> None:
    if not (empty and isinstance(p, Continuous | Discrete)):
        require_prediction(p, "A calibrator")
    if p.guarantee is not None:
        raise InputError(
            "This prediction is already conformal, and another step would void its guarantee. "
            "Calibrate first, and conformalise last."
        )


def _choose(method: MethodChoice, p: Any, extras: dict[str, Any]) -> CalibrationMethod:
    _check(p)
    chosen = resolve_method(method, kind_of(p))
    check_extras(chosen, kind_of(p), **extras)
    if isinstance(p, Quantiles) and chosen.name in ("std_scaling", "isotonic", "normalised", "dcp"):
        raise UnanswerableError(
            f"{chosen.name} needs a whole distribution, but quantiles say nothing about the tails "
            f"beyond them. Use {option('method', 'cqr')}."
        )
    return chosen
