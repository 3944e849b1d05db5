"""How the errors at a mesh's nodes go together: the nearer their inputs, the more alike."""

import numpy as np
from scipy import linalg, spatial

from errorbar._arrays import Floats

_MOST_LANDMARKS = 256


def correlation(distance: Floats, weights: Floats) -> Floats:
    """Return that of two different nodes: a common part, a smooth one and a rough one."""
    return weights[0] + weights[1] * np.exp(-(distance**2)) + weights[2] * np.exp(-distance)


def node_factor(nodes: Floats, rates: Floats, weights: Floats, root: Floats, flat: bool) -> Floats:
    """Return a Gaussian copula's factor `(node, channel, rank)`, by the Nyström method.

    Args:
        nodes: Their inputs, `(node, feature)`.
        rates: Shape `(channel, feature)`: what a step in each input adds to the distance.
        weights: Shape `(channel, 3)`, for `correlation`.
        root: That of the correlation of the channels at one node.
        flat: Leave out the axis of channels.
    """
    some, parts = np.random.default_rng(0).permutation(len(nodes))[:_MOST_LANDMARKS], []
    for rate, weight in zip(rates, weights, strict=True):
        near = correlation(spatial.distance.cdist(nodes[some] * rate, nodes * rate), weight)
        # A symmetric root lets channels with different kernels share their random numbers.
        values, axes = linalg.eigh(near[:, some])
        parts.append(near.T @ (axes / np.sqrt(values.clip(0) + 1e-6) @ axes.T))
    factor = np.einsum("cnk,cj->ncjk", parts, root).reshape(len(nodes), len(root), -1)
    return factor[:, 0] if flat else factor
