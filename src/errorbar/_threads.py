"""Share out work that releases Python's lock, such as decoding and NumPy's arithmetic."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
THREADS = min(_CORES or 1, 16)
WORTH_A_THREAD = 2**15  # Numbers in an array. On fewer, threads mostly wait for the lock.


def in_threads(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """Do what `map` does, an item ahead for each thread. Items are read in the calling one."""
    pool, waiting = ThreadPoolExecutor(THREADS), deque[Future[B]]()
    try:
        for item in items:
            waiting.append(pool.submit(copy_context().run, function, item))
            if len(waiting) > THREADS:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def spread(function: Callable[[int], B], number: int, *, threads: bool) -> list[B]:
    """Return `function` of each index. A thread takes a run of them, which keeps its cost small."""
    step = max(-(-number // THREADS), 2)
    if not threads or step >= number:
        return [*map(function, range(number))]
    runs = (range(number)[first : first + step] for first in range(0, number, step))
    return [one for run in in_threads(lambda run: [*map(function, run)], runs) for one in run]
