"""Made-up inputs, whose stored outputs show that a loaded network is the one that was saved."""

import torch
from torch import Tensor

from errorbar.model.record import Record
from errorbar.training.members import Members


def probe_input(record: Record) -> Tensor:
    return torch.from_numpy(record.inputs.example())


def probe_output(members: Members, x: Tensor) -> Tensor:
    """Return a fingerprint of what the network computes. No random number has a part in it."""
    out = members[:1].outputs(x)[0].cpu()
    return out if out.ndim == 2 else out.flatten(1)[:, :: out[0].numel() // 1024 | 1].contiguous()
