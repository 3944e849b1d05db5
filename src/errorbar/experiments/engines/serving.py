"""What runs inside a worker: one task after another, until it is dismissed."""

import atexit
import os
import pickle
import traceback
from contextlib import nullcontext
from multiprocessing.connection import Connection
from typing import Any

from errorbar._errors import command_line_wording
from errorbar.experiments.engines.packing import Order
from errorbar.experiments.engines.serial import attempt, using_threads
from errorbar.experiments.jobs.store import Store

CARGOES_HELD = 4


def serve(descriptor: int, threads: int) -> None:
    # This runs after all other exit handlers, and saves the time that torch takes to unload.
    atexit.register(os._exit, 0)
    connection = Connection(descriptor)
    # The parent learns of our death when this closes, so no child may keep it open.
    os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=connection.close)
    held: dict[str, Any] = {}
    try:
        # The environment alone ensures one thread, but libraries may lower a larger number.
        with using_threads(threads) if threads > 1 else nullcontext():
            while message := _receive(connection):
                order, store, with_cargo = message
                fault = _carry_out(order, store, with_cargo, connection, held)
                connection.send((fault, list(held)))
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _receive(connection: Connection) -> Any:
    try:
        return connection.recv()
    except (EOFError, OSError):
        return None


def _carry_out(
    order: Order, store: Store, with_cargo: bool, connection: Connection, held: dict[str, Any]
) -> str | None:
    try:
        if with_cargo:
            if len(held) == CARGOES_HELD:
                del held[next(iter(held))]
            held[order.needs] = pickle.loads(connection.recv_bytes())
        held[order.needs] = held.pop(order.needs)  # The one unused for longest comes first.
        task = pickle.loads(order.task)
    except Exception as error:
        return f"The worker could not load the job or its data. {type(error).__name__}: {error}"
    with command_line_wording() if order.on_command_line else nullcontext():
        return attempt(task, held[order.needs], store)
