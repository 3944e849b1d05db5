"""The driver's folder as Ray's tasks see it, so that no node needs the driver's disk."""

import asyncio
from dataclasses import dataclass
from typing import Any, final


class Relay:
    """An actor that holds the requests of tasks until the driver, which none can call, asks.

    Ray subclasses this, so it cannot be final.
    """

    def __init__(self) -> None:
        self._requests: asyncio.Queue[tuple[asyncio.Future[Any], Any]] = asyncio.Queue()
        self._answering: asyncio.Future[Any] | None = None

    async def ask(self, *request: Any) -> Any:
        answer = asyncio.get_running_loop().create_future()
        await self._requests.put((answer, request))
        return await answer

    async def exchange(self, answer: Any) -> Any:
        """Answer the latest request, and return the next: a method of the store and arguments."""
        if self._answering is not None and not self._answering.done():
            self._answering.set_result(answer)
        self._answering, request = await self._requests.get()
        return request


@final
@dataclass(frozen=True)
class RelayedStore:
    relay: Any

    def read(self, name: str) -> bytes | None:
        return self._ask("read", name)

    def write(self, name: str, data: bytes) -> None:
        self._ask("write", name, data)

    def remove(self, name: str) -> None:
        self._ask("remove", name)

    def _ask(self, *request: Any) -> Any:
        if isinstance(answer := value_of(self.relay.ask.remote(*request)), Exception):
            raise answer
        return answer


def value_of(reference: Any) -> Any:
    """Wait as `ray.get` does, but without lending this task's CPUs to another."""
    return reference.future().result()
