"""What a call did, for a person and for a script."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from errorbar._errors import count, warn


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What a call did. Print it for the command's message."""

    _lines: Sequence[str]
    _facts: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """Return what the command prints with `--json`."""
        return dict(self._facts)

    def __getitem__(self, key: str) -> Any:
        """Return one value of `to_dict`, such as "flagged"."""
        return self._facts[key]

    def __repr__(self) -> str:
        return "\n".join(self._lines)


def path_text(out: object) -> str | None:
    return str(out) if isinstance(out, str | os.PathLike) else None


def warn_of_flags(flags: Counter[str], noun: str, place: str) -> int:
    """Return how many examples are flagged. `flags` also counts the others, under ""."""
    reasons = Counter({reason: n for reason, n in flags.items() if reason})
    if reasons:
        warn(
            f"Marked {count(reasons.total(), noun)} of {flags.total():,} as unlike the training "
            f"data, in {place}. Most often: {reasons.most_common(1)[0][0]}."
        )
    return reasons.total()
