"""Open data for a monitor of the user's own network."""

import inspect
import sys
from collections.abc import Sequence
from typing import Any

from errorbar._arrays import to_numpy
from errorbar.data.source import Batches, Needs
from errorbar.data.sources.opening import open_source
from errorbar.ood.network import Network


def batches_for(
    network: Network, x: Any, y: Any, columns: Sequence[str] = (), *, labelled: bool, ordered: bool
) -> Batches:
    """Open any data.

    Args:
        columns: Those of the table that the monitor was fitted on, if it was.
        labelled: Whether the targets are wanted.
        ordered: Whether the order of the examples matters.
    """
    net, direct = network.net, network.preprocess is None
    forward = getattr(type(net), "forward", None)
    needs = Needs(
        foreign=True,
        by_name=bool(columns),
        expect=columns,
        column=network.images.column if network.images else None,
        keywords=inspect.signature(forward).parameters
        if inspect.isfunction(forward) and direct
        else (),
        inputs=_keras_inputs(net) if direct else {},
        features=net is None or type(net) in (tuple, list),
        ordered=ordered,
    )
    found = (source := open_source(x, y, needs)).batches(network.batch_size, labelled=labelled)
    pairs = ((x, None if y is None else to_numpy(y, "y")) for x, y in found.pairs)
    return found._replace(pairs=pairs, index=source.index)


def _keras_inputs(net: Any) -> dict[str, Any]:
    keras: Any = sys.modules.get("keras")
    if not (hasattr(keras, "Function") and isinstance(net, keras.Model)):  # Keras 2 has none.
        return {}
    from errorbar.ood.extractors.keras_layers import named_inputs

    return named_inputs(net)
