"""From a file to a model."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from errorbar._arrays import Array
from errorbar._container import opening, read_file, require_kind
from errorbar._errors import InputError, listing
from errorbar._files import StrPath
from errorbar.calibrators.calibrator import Calibrator
from errorbar.heads.base import HEADS
from errorbar.inference.method import METHODS
from errorbar.inference.posterior import each
from errorbar.model.consistency import require_consistent, require_usable
from errorbar.model.fingerprints import Fingerprints
from errorbar.model.model import Model
from errorbar.model.monitoring.monitor import ModelMonitor
from errorbar.model.predictor import Predictor
from errorbar.model.probe import probe_input, probe_output
from errorbar.model.record import Record
from errorbar.model.size_guard import Allowance
from errorbar.nets.base import Architecture, restore
from errorbar.nets.devices import choose_device, is_small
from errorbar.nets.factory import Factory, Net, resolve_net
from errorbar.nets.pretrained.embedder import Embedder
from errorbar.nets.seeding import seeded
from errorbar.nets.sequential import rebuild
from errorbar.nets.torch_state import running
from errorbar.training.members import Members
from errorbar.training.problem import Blueprint


def load(path: StrPath, *, net: Net | None = None, device: str = "auto") -> Model:
    """Open a saved model. No code in the file is run, and no name in it is imported.

    Args:
        net: Needed only if the network was a class of your own: what you passed to `fit`. Its
            weights are ignored, and it is checked against outputs stored in the file.
        device: A torch device such as "cpu" or "cuda:1". "auto" is a CUDA GPU if there is one,
            except for the small networks of tables.
    """
    content, arrays = read_file(path)
    require_kind(content, "record", path)
    weights = [a for name, a in arrays.items() if name.startswith("posterior.net.") and a.ndim]
    shape = arrays["probe.x"].shape[1:] if "probe.x" in arrays else ()
    where = choose_device(device, small=is_small(shape, sum(a[:1].size for a in weights)))
    with opening(path, "model"), running(where), seeded(0, where):
        predictor = _assemble(content, arrays, net, where)
        return Model(
            replace(predictor, monitoring=ModelMonitor.unpack(content, arrays, Model(predictor)))
        )


def _assemble(
    content: dict[str, Any], arrays: dict[str, Array], net: Net | None, device: torch.device
) -> Predictor:
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    record = Record(**content["record"])
    head, method = HEADS.resolve(record.head), METHODS.resolve(record.method)
    inputs, targets = record.inputs, record.targets
    probe = probe_input(record) if record.example == "image" else tensors["probe.x"]
    require_consistent(record, content, arrays)
    if texts := getattr(inputs, "texts", ()):
        with Allowance(arrays):
            embedder = Embedder.unpack(content, arrays)
        for text in texts:
            text._embed = embedder
            text.encode(np.array(["a"], object), np.empty((1, text.width), np.float32))
    source = None if net is None else resolve_net(net)
    # A saved architecture knows the image size, and needs no download.
    described = source is None or (record.net is not None and isinstance(source, Architecture))
    allowance = Allowance(arrays) if described else nullcontext()
    with allowance:
        source = _saved_net(record) if described or source is None else source
    factory = Factory(source, inputs.shape[0], head.outputs(targets.size), inputs.continuous)
    factory = replace(factory, output=record.output, packed=record.packed)
    blueprint = Blueprint(
        factory,
        head,
        targets.size,
        targets.floor,
        probe.to(device),
        dense=(dense := record.dense or record.tokens),
        edges=getattr(targets, "edges", None),
        frozen=record.frozen,
        needs_raw=False,  # The stored outputs are a stricter check.
        adapt=method.core.adapt,
        checks_width=not method.core.replaces_last_layer,
    )
    with allowance:
        blank = blueprint.members(1)
    state = {
        name.removeprefix("posterior."): tensor.to(device)
        for name, tensor in tensors.items()
        if name.startswith("posterior.")
    }
    _require_same_weights(blank, state)
    members = blank.updated(state)

    output, stored = probe_output(members, probe), tensors["probe.output"]
    # Wide enough for another device's arithmetic, and far too narrow for another function.
    tolerance = 5e-3 * stored.nan_to_num().abs().max().item()
    if output.shape != stored.shape or not torch.allclose(
        output, stored, rtol=0, atol=tolerance, equal_nan=True
    ):
        raise InputError(
            "The weights fit this network, but it computes something else than the one that was "
            "saved. Pass the same net= as in training: check its activations and its forward."
        )
    calibrators = tuple(
        (Calibrator._unpack(step["calibrator"], arrays, f"calibrators.{index}."), step["groups"])
        for index, step in enumerate(content["calibrators"])
    )
    fingerprints = Fingerprints(arrays["fingerprints"], content["twins"], arrays.get("spared"))
    learnt = {k.removeprefix("learnt."): v for k, v in arrays.items() if k.startswith("learnt.")}
    found = Predictor(record, members, arrays.get("importance"), fingerprints, learnt, calibrators)
    with Allowance(arrays, weights_only=True):  # The method's own tensors must fit too.
        first = next(each(found.posterior, probe)) if dense else found.posterior(probe)
    require_usable(found, first)
    return found


def _saved_net(record: Record) -> Any:
    if record.net is None:
        raise InputError(
            "Its network is a class of your own, and a file holds no code. "
            "In Python, pass it as in training: eb.load(path, net=...)."
        )
    return restore(record.net) if "name" in record.net else rebuild(record.net)


def _require_same_weights(blank: Members, state: dict[str, Tensor]) -> None:
    wanted = {name: tensor.shape[1:] for name, tensor in blank.state().items()}
    saved = {
        name: tensor.shape[1:] for name, tensor in state.items() if not name.startswith("method.")
    }
    if differing := [name for name in wanted | saved if wanted.get(name) != saved.get(name)]:
        names = listing(name.removeprefix("net.") for name in differing)
        raise InputError(
            f"This network differs from the one that was saved in {names}. "
            "Pass the same net= as in training."
        )
    if len({len(state[name]) for name in saved} - {1}) > 1 or not all(len(state[n]) for n in saved):
        raise ValueError("its tensors differ in their number of members")
