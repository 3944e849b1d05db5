"""The table of scores for pixels, and the tally of images from which they are computed."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self, final

from errorbar._errors import InputError, suggest, warn
from errorbar.metrics.calibration import Curve
from errorbar.metrics.definitions import ScoreSettings
from errorbar.metrics.pixels import measures
from errorbar.metrics.pixels.images import Image
from errorbar.metrics.pixels.pool import Pool
from errorbar.metrics.pixels.totals import Totals, totals_of
from errorbar.metrics.scores import PixelCounts, Score, Scores
from errorbar.metrics.summaries import Mean, UndefinedError
from errorbar.prediction import Discrete, Quantiles, UnanswerableError
from errorbar.prediction.sites import PIXELS, TOKENS, Sites


@final
class Measure(NamedTuple):
    """A function of a pool and of the names of the totals that it needs."""

    function: Callable[..., Score | measures.Noisy]
    totals: tuple[str, ...]


def _mean(name: str, **settings: bool) -> Measure:
    return Measure(partial(measures.mean, Mean(**settings)), (name,))


def _overlap(kind: str, classes: list[int] | None = None) -> Measure:
    return Measure(partial(measures.overlap, kind, classes=classes), ("classes",))


_OF_CLASSES = {
    "precision": _overlap("precision"),
    "recall": _overlap("recall"),
    "average_precision": Measure(measures.average_precision, ("class_ranks",)),
}
NUMBERS = {
    "rmse": _mean("squared_error", root=True),
    "mae": _mean("absolute_error"),
    "r2": Measure(measures.r2, ("squared_error", "y_products")),
    "nll": _mean("nll", positive=False),
    "crps": _mean("crps"),
    "fair_crps": _mean("fair_crps"),
    "pinball": _mean("pinball"),
    "interval_score": _mean("interval_score"),
    "coverage": Measure(measures.rate, ("covered",)),
    "risk": Measure(measures.risk, ("missed",)),
    "width": _mean("width"),
    "sharpness": _mean("variance", root=True),
    "mace": Measure(partial(measures.curve_error, Curve("mean")), ("curve",)),
    "rmsce": Measure(partial(measures.curve_error, Curve("rms")), ("curve",)),
    "miscalibration_area": Measure(partial(measures.curve_error, Curve("area")), ("curve",)),
    "error_correlation": Measure(measures.correlation, ("error_products",)),
}
LABELS = {
    "dice": _overlap("dice"),
    "miou": _overlap("iou"),
    "accuracy": Measure(measures.rate, ("correct",)),
    **_OF_CLASSES,
    "nll": _mean("nll"),
    "brier": _mean("brier"),
    "auroc": Measure(measures.auroc, ("positive_ranks",)),
    "ece": Measure(measures.binned_error, ("top_bins",)),
    "positive_ece": Measure(measures.binned_error, ("positive_bins",)),
    "coverage": Measure(measures.rate, ("covered",)),
    "set_size": _mean("set_size"),
    "set_risk": Measure(measures.risk, ("missed",)),
    "risk": Measure(measures.risk, ("mask",)),
    "mask_size": Measure(measures.mask_size, ("mask",)),
    "error_auroc": Measure(measures.auroc, ("sureness",)),
    "pavpu": Measure(measures.pavpu, ("patches", "entropy")),
}


@final
@dataclass(frozen=True)
class Kind:
    """What all the images of a tally share.

    Attributes:
        classes: The position and label of each class that can be true. Empty for numbers.
        labels: Which of "groups" and "units" the images have.
    """

    classes: dict[int, Any]
    labels: tuple[str, ...]
    quantiles: bool
    guarantee: str | None
    sites: Sites

    @classmethod
    def of(cls, image: Image) -> Self:
        p = image.p
        found = enumerate(p._classes.tolist() if isinstance(p, Discrete) else ())
        return cls(
            {position: label for position, label in found if position not in image.ignored},
            tuple(name for name in ("groups", "units") if name in image.labels),
            isinstance(getattr(p, "_unconformal", p), Quantiles),
            p.guarantee,
            p._sites,
        )

    def measures(self, names: Iterable[str] | None) -> Mapping[str, Measure]:
        """Return the scores that are named, or else the usual ones."""
        table = dict(LABELS if self.classes else NUMBERS)
        if tokens := self.sites == TOKENS:
            del table["miou"], table["pavpu"]
        else:
            table |= {f"iou_{label}": _overlap("iou", [k]) for k, label in self.classes.items()}
        if names is None:
            # Nine quantiles of a mixture, or a sort for each class, cost more than all the rest.
            usual = {"pinball": self.quantiles, "average_precision": tokens}
            return {name: measure for name, measure in table.items() if usual.get(name, True)}
        for name in names:
            if name not in table:
                what = f"{name!r} for {self.sites.site}s"
                raise InputError(f"There is no score {what}. {suggest(name, table)}")
        return {name: table[name] for name in names}


@final
@dataclass
class PixelTally:
    """The totals of the images so far.

    Attributes:
        extra: The names of totals to keep beside those that the scores need.
    """

    settings: ScoreSettings
    extra: Callable[[Image], Iterable[str]] | None = None
    kind: Kind | None = None
    images: list[Totals] = field(default_factory=list)

    def add(self, image: Image) -> Totals:
        settings, kind = self.settings, self._require_same(Kind.of(image))
        table = kind.measures(settings.names)
        names = [
            *(name for measure in table.values() for name in measure.totals),
            *(self.extra(image) if self.extra else ()),
            *(["classes"] if table.keys() & _OF_CLASSES else []),
            *(["class_sets"] if kind.classes and table.keys() & {"coverage", "set_size"} else []),
        ]
        totals = totals_of(image, names, settings.level, settings.bins)
        required = {} if settings.names is None else dict(table)
        # Quantiles that miss the level would otherwise lose their main scores without a word.
        if "covered" in names and not kind.classes and not image.p._obstacle("interval"):
            required["coverage"] = NUMBERS["coverage"]
        for name, measure in required.items():
            if lacking := totals.absent.keys() & measure.totals:
                raise UnanswerableError(f"There is no {name}. {totals.absent[lacking.pop()]}")
        self.kind = kind
        self.images.append(totals)
        return totals

    def __add__(self, other: "PixelTally") -> "PixelTally":
        kind = self._require_same(other.kind) if other.kind else self.kind
        return replace(self, kind=kind, images=self.images + other.images)

    def _require_same(self, kind: Kind) -> Kind:
        if self.kind not in (None, kind):
            raise InputError(
                f"Every {kind.sites.example} must have the same kind of prediction, classes and "
                "guarantee, and groups and units must be given for all or for none."
            )
        return kind

    def pool(self) -> Pool:
        scored = [image for image in self.images if image.values["pixels"]]
        if self.kind is None or not scored:
            example, site, _ = self.kind.sites if self.kind else PIXELS
            raise InputError(
                f"There is nothing to score: no {example} has a {site} of known truth."
            )
        kind, settings = self.kind, self.settings
        return Pool(scored, kind.classes, kind.sites, settings.confidence, settings.rates)

    def scores(self) -> Scores:
        pool = self.pool()
        groups = {label: self._scores(part, part.images) for label, part in pool.groups()}
        return self._scores(pool, self.images, groups=groups, classes=dict(self._classes(pool)))

    def _classes(self, pool: Pool) -> Iterator[tuple[Any, Scores]]:
        assert self.kind is not None
        settings, wanted = self.settings, self.kind.measures(self.settings.names).keys()
        for k, label in pool.classes.items() if wanted & _OF_CLASSES else ():
            n, scores = (
                int(sum(counts[0, k] > 0 for counts in pool.each("classes"))),
                dict[str, Any](),
            )
            for name, (function, totals) in _OF_CLASSES.items():
                with suppress(UndefinedError):
                    scores |= {name: function(pool, *totals, classes=[k])} if name in wanted else {}
            if n and pool.has("class_sets"):
                scores |= {x: s for x, s in measures.class_sets(pool, k).items() if x in wanted}
            if scores:
                plain = {name: Score(*map(float, score)) for name, score in scores.items()}
                yield (
                    label,
                    Scores(
                        plain,
                        n=n,
                        sites=pool.sites,
                        level=settings.level,
                        confidence=settings.confidence,
                    ),
                )

    def _scores(self, pool: Pool, read: Iterable[Totals], **parts: Any) -> Scores:
        assert self.kind is not None
        scores, reference, absent = dict[str, Score](), dict[str, Score](), dict[str, str]()
        for name, (function, totals) in self.kind.measures(self.settings.names).items():
            try:
                found = function(pool, *totals)
            except (UnanswerableError, UndefinedError) as error:
                absent[name] = str(error)
                if self.settings.names is not None:
                    warn(f"The {name} is NaN. {error}")
                    scores[name] = Score(math.nan, math.nan, math.nan)
                continue
            if isinstance(found, measures.Noisy):
                reference |= {name: found.reference} if found.reference else {}
                found = found.score
            scores[name] = Score(*map(float, found))
        return Scores(
            scores,
            n=len(pool.images),
            level=self.settings.level,
            confidence=self.settings.confidence,
            if_calibrated=reference,
            **parts,
            absent=absent,
            pixels=count_pixels(read),
            sites=pool.sites,
        )


def count_pixels(images: Iterable[Totals]) -> PixelCounts:
    counts = [(x.values["pixels"], x.left_out, not x.values["pixels"]) for x in images]
    return PixelCounts(*map(sum, zip(*counts, strict=True)))
