"""Run a fitted network."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# Predictions put weights into one copy of the network, and borrow torch's one generator.
_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def running() -> Iterator[None]:
    with _ONE_AT_A_TIME, torch.inference_mode(False), torch.no_grad():
        yield
