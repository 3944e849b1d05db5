"""`errorbar ood score`."""

import sys
from functools import partial
from pathlib import Path

import errorbar as eb
from errorbar.cli.common import DETECT, Device, Json, Reading, show_table
from errorbar.cli.ood.flags import InputColumn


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
    write = partial(
        eb.files.write_scores,
        monitor,
        data,
        net=net,
        column=column,
        false_alarm_rate=false_alarm_rate,
        false_discovery_rate=false_discovery_rate,
        columns=reading.columns(),
        device=device,
    )
    written = show_table(write, out, "scores", as_json=as_json)
    if not (out or as_json):
        print(written, file=sys.stderr)
