"""From the draws at each node of some meshes to a prediction of their fields."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from errorbar._arrays import Array, Floats
from errorbar.model.predicting.fields import scaled
from errorbar.prediction import Continuous, annotate
from errorbar.prediction.node_copula import node_factor
from errorbar.prediction.sites import NODES
from errorbar.prediction.together import Together


def as_meshes(
    p: Any, meshes: list[Floats], state: Mapping[str, Array], together: Together | None
) -> Continuous:
    """Return a Student t for each node. A wall is exact, and padding is exactly 0.

    Args:
        meshes: The inputs of each, `(node, feature)`.
        state: A "factor" for each channel's std and the "df" of all; the "walls"; and the
            "rates", "weights" and "root" of `node_factor`. Any of the three groups may be missing.
    """
    mean, std = p.mean.copy(), p.std.copy()
    for centres, spreads, nodes in zip(
        np.atleast_3d(mean), np.atleast_3d(std), meshes, strict=True
    ):
        centres[len(nodes) :] = spreads[len(nodes) :] = 0
        for feature, value, channel, target in state.get("walls", ()):
            wall = np.flatnonzero(nodes[:, int(feature)] == value), int(channel)
            centres[wall], spreads[wall] = target, 0
    field = annotate(scaled(mean, std**2, p.epistemic_std**2, state), sites=NODES)
    if "rates" not in state:
        return field
    kernel = state["rates"], state["weights"], state["root"], mean.ndim == 2
    factors = (partial(node_factor, nodes, *kernel) for nodes in meshes)
    each = [replace(together or Together(), factor=factor) for factor in factors]
    return field._with(_together=np.array(each, dtype=object))
