"""`errorbar ood score`."""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from errorbar._errors import ErrorbarWarning, InputError, count, warn
from errorbar.cli.common import DETECT, Device, Json, Reading, Result
from errorbar.cli.ood.flags import InputColumn, protect
from errorbar.experiments.ood_inputs.nets import open_net

if TYPE_CHECKING:
    from errorbar.experiments.ood_inputs.data import Opener
    from errorbar.ood import Monitor, ShiftTest

_SIGNIFICANT = 0.05


def score(
    monitor: Path,
    data: Path,
    /,
    *,
    net: str | None = None,
    column: InputColumn = None,
    out: Path | None = None,
    false_alarm_rate: float | None = None,
    false_discovery_rate: float | None = None,
    reading: Reading = DETECT,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score and flag each example, and test whether the whole batch has shifted.

    Args:
        monitor: A file that `errorbar ood fit` wrote: a monitor, or a model with one inside.
        data: A table, a folder of images, or an .npz or .npy file.
        net: The same as in fitting. A lone monitor's file does not hold its network.
        out: A .csv, .tsv, .parquet or .xlsx file. Without it, the result is printed.
        false_alarm_rate: The most that normal examples are flagged. By default a model's, or 0.05.
        false_discovery_rate: In its place, the most that this batch's flags are false.
    """
    import numpy as np
    import pandas as pd

    from errorbar._arrays import check_share
    from errorbar.data.tables import Columns, check_table_path, headed, read_table, write_table
    from errorbar.experiments.ood_inputs.data import require_present

    if None not in (false_alarm_rate, false_discovery_rate):
        raise InputError("Give --false-alarm-rate or --false-discovery-rate, but not both.")
    kind = "false_alarm_rate" if false_discovery_rate is None else "false_discovery_rate"
    rate = false_alarm_rate if false_discovery_rate is None else false_discovery_rate
    if rate is not None:
        check_share(rate, f"--{kind.replace('_', '-')}")
    scores = headed("scores", r".*,score(_\d+)?,p_value(_\d+)?,flag(_\d+)?(,predicted(_\d+)?)?")
    if out is not None:
        protect(out, monitor, data, net)
        check_table_path(out, scores)
    require_present(data)
    loaded, read, own_rate = _load(monitor, net, column, reading, device)
    rates = {kind: own_rate if rate is None else rate}
    only_scores = rate is None and loaded._history.caveat and not len(loaded.held_out_scores)
    if not only_scores:
        loaded._reading(np.zeros(0), doubt=False).flag(**rates)  # To fail before the pass.

    examples, table = read(data)
    found = loaded._read(examples, whole=True, labelled=False)
    if not len(found.scores):
        raise InputError(f"{data} holds no examples.")
    if loaded._history.caveat:
        warn(loaded._history.caveat)
    added = pd.DataFrame({"score": found.scores, "p_value": None, "flag": "no threshold"})
    summary: dict[str, Any] = {"out": out and str(out), "examples": len(added), "flagged": None}
    lines = [f"Scored {count(len(added), 'example')}, with no threshold to flag them by."]
    if not only_scores:
        with warnings.catch_warnings(action="ignore", category=ErrorbarWarning):  # It would repeat.
            flags, shift = found.flag(**rates), found.shift_test()
            added = added.assign(p_value=found.p_values, flag=flags)
        summary |= {"flagged": int(flags.sum()), **rates, "shift": shift._asdict()}
        lines = [
            f"Flagged {flags.sum():,} of {count(len(added), 'example')}, at a "
            f"{kind.replace('_', '-', 1).replace('_', ' ')} of {100 * rates[kind]:g}%.",
            _verdict(shift),
        ]
    if found.predicted is not None:
        classes = loaded._reader.extractor.classes
        added["predicted"] = [classes[k] for k in found.predicted] if classes else found.predicted
    names = pd.DataFrame({"name": found.names} if found.names else {"index": range(len(added))})

    if as_json and out is None:
        summary["scores"] = pd.concat([names, added], axis="columns").to_dict("records")
    else:
        with write_table(out, scores) as append:
            append(read_table(names, Columns()) if table is None else table, added)
    if out is None and not as_json:
        print(*lines, sep="\n", file=sys.stderr)
    else:
        Result("\n".join([*lines, f"Wrote the scores to {out}."]), summary).show(as_json=as_json)


def _load(
    path: Path, net: str | None, column: str | None, reading: Reading, device: str
) -> "tuple[Monitor, Opener, float]":
    """Return the monitor, what opens its data, and its false-alarm rate."""
    from errorbar import ood
    from errorbar._container import read_file, require_kind
    from errorbar.data.tables import Schema
    from errorbar.experiments.ood_inputs.data import Opener
    from errorbar.ood.monitor import DEFAULT_RATE

    content, options = read_file(path)[0], reading.columns()
    if "record" in content:
        from errorbar.model import load

        if net is not None:
            raise InputError(f"{path} is a model, and is its own network. Leave out --net.")
        model = load(path, device=device)
        if (watch := model._predictor.watch) is None:
            raise InputError(f"{path} has no monitor. Add one with errorbar ood fit --inside.")
        return watch.monitor, Opener([model], options, column), watch.rate
    require_kind(content, "monitor", path)
    if net is None and not content["monitor"]["precomputed"]:
        raise InputError(f"{path} does not hold its network. Give the same --net as in fitting.")
    if net is not None and content["monitor"]["precomputed"]:
        raise InputError(f"{path} was fitted on features, with no network. Leave out --net.")
    opened, layout = open_net(net, device), content.get("layout")
    options = options.model_copy(
        update={"missing": (*options.missing, *content.get("missing", ()))}
    )
    monitor = ood.load(path, opened)
    images = monitor._reader.network.images
    column = column or (images.column if images else None)
    return monitor, Opener([opened], options, column, layout and Schema(**layout)), DEFAULT_RATE


def _verdict(shift: "ShiftTest") -> str:
    numbers = f"(p = {shift.p_value:.2g}; AUROC {shift.auroc:.2f}, where 0.5 is no shift)"
    if shift.p_value <= _SIGNIFICANT:
        return f"The batch as a whole is unlike the normal examples {numbers}."
    return f"The batch as a whole shows no clear shift {numbers}."
