"""Classifiers whose probabilities are exactly right, and whose classes differ in frequency."""

import numpy as np

import errorbar as eb


def imbalanced(rng, n, shares, apart=1.2):
    """Return the posterior for unit normal features, each class's shifted along its own axis."""
    shares = np.divide(shares, np.sum(shares))
    y, x = rng.choice(len(shares), n, p=shares), rng.normal(size=(n, len(shares)))
    x[np.arange(n), y] += apart
    return eb.Categorical(logits=apart * x + np.log(shares)), y


def class_coverage(sets, y):
    return np.bincount(y, sets[np.arange(len(y)), y]) / np.bincount(y)
