"""Turn a certainty score into the probability that an instance is right."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self, final

import numpy as np

from errorbar._arrays import Floats
from errorbar._container import opening, read_file, require_kind, write_file
from errorbar._errors import InputError, count, suggest, warn
from errorbar._files import StrPath
from errorbar._settings import Settings
from errorbar.calibrators import calibrator as labels
from errorbar.calibrators.base import State
from errorbar.calibrators.recalibration.one_class import OneClass
from errorbar.instances.instances import SCORES, Instances
from errorbar.instances.matching import Match, gather
from errorbar.prediction import Bernoulli

_KEY = "instance_calibrator"


@final
class _Saved(Settings):
    score: str
    iou: float
    images: int
    origins: tuple[str, ...]
    fitted: dict[str, Any]


def calibrate(
    matches: Iterable[Match], *, score: str = "hybrid", method: labels.MethodChoice = "isotonic"
) -> "Calibrator":
    """Learn how often instances are right, from images that the model did not train on.

    Args:
        matches: One for each image. Aim for 30 images or more.
        score: "hybrid", "spatial" or "fractional".
        method: "isotonic", "platt" or "histogram", or their settings from `eb.calibrators`.
    """
    images, chosen = gather(matches), resolve_method(method)
    values = np.concatenate([raw_score(image, score) for image in images])
    correct = np.concatenate([image.correct for image in images])
    if len(values) < chosen.fewest:
        raise InputError(
            f"Calibration needs at least {chosen.fewest} instances, but got {len(values)}. "
            "Add images."
        )
    if not correct.any():
        raise InputError("No instance matches a true object. Check that the masks are the images'.")
    # One imagined surprise at each end, or the few surest instances would prove a certainty.
    padded = _as_prediction(np.append(values, [values.min(), values.max()]))
    fitted = labels.calibrate(padded, np.append(correct, [1, 0]), method=chosen)
    origins = tuple(sorted({image._origin for image in images}))
    return Calibrator(score, images[0]._threshold, len(images), origins, fitted)


def resolve_method(method: labels.MethodChoice) -> OneClass:
    if not isinstance(chosen := labels.resolve_method(method, "labels"), OneClass):
        raise InputError(
            f"{chosen.name} cannot calibrate instances. Use 'isotonic', 'platt' or 'histogram'."
        )
    return chosen


@final
@dataclass(frozen=True, eq=False, repr=False)
class Calibrator:
    """A map from certainty to probability. Get one from `calibrate` or `Calibrator.load`.

    Attributes:
        score: The name of the certainty that it maps.
        iou: The overlap with a true object that counted as right.
    """

    score: str
    iou: float
    _images: int
    _origins: tuple[str, ...]
    _fitted: labels.Calibrator

    def __call__(self, found: Instances | Match) -> Floats:
        """Return the probability that each instance is right."""
        values = raw_score(found, self.score)
        if found._origin not in self._origins:
            warn(
                f"The calibration is for {' or '.join(self._origins)}, but these instances come "
                f"from {found._origin}. That changes what a score means, so calibrate again."
            )
        if not len(values):
            return np.zeros(0)
        calibrated = self._fitted(_as_prediction(values))
        assert isinstance(calibrated, Bernoulli)
        return calibrated.probs

    def save(self, path: StrPath) -> None:
        """Write one file, which holds no code."""
        content, arrays = self._pack("")
        write_file(path, {_KEY: content}, arrays)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Open a saved calibrator."""
        content, arrays = read_file(path)
        require_kind(content, _KEY, path)
        with opening(path, "calibrator"):
            return cls._unpack(content[_KEY], arrays, "")

    def _pack(self, prefix: str) -> tuple[dict[str, Any], State]:
        fitted, arrays = self._fitted._pack(prefix)
        own = {"score": self.score, "iou": self.iou, "images": self._images}
        return own | {"origins": self._origins, "fitted": fitted}, arrays

    @classmethod
    def _unpack(cls, content: dict[str, Any], arrays: State, prefix: str) -> Self:
        own = _Saved(**content)
        fitted = labels.Calibrator._unpack(own.fitted, arrays, prefix)
        if not isinstance(fitted.method, OneClass):
            raise ValueError(f"{fitted.method.name} cannot calibrate instances")
        return cls(own.score, own.iou, own.images, own.origins, fitted)

    def __repr__(self) -> str:
        data = count(self._images, "image")
        return f"<Calibrator: {self._fitted.method.name} on the {self.score} certainty of {data}>"


def raw_score(found: Instances | Match, name: str) -> Floats:
    if not isinstance(found, Instances | Match):
        raise InputError(f"Give the result of cluster or match, not {type(found).__name__}.")
    return getattr(found, check_score(name))


def check_score(name: str) -> str:
    if not isinstance(name, str) or name not in SCORES:
        raise InputError(f"There is no certainty {name!r}. {suggest(name, SCORES)}")
    return name


def score_of(found: Instances | Match, score: str | Calibrator) -> Floats:
    return score(found) if isinstance(score, Calibrator) else raw_score(found, score)


def _as_prediction(values: Floats) -> Bernoulli:
    """Many scores are exactly 1, whose infinite log odds would dictate the slope of a fit."""
    return Bernoulli(0.01 + 0.98 * values)
