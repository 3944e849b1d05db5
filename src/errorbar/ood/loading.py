"""From a file to a monitor."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from errorbar._arrays import Array, read_only
from errorbar._container import opening, read_file, require_kind, require_numbers
from errorbar._errors import InputError
from errorbar._files import StrPath
from errorbar.calibrators.load_check import ROWS, rehearsing
from errorbar.data.tables import Schema
from errorbar.ood.detectors.base import DETECTORS
from errorbar.ood.detectors.plans import State
from errorbar.ood.extractors import extractor_for
from errorbar.ood.extractors.arrays import Precomputed
from errorbar.ood.fit_pass import Fitted, columns_for
from errorbar.ood.monitor import History, Monitor
from errorbar.ood.network import Network, as_network
from errorbar.ood.reading.anatomy import Anatomy
from errorbar.ood.reading.reader import Reader
from errorbar.ood.rows import Rows
from errorbar.ood.saving import PREFIX, made_up, probe

_OWN = "own"


def load(path: StrPath, net: Any = None) -> Monitor:
    """Open a saved monitor. No code in the file is run, and no name in it is imported.

    Args:
        net: What you passed to `fit`, with the same weights, which is checked. It is not needed
            for features that were computed elsewhere.
    """
    content, arrays = read_file(path)
    require_kind(content, "monitor", path)
    with opening(path, "monitor"):
        if layout := content.get("layout"):  # The command of format 1 kept it here.
            names = [column.name for column in Schema(**layout).used]
            table = {
                "columns": names,
                "layout": layout,
                "reading": {"missing": content.get("missing", ())},
            }
            content["monitor"]["anatomy"] |= table
        return unpack(content["monitor"], arrays, net)


def unpack(content: dict[str, Any], every: Mapping[str, Array], net: Any) -> Monitor:
    arrays = {
        k.removeprefix(PREFIX): read_only(v) for k, v in every.items() if k.startswith(PREFIX)
    }
    require_numbers(arrays)
    arrays |= {name: arrays[first] for name, first in content["same"].items()}
    network, anatomy = _network(content, arrays, as_network(net)), Anatomy(**content["anatomy"])
    reader = Reader(network, extractor_for(network), anatomy)
    if isinstance(reader.extractor, Precomputed):
        reader.extractor.expect([name for name, *_ in anatomy.inputs])
    reader.extractor.format_1 = content.get("format_1", True)
    _require_same_network(reader, arrays)
    name = content["detector"]["name"]
    if name not in DETECTORS.classes:
        raise InputError(f"Its detector {name!r} is not built in. Define that class first.")
    detector = DETECTORS.resolve(content["detector"])
    fitted = Fitted(detector, detector._plan(anatomy), _nested(arrays))
    history = History(**content["history"])
    scores = arrays["calibration"]
    if scores.ndim != 1 or (scores[1:] < scores[:-1]).any():
        raise ValueError("its held-out scores are not a sorted list")
    monitor = Monitor(reader, fitted, scores, history, arrays.get("probe"))
    if "probe" in arrays or isinstance(reader.extractor, Precomputed):
        _rehearse(monitor)
    return monitor


def _rehearse(monitor: Monitor) -> None:
    reader, fitted = monitor._reader, monitor._fitted
    inputs = made_up(reader.anatomy)
    with rehearsing():
        columns = reader.columns(inputs, columns_for([fitted.plan]))
        rows = Rows({name: one.repeat(ROWS, axis=0) for name, one in columns.items()}, reader)
        if (len(rows),) != fitted.score(rows).shape or not monitor.detector:
            raise ValueError("its detector does not give a score for each example")


def _network(content: dict[str, Any], arrays: dict[str, Array], given: Network) -> Network:
    """Keep the saved settings, and take from the user what no file can hold."""
    net = given.net
    if net is None and content["precomputed"]:
        net = (arrays["weight"], arrays["bias"]) if "weight" in arrays else None
    elif net is None:
        raise InputError("A monitor's file does not hold its network. Pass it as net.")
    if lacking := [name for name in content["functions"] if name not in given.model_fields_set]:
        raise InputError(
            f"It was fitted with a function as {lacking[0]}, and a file holds no code. "
            f"In Python, pass the same: eb.ood.Network(net, {lacking[0]}=...)."
        )
    own = {"preprocess", "batch_size", *content["functions"]} & given.model_fields_set
    return Network(net, **content["network"] | {name: getattr(given, name) for name in own})


def _require_same_network(reader: Reader, arrays: dict[str, Array]) -> None:
    head = reader.last_layer._asdict() if reader.last_layer else {}
    # The head comes first, as a network of another design may not even run.
    for name in filter(arrays.__contains__, ("weight", "bias", "probe")):
        now, saved = probe(reader) if name == "probe" else head.get(name), arrays[name]
        # Wide enough for another device's arithmetic.
        tolerance = 5e-3 * np.abs(saved).max()
        if now is None or now.shape != saved.shape or np.abs(now - saved).max() > tolerance:
            raise InputError(
                "This network computes something else than the one that the monitor was fitted "
                "on. Pass that one with the same weights, or fit a new monitor."
            )


def _nested(arrays: Mapping[str, Array]) -> State:
    root: State = {}
    for path, array in arrays.items():
        # A detector's own names may hold dots.
        outer, own, inner = path.partition(f".{_OWN}.")
        *folders, name = [*outer.split("."), _OWN, inner] if own else path.split(".")
        place = root
        for folder in folders:
            place = place.setdefault(folder, {})
        place[name] = array
    return root.get("state", {})
