"""Problems whose exact posterior is known, for the tests of methods."""

from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

import errorbar as eb
from errorbar.data.folds import Units

NOISE, PRIOR_STD = 0.5, 0.3


def linear_net(weights):
    """A one-output network, given its weights and then its bias."""
    net = nn.Linear(len(weights) - 1, 1)
    net.weight.data, net.bias.data = (
        torch.tensor(weights).float()[None, :-1],
        torch.tensor(weights[-1:]).float(),
    )
    return net


def with_ones(x):
    return np.column_stack([x, np.ones(len(x))])


def posterior(design, y, noise=NOISE, prior_std=PRIOR_STD):
    """The mean and covariance of Bayesian linear regression."""
    covariance = np.linalg.inv(
        design.T @ design / noise**2 + np.eye(design.shape[1]) / prior_std**2
    )
    return covariance @ design.T @ y / noise**2, covariance


def spread(design, covariance):
    return np.sqrt(np.einsum("ni,ij,nj->n", design, covariance, design))


def conjugate(rows=40):
    """Inputs with a correlation of 0.8, and a prior that matters, so that shortcuts show.

    At the `new` inputs, the posterior of the function has the mean `centre` and the spread `doubt`.
    """
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 2)) @ np.array([[1, 0.8], [0, 0.6]])
    y = x @ [0.8, -0.5] + 0.3 + NOISE * rng.normal(size=rows)
    new = np.array([[2.0, -2.0], [2.0, 2.0], [0.0, 0.0], [3.0, 0.0]])
    mean, covariance = posterior(with_ones(x), y)

    def wrap(method, start=mean, **training):
        options = {"head": eb.heads.Point(noise=NOISE), "training": eb.Training(**training)}
        return eb.wrap(
            linear_net(start), x, y, method=method, calibrate=False, check=False, **options
        )

    centre, doubt = with_ones(new) @ mean, spread(with_ones(new), covariance)
    return SimpleNamespace(**locals())


def two_branches(rows=1000):
    """The target is x - 1 or x + 1, the second with probability 0.7, and noise of 0.1."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, rows)
    return x, x + rng.choice([-1, 1], rows, p=[0.3, 0.7]) + 0.1 * rng.normal(size=rows)


def built(make, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return make()


def tensor(values):
    return torch.tensor(np.asarray(values), dtype=torch.float32)


def training_rows(rows, classes=None):
    """The rows that a method with one split trains on, for a table with no repeated rows."""
    return Units(np.arange(rows), classes).splits(1, 10, np.random.default_rng(0))[0].train
