"""Made-up inputs, whose stored outputs show that a loaded network is the one that was saved."""

import numpy as np
import torch
from torch import Tensor

from errorbar.data.images.inputs import ImageInputs
from errorbar.data.inputs import RawInputs
from errorbar.model.record import Record
from errorbar.training.members import Members


def probe_input(record: Record) -> Tensor:
    """Make up a few inputs, so that no row of the user's ends up in the file."""
    if isinstance(record.inputs, ImageInputs):
        # These are too large to store, and NumPy promises never to change this generator.
        x = np.random.RandomState(0).normal(size=(2, *record.inputs.shape))
        return torch.from_numpy(x.astype(np.float32))
    rng, shape = np.random.default_rng(0), (4, *record.inputs.shape)
    if isinstance(record.inputs, RawInputs) and record.inputs.tokens:
        return torch.from_numpy(rng.integers(2, size=shape))
    return torch.from_numpy(rng.normal(size=shape).astype(np.float32))


def probe_output(members: Members, x: Tensor) -> Tensor:
    """Return a fingerprint of what the network computes. No random number has a part in it."""
    out = members[:1].outputs(x)[0].cpu()
    return out if out.ndim == 2 else out.flatten(1)[:, :: out[0].numel() // 1024 | 1].contiguous()
