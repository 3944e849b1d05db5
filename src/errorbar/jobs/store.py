"""Where jobs keep what must outlive them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, final

from errorbar._files import INTERNAL, replacing


class Store(Protocol):
    """Bytes by name, such as "results/3f/3f9c.json". A reader never sees half of a write."""

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, data: bytes) -> None:
        """Return once the data are safe."""

    def remove(self, name: str) -> None:
        """Do nothing if there is no such name."""


@final
@dataclass(frozen=True)
class Folder:
    """A store that any number of processes may use at once."""

    path: Path

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, name: str, data: bytes) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.path / name, INTERNAL) as temporary:
            temporary.write_bytes(data)

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)
