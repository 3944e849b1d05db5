"""Work out a network's anatomy by running it on a few examples."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from errorbar._arrays import Array, Floats
from errorbar._errors import InputError
from errorbar.ood.extractors.base import Extractor, Inputs, copied
from errorbar.ood.network import Network
from errorbar.ood.reading.anatomy import (
    OUTPUT,
    Anatomy,
    Layer,
    Outputs,
    Site,
    Task,
    find_layer,
    stages_of,
)
from errorbar.ood.reading.labels import class_count, is_classes
from errorbar.ood.wording import in_python
from errorbar.ood.wording import named as spelt

_TRIED_AS_HEAD = 8
_ENDINGS = (
    lambda logits: logits,
    lambda logits: special.softmax(logits, axis=1),
    lambda logits: special.log_softmax(logits, axis=1),
    special.expit,
)


def examine(extractor: Extractor, network: Network, batch: Inputs, y: Array | None) -> Anatomy:
    inputs = {name: values[np.arange(3) % len(values)] for name, values in batch.items()}
    layers = extractor.trace(inputs)
    if network.channels is not None:
        layers = [layer._replace(channels=network.channels) for layer in layers]
    tried = _possible_heads(extractor, layers, network.head_layer)
    found = extractor.run(inputs, dict.fromkeys([OUTPUT, *(Site(n, True) for n in tried)], copied))
    output = found[OUTPUT].astype(np.float64)
    rows = output.reshape(3, -1) if output.shape[:1] == (3,) else np.empty((3, 0))
    head, logits, squashed = _head(
        extractor, tried, found, rows, named=network.head_layer is not None
    )
    flat = head is not None or (rows.size > 0 and max(output.shape[1:], default=1) == rows.shape[1])
    outputs: Outputs = "logits" if head or not flat else _meaning(rows)
    evident = squashed or outputs != "logits"
    # Logits that were rescaled have no head, but still follow a linear layer's.
    followed = any(_follows(rows, _logits(extractor, name, found)) for name in tried[:1])
    linear = head is not None or followed
    task = network.task or extractor.task or _task(y, logits.shape[1] * flat, linear, evident)
    if task == "classification" and not flat:
        raise InputError(
            f"A classifier gives one row of numbers for each example, but this gives shape "
            f"{output.shape} for 3. Name its last linear layer as {spelt('head_layer')}."
            + in_python(" That goes in eb.ood.Network, and task='embedding' there needs no head.")
        )
    head = None if task == "embedding" else head
    stages = stages_of(layers, head) if extractor.stages is None else extractor.stages
    features = _features(extractor, layers, head, task, output)
    if features is None or features.input:
        width = 0 if features is None else found[features][0].size
    else:
        width = rows.shape[1] if features == OUTPUT else find_layer(layers, features.layer).width
    continuous = len(inputs) == 1 and next(iter(inputs.values())).dtype.kind == "f"
    return Anatomy(
        task=task,
        layers=tuple(layers),
        stages=stages,
        head=head,
        features=features,
        width=width,
        classes=max(logits.shape[1], 2) * (task == "classification"),
        outputs=outputs if task == "classification" else "logits",
        differentiable=extractor.differentiable and continuous and head is not None,
        inputs=tuple((name, v.shape[1:], v.dtype.name) for name, v in inputs.items()),
    )


def _possible_heads(
    extractor: Extractor, layers: list[Layer], named: str | int | None
) -> list[str]:
    """Return the latest linear layers that give one vector for each example, the last one first."""
    if named is not None:
        layers = [find_layer(layers, named)]
    names = [layer.name for layer in reversed(layers) if layer.positions == 1]
    linear = [name for name in names[: 4 * _TRIED_AS_HEAD] if extractor.linear(name) is not None]
    if named is not None and not linear:
        raise InputError(
            f"{spelt('head_layer')} must be linear, with one row of outputs for each example, but "
            f"{named!r} is a {layers[0].kind} with outputs of shape {layers[0].shape}."
        )
    return linear[:_TRIED_AS_HEAD]


def _head(
    extractor: Extractor, names: list[str], found: dict[Site, Array], output: Floats, *, named: bool
) -> tuple[str | None, Floats, bool]:
    """Return the layer that reproduces the output, its logits, and whether a softmax follows."""
    for name in names:
        logits, features = _logits(extractor, name, found), found[Site(name, True)]
        if logits is None:
            continue
        for index, ending in enumerate(_ENDINGS if logits.shape == output.shape else ()):
            tolerance = 0.03 if _is_half(features) or _is_half(output) else 0.002
            if np.abs(ending(logits) - output).max() <= tolerance * np.abs(output).max():
                return name, logits, index > 0
        if named:
            return name, logits, False
    if named:
        raise InputError(
            f"{names[0]!r} does not get one vector for each example. "
            f"Name another {spelt('head_layer')}."
        )
    return None, output, False


def _logits(extractor: Extractor, name: str, found: dict[Site, Array]) -> Floats | None:
    linear, features = extractor.linear(name), found[Site(name, True)]
    if linear is None or features.size != 3 * linear.weight.shape[1]:
        return None
    return features.reshape(3, -1) @ linear.weight.T + linear.bias


def _follows(output: Floats, logits: Floats | None) -> bool:
    if logits is None or logits.shape != output.shape or not np.ptp(logits) or not np.ptp(output):
        return False
    return bool(np.corrcoef(logits.ravel(), output.ravel())[0, 1] > 1 - 1e-5)


def _is_half(values: Array) -> bool:
    """Tell whether numbers have no more digits than half precision."""
    return not (values.astype(np.float32).view(np.uint32) & 0x1FFF).any()


def _meaning(output: Floats) -> Outputs:
    if output.shape[1] > 1 and output.min() >= 0 and np.allclose(output.sum(1), 1, atol=1e-2):
        return "probabilities"
    normalised = output.max() <= 0 and np.allclose(special.logsumexp(output, 1), 0, atol=1e-2)
    return "log-probabilities" if normalised and output.shape[1] > 1 else "logits"


def _task(y: Array | None, outputs: int, linear: bool, evident: bool) -> Task:
    """`evident` outputs went through a softmax or a sigmoid. Maps count as no outputs."""
    if evident and (outputs > 1 or y is None or is_classes(y)):
        return "classification"
    if y is not None and not is_classes(y):
        return "regression" if outputs == y[0].size or linear else "embedding"
    if outputs == 1:
        return "classification" if y is not None and class_count(y) <= 2 else "regression"
    if linear:
        return "classification"
    # With no head to go by, far more outputs than classes are features.
    fits = y is not None and 1 < outputs <= 2 * class_count(y)
    return "classification" if fits else "embedding"


def _features(
    extractor: Extractor, layers: Sequence[Layer], head: str | None, task: Task, output: Array
) -> Site | None:
    if extractor.features is not None:
        return Site(extractor.features)
    if head is not None:
        return Site(head, input=True)
    if task == "embedding" and output.ndim == 2 and len(output) == 3:
        return OUTPUT
    # Layers as narrow as the output come after the features, unless the output is the features.
    final = layers[-1].width if layers and (task != "embedding" or layers[-1].width < 8) else 0
    return next((Site(one.name) for one in reversed(layers) if one.width > final), None)
