"""Open the normal examples and the outliers of an OOD study."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, final

from errorbar._errors import InputError, argument, listing
from errorbar.data.images.opening import paths_of
from errorbar.data.source import Needs
from errorbar.data.sources.files import FileSource
from errorbar.data.sources.opening import is_table_path, open_source
from errorbar.data.sources.tables import TableSource
from errorbar.data.tables import Columns
from errorbar.files.monitor_inputs import Opener, is_model
from errorbar.model.model import predictor_of
from errorbar.model.monitoring.batches import labels_in
from errorbar.ood import Network
from errorbar.ood.comparing import _sets
from errorbar.studies.factories import made_by
from errorbar.studies.fill import fill
from errorbar.studies.forms import OodSource
from errorbar.studies.nodes import Faults, Node
from errorbar.studies.sources import StudyFolder

_NEEDED = ("train", "test", "outliers")
_RETURNED = (*_NEEDED, "held_out")
_KEYS = {"net": "nets", "target": "target", "drop": "columns.drop"}


@final
class Sets(NamedTuple):
    """Paths, or what a factory returned. Each network reads them in its own way."""

    form: OodSource
    given: dict[str, Any]

    def read_for(self, network: Network | None) -> dict[str, Any]:
        """Return the arguments train, test, outliers and held_out of `ood.compare`."""

        def read(given: Any, *, labelled: bool = False) -> Any:
            if given is None or isinstance(given, float):
                return given
            if isinstance(given, Path):
                given = opener(given, self.form.target if labelled else None).examples
            return _by_content(given, network or Network(None), labelled=labelled)

        with as_keys():
            net, columns = network and network.net, self.form.columns or Columns()
            opener = Opener([net], columns, self.form.column)
            sets = {k: read(self.given[k], labelled=True) for k in ("train", "test")}
            outliers = list(_sets(None, self.given["outliers"]).items())[1:]
            sets["outliers"] = {name: read(one) for name, one in outliers}
            return sets | {"held_out": read(self.given.get("held_out"))}


def read_sets(node: Node, home: StudyFolder, faults: Faults) -> Sets | None:
    before, form = len(faults), fill(OodSource, node, faults)
    if len(faults) > before:
        return None
    given = {key: getattr(form, key) for key in _RETURNED}
    if form.factory:
        with faults.at(node):
            given, home = _made(form, home), StudyFolder(Path(), home.inputs)
    elif lacking := [key for key in _NEEDED if given[key] is None]:
        faults.add(node, f"Add {listing(lacking)}, or give a factory.")
    elif form.arguments is not None:
        faults.add(node["with"], "This holds the arguments of a factory. Leave it out.")
    given = _found(given, node, home, faults)
    if len(faults) == before:
        with faults.at(node["outliers"]):
            _sets(given["test"], given["outliers"])
    return Sets(form, given) if len(faults) == before else None


def _found(given: Any, node: Node, home: StudyFolder, faults: Faults) -> Any:
    """Find the paths among sets by name, and in pairs of inputs and targets."""
    if isinstance(given, Mapping):
        return {name: _found(one, node[name], home, faults) for name, one in given.items()}
    if type(given) is tuple and len(given) == 2:
        return _found(given[0], node, home, faults), given[1]
    with faults.at(node):
        return home.find(str(given)).absolute() if isinstance(given, str | os.PathLike) else given


def _made(form: OodSource, home: StudyFolder) -> dict[str, Any]:
    if idle := sorted(form.model_fields_set - {"factory", "arguments", "held_out"}):
        raise InputError(f"A factory returns the data ready, so leave out {listing(idle)}.")
    if isinstance(form.held_out, str):
        raise InputError("With a factory, held_out is a share. The factory can return a set.")
    made = made_by(form.factory, form.arguments, home.folder, _RETURNED)
    if not isinstance(made, Mapping) or any(made.get(key) is None for key in _NEEDED):
        raise InputError(f"{form.factory} must return a dictionary with {listing(_NEEDED)}.")
    return dict(made) | ({} if form.held_out is None else {"held_out": form.held_out})


def _by_content(given: Any, network: Network, *, labelled: bool) -> Any:
    """Return examples that can be hashed and sent along, and read more than once.

    So a list or a table of image files becomes those files, and a stream becomes a `Source`.
    """
    if isinstance(given, Path) and (given.suffix.lower() != ".txt" or is_table_path(given)):
        return given
    needs = Needs(foreign=True, column=network.images.column if network.images else None)
    source, files, y = open_source(given, None, needs), None, None
    if source.streams:
        return replace(source, x=list(source.x)) if isinstance(source.x, Iterator) else source
    if isinstance(source, FileSource) and not source.folder:
        files, y = source.paths, source.y
    elif network.net is None or isinstance(network.net, tuple):
        return given
    elif isinstance(source, TableSource) and not is_model(network.net):
        x, y, names = source.inputs(labelled=labelled)
        files = x if names else None
    elif isinstance(source, TableSource):
        record = predictor_of(network.net).record
        if record.example == "image":
            source = predictor_of(network.net).open(given)
            files = paths_of(source, getattr(record.inputs, "column", None))
            y = labels_in(record, source, len(files), labelled=labelled and bool(record.classes))
    if files is None:
        return given
    files = [Path(file).absolute() for file in files]
    return files if y is None else (files, y)


@contextmanager
def as_keys() -> Iterator[None]:
    """The readers are those of `eb.files`, whose errors name its arguments."""
    try:
        yield
    except InputError as error:
        keys = {argument(name): key for name, key in _KEYS.items()}
        keys[argument("column", flag="image-column")] = "column"
        message = re.sub(rf"({'|'.join(keys)})(?![\w'])", lambda name: keys[name[0]], str(error))
        raise InputError(message) from error
