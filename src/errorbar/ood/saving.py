"""From a monitor to arrays and JSON."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from errorbar import _limits
from errorbar._arrays import Array
from errorbar._container import write_file
from errorbar._errors import InputError
from errorbar._files import StrPath
from errorbar.ood.detectors.plans import State
from errorbar.ood.extractors.arrays import Precomputed
from errorbar.ood.reading.anatomy import Anatomy
from errorbar.ood.reading.reader import Reader

PREFIX = "monitor."


def probe(reader: Reader) -> Array | None:
    """Return what the network makes of a made-up input, or None if it takes no such thing."""
    if isinstance(reader.extractor, Precomputed):
        return None
    if (signature := reader.extractor.signature()) is not None:
        return signature
    if any(np.dtype(kind).kind not in "biuf" for _, _, kind in reader.anatomy.inputs):
        return None
    inputs = made_up(reader.anatomy)
    try:
        return np.hstack(list(reader.columns(inputs, ()).values())).astype(np.float64)
    except InputError:
        return None


def made_up(anatomy: Anatomy) -> dict[str, Array]:
    size = sum(abs(math.prod(shape)) for _, shape, _ in anatomy.inputs)
    _limits.EXAMPLE.check(size, "Each example", "Make the examples smaller.")
    inputs = {}
    for name, shape, kind in anatomy.inputs:
        if np.dtype(kind).kind not in "biuf":
            raise ValueError(f"an input has the type {kind}")
        wave = 0.5 + np.sin(np.arange(math.prod(shape)) * 0.7) / 2
        values = wave if np.dtype(kind).kind == "f" else np.ones_like(wave)
        inputs[name] = values.reshape(1, *shape).astype(kind)
    return inputs


def save(monitor: Any, path: StrPath) -> None:
    content, arrays = pack(monitor)
    write_file(path, {"monitor": content}, arrays)


def pack(monitor: Any) -> tuple[dict[str, Any], dict[str, Array]]:
    reader, network = monitor._reader, monitor._reader.network
    arrays: dict[str, Array] = {"calibration": monitor._calibration}
    arrays |= {} if monitor._probe is None else {"probe": monitor._probe}
    arrays |= reader.last_layer._asdict() if reader.last_layer else {}
    first, same = dict[int, str](), {}
    for name, array in _flat(monitor._fitted.state, "state"):
        if first.setdefault(id(array), name) == name:
            arrays[name] = array
        else:
            same[name] = first[id(array)]
    pool = network.pool
    named = all(
        isinstance(p, str) for p in (pool.values() if isinstance(pool, Mapping) else [pool])
    )
    content = {
        "detector": monitor._fitted.detector._settled(reader.anatomy).spec(),
        "anatomy": reader.anatomy.model_dump(mode="json"),
        "history": monitor._history.model_dump(mode="json"),
        "network": network.model_dump(mode="json", exclude={"pool"}, exclude_none=True)
        | ({"pool": pool} if named else {}),
        "functions": ["pool"] * (not named) + ["preprocess"] * (network.preprocess is not None),
        "precomputed": isinstance(reader.extractor, Precomputed),
        "same": same,
        "format_1": reader.extractor.format_1,
    }
    return content, {PREFIX + name: array for name, array in arrays.items()}


def _flat(state: State, prefix: str) -> Iterator[tuple[str, Array]]:
    for name, value in state.items():
        path = f"{prefix}.{name}"
        yield from _flat(value, path) if isinstance(value, dict) else [(path, value)]
