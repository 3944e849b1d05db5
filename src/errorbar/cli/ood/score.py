"""`errorbar ood score`."""

import sys
from pathlib import Path
from typing import Any

import errorbar as eb
from errorbar.cli.common import DETECT, Device, Json, Reading, Result
from errorbar.cli.ood.flags import InputColumn, protect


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
    from errorbar.files.monitor_inputs import open_net

    summary: dict[str, Any] = {"out": out and str(out)}

    def keep(scores: Any) -> None:
        summary["scores"] = scores.to_dict("records")

    if out is not None:
        protect(out, net)
    written = eb.files.write_scores(
        monitor,
        data,
        out or (keep if as_json else None),
        net=open_net(net, device),
        column=column,
        false_alarm_rate=false_alarm_rate,
        false_discovery_rate=false_discovery_rate,
        columns=reading.columns(),
        device=device,
    )
    summary |= {"examples": written.examples, "flagged": written.flagged}
    if written.shift is not None:
        kind = "false_alarm_rate" if false_discovery_rate is None else "false_discovery_rate"
        summary |= {kind: written.rate, "shift": written.shift._asdict()}
    if out or as_json:
        Result(f"{written}\nWrote the scores to {out}.", summary).show(as_json=as_json)
    else:
        print(written, file=sys.stderr)
