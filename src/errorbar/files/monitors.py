"""Fit a monitor on a file and save it, and write a saved monitor's scores beside a table."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, final

import pandas as pd

from errorbar._arrays import check_share
from errorbar._container import read_file, require_kind, saved_file, write_file
from errorbar._errors import ErrorbarWarning, InputError, argument, count, option, warn
from errorbar._files import StrPath, refuse_overwriting, require_writable
from errorbar._keywords import explains_keywords
from errorbar.data.tables import Columns, Schema, check_table_path, headed, read_table, write_table
from errorbar.files.monitor_inputs import Opener, archive_of, is_model, read_head, require_present

if TYPE_CHECKING:
    from errorbar.ood import Monitor, ShiftTest

_SIGNIFICANT = 0.05
_SCORES = headed("scores", r".*,score(_\d+)?,p_value(_\d+)?,flag(_\d+)?(,predicted(_\d+)?)?")


@final
@dataclass(frozen=True, eq=False, repr=False)
class SavedMonitor:
    """What `fit_monitor` saved. Print it for a summary.

    Attributes:
        monitor: The monitor itself.
        detector: The name of its detector, with the settings.
        examples: How many it was fitted on.
        false_alarm_rate: That of the model which holds it, or None if it is alone in its file.
        caveats: Why it has no threshold, if it has none.
    """

    monitor: "Monitor"
    detector: str
    examples: int
    false_alarm_rate: float | None
    caveats: tuple[str, ...]
    _text: str

    def __repr__(self) -> str:
        return self._text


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
    seed: int = 0,
) -> SavedMonitor:
    """Run `eb.ood.fit` on files and save the monitor, as `errorbar ood fit` does.

    A monitor of a table of features remembers its columns, for `write_scores`.

    ```python
    eb.files.fit_monitor(None, "features.csv", "monitor.errorbar", held_out=0.2)
    ```

    Args:
        net, detector, seed: As for `eb.ood.fit`. With no network, the data are features.
        data: Normal examples: a table, a folder of images, or an .npz or .npy file.
        out: Where to save the monitor.
        target: The column of classes. Without any classes, the predicted ones are used.
        column: The column of a table that holds the file names or the texts.
        held_out: A path of normal examples that set the threshold, or their share of `data`.
        outliers: A path of example outliers, with which the detector or its settings are chosen.
        inside: Save a copy of `net`, an errorbar model, with the monitor inside.
        false_alarm_rate: With `inside`, the most that normal examples are flagged. By default 0.05.
        columns: How to read a table, and which of its columns are no features.
    """
    from errorbar import ood
    from errorbar.ood.monitor import DEFAULT_RATE
    from errorbar.ood.network import as_network
    from errorbar.ood.saving import pack

    held = Path(held_out) if isinstance(held_out, str | os.PathLike) else held_out
    normal, strange = _path(data), None if outliers is None else _path(outliers)
    paths = [one for one in (normal, held, strange) if isinstance(one, Path)]
    refuse_overwriting(out, *(archive_of(str(path)) for path in paths))
    require_writable(out, saved_file("record" if inside else "monitor"))
    require_present(*paths)
    if false_alarm_rate is not None and not inside:
        raise InputError(
            f"{argument('false_alarm_rate')} needs {option('inside', True)}. "
            "Or give it when you score."
        )
    rate = DEFAULT_RATE if false_alarm_rate is None else false_alarm_rate
    check_share(rate, argument("false_alarm_rate"))
    if isinstance(net, str | os.PathLike):
        raise InputError(f"net must be a network, but got {net!r:.60}. Open a model with eb.load.")
    own = (network := as_network(net)).net
    if inside and not is_model(own):
        raise InputError(
            f"{option('inside', True)} needs an errorbar model as {argument('net')}. "
            "Give one, or leave it out."
        )

    read = Opener([None if isinstance(own, tuple) else own], columns or Columns(), column)
    monitor = ood.fit(
        network.model_copy(update={"net": read_head(normal)}) if own is None else network,
        read(normal, target).examples,
        detector=detector,
        held_out=read(held).examples if isinstance(held, Path) else held,
        outliers=strange and read(strange).examples,
        seed=seed,
    )
    history = monitor._history
    if inside:
        own.with_monitor(monitor, rate).save(out)
    else:
        content, arrays = pack(monitor)
        layout = {"layout": read.layout.model_dump(mode="json")} if read.layout else {}
        missing = {"missing": list(read.options.missing)} if read.layout else {}
        write_file(out, {"monitor": content} | layout | missing, arrays)
        if history.caveat:
            warn(history.caveat)
    lines = [
        f"Fitted {history.label} on {monitor._sizes}.",
        *([f"The features are {count(len(read.layout.used), 'column')}."] if read.layout else []),
        f"Saved the {'model with its ' * inside}monitor to {out}.",
    ]
    caveats, text = (history.caveat,) * bool(history.caveat), "\n".join(lines)
    return SavedMonitor(
        monitor, history.label, history.size, rate if inside else None, caveats, text
    )


@final
@dataclass(frozen=True, eq=False, repr=False)
class WrittenScores:
    """What `write_scores` found. Print it for a summary.

    Attributes:
        examples: How many were scored.
        flagged: How many were flagged. None if the monitor has no threshold, as are the rest.
        rate: The false-alarm rate that was used, or the false discovery rate if that was given.
        shift: The test of the batch as a whole.
    """

    examples: int
    flagged: int | None = None
    rate: float | None = None
    shift: "ShiftTest | None" = None
    _kind: str = ""

    def __repr__(self) -> str:
        if self.shift is None or self.rate is None:
            return f"Scored {count(self.examples, 'example')}, with no threshold to flag them by."
        shifted = self.shift.p_value <= _SIGNIFICANT
        return (
            f"Flagged {self.flagged:,} of {count(self.examples, 'example')}, at a "
            f"{self._kind.replace('_', '-', 1).replace('_', ' ')} of {100 * self.rate:g}%.\n"
            "The batch as a whole "
            f"{'is unlike the normal examples' if shifted else 'shows no clear shift'} "
            f"(p = {self.shift.p_value:.2g}; AUROC {self.shift.auroc:.2f}, where 0.5 is no shift)."
        )


@explains_keywords()
def write_scores(
    monitor: StrPath,
    data: StrPath,
    out: StrPath | Callable[[pd.DataFrame], object] | None,
    *,
    net: Any = None,
    column: str | None = None,
    false_alarm_rate: float | None = None,
    false_discovery_rate: float | None = None,
    columns: Columns | None = None,
    device: str = "auto",
) -> WrittenScores:
    """Add each example's `score`, `p_value` and `flag` to its row, as `errorbar ood score` does.

    ```python
    print(eb.files.write_scores("monitor.errorbar", "new.csv", "scores.csv"))
    ```

    Args:
        monitor: The file of a monitor, or of a model with one inside.
        data, column, columns: As for `fit_monitor`.
        out: A .csv, .tsv, .parquet or .xlsx file. None prints the table as CSV. A function is
            called with the new columns and each example's name or index, and nothing is written.
        net: The same as in fitting. A lone monitor's file does not hold its network.
        false_alarm_rate: The most that normal examples are flagged. By default a model's, or 0.05.
        false_discovery_rate: In its place, the most that this batch's flags are false.
        device: Where a model with a monitor inside is to run.
    """
    rates = {"false_alarm_rate": false_alarm_rate, "false_discovery_rate": false_discovery_rate}
    if None not in rates.values():
        raise InputError(f"Give {' or '.join(map(argument, rates))}, but not both.")
    kind = "false_alarm_rate" if false_discovery_rate is None else "false_discovery_rate"
    if (given := rates[kind]) is not None:
        check_share(given, argument(kind))
    path = _path(data)
    if not (out is None or callable(out)):
        refuse_overwriting(out, _path(monitor), archive_of(str(path)))
        check_table_path(out, _SCORES)
    require_present(_path(monitor), path)
    loaded, read, own_rate = _load(monitor, net, column, columns or Columns(), device)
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
    written = WrittenScores(len(added))
    if not only_scores:
        with warnings.catch_warnings(action="ignore", category=ErrorbarWarning):  # It would repeat.
            flags, shift = found.flag(**{kind: rate}), found.shift_test()
            added = added.assign(p_value=found.p_values, flag=flags)
        written = WrittenScores(len(added), int(flags.sum()), rate, shift, kind)
    if found.predicted is not None:
        classes = loaded._reader.extractor.classes
        added["predicted"] = [classes[k] for k in found.predicted] if classes else found.predicted
    names = pd.DataFrame({"name": found.names} if found.names else {"index": range(len(added))})
    if callable(out):
        out(pd.concat([names, added], axis="columns"))
    else:
        write_table(out, [(table or read_table(names, Columns()), added)], _SCORES)
    return written


def _path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            f"This takes paths, but got {type(given).__name__}. For objects, use eb.ood.fit and "
            "the monitor's own methods."
        )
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
    missing = (*options.missing, *content.get("missing", ()))
    monitor, layout = ood.load(path, net), content.get("layout")
    images = monitor._reader.network.images
    column = column or (images.column if images else None)
    options = options.model_copy(update={"missing": missing})
    read = Opener([as_network(net).net], options, column, layout and Schema(**layout))
    return monitor, read, DEFAULT_RATE
