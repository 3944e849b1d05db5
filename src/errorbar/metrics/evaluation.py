"""Score a prediction against the truth, at once or batch by batch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, final

import numpy as np
from numpy.typing import ArrayLike

from errorbar._arrays import common_index, to_numpy
from errorbar._errors import InputError, listing
from errorbar._keywords import explains_keywords
from errorbar.metrics.calibration import CalibrationError
from errorbar.metrics.definitions import (
    NEVER_WEIGHTED,
    Definition,
    Noisy,
    Rates,
    ScoreSettings,
    for_classes,
    for_labels,
    for_numbers,
    named,
)
from errorbar.metrics.pixels.images import (
    Predictions,
    is_pixels,
    may_be_tokens,
    read_images,
    refuse_ignore,
)
from errorbar.metrics.pixels.scores import PixelTally
from errorbar.metrics.sample import (
    Sample,
    check_weights,
    labelled_rows,
    require_prediction,
    units_of,
)
from errorbar.metrics.scores import Score, Scores
from errorbar.metrics.summaries import UndefinedError
from errorbar.metrics.units import Sampling
from errorbar.prediction import Discrete, Prediction, UnanswerableError
from errorbar.prediction.sites import TOKENS


@explains_keywords()
def evaluate(
    p: Predictions,
    y: ArrayLike | Iterable[ArrayLike],
    *,
    level: float = 0.9,
    groups: ArrayLike | None = None,
    units: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    scores: str | Iterable[str] | None = None,
    bins: int = 15,
    confidence: float = 0.95,
    rates: Rates = "wilson",
    skip_missing: bool = False,
    ignore: Any = None,
) -> Scores:
    """Return every score that is defined for `p`, each with an interval.

    Several targets, tokens or pixels are pooled. `scores.targets` holds each target's own scores.
    The intervals cover the sampling error of the test set, not the randomness of training.

    Args:
        p: For pixels or tokens, it may also be an iterable of predictions, with `y` an iterable
            of truths. Both are read once, in step, and the images or texts may differ in size.
        y: The true values or labels, with shape `p.shape`. If `p` has names, the columns of a
            DataFrame are matched by name. Each text's list of labels may be shorter than `p`.
        level: The level of the prediction intervals or sets that are scored.
        groups: A label for each example. `scores.groups` then holds each group's own scores.
        units: For examples that are not independent, what they share, such as a patient. If
            `p` is of a table that has its model's `group` column, that is the default.
        weights: How much each row counts, as scikit-learn's `sample_weight`. They are not counts
            of repeats: only their ratios matter, and unequal ones widen the intervals.
        scores: The names of the only scores to compute.
        bins: The number of bins in `ence` and the calibration errors of labels.
        confidence: How often the interval of a score should hold its true value.
        rates: The interval for a proportion: Wilson's, or the normal approximation.
        skip_missing: Leave out the examples that lack a true value. Otherwise they are an error.
        ignore: One or more values of `y` that mark the truth of a pixel or token as unknown.
            Masked values, NaN among numbers and -100 among labels are always left out.
    """
    tally = Tally(level=level, scores=scores, bins=bins, confidence=confidence, rates=rates)
    return tally.add(
        p, y, groups=groups, units=units, weights=weights, skip_missing=skip_missing, ignore=ignore
    ).scores()


@final
@dataclass(frozen=True)
class _Kind:
    """What all the batches of one tally share."""

    sites: tuple[int, ...]
    targets: tuple[str, ...] | None
    classes: tuple[Any, ...] | None
    labels: tuple[str, ...]


@final
class Tally:
    """Scores that grow batch by batch, and equal those of one `evaluate`, whose settings it takes.

    It keeps a few numbers for each value of a row, a few kilobytes for each image, and no
    predictions. Join two with `+`.
    """

    def __init__(
        self,
        *,
        level: float = 0.9,
        scores: str | Iterable[str] | None = None,
        bins: int = 15,
        confidence: float = 0.95,
        rates: Rates = "wilson",
    ) -> None:
        self._settings = ScoreSettings.checked(level, scores, bins, confidence, rates)
        self._pixels = PixelTally(self._settings)
        self._parts: list[Sample] = []
        self._kind: _Kind | None = None

    def add(
        self,
        p: Predictions,
        y: ArrayLike | Iterable[ArrayLike],
        *,
        groups: ArrayLike | None = None,
        units: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        skip_missing: bool = False,
        ignore: Any = None,
    ) -> Self:
        """Add a batch, and return this tally. A unit or group may span batches."""
        if isinstance(p, Prediction) and not len(p):
            return self
        texts = self._pixels.kind and self._pixels.kind.sites == TOKENS and may_be_tokens(p)
        if not (texts or is_pixels(p, y)):
            require_prediction(p, "evaluate")
            refuse_ignore(ignore)
            _require_apart(True, self._pixels.kind)
            return self._add_rows(p, y, skip_missing, groups=groups, units=units, weights=weights)
        if weights is not None:
            raise InputError("weights are for rows, not images or texts. Use groups instead.")
        _require_apart(self._kind, True)
        batch = PixelTally(self._settings)  # So that a batch that fails leaves no trace.
        for image in read_images(p, y, ignore, groups=groups, units=units):
            batch.add(image)
        self._pixels += batch
        return self

    def _add_rows(self, p: Any, y: Any, skip_missing: bool, **labels: Any) -> Self:
        common_index(p._index, y=y, **labels)
        labels["units"] = units_of(p, labels["units"])
        labels = {name: given for name, given in labels.items() if given is not None}
        if "weights" in labels:
            labels["weights"] = check_weights(labels["weights"], len(p))
            if lacking := [x for x in self._settings.names or () if x in NEVER_WEIGHTED]:
                raise UnanswerableError(
                    f"There is no weighted form of {listing(lacking)}. Score that without weights."
                )
        classes = tuple(p._classes.tolist()) if isinstance(p, Discrete) else None
        kind = _Kind(p.shape[1:], p.names, classes, tuple(labels))
        self._require_same(kind)
        if skip_missing:
            y, kept = labelled_rows(p, y)
            if not kept.any():
                return self
            labels = {name: _rows(given, name, kept) for name, given in labels.items()}
            p, y = p[kept], y[kept]
        table = definitions_of(p, self._settings.names)
        terms = [term for definition in table.values() for term in definition.terms]
        sample = Sample.of(p, y, terms, self._settings.level, **labels)
        for name, definition in table.items():
            wanted = self._settings.names is not None
            # Quantiles that miss the level would otherwise lose their main scores without a word.
            missed = name == "coverage" and classes is None and not p._obstacle("interval")
            if (wanted or missed) and (absent := sample.absent.keys() & definition.terms):
                raise UnanswerableError(f"There is no {name}. {sample.absent[absent.pop()]}")
        if "weights" in labels:
            sample = sample.rows(sample.labels["weights"] > 0)
        self._parts.append(sample)
        self._kind = kind
        return self

    def __add__(self, other: "Tally") -> "Tally":
        """Return a tally of the batches of both."""
        if not isinstance(other, Tally):
            return NotImplemented
        if other._settings != self._settings:
            raise InputError("Only tallies with the same settings can be joined.")
        self._require_same(other._kind or self._kind)
        result = Tally()
        result._settings, result._kind = self._settings, self._kind or other._kind
        result._parts, result._pixels = self._parts + other._parts, self._pixels + other._pixels
        _require_apart(result._kind, result._pixels.kind)
        return result

    def scores(self) -> Scores:
        """Summarise all that has been added."""
        if self._pixels.kind is not None:
            return self._pixels.scores()
        if self._kind is None:
            raise InputError("There is nothing to score: no example with a true value was given.")
        self._parts = [Sample.join(self._parts)]
        if not self._parts[0].n:
            raise InputError("weights are all 0. They must be positive for some examples.")
        return self._summarise(self._parts[0], self._kind)

    def _require_same(self, kind: _Kind | None) -> None:
        if self._kind not in (None, kind):
            raise InputError(
                "Every batch must have the same targets or classes, and groups, units and weights "
                "must be given for all batches or for none."
            )

    def _summarise(
        self, sample: Sample, kind: _Kind, *, one_target: bool = False, whole: bool = True
    ) -> Scores:
        settings = self._settings
        sampling = sample.sampling(confidence=settings.confidence, rates=settings.rates)
        several = not one_target and len(kind.sites) == 1 and sample.sites > 1
        table = definitions(len(kind.classes or ()), sample.sites, settings.names, settings.bins)

        def measure(name: str) -> Score | Noisy:
            summary, terms, pools, splits = table[name]
            if several and not pools:
                raise UnanswerableError("See scores.targets.")
            if one_target and not splits:
                raise UnanswerableError("It spans the targets.")
            if sampling.weight is not None and name in NEVER_WEIGHTED:
                raise UnanswerableError("It has no weighted form.")
            method = summary.both if isinstance(summary, CalibrationError) else summary.score
            return method(sampling, *sample.flat(*terms))

        names = (kind.targets or range(sample.sites)) if several else ()
        targets = {
            str(name): self._summarise(
                sample.ungrouped().site(index), kind, one_target=True, whole=whole
            )
            for index, name in enumerate(names)
        }
        parts = dict(sample.groups())
        # Groups of one size share their simulations, if they follow each other.
        by_size = sorted(parts, key=lambda label: parts[label].n)
        found = {label: self._summarise(parts[label], kind, whole=False) for label in by_size}
        groups = {label: found[label] for label in parts}
        classes = self._classes(sample, sampling, kind, table) if whole and not several else ()
        return settings.gather(
            table, measure, n=sample.n, targets=targets, groups=groups, classes=dict(classes)
        )

    def _classes(
        self, sample: Sample, sampling: Sampling, kind: _Kind, table: dict[str, Definition]
    ) -> Iterator[tuple[Any, Scores]]:
        """Give each class that occurs its own value of those scores in `table` that have one."""

        def measure(k: int, name: str) -> Score:
            if own := for_classes([k]).get(name):
                return own.summary.score(sampling, *sample.flat(*own.terms))
            (values,), rows = sample.flat(*table[name].terms), sample.flat("codes")[0] == k
            if not rows.any():
                raise UndefinedError("It needs examples of the class.")
            return table[name].summary.score(sampling.of(rows), values[rows])

        names = [name for name in (*for_classes(()), "coverage", "set_size") if name in table]
        for k, label in enumerate(kind.classes or ()) if for_classes(()).keys() & names else ():
            n = int(np.count_nonzero(sample.flat("codes")[0] == k))
            settings = replace(self._settings, names=None)  # A class may well lack a named score.
            if scores := settings.gather(names, partial(measure, k), n=n):
                yield label, scores


def _require_apart(rows: object, images: object) -> None:
    if rows and images:
        raise InputError("One tally cannot hold both rows and images or texts. Use one for each.")


def answerable(p: Prediction, y: Any, names: Iterable[str], level: float = 0.9) -> list[str]:
    """Return those of the named scores that `p` can give."""
    table = definitions_of(p, tuple(names))
    terms = [term for definition in table.values() for term in definition.terms]
    absent = Sample.of(p[:1], y[:1], terms, level).absent
    return [
        name for name, definition in table.items() if absent.keys().isdisjoint(definition.terms)
    ]


def definitions_of(p: Prediction, names: Iterable[str] | None) -> dict[str, Definition]:
    targets = p.shape[1] if p.shape[1:] and not p._sites else 1
    return definitions(len(p._classes) if isinstance(p, Discrete) else 0, targets, names, bins=15)


def definitions(
    classes: int, targets: int, names: Iterable[str] | None, bins: int
) -> dict[str, Definition]:
    """Return all the scores of labels, or of numbers if there are no classes; or those named."""
    table = for_labels(bins, classes, targets) if classes else for_numbers(bins)
    return table if names is None else named(table, names, "labels" if classes else "numbers")


def _rows(labels: ArrayLike, name: str, kept: Any) -> Any:
    array = to_numpy(labels, name)
    return array[kept] if array.shape[:1] == kept.shape else array
