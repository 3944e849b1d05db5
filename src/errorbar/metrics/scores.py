"""The result of an evaluation."""

import math
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, final

from errorbar._errors import count, suggest
from errorbar.prediction.sites import PIXELS, SITES, Sites

if TYPE_CHECKING:
    import pandas as pd

BY_GROUP = (
    "rmse",
    "dice",
    "accuracy",
    "nll",
    "crps",
    "ece",
    "coverage",
    "risk",
    "width",
    "set_size",
)


class Score(NamedTuple):
    """A score, and an interval for its value on endlessly many examples like these.

    Attributes:
        value: The score on these examples.
        low, high: The ends of its interval.
    """

    value: float
    low: float
    high: float

    def __float__(self) -> float:
        return self.value


class PixelCounts(NamedTuple):
    """How much of the images was scored.

    Attributes:
        scored: The pixels that were.
        left_out: The pixels of unknown truth.
        skipped_images: The images with no pixel of known truth.
    """

    scored: int
    left_out: int
    skipped_images: int

    def __str__(self) -> str:
        return self._describe(PIXELS)

    def _describe(self, sites: Sites) -> str:
        left_out = f", and {self.left_out:,} of unknown truth left out" * bool(self.left_out)
        skipped = (
            f"; {count(self.skipped_images, sites.example)} with no known {sites.site} skipped"
        )
        return f"{count(self.scored, sites.site)}{left_out}{skipped * bool(self.skipped_images)}"


@final
class Scores(Mapping[str, Score]):
    """A read-only mapping from names to scores. Print it for a table."""

    def __init__(
        self,
        scores: Mapping[str, Score],
        *,
        n: int,
        level: float,
        confidence: float = 0.95,
        if_calibrated: Mapping[str, Score] | None = None,
        targets: Mapping[str, "Scores"] | None = None,
        groups: Mapping[Any, "Scores"] | None = None,
        classes: Mapping[Any, "Scores"] | None = None,
        absent: Mapping[str, str] | None = None,
        pixels: PixelCounts | None = None,
        sites: Sites | None = None,
    ) -> None:
        self._scores, self._n, self._level, self._confidence = dict(scores), n, level, confidence
        self._if_calibrated, self._absent = dict(if_calibrated or {}), dict(absent or {})
        self._targets, self._groups = dict(targets or {}), dict(groups or {})
        self._classes, self._pixels = dict(classes or {}), pixels
        self._sites = PIXELS if pixels and not sites else sites

    @property
    def n(self) -> int:
        """The number of examples, or of images that have a pixel of known truth."""
        return self._n

    @property
    def pixels(self) -> PixelCounts | None:
        """For images: `scored` and `left_out` count pixels, and `skipped_images` images.

        For texts they count tokens and texts.
        """
        return self._pixels

    @property
    def level(self) -> float:
        """The level of the prediction intervals or sets behind `coverage`."""
        return self._level

    @property
    def if_calibrated(self) -> Mapping[str, Score]:
        """For each calibration error, the mean and range that noise alone gives at this size."""
        return MappingProxyType(self._if_calibrated)

    @property
    def targets(self) -> Mapping[str, "Scores"]:
        """Each target's own scores. Empty unless there are several targets."""
        return MappingProxyType(self._targets)

    @property
    def groups(self) -> Mapping[Any, "Scores"]:
        """Each group's own scores. Empty unless groups were given."""
        return MappingProxyType(self._groups)

    @property
    def classes(self) -> Mapping[Any, "Scores"]:
        """Each class's precision, recall, average precision, coverage and set size, if it occurs.

        Its `n` counts the examples, or images, that truly have the class. Several targets have
        theirs in `targets`, and groups have none.
        """
        return MappingProxyType(self._classes)

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each score, with its value and interval."""
        import pandas as pd

        return pd.DataFrame(list(self.values()), index=list(self), columns=list(Score._fields))

    def to_dict(self) -> dict[str, Any]:
        """Return plain data for strict JSON, with None in place of infinities and NaN."""
        result = {"n": self.n, "level": self.level, "confidence": self._confidence}
        optional = {
            "pixels": self._pixels and self._pixels._asdict(),
            "sites": self._sites and self._sites.site,
            "if_calibrated": {name: plain(score) for name, score in self._if_calibrated.items()},
            "targets": {name: part.to_dict() for name, part in self._targets.items()},
            "groups": {str(name): part.to_dict() for name, part in self._groups.items()},
            "classes": {str(name): part.to_dict() for name, part in self._classes.items()},
        }
        scores = {"scores": {name: plain(score) for name, score in self.items()}}
        return result | scores | {key: value for key, value in optional.items() if value}

    @classmethod
    def _from_dict(cls, data: dict[str, Any]) -> Self:
        def scores(key: str) -> dict[str, Score]:
            return {
                name: Score(**{k: math.inf if v is None else v for k, v in score.items()})
                for name, score in data.get(key, {}).items()
            }

        def parts(key: str) -> dict[str, Self]:
            return {name: cls._from_dict(part) for name, part in data.get(key, {}).items()}

        return cls(
            scores("scores"),
            **{key: data[key] for key in ("n", "level", "confidence")},
            if_calibrated=scores("if_calibrated"),
            pixels=PixelCounts(**data["pixels"]) if "pixels" in data else None,
            sites=SITES.get(data.get("sites", "")),
            targets=parts("targets"),
            classes=parts("classes"),
        )

    def __getitem__(self, name: str) -> Score:
        """Return one score. If it is absent, the error says why."""
        if name not in self._scores:
            reason = self._absent.get(name) or suggest(name, self._scores)
            raise KeyError(f"There is no score {name!r}. {reason}")
        return self._scores[name]

    def __iter__(self) -> Iterator[str]:
        """Yield the names of the scores."""
        return iter(self._scores)

    def __len__(self) -> int:
        """Return the number of scores."""
        return len(self._scores)

    def __repr__(self) -> str:
        sections = {"all targets" if self._targets else "score": self}.items()
        tables = [part._rows(title) for title, part in (*sections, *self._targets.items())]
        name, value, low, high = (
            max((len(row[i]) for rows in tables for row in rows[1:]), default=0) for i in range(4)
        )
        name, value = max(name, *(len(rows[0][0]) for rows in tables)), max(value, len("value"))
        heading = f"{100 * self._confidence:g}% interval"
        span = max(low + high + 4, len(heading))

        def line(label: str, middle: str, interval: str, last: str) -> str:
            return f"{label:<{name}}  {middle:>{value}}  {interval:<{span}}  {last}".rstrip()

        blocks = [
            "\n".join(
                [line(rows[0][0], "value", heading, "if calibrated" * bool(self._if_calibrated))]
                + [line(a, b, f"{c:>{low}} to {d}", e) for a, b, c, d, e in rows[1:]]
            )
            for rows in tables
        ]
        note = self._size
        if "coverage" in self:
            what = (
                "set_size are of the {}% set"
                if "set_size" in self
                else "width are of the {}% prediction interval"
            )
            note += "; coverage and " + what.format(f"{100 * self.level:g}")
        return "\n\n".join(blocks + self._group_table()) + f"\n({note})"

    @property
    def _size(self) -> str:
        """Such as "40 texts with 812 tokens"."""
        if not self._sites:
            return count(self.n, "example")
        within = f" with {self._pixels._describe(self._sites)}" if self._pixels else ""
        return count(self.n, self._sites.example) + within

    def _rows(self, title: str) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = [(title,)]
        for name, score in self.items():
            reference = self._if_calibrated.get(name)
            note = "{0} (up to {2})".format(*spell(reference)) if reference else ""
            rows.append((name, *spell(score), note))
        return rows

    def _group_table(self) -> list[str]:
        names = [name for name in BY_GROUP if name in self] or list(self)[:5]
        rows = [["group", "n", *names]]
        for label, part in self._groups.items():
            cells = [spell(part[name])[0] if name in part else "" for name in names]
            rows.append([str(label), f"{part.n:,}", *cells])
        return [aligned(rows)] if self._groups else []


def aligned(rows: list[list[str]]) -> str:
    """Lay out a table whose first column is text and whose others are numbers."""
    first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([r[0].ljust(first), *map(str.rjust, r[1:], rest)]) for r in rows)


def plain(score: Score) -> dict[str, float | None]:
    return {key: x if math.isfinite(x) else None for key, x in score._asdict().items()}


def spell(score: Score) -> list[str]:
    """Show three numbers to the same decimal place, with four digits in the largest."""
    size = max((abs(x) for x in score if math.isfinite(x)), default=0) or 1
    if not 1e-4 <= size < 1e9:
        return [f"{x:.3e}" for x in score]
    decimals = min(max(3 - math.floor(math.log10(size)), 0), 4 if size >= 0.01 else 7)
    return [f"{x:.{decimals}f}" for x in score]
