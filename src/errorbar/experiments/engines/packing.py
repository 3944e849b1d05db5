"""Turn tasks and shared_data into bytes for another process."""

from typing import NamedTuple, final

import cloudpickle

from errorbar._errors import InputError, on_command_line, option
from errorbar.experiments.engines.base import SharedData, Task


@final
class Order(NamedTuple):
    """A task that only its worker unpickles, so that a failure to do so is a fault of the task."""

    task: bytes
    needs: str
    on_command_line: bool


def pack_task(task: Task) -> Order:
    return Order(_dumps(task, "A job"), task.needs, on_command_line())


def pack_cargo(shared_data: SharedData) -> bytes:
    return _dumps(shared_data, "The data")


def _dumps(value: object, what: str) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise InputError(
            f"{what} cannot be sent to another process ({type(error).__name__}: {error}). "
            "Open files, locks and connections inside the function that uses them, "
            f"or run in this process with {option('on', 'local')} and {option('workers', 1)}."
        ) from error
