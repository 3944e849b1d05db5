"""Masks that miss a bounded share of an image's foreground, and sets for each of its pixels."""

from dataclasses import dataclass, field
from typing import Any, final

import numpy as np
from pydantic import field_validator

from errorbar._arrays import Array, Floats, check_level, compact
from errorbar._errors import InputError, listing
from errorbar.calibrators.base import CALIBRATORS, Given, State
from errorbar.calibrators.conformal.curves import RiskCurve
from errorbar.calibrators.conformal.per_image import PerImage
from errorbar.calibrators.conformal.predictions import Guaranteed, check_by_class, hold_as_classes
from errorbar.metrics.pixels.images import Image
from errorbar.prediction import Categorical, Discrete
from errorbar.prediction.sites import PIXELS, TOKENS, Sites

_CLAIM = (
    "The share of {one}'s foreground ({{}}) that its mask misses is at most 1 - level, on "
    "average over the {example}s that have any. So is the share of {one}'s {site}s whose set lacks "
    "the true class, on average over all {example}s."
)
_BY_CLASS = (
    " So is that share among the {site}s of each class, over the {example}s that have it, if "
    "enough calibration {example}s did for the level."
)
_REMEDY = "too many true classes have a probability of 0. Give logits, or apply temperature first."


@CALIBRATORS.register
@final
class Masks(PerImage):
    """Calibrate `mask(level)` and `sets(level)` for pixels (Angelopoulos et al., 2024).

    The mask takes the pixels whose probability of foreground reaches a threshold, and a pixel's
    set takes the classes that reach another. It is what "conformal" gives for pixels of labels,
    and for tokens, whose text stands for the image.

    Args:
        foreground: One or more classes. By default all but the first, or for tokens all but "O".
        adaptive: Give each image its own threshold: the mask is the smallest that holds a
            calibrated share of the image's summed probability of foreground (after Luo and Zhou,
            2025). Risk is then more even between images, but no mask is empty.
        by_class: Widen the sets so that the bound holds for the pixels of each class too, and so
            that they hold the likeliest class. It does not change the mask.
    """

    name = "masks"
    kinds = ("pixel labels",)

    foreground: tuple[bool | int | float | str, ...] | None = None
    adaptive: bool = False
    by_class: bool = True

    @field_validator("foreground", mode="before")
    @classmethod
    def _as_tuple(cls, value: Any) -> Any:
        several = isinstance(value, list | tuple | set | frozenset | range | np.ndarray)
        labels = [
            x.item() if isinstance(x, np.generic) else x for x in (value if several else [value])
        ]
        return None if value is None else tuple(labels)

    def chosen(self, p: Discrete) -> Array:
        """Mark the classes of the foreground."""
        classes = p._classes.tolist()
        background = "O" if p._sites == TOKENS and "O" in classes else classes[0]
        others = [label for label in classes if label != background]
        wanted = others if self.foreground is None else self.foreground
        chosen = np.array([label in wanted for label in classes])
        if any(label not in classes for label in wanted) or chosen.all() or not chosen.any():
            raise InputError(
                f"foreground must be some, and not all, of the classes {classes!r:.200}, "
                f"but got {list(wanted)!r:.200}."
            )
        return chosen

    def mask_scores(self, p: Discrete) -> Array:
        """Return a score for every pixel, low where foreground is likely. It never sees truth."""
        if self.adaptive and p._sites == TOKENS:
            raise InputError("adaptive masks would depend on the padding of texts. Leave it out.")
        chosen = self.chosen(p)
        surprise = p._blockwise(lambda block: _surprise(block, chosen), dtype=np.float32)
        for image in surprise if self.adaptive else ():
            image[...] = _adapted(image.ravel()).reshape(image.shape)
        return surprise

    def pixel_scores(self, image: Image) -> dict[str, Array]:
        foreground = self.chosen(image.p)[image.truth] & image.known
        parts = [(np.abs(block._log_prob(truth)), truth) for block, truth in image.blocks()]
        sets, truth = map(np.concatenate, zip(*parts, strict=True))
        present = np.flatnonzero(np.bincount(truth)) if self.by_class else ()
        each = {f"class.{k}": sets[truth == k] for k in present}
        return {"mask": self.mask_scores(image.p)[0][foreground], "sets": sets, **each}

    def rule(self, state: State, group: int, given: Given, sites: Sites) -> object:
        noun = f"{sites.example}s"
        mask = self.curve(state, "mask", group, given, f"{noun} with foreground")
        seen = {int(name.split(".")[2]) for name in state if ".class." in name}
        classes = {k: self.curve(state, f"class.{k}", group, given, noun) for k in seen}
        claim = (_CLAIM + _BY_CLASS * bool(classes)).format(**sites._asdict())
        promise = self.promise(claim, given, sites.example)
        return _Rule(mask, self.curve(state, "sets", group, given, noun), classes, promise)

    def apply(self, state: State, p: Discrete, given: Given) -> Discrete:
        return ConformalMasks(p, self.rules(state, p, given), self.mask_scores(p), self.chosen(p))

    def parameters(self, state: State) -> dict[str, float]:
        counts = [x for name, x in state.items() if name.endswith("mask.images")]
        return {"images_with_foreground": float(sum(counts))}


def _surprise(p: Discrete, chosen: Array) -> Floats:
    """Return minus the log probability of the chosen classes, precise near both 0 and 1."""
    logs = p._log_probs[:, chosen]
    peak = np.nan_to_num(logs.max(1))
    with np.errstate(divide="ignore"):
        return np.abs(peak + np.log(np.exp(logs - peak[:, None]).sum(1)))


def _adapted(surprise: Array) -> Floats:
    """Return minus the log of the share of the mass that is in pixels no likelier than each."""
    values, position, counts = np.unique(surprise, return_inverse=True, return_counts=True)
    if np.isinf(values[0]):
        return surprise
    mass = counts * np.exp(values[0] - values.astype(np.float64))
    rest = mass[::-1].cumsum()[::-1]
    with np.errstate(divide="ignore"):
        return np.abs(np.log(rest / rest[0]))[position]


@final
@dataclass(frozen=True, eq=False)
class _Rule:
    mask: RiskCurve
    sets: RiskCurve
    classes: dict[int, RiskCurve]
    guarantee: str
    _own: dict[float, list[float]] = field(default_factory=dict)

    @property
    def examples(self) -> float:
        return self.mask.images

    @property
    def class_examples(self) -> dict[int, int] | None:
        return {k: curve.images for k, curve in self.classes.items()} or None

    def class_thresholds(self, level: float, classes: int) -> Floats:
        """None is below the one for all pixels, whose bound therefore holds as well."""
        found = np.full(classes, self.sets.threshold(level, "The sets hold every class", _REMEDY))
        if level not in self._own:
            self._own[level] = [curve.best_effort(level) for curve in self.classes.values()]
        found[list(self.classes)] = np.maximum(found[0], self._own[level])
        return found


@final
class ConformalMasks(Guaranteed, Categorical):
    """Classes with conformal masks and sets.

    Attributes:
        _score: Each pixel's, fixed while its image was whole, so that a crop keeps its mask.
        _foreground: For each class, whether it is foreground.
    """

    _sitewise = (*Categorical._sitewise, "_rule", "_score")
    _shared = (*Categorical._shared, "_foreground")

    def __init__(self, base: Discrete, rules: Array, score: Array, foreground: Array) -> None:
        hold_as_classes(self, base)
        self._rule, self._score, self._foreground = rules, score, foreground

    @property
    def guarantee(self) -> str:
        return super().guarantee.replace("{}", listing(self._classes[self._foreground]))

    def mask(self, level: float = 0.9) -> Array:
        """Mark the pixels that hold the share `level` of an image's foreground, on average."""
        level, rules = check_level(level), compact(self._rule)
        site = (self._sites or PIXELS).site
        found = {
            rule: rule.mask.threshold(level, f"The masks hold every {site}", _REMEDY)
            for rule in dict.fromkeys(rules.flat)
        }
        return self._score <= np.vectorize(found.get, otypes=[float])(rules)

    def sets(self, level: float = 0.9, *, by_class: bool = True) -> Array:
        """Mark each pixel's classes, in a mask like `probs`."""
        check_by_class(self, by_class, "Masks")
        level, rules = check_level(level), compact(self._rule)
        position = {rule: i for i, rule in enumerate(dict.fromkeys(rules.flat))}
        limits = np.array([rule.class_thresholds(level, len(self._classes)) for rule in position])
        never_empty = np.array([bool(rule.classes) for rule in position])

        def members(block: Discrete, rule: Array) -> Array:
            found = np.abs(block._log_probs) <= limits[rule]
            found[np.arange(len(rule)), block._held.argmax(1)] |= never_empty[rule]
            return found

        which = np.broadcast_to(np.vectorize(position.get, otypes=[int])(rules), self.shape)
        return self._blockwise(members, which, dtype=bool, last=self._classes.shape)
