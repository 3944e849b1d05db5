"""A task on its way to another process, and how it is run there."""

import gc
import pickle
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple, Self, final

import cloudpickle

from errorbar._errors import InputError, command_line_wording, on_command_line, option
from errorbar.jobs.engines.base import SharedData, Task
from errorbar.jobs.engines.serial import attempt, using_threads
from errorbar.jobs.store import Store

CACHE_SIZE = 4
# The shared data that this worker has loaded. That which is unused for longest comes first.
_cache: dict[str, Any] = {}
# loky collects garbage between tasks, which need not search torch.
_freeze_once = cache(gc.freeze)


@final
class PackedTask(NamedTuple):
    """Only its worker unpickles it, so that a failure to do so is a fault of the task."""

    pickled: bytes
    needs: str
    on_command_line: bool

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls(_dumps(task, "A job"), task.needs, on_command_line())

    def run(self, fetch: Callable[[], bytes], store: Store, threads: int) -> str | None:
        """Return its fault, if any. `fetch` is called unless the shared data are cached."""
        try:
            if self.needs not in _cache:
                if len(_cache) == CACHE_SIZE:
                    del _cache[next(iter(_cache))]
                _cache[self.needs] = pickle.loads(fetch())
            _cache[self.needs] = _cache.pop(self.needs)
            task = pickle.loads(self.pickled)
        except Exception as error:
            return f"The worker could not load the job or its data. {type(error).__name__}: {error}"
        _freeze_once()
        with (
            # The environment alone ensures one thread, but libraries may lower a larger number.
            using_threads(threads) if threads > 1 else nullcontext(),
            command_line_wording() if self.on_command_line else nullcontext(),
        ):
            return attempt(task, _cache[self.needs], store)


def is_cached(key: str) -> bool:
    return key in _cache


def pack_data(data: SharedData) -> bytes:
    return _dumps(data, "The data")


def worker_variables(threads: int, gpus: str | None) -> dict[str, str]:
    """Return a worker's environment. With `gpus` None, it sees those that its scheduler chose."""
    libraries = ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "VECLIB_MAXIMUM", "NUMEXPR_NUM")
    variables = {f"{name}_THREADS": str(threads) for name in libraries}
    return variables if gpus is None else variables | {"CUDA_VISIBLE_DEVICES": gpus}


def _dumps(value: object, what: str) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise InputError(
            f"{what} cannot be sent to another process ({type(error).__name__}: {error}). "
            "Open files, locks and connections inside the function that uses them, "
            f"or run in this process with {option('on', 'local')} and {option('workers', 1)}."
        ) from error
