"""The table of scores: the terms that each needs, and how to summarise them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, TypeVar, final

from errorbar._arrays import check_level, check_share
from errorbar._errors import InputError, suggest, warn
from errorbar.metrics import precision, ranking, resampled
from errorbar.metrics.calibration import Binned, Curve, Ence
from errorbar.metrics.scores import Score, Scores
from errorbar.metrics.summaries import Bootstrap, Mean, Rate, Summary, UndefinedError
from errorbar.prediction import UnanswerableError

T = TypeVar("T")
Rates = Literal["wilson", "normal"]
# A calibration error, and the mean and range of what noise alone would give.
Noisy = tuple[Score, Score | None]

# These rest on counting values in order or in small bins.
NEVER_WEIGHTED = (
    *("std_variation", "ence", "ause", "error_correlation"),
    *("equal_mass_ece", "mce", "stratified_coverage", "aurc"),
)


@final
@dataclass(frozen=True)
class ScoreSettings:
    """Those of `evaluate`."""

    level: float
    names: tuple[str, ...] | None
    bins: int
    confidence: float
    rates: Rates

    @classmethod
    def checked(
        cls,
        level: float,
        scores: str | Iterable[str] | None = None,
        bins: int = 15,
        confidence: float = 0.95,
        rates: Rates = "wilson",
    ) -> Self:
        if not isinstance(bins, int) or not 0 < bins <= 10_000:
            raise InputError(f"bins must be a whole number from 1 to 10,000, but got {bins!r}.")
        if rates not in ("wilson", "normal"):
            raise InputError(f"rates must be 'wilson' or 'normal', but got {rates!r}.")
        names = (scores,) if isinstance(scores, str) else None if scores is None else tuple(scores)
        return cls(check_level(level), names, bins, check_share(confidence, "confidence"), rates)

    def gather(
        self, names: Iterable[str], measure: Callable[[str], Score | Noisy], **parts: Any
    ) -> Scores:
        """Measure each score. One that is undefined on these examples is NaN, if it was named."""
        scores, reference, absent = dict[str, Score](), dict[str, Score](), dict[str, str]()
        for name in names:
            try:
                found = measure(name)
            except (UnanswerableError, UndefinedError) as error:
                absent[name] = str(error)
                if self.names is not None and isinstance(error, UndefinedError):
                    warn(f"The {name} is NaN. {error}")
                    scores[name] = Score(math.nan, math.nan, math.nan)
                continue
            score, noise = (found, None) if isinstance(found, Score) else found
            scores[name] = Score(*map(float, score))
            reference |= {name: noise} if noise else {}
        parts |= {"level": self.level, "confidence": self.confidence}
        return Scores(scores, if_calibrated=reference, absent=absent, **parts)


def named(table: Mapping[str, T], names: Iterable[str], kind: str) -> dict[str, T]:
    for name in names:
        if name not in table:
            raise InputError(f"There is no score {name!r} for {kind}. {suggest(name, table)}")
    return {name: table[name] for name in names}


class Definition(NamedTuple):
    """One score.

    Attributes:
        pools: Whether it keeps its meaning over several targets at once.
        splits: Whether each of several targets has its own.
    """

    summary: Summary
    terms: tuple[str, ...]
    pools: bool = True
    splits: bool = True


def _bootstrapped(name: str, terms: tuple[str, ...], **limits: float) -> Definition:
    summary = Bootstrap(getattr(ranking, name), at_once=getattr(resampled, name), **limits)
    return Definition(summary, terms, pools=False)


def for_numbers(bins: int) -> dict[str, Definition]:
    ranked = ("error", "uncertainty")
    return {
        "rmse": Definition(Mean(root=True), ("squared_error",)),
        "mae": Definition(Mean(), ("absolute_error",)),
        "r2": _bootstrapped("r2", ("error", "y"), least=-math.inf, most=1),
        "nll": Definition(Mean(positive=False), ("nll",)),
        "crps": Definition(Mean(), ("crps",)),
        "fair_crps": Definition(Mean(), ("fair_crps",)),
        "energy_score": Definition(Mean(), ("energy",), splits=False),
        "pinball": Definition(Mean(), ("pinball",)),
        "interval_score": Definition(Mean(), ("interval_score",)),
        "coverage": Definition(Rate(), ("covered",)),
        "width": Definition(Mean(), ("width",)),
        "sharpness": Definition(Mean(root=True), ("variance",)),
        "std_variation": _bootstrapped("variation", ("std",)),
        "mace": Definition(Curve("mean"), ("level_to_hold",)),
        "rmsce": Definition(Curve("rms"), ("level_to_hold",)),
        "miscalibration_area": Definition(Curve("area"), ("level_to_hold",)),
        "ence": Definition(Ence(bins), ("error", "std"), pools=False),
        "ause": _bootstrapped("ause", ranked),
        "error_correlation": _bootstrapped("error_correlation", ranked, least=-1, most=1),
    }


def for_classes(classes: Sequence[int], targets: int = 1) -> dict[str, Definition]:
    """Return the scores that are means over the classes at these positions."""
    terms: dict[Any, tuple[str, ...]] = {
        precision.precision: ("codes", "label"),
        precision.recall: ("codes", "label"),
        precision.average_precision: ("codes", "probs", "positive_rank"),
    }
    return {
        measure.__name__: Definition(precision.MacroAverage(measure, classes, targets), needed)
        for measure, needed in terms.items()
    }


def for_labels(bins: int, classes: int = 2, targets: int = 1) -> dict[str, Definition]:
    top = ("confidence", "correct")
    return {
        "accuracy": Definition(Rate(), ("correct",)),
        **for_classes(precision.scored(range(classes)), targets),
        "nll": Definition(Mean(), ("nll",)),
        "brier": Definition(Mean(), ("brier",)),
        "auroc": Definition(ranking.Auroc(), ("positive_rank", "positive")),
        "ece": Definition(Binned(bins), top),
        "equal_mass_ece": Definition(Binned(bins, equal_mass=True), top),
        "classwise_ece": Definition(Binned(bins), ("probs", "codes")),
        "positive_ece": Definition(Binned(bins), ("positive_prob", "positive")),
        "mce": Definition(Binned(bins, largest=True), top),
        "coverage": Definition(Rate(), ("covered",)),
        "set_size": Definition(Mean(), ("set_size",)),
        "stratified_coverage": Definition(ranking.WorstStratum(), ("covered", "set_size")),
        "aurc": Definition(Bootstrap(ranking.aurc, most=1, at_once=resampled.aurc), top),
        "error_auroc": Definition(ranking.Auroc(), top),
    }
