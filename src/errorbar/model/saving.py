"""From a model to a file."""

from typing import TYPE_CHECKING

from errorbar._container import write_file
from errorbar._files import StrPath
from errorbar.model.probe import probe_input, probe_output
from errorbar.nets.running import running

if TYPE_CHECKING:
    from errorbar.model.model import Model


def save_model(model: "Model", path: StrPath) -> None:
    tensors = {f"posterior.{k}": v for k, v in model._members.state().items()}
    x = probe_input(model._record)
    tensors |= {} if model._record.example == "image" else {"probe.x": x}
    with running(model._members.device):
        tensors["probe.output"] = probe_output(model._members, x)
    arrays = {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
    arrays |= {f"learnt.{name}": array for name, array in model._learnt.items()}
    if model._importance is not None:
        arrays["importance"] = model._importance
    if model._fingerprints.spared is not None:
        arrays["spared"] = model._fingerprints.spared
    arrays["fingerprints"], steps = model._fingerprints.hashes, []
    for index, (calibrator, column) in enumerate(model._calibrators):
        facts, state = calibrator._pack(f"calibrators.{index}.")
        steps.append({"calibrator": facts, "groups": column})
        arrays |= state
    content = {
        "record": model._record.model_dump(mode="json"),
        "twins": model._fingerprints.twins,
        "calibrators": steps,
    }
    watched, state = model._watch.pack() if model._watch else ({}, {})
    write_file(path, content | watched, arrays | state)
