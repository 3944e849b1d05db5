"""Which classes count as known, and which as unknown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, final

import numpy as np

from errorbar._arrays import Array
from errorbar._errors import InputError, listing, suggest


@final
@dataclass(frozen=True)
class Choice:
    """The classes that were asked for. None stands for all the others."""

    known: list[Any] | None
    unknown: list[Any] | None
    renumber: bool

    def __post_init__(self) -> None:
        named = (self.known or []) + (self.unknown or [])
        if twice := {label: None for label in named if named.count(label) > 1}:
            raise InputError(f"Each class may be named once, unlike {listing(twice)}.")

    def numbered(self, names: Sequence[str]) -> Self:
        """Replace the names of classes by their numbers."""

        def numbers(labels: list[Any] | None) -> list[Any] | None:
            for label in labels or ():
                if names and isinstance(label, str) and label not in names:
                    raise InputError(f"There is no class {label!r}. {suggest(label, names)}")
            return labels and [names.index(one) if one in names else one for one in labels]

        return replace(self, known=numbers(self.known), unknown=numbers(self.unknown))

    def rows(self, y: Array) -> tuple[Array, Array, Array]:
        """Return the known rows, the unknown rows, and each row's new number or -1."""
        labels = (y.argmax(1) if y.ndim == 2 and y.shape[1] > 1 else y.ravel()).tolist()
        present = set(labels)
        for label in (self.known or []) + (self.unknown or []):
            if label not in present:
                some = ", ".join(sorted(map(repr, present))[:12])
                raise InputError(f"No example has the label {label!r}. The labels include {some}.")
        known = self.known or sorted(present - set(self.unknown or ()))
        unknown = set(self.unknown or present - set(known))
        if not (known and unknown):
            raise InputError("All the classes are on one side. Leave some for the other.")
        order = {label: number for number, label in enumerate(known)}
        numbers = np.array([order.get(label, -1) for label in labels])
        outside = np.flatnonzero([label in unknown for label in labels])
        return np.flatnonzero(numbers >= 0), outside, numbers

    def for_stream(self) -> Self:
        if self.renumber and self.known is None:
            raise InputError("A stream's classes are not known ahead. To renumber, give known=.")
        return self

    def holds(self, label: Any, *, known: bool) -> bool:
        own, other = (self.known, self.unknown) if known else (self.unknown, self.known)
        return label in own if own else label not in (other or ())
