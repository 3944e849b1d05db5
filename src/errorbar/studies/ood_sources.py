"""Open the networks and the data sets of an OOD study."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, final

from errorbar._errors import InputError, argument, listing
from errorbar.data.image_files.lists import read_image_list
from errorbar.data.images.opening import paths_of
from errorbar.data.sources.files import is_image_name
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import Columns
from errorbar.files.monitor_inputs import Opener, is_model
from errorbar.jobs.user_code import is_reference
from errorbar.model.model import predictor_of
from errorbar.model.monitoring.batches import labels_in
from errorbar.ood import Network
from errorbar.ood.comparing import _sets
from errorbar.studies.content_hash import Hasher
from errorbar.studies.factories import call, code_of
from errorbar.studies.fill import fill, no_key
from errorbar.studies.forms import OodNet, OodSource
from errorbar.studies.nodes import Faults, Node
from errorbar.studies.ood_jobs import NetworkSource
from errorbar.studies.shipped_files import mapped
from errorbar.studies.sources import StudyFolder

_NEEDED = ("train", "test", "outliers")
_RETURNED = (*_NEEDED, "held_out")
_KEYS = {"net": "nets", "target": "target", "drop": "columns.drop"}


@final
class Net(NamedTuple):
    """A network, both opened and not, and what stands for it among the settings of a result."""

    label: str
    network: NetworkSource
    opened: Network
    spec: dict[str, Any]


@final
class Sets(NamedTuple):
    """What a factory returned, or else paths, which each network reads in its own way."""

    form: OodSource
    given: dict[str, Any]

    def read_for(self, net: Any) -> dict[str, Any]:
        if self.form.factory:
            return self.given
        with _as_keys():
            opener = Opener([net], self.form.columns or Columns(), self.form.column)

            def read(path: Any, target: str | None = None, *, labelled: bool = False) -> Any:
                if not isinstance(path, Path):
                    return path
                return _with_files(net, opener(path, target).examples, labelled=labelled)

            normal = {k: read(self.given[k], self.form.target, labelled=True) for k in _NEEDED[:2]}
            return normal | {k: mapped(self.given.get(k), read) for k in _RETURNED[2:]}


def read_net(node: Node, home: StudyFolder, faults: Faults, hasher: Hasher) -> Net | None:
    before = len(faults)
    if node.is_mapping:
        form = fill(OodNet, node, faults)
    else:
        text = str(node.plain(as_text=True))
        form = OodNet().model_copy(update={"factory" if is_reference(text) else "name": text})
    if len(faults) > before:
        return None
    with faults.at(node), _as_keys():
        if bool(form.name) == bool(form.factory) or (form.name and form.arguments):
            raise InputError("Give either a name, or a factory with any arguments under with.")
        options = {k: v for k, v in form if k in Network.model_fields and v is not None}
        spec: dict[str, Any] = form.model_dump(mode="json", include=set(options))
        if form.factory:
            code = code_of(form.factory, form.arguments, home.folder)
            label, spec, source = code.label, spec | dict(code.spec), call(code)
        else:
            label = source = str(form.name)
        network = _network_source(source, options, home)
        opened = network.open()
        stored = isinstance(network.source, Path)
        spec |= {"name": source} if isinstance(network.source, str) else {}
        spec |= {"content": hasher(network.source if stored else opened)}
        return Net(form.label or label, network, opened, spec)
    return None


def _network_source(source: Any, options: Mapping[str, Any], home: StudyFolder) -> NetworkSource:
    if not isinstance(source, str | Path):
        return NetworkSource(source, "", options)
    library, _, model = str(source).partition(":")
    if library not in ("timm", "hf"):
        return NetworkSource(home.find(str(source)).absolute(), "", options)
    local = model and (home.folder / model).is_dir()
    return NetworkSource(home.find(model).absolute() if local else model, f"{library}:", options)


def read_sets(node: Node, home: StudyFolder, faults: Faults) -> Sets | None:
    before, form = len(faults), fill(OodSource, node, faults)
    if len(faults) > before:
        return None
    given: dict[str, Any] = {}
    if form.factory:
        with faults.at(node):
            given = _made(form, home)
    else:
        for key in _RETURNED:
            given[key] = _found(getattr(form, key), node[key], home, faults)
        if lacking := [key for key in _NEEDED if getattr(form, key) is None]:
            faults.add(node, f"Add {listing(lacking)}, or give a factory.")
        if form.arguments is not None:
            faults.add(node["with"], "This holds the arguments of a factory. Leave it out.")
    if len(faults) == before:
        with faults.at(node["outliers"]):
            _sets(given["test"], given["outliers"])
    return Sets(form, given) if len(faults) == before else None


def _found(given: Any, node: Node, home: StudyFolder, faults: Faults) -> Any:
    if isinstance(given, dict):
        return {name: _found(one, node[name], home, faults) for name, one in given.items()}
    with faults.at(node):
        return home.find(given).absolute() if isinstance(given, str) else given


def _made(form: OodSource, home: StudyFolder) -> dict[str, Any]:
    if idle := sorted(form.model_fields_set - {"factory", "arguments", "held_out"}):
        raise InputError(f"A factory returns the data ready, so leave out {listing(idle)}.")
    made = call(code_of(form.factory, form.arguments, home.folder))
    if not isinstance(made, Mapping) or any(made.get(key) is None for key in _NEEDED):
        raise InputError(f"{form.factory} must return a dictionary with {listing(_NEEDED)}.")
    if wrong := [str(key) for key in made if key not in _RETURNED]:
        raise InputError(f"In what {form.factory} returned: {no_key(wrong[0], _RETURNED)}")
    if isinstance(form.held_out, str):
        raise InputError("With a factory, held_out is a share. The factory can return a set.")

    def as_path(one: Any) -> Any:
        """Files must be known as such, to be hashed by their content and sent along."""
        stored = isinstance(one, Path) or (is_image_name(one) and Path(one).is_file())
        return Path(one).absolute() if stored else one

    def whole(one: Any) -> Any:
        if isinstance(one, Mapping):
            return {key: whole(part) for key, part in one.items()}
        return StudyFolder(Path(), home.inputs).find(one) if isinstance(one, str) else one

    held = {} if form.held_out is None else {"held_out": form.held_out}
    return mapped(whole(made) | held, as_path)


def _with_files(net: Any, examples: Any, *, labelled: bool) -> Any:
    """Replace a list or a table of image files with those files, which are the real input."""
    x, target = examples if type(examples) is tuple else (examples, None)
    files: Any
    if isinstance(x, Path) and x.suffix.lower() == ".txt":
        files, labels = read_image_list(x)
    elif (
        isinstance(x, TableSource) and is_model(net) and predictor_of(net).record.example == "image"
    ):
        record, source = predictor_of(net).record, predictor_of(net).open(x, target)
        files = paths_of(source, getattr(record.inputs, "column", None))
        labelled &= net.task == "classification"
        labels = labels_in(record, source, len(files), labelled=labelled)
    else:
        return examples
    files = [Path(file).absolute() for file in files]
    return files if labels is None else (files, labels)


@contextmanager
def _as_keys() -> Iterator[None]:
    """The readers are those of `eb.files`, whose errors name its arguments."""
    try:
        yield
    except InputError as error:
        keys = {argument(name): key for name, key in _KEYS.items()}
        keys[argument("column", flag="image-column")] = "column"
        message = re.sub(rf"({'|'.join(keys)})(?![\w'])", lambda name: keys[name[0]], str(error))
        raise InputError(message) from error
