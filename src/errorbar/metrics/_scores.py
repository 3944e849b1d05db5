"""The result of an evaluation."""

import math
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, final

from errorbar._errors import count, suggest


class Score(NamedTuple):
    """A score, and a 95% interval for its value on endlessly many examples like these."""

    value: float
    low: float
    high: float

    def __float__(self) -> float:
        return self.value


@final
class Scores(Mapping[str, Score]):
    """A read-only mapping from names to scores. Print it for a table."""

    def __init__(
        self,
        scores: Mapping[str, Score],
        *,
        n: int,
        level: float,
        targets: Mapping[str, "Scores"] | None = None,
        absent: Mapping[str, str] | None = None,
    ) -> None:
        self._scores, self._n, self._level = dict(scores), n, level
        self._targets, self._absent = dict(targets or {}), dict(absent or {})

    @property
    def n(self) -> int:
        """The number of examples."""
        return self._n

    @property
    def level(self) -> float:
        """The level of the prediction intervals behind `coverage` and `width`."""
        return self._level

    @property
    def targets(self) -> Mapping[str, "Scores"]:
        """Each target's own scores. Empty unless there are several targets."""
        return MappingProxyType(self._targets)

    def to_dict(self) -> dict[str, Any]:
        """Return plain data for strict JSON, with None in place of infinities."""
        scores = {
            name: {key: x if math.isfinite(x) else None for key, x in score._asdict().items()}
            for name, score in self.items()
        }
        targets = {name: part.to_dict() for name, part in self._targets.items()}
        result = {"n": self.n, "level": self.level, "scores": scores}
        return result | ({"targets": targets} if targets else {})

    def __getitem__(self, name: str) -> Score:
        if name not in self._scores:
            reason = self._absent.get(name) or suggest(name, self._scores)
            raise KeyError(f"There is no score {name!r}. {reason}")
        return self._scores[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    def __repr__(self) -> str:
        sections = {"all targets" if self._targets else "score": self}.items()
        tables = [part._rows(title) for title, part in (*sections, *self._targets.items())]
        name, value, low = (max(len(r[i]) for rows in tables for r in rows[1:]) for i in range(3))
        name, value = max(name, *(len(rows[0][0]) for rows in tables)), max(value, len("value"))
        blocks = [
            "\n".join(
                [f"{rows[0][0]:<{name}}  {'value':>{value}}  95% interval"]
                + [f"{a:<{name}}  {b:>{value}}  {c:>{low}} to {d}" for a, b, c, d in rows[1:]]
            )
            for rows in tables
        ]
        note = count(self.n, "example")
        if "coverage" in self:
            note += f"; coverage and width are of the {100 * self.level:g}% prediction interval"
        return "\n\n".join(blocks) + f"\n({note})"

    def _rows(self, title: str) -> list[tuple[str, ...]]:
        return [(title,), *((name, *_format(score)) for name, score in self.items())]


def _format(score: Score) -> list[str]:
    """Show three numbers to the same decimal place, with four digits in the largest."""
    size = max((abs(x) for x in score if math.isfinite(x)), default=0) or 1
    if not 1e-4 <= size < 1e9:
        return [f"{x:.3e}" for x in score]
    decimals = max(3 - math.floor(math.log10(size)), 0)
    return [f"{x:.{decimals}f}" for x in score]
