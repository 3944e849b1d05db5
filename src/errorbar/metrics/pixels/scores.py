"""The table of scores for pixels, and the tally of images from which they are computed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self, final

from errorbar._errors import InputError
from errorbar.metrics.calibration import Curve
from errorbar.metrics.definitions import Noisy, ScoreSettings, named
from errorbar.metrics.pixels import measures
from errorbar.metrics.pixels.images import Image
from errorbar.metrics.pixels.pool import Pool
from errorbar.metrics.pixels.totals import Totals, totals_of
from errorbar.metrics.scores import PixelCounts, Score, Scores
from errorbar.metrics.summaries import Mean
from errorbar.prediction import Discrete, Quantiles, UnanswerableError
from errorbar.prediction.sites import PIXELS, TOKENS, Sites


@final
class Measure(NamedTuple):
    """A function of a pool and of the names of the totals that it needs."""

    function: Callable[..., Score | Noisy]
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
    "band_coverage": Measure(measures.whole_rate, ("whole",)),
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
    fields: bool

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
            image.is_field,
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
            usual = {
                "pinball": self.quantiles,
                "average_precision": tokens,
                "band_coverage": self.fields,
            }
            return {name: measure for name, measure in table.items() if usual.get(name, True)}
        return named(table, names, f"{self.sites.site}s")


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
        pool, settings = self.pool(), self.settings
        assert self.kind is not None
        table = self.kind.measures(settings.names)

        def scores_of(part: Pool, read: Iterable[Totals], **more: Any) -> Scores:
            def measure(name: str) -> Score | Noisy:
                return table[name].function(part, *table[name].totals)

            more |= {"n": len(part.images), "pixels": _count_pixels(read), "sites": pool.sites}
            return settings.gather(table, measure, **more)

        groups = {label: scores_of(part, part.images) for label, part in pool.groups()}
        return scores_of(pool, self.images, groups=groups, classes=dict(self._classes(pool, table)))

    def _classes(self, pool: Pool, table: Mapping[str, Measure]) -> Iterator[tuple[Any, Scores]]:
        def measure(k: int, name: str) -> Score | Noisy:
            if name in _OF_CLASSES:
                return table[name].function(pool, *table[name].totals, classes=[k])
            return measures.class_sets(pool, k)[name]

        names = [name for name in (*_OF_CLASSES, "coverage", "set_size") if name in table]
        for k, label in pool.classes.items() if table.keys() & _OF_CLASSES else ():
            n = int(sum(counts[0, k] > 0 for counts in pool.each("classes")))
            settings = replace(self.settings, names=None)
            if scores := settings.gather(names, partial(measure, k), n=n, sites=pool.sites):
                yield label, scores


def _count_pixels(images: Iterable[Totals]) -> PixelCounts:
    counts = [(x.values["pixels"], x.left_out, not x.values["pixels"]) for x in images]
    return PixelCounts(*map(sum, zip(*counts, strict=True)))
