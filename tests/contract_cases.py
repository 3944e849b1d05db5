"""The cases of the contract suite. A method joins by being registered, and so does a task here."""

import random
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

import errorbar as eb

QUICK = eb.Training(epochs=3)
FEATURES = 3


def _signal(x):
    return x[:, 0] - 0.5 * x[:, 1]


# For each task, its targets as a function of the inputs and of standard normal noise, and the
# outputs that its default head needs.
TASKS = {
    "regression": (lambda x, noise: _signal(x) + 0.3 * noise, 2),
    "classification": (lambda x, noise: np.digitize(_signal(x) + 0.1 * noise, [-0.5, 0.5]), 3),
    "multilabel": (lambda x, noise: x[:, :2] + 0.1 * noise[:, None] > 0, 2),
}

METHODS = {
    name: cls
    for name, cls in eb.methods.Method.registry.classes.items()
    if cls.__module__.startswith("errorbar.")
}
WITH_NETWORKS = [name for name, cls in METHODS.items() if cls.uses_network]
PAIRS = [(name, task) for name, cls in METHODS.items() for task in cls.tasks if task in TASKS]
every_pair = pytest.mark.parametrize(("method", "task"), PAIRS)
every_name = pytest.mark.parametrize("method", dict(PAIRS))
every_network = pytest.mark.parametrize("method", [m for m in dict(PAIRS) if m in WITH_NETWORKS])

# A few steps of training leave chains unmixed, and can leave a method worse than its start.
barely_trained = pytest.mark.filterwarnings("ignore:.*(HMC's|predicts worse than|too well)")


def slow_unless(quick, *values):
    return pytest.param(*values, marks=() if quick else pytest.mark.slow)


def every_method(task):
    return pytest.mark.parametrize("method", [method for method, its in PAIRS if its == task])


def small(method):
    """The method with few draws, for the tests of what it does and not of how well."""
    fewer = {"samples": 4, "steps": 2, "warmup": 10, "iterations": 8, "leapfrog": 2, "snapshots": 3}
    fields = METHODS[method].model_fields
    return METHODS[method](**{name: value for name, value in fewer.items() if name in fields})


def data(task, rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, size=(rows, FEATURES))
    return x, TASKS[task][0](x, rng.normal(size=rows))


@cache
def quick_model(method, task):
    return eb.fit(*data(task, 120), method=small(method), task=task, training=QUICK)


class Stateful(nn.Module):
    """A user's network with everything that a careless library could disturb."""

    def __init__(self, outputs):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(FEATURES, 16), nn.BatchNorm1d(16), nn.ReLU())
        self.dropout = nn.Dropout(0.1)
        self.last = nn.Linear(16, outputs)

    def forward(self, x):
        return self.last(self.dropout(self.body(x)))


def stateful_net(task):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return Stateful(TASKS[task][1])


def snapshot(net):
    return {
        "modules": [name for name, _ in net.named_modules()],
        "tensors": {name: value.tolist() for name, value in net.state_dict().items()},
        "kinds": [(p.dtype, p.device, p.requires_grad) for p in net.parameters()],
        "gradients": [p.grad if p.grad is None else p.grad.tolist() for p in net.parameters()],
        "modes": [layer.training for layer in net.modules()],
        "hooks": [(dict(m._forward_hooks), dict(m._forward_pre_hooks)) for m in net.modules()],
        "torch": torch.get_rng_state().tolist(),
        "numpy": np.random.get_state()[1].tolist(),  # noqa: NPY002
        "python": random.getstate(),
        "switches": (torch.is_grad_enabled(), torch.get_num_threads(), torch.get_default_dtype()),
    }


def summary(p):
    """Every number that a user would read off a prediction, with examples on the first axis."""
    if hasattr(p, "probs"):
        parts = [p.probs, p.entropy, p.mutual_information]
    else:
        parts = [p.mean, p.aleatoric_std, p.epistemic_std, *p.interval(0.9)]
    return np.column_stack([part.reshape(len(p), -1) for part in parts])
