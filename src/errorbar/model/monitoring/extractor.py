"""What `eb.ood` reads of a model: its encoded inputs, one of its networks, and its logits."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any, final

import numpy as np
import torch
from scipy import special
from torch import nn

from errorbar._arrays import Array, Floats, row_blocks
from errorbar._errors import InputError
from errorbar.data.inputs import ColumnInputs
from errorbar.data.source import Batches
from errorbar.data.sources.arrays import batch_size_for
from errorbar.inference.method import METHODS
from errorbar.model.monitoring.batches import Batch, feed
from errorbar.model.monitoring.packed import FEATURES, in_two_layers
from errorbar.model.monitoring.tiles import TileExtractor
from errorbar.model.predictor import Predictor
from errorbar.model.probe import probe_input
from errorbar.nets.network import copy_of, tensors_of
from errorbar.nets.torch_state import running
from errorbar.ood.extractors.base import Extractor, Inputs, Take
from errorbar.ood.extractors.pytorch import TorchExtractor
from errorbar.ood.network import Network
from errorbar.ood.reading.anatomy import ENCODED, OUTPUT, Layer, Site, stages_of
from errorbar.ood.rows import Linear


@final
class ModelExtractor(Extractor):
    """The layers are the encoded inputs, and then those of the first member at its mean weights.

    The features of a table are its encoded inputs, unless the user names a head. A network learns
    to drop all that does not predict the target, and with it most signs of an odd row.
    """

    def __init__(self, predictor: Predictor, network: Network) -> None:
        record = predictor.record
        if network.preprocess is not None or network.images is not None:
            raise InputError(
                "An errorbar model prepares its own inputs. Give it no preprocessing, and no "
                "settings for images."
            )
        self._predictor = predictor
        self._batch_size = network.batch_size or batch_size_for(np.empty((0, *record.inputs.shape)))
        self._on_inputs = isinstance(record.inputs, ColumnInputs) and network.head_layer is None
        self._ends_in_features = METHODS.resolve(record.method).core.replaces_last_layer
        self.task = "classification" if record.targets.task == "classification" else "regression"
        self.task = "embedding" if record.dense else self.task
        self.classes = () if record.tokens or record.dense else record.classes
        self.input_std = getattr(record.inputs, "std", (1.0,))

    def open(self, x: Any, y: Any, *, labelled: bool) -> Batches:
        return feed(self._predictor, x, y, self._batch_size, labelled=labelled)

    def encoded(self, x: Array) -> Batches:
        """Cut inputs that the model has encoded already."""
        return Batches(
            (Batch(x[rows]), None) for rows in row_blocks(len(x), cells=self._batch_size)
        )

    def seen(self, inputs: Inputs) -> Floats | None:
        return inputs.seen if isinstance(inputs, Batch) else None

    def signature(self) -> Floats:
        digest = hashlib.sha256(self._predictor.fingerprints.hashes.tobytes())
        for _, tensor in sorted(self._predictor.members.state().items()):
            digest.update(tensor.detach().cpu().numpy().tobytes())
        return np.frombuffer(digest.digest(), np.uint8).astype(np.float64)

    def trace(self, inputs: Inputs) -> list[Layer]:
        layers = [layer for layer in self._member.trace(inputs) if layer.name != ENCODED]
        if self._on_inputs:
            self.features, self.stages = ENCODED, (ENCODED, *stages_of(layers, None)[-3:])
        elif self._predictor.record.dense:  # Those of the coarsest stage see the most.
            stages = [layer for layer in layers if layer.name in stages_of(layers, None)]
            self.features = min(stages or layers, key=lambda layer: layer.positions).name
        elif self._ends_in_features or [layer.name for layer in layers] == [FEATURES]:
            self.features = layers[-1].name
        encoded = Layer(ENCODED, ENCODED, inputs["0"].shape[1:], "first")
        return [encoded] * isinstance(self._predictor.record.inputs, ColumnInputs) + layers

    def linear(self, layer: str) -> Linear | None:
        return self._member.linear(layer) if self._has_head else None

    def run(self, inputs: Inputs, takes: Mapping[Site, Take]) -> dict[Site, Any]:
        own = {Site(ENCODED): inputs["0"]}
        if OUTPUT in takes and self.task == "classification" and not self._has_head:
            own[OUTPUT] = self._logits(inputs["0"])
        inner = {site: take for site, take in takes.items() if site not in own}
        found = self._member.run(inputs, inner) if inner else {}
        return found | {site: takes[site](own[site]) for site in own if site in takes}

    def gradient(self, inputs: Inputs, site: Site, direction: Floats) -> Array:
        if self._predictor.record.packed is not None:
            raise InputError(
                "This detector moves one plain input, and the model takes texts or several. "
                "Choose another."
            )
        return self._member.gradient(inputs, site, direction)

    def _logits(self, x: Array) -> Floats:
        """Return those of the draws' mean probabilities, with the draws' mean log-sum-exp."""
        with running(self._predictor.device):
            draws: Any = self._predictor.posterior(torch.tensor(x))
        totals = special.logsumexp(draws.logits, axis=2, keepdims=True)
        mixed = special.logsumexp(draws.logits - totals, axis=0) - np.log(len(totals))
        return mixed + totals.mean(0)

    @cached_property
    def _has_head(self) -> bool:
        """Whether the first member's own outputs are read, and not the whole model's."""
        if self._on_inputs or self._ends_in_features or self._predictor.record.dense:
            return False
        members, record = self._predictor.members, self._predictor.record
        with running(members.device):
            width = members[:1].outputs(probe_input(record)).shape[2]
        return width == members.head.outputs(record.targets.size)

    @cached_property
    def _member(self) -> TorchExtractor:
        """A module of its own, as predictions swap the template's weights. No tensor is copied."""
        stack = self._predictor.members.stack
        template, weights = stack.network.template, stack.member(0)
        with running(self._predictor.device):
            shared: dict[int, Any] = {
                id(slot): nn.Parameter(weights[name].detach(), requires_grad=False)
                if isinstance(slot, nn.Parameter)
                else weights[name]
                for name, slot in tensors_of(template).items()
            }
            net, cut = copy_of(template, shared), not self._ends_in_features
            if (packed := self._predictor.record.packed) is not None:
                net = in_two_layers(net, stack.network.example, packed, cut=cut)
            return (TileExtractor if self._predictor.record.dense else TorchExtractor)(net)
