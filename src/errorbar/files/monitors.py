"""Fit, use and compare monitors on files."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from errorbar._arrays import check_share, json_rows
from errorbar._container import read_file, require_kind, require_savable
from errorbar._errors import ErrorbarWarning, InputError, argument, count, option, warn
from errorbar._files import HTML_REPORT, StrPath, archive_of, require_writable
from errorbar._keywords import explains_keywords
from errorbar.data import tables
from errorbar.data.tables import Columns, check_table_path, headed
from errorbar.files.monitor_inputs import Opener, is_model, open_net, read_head
from errorbar.files.output_table import Out
from errorbar.files.summary import Summary, path_text

if TYPE_CHECKING:
    from errorbar.ood import Monitor, Network

_SIGNIFICANT = 0.05
_ADDED = r",score(_\d+)?,p_value(_\d+)?,flag(_\d+)?(,predicted(_\d+)?)?$"
_SCORES = headed("scores", f".*{_ADDED}")
_RESULTS = headed("results", "net,detector,family,shaping,.*,false_alarms,detected")


@explains_keywords()
def fit_monitor(
    net: Any,
    data: StrPath,
    out: StrPath,
    *,
    target: str | None = None,
    column: str | None = None,
    detector: Any = "auto",
    held_out: float | StrPath | None = None,
    outliers: StrPath | None = None,
    inside: bool = False,
    false_alarm_rate: float | None = None,
    columns: Columns | None = None,
    device: str = "auto",
    seed: int = 0,
) -> Summary:
    """Run `eb.ood.fit` on files and save the monitor, as `errorbar ood fit` does.

    ```python
    eb.files.fit_monitor(None, "features.csv", "monitor.errorbar", held_out=0.2)
    ```

    Args:
        net: As for `eb.ood.fit`, or the path of a model or a .keras file. With None, the data are
            features.
        detector, seed: As for `eb.ood.fit`.
        data: Normal examples: a table, a folder of images, or an .npz or .npy file.
        out: Where to save the monitor.
        target: The column of classes. Without any classes, the predicted ones are used.
        column: The column of a table that holds the file names or the texts.
        held_out: A path of normal examples that set the threshold, or their share of `data`.
        outliers: A path of example outliers, with which the detector or its settings are chosen.
        inside: Save a copy of `net`, an errorbar model, with the monitor inside.
        false_alarm_rate: With `inside`, the most that normal examples are flagged. By default 0.05.
        columns: How to read a table, and which of its columns are no features.
        device: Where a network that is given by its name or path is to run.
    """
    from errorbar import ood
    from errorbar.ood.monitor import DEFAULT_RATE
    from errorbar.ood.network import as_network

    key = "record" if inside else "monitor"
    require_savable(out, key, data, held_out, outliers, as_network(net).net)
    normal, strange = _path(data), None if outliers is None else _path(outliers)
    held = _path(held_out) if isinstance(held_out, str | os.PathLike) else held_out
    if false_alarm_rate is not None and not inside:
        raise InputError(
            f"{argument('false_alarm_rate')} needs {option('inside', True)}. "
            "Or give it when you score."
        )
    rate = DEFAULT_RATE if false_alarm_rate is None else false_alarm_rate
    check_share(rate, argument("false_alarm_rate"))
    own = (network := _network(net, device, normal)).net
    if inside and not is_model(own):
        raise InputError(
            f"{option('inside', True)} needs an errorbar model as {argument('net')}. "
            "Give one, or leave it out."
        )

    read = Opener([own], columns or Columns(), column)
    monitor = ood.fit(
        network,
        read(normal, target).examples,
        detector=detector,
        held_out=read(held).examples if isinstance(held, Path) else held,
        outliers=strange and read(strange).examples,
        seed=seed,
    )
    history, layout = monitor._history, monitor._reader.anatomy.layout
    if inside:
        own.with_monitor(monitor, rate).save(out)
    else:
        monitor.save(out)
        if history.caveat:
            warn(history.caveat)
    lines = [
        f"Fitted {history.label} on {monitor._sizes}.",
        *([f"The features are {count(len(layout.used), 'column')}."] if layout else []),
        f"Saved the {'model with its ' * inside}monitor to {out}.",
    ]
    facts = {"out": str(out), "detector": history.label, "examples": history.size}
    facts |= {
        "held_out": len(monitor.held_out_scores),
        "false_alarm_rate": rate if inside else None,
    }
    return Summary(lines, facts | {"caveats": [history.caveat] * bool(history.caveat)})


@explains_keywords()
def write_scores(
    monitor: StrPath,
    data: StrPath,
    out: Out,
    *,
    net: Any = None,
    column: str | None = None,
    false_alarm_rate: float | None = None,
    false_discovery_rate: float | None = None,
    columns: Columns | None = None,
    device: str = "auto",
) -> Summary:
    """Add each example's `score`, `p_value` and `flag` to its row, as `errorbar ood score` does.

    ```python
    print(eb.files.write_scores("monitor.errorbar", "new.csv", "scores.csv"))
    ```

    Args:
        monitor: The file of a monitor, or of a model with one inside.
        data, column, columns, device: As for `fit_monitor`.
        out: A .csv, .tsv, .parquet or .xlsx file. None prints the table as CSV. A function is
            called with the new columns and each example's name or index, and nothing is written.
        net: The same as in fitting. A lone monitor's file does not hold its network.
        false_alarm_rate: The most that normal examples are flagged. By default a model's, or 0.05.
        false_discovery_rate: In its place, the most that this batch's flags are false.
    """
    rates = {"false_alarm_rate": false_alarm_rate, "false_discovery_rate": false_discovery_rate}
    if None not in rates.values():
        raise InputError(f"Give {' or '.join(map(argument, rates))}, but not both.")
    kind = "false_alarm_rate" if false_discovery_rate is None else "false_discovery_rate"
    if (given := rates[kind]) is not None:
        check_share(given, argument(kind))
    check_table_path(out, _SCORES, monitor, data, net)
    path = _path(data)
    loaded, read, own_rate = _load(_path(monitor), net, column, columns or Columns(), device)
    rate, caveat = own_rate if given is None else given, loaded._history.caveat
    only_scores = given is None and caveat and not len(loaded.held_out_scores)
    if not only_scores:
        loaded._require_threshold(**{kind: rate})

    examples, table = read(path)
    found = loaded._read(loaded._reader.open(examples), logits=True)
    if not len(found.scores):
        raise InputError(f"{data} holds no examples.")
    if caveat:
        warn(caveat)
    added = pd.DataFrame({"score": found.scores, "p_value": None, "flag": "no threshold"})
    scored = count(len(added), "example")
    facts: dict[str, Any] = {"out": path_text(out), "examples": len(added), "flagged": None}
    lines = [f"Scored {scored}, with no threshold to flag them by."]
    if not only_scores:
        with warnings.catch_warnings(action="ignore", category=ErrorbarWarning):  # It would repeat.
            flags, shift = found.flag(**{kind: rate}), found.shift_test()
            added = added.assign(p_value=found.p_values, flag=flags)
        facts |= {"flagged": int(flags.sum()), kind: rate, "shift": shift._asdict()}
        shifted = shift.p_value <= _SIGNIFICANT
        lines = [
            f"Flagged {flags.sum():,} of {scored}, at a "
            f"{kind.replace('_', '-', 1).replace('_', ' ')} of {100 * rate:g}%.",
            "The batch as a whole "
            f"{'is unlike the normal examples' if shifted else 'shows no clear shift'} "
            f"(p = {shift.p_value:.2g}; AUROC {shift.auroc:.2f}, where 0.5 is no shift).",
        ]
    if found.predicted is not None:
        classes = loaded._reader.extractor.classes
        added["predicted"] = [classes[k] for k in found.predicted] if classes else found.predicted
    names = pd.DataFrame({"name": found.names} if found.names else {"index": range(len(added))})
    if callable(out):
        out(pd.concat([names, added], axis="columns"))
    else:
        rows = table or tables.read_table(names, Columns())
        tables.write_table(out, [(rows, added)], _SCORES, _ADDED)
    return Summary(lines + [f"Wrote the scores to {out}."] * bool(facts["out"]), facts)


@explains_keywords()
def compare_detectors(
    nets: Mapping[str, Any],
    train: StrPath,
    test: StrPath,
    outliers: Mapping[str, StrPath],
    *,
    target: str | None = None,
    column: str | None = None,
    detectors: Any = None,
    held_out: float | StrPath | None = None,
    false_alarm_rate: float = 0.05,
    out: StrPath | None = None,
    report: StrPath | None = None,
    columns: Columns | None = None,
    device: str = "auto",
    seed: int = 0,
) -> Summary:
    """Run `eb.ood.compare` on files, as `errorbar ood compare` does.

    Args:
        nets: By name, each as for `fit_monitor`.
        train, test, outliers, detectors, false_alarm_rate, seed: As for `eb.ood.compare`.
        target, column, held_out, columns, device: As for `fit_monitor`.
        out: Write every result to this .csv, .tsv, .parquet or .xlsx file.
        report: Write tables and plots to this HTML file.
    """
    from errorbar import ood
    from errorbar.ood.network import as_network

    inputs = [
        train,
        test,
        *outliers.values(),
        held_out,
        *(as_network(n).net for n in nets.values()),
    ]
    check_share(false_alarm_rate, argument("false_alarm_rate"))
    check_table_path(out, _RESULTS, *inputs)
    require_writable(report, HTML_REPORT, *inputs, name="report")
    train, test, sets = _path(train), _path(test), {k: _path(one) for k, one in outliers.items()}
    held = _path(held_out) if isinstance(held_out, str | os.PathLike) else held_out
    networks = {name: _network(net, device, train) for name, net in nets.items()}
    read = Opener([one.net for one in networks.values()], columns or Columns(), column)
    found = ood.compare(
        networks,
        read(train, target).examples,
        read(test, target).examples,
        outliers={name: read(path).examples for name, path in sets.items()},
        detectors=detectors,
        held_out=read(held).examples if isinstance(held, Path) else held,
        false_alarm_rate=false_alarm_rate,
        seed=seed,
    )
    frame, lines = found.to_frame(), [str(found)]
    if out is not None:
        tables.write_frame(out, frame, _RESULTS)
        lines.append(f"Wrote the table to {out}.")
    if report is not None:
        found.report(report)
        lines.append(f"Wrote the report to {report}.")
    facts = {"out": path_text(out), "report": path_text(report), "accuracy": found.accuracy}
    return Summary(lines, facts | {"skipped": found.skipped, "results": json_rows(frame)})


def _network(net: Any, device: str, data: Path) -> "Network":
    """Open one that is given by its name or path. With none, the data may hold a head."""
    from errorbar.ood.network import as_network

    own = (network := as_network(net)).net
    own = open_net(str(own), device) if isinstance(own, str | os.PathLike) else own
    return network.model_copy(update={"net": read_head(data) if own is None else own})


def _path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            f"This takes paths, but got {type(given).__name__}. For objects, use eb.ood.fit and "
            "the monitor's own methods."
        )
    if not archive_of(given).expanduser().exists():
        raise InputError(f"There is no file or folder {given}.")
    return Path(given)


def _load(
    path: StrPath, net: Any, column: str | None, options: Columns, device: str
) -> "tuple[Monitor, Opener, float]":
    """Return the monitor, what opens its data, and its false-alarm rate."""
    from errorbar import ood
    from errorbar.ood.monitor import DEFAULT_RATE
    from errorbar.ood.network import as_network

    content, name = read_file(path)[0], argument("net")
    if "record" in content:
        from errorbar.model import load
        from errorbar.model.model import predictor_of

        if net is not None:
            raise InputError(f"{path} is a model, and is its own network. Leave out {name}.")
        if (monitoring := predictor_of(model := load(path, device=device)).monitoring) is None:
            raise InputError(f"{path} has no monitor. Fit one with {option('inside', True)}.")
        return monitoring.monitor, Opener([model], options, column), monitoring.rate
    require_kind(content, "monitor", path)
    if net is None and not content["monitor"]["precomputed"]:
        raise InputError(f"{path} does not hold its network. Give the same {name} as in fitting.")
    if net is not None and content["monitor"]["precomputed"]:
        raise InputError(f"{path} was fitted on features, with no network. Leave out {name}.")
    net = open_net(str(net), device) if isinstance(net, str | os.PathLike) else net
    monitor = ood.load(path, net)
    images, anatomy = monitor._reader.network.images, monitor._reader.anatomy
    column = column or (images.column if images else None)
    read = Opener([as_network(net).net], anatomy.reading.updated(options), column, anatomy.columns)
    return monitor, read, DEFAULT_RATE
