"""Open the trained networks of an OOD study."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, final

from errorbar._errors import InputError
from errorbar.files.monitor_inputs import is_model, open_net, read_head
from errorbar.jobs.content_hash import Hasher
from errorbar.jobs.user_code import is_reference
from errorbar.ood import Network
from errorbar.studies.factories import call, code_of
from errorbar.studies.fill import fill
from errorbar.studies.forms import OodNet
from errorbar.studies.nodes import Faults, Node
from errorbar.studies.ood_sets import as_keys
from errorbar.studies.sources import StudyFolder


@final
class NetworkSource(NamedTuple):
    """A network, which is opened only where it runs.

    Attributes:
        net: A path or a name, after any `library` such as "timm:", or else the network itself.
        options: Settings of `ood.Network`.
    """

    net: Any
    library: str = ""
    options: Mapping[str, Any] = {}

    def open(self) -> Network:
        net = self.net
        if isinstance(net, str | Path):
            net = open_net(f"{self.library}{net}", "auto")
        own = dict(net) if isinstance(net, Network) else {"net": net}
        return Network(**own | dict(self.options))


@final
class Net(NamedTuple):
    """A network, both opened and not, and what stands for it among the settings of a result."""

    label: str
    source: NetworkSource
    opened: Network
    spec: dict[str, Any]


def features_of(train: Any, hasher: Hasher) -> Net:
    """Stand in for a network with its last layer, if an archive of features holds that."""
    source = NetworkSource(read_head(train) if isinstance(train, Path) else None)
    return Net("features", source, source.open(), {"content": hasher(source.net)})


def read_net(node: Node, home: StudyFolder, faults: Faults, hasher: Hasher) -> Net | None:
    before = len(faults)
    if node.is_mapping:
        form = fill(OodNet, node, faults)
    else:
        text = str(node.plain(as_text=True))
        form = OodNet().model_copy(update={"factory" if is_reference(text) else "name": text})
    if len(faults) > before:
        return None
    with faults.at(node), as_keys():
        if bool(form.name) == bool(form.factory) or (form.name and form.arguments):
            raise InputError("Give either a name, or a factory with any arguments under with.")
        options = {k: v for k, v in form if k in Network.model_fields and v is not None}
        spec: dict[str, Any] = form.model_dump(mode="json", include=set(options))
        if form.factory:
            code = code_of(form.factory, form.arguments, home.folder)
            label, spec, given = code.label, spec | dict(code.spec), call(code)
        else:
            label = given = str(form.name)
        source = _located(given, home)._replace(options=options)
        opened = source.open()
        spec |= {"name": given} if isinstance(source.net, str) else {}
        spec["content"] = hasher(source.net if isinstance(source.net, Path) else _weights(opened))
        return Net(form.label or label, source, opened, spec)
    return None


def _located(given: Any, home: StudyFolder) -> NetworkSource:
    if not isinstance(given, str | Path):
        return NetworkSource(given)
    library, _, model = str(given).partition(":")
    if library not in ("timm", "hf"):
        return NetworkSource(home.find(str(given)).absolute())
    local = model and (home.folder / model).is_dir()
    return NetworkSource(home.find(model).absolute() if local else model, f"{library}:")


def _weights(network: Network) -> Any:
    if is_model(net := network.net):
        with tempfile.TemporaryDirectory() as folder:
            net.save(file := Path(folder) / "model")
            return file.read_bytes()
    if hasattr(net, "get_weights"):
        return net.get_weights()
    if hasattr(net, "state_dict"):
        return [one for one in net.state_dict().values() if hasattr(one, "shape")]
    if isinstance(net, tuple | list):  # A last layer's weight and bias.
        return net
    raise InputError(
        f"A later run could not recognise a {type(net).__name__}. Return a PyTorch, Keras or "
        "errorbar model."
    )
