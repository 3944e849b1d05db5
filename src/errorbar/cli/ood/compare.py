"""`errorbar ood compare`."""

from pathlib import Path
from typing import Annotated, Any

import errorbar as eb
from errorbar._arrays import json_rows
from errorbar._errors import InputError
from errorbar._files import HTML_REPORT, require_writable
from errorbar.cli.common import DETECT, Device, Json, Reading, Result, require_apart
from errorbar.cli.ood.flags import AS_IT_IS, InputColumn, NetFlags, Several, protect, share_or_path


def compare(
    train: Path,
    test: Path,
    /,
    *,
    outliers: Annotated[list[str], Several],
    net: Annotated[list[str] | None, Several] = None,
    target: str | None = None,
    column: InputColumn = None,
    detectors: Annotated[list[str] | None, Several] = None,
    held_out: str | None = None,
    false_alarm_rate: float = 0.05,
    out: Path | None = None,
    report: Path | None = None,
    drop: list[str] | None = None,
    network: NetFlags = AS_IT_IS,
    reading: Reading = DETECT,
    device: Device = "auto",
    seed: int = 0,
    as_json: Json = False,
) -> None:
    """Find out which detectors and networks tell some outliers from normal examples.

    Args:
        train: Normal examples to fit on: a table, a folder of images, or an .npz or .npy file.
        test: Other normal examples.
        outliers: Sets such as near=PATH far/mnist=PATH far/svhn=PATH. The last two form a group.
        net: Any number of model files, timm:NAME, hf:NAME and .keras files. Without one, the data
            are features.
        target: The column of classes, in the normal examples.
        detectors: Such as auto msp "dknn(k=10)". By default, all that need one pass, with their
            grids. "all" adds ODIN and AdaSCALE.
        held_out: Normal examples that set the thresholds, or the share of TRAIN that does so.
        false_alarm_rate: That of the thresholds.
        out: Write every result to this .csv, .tsv, .parquet or .xlsx file.
        report: Write tables and plots to this HTML file.
        drop: A column that is not a feature, if there is no --net. Can be repeated.
        seed: For which examples are held out.
    """
    from errorbar._arrays import check_share
    from errorbar.data.tables import check_table_path, headed, write_frame
    from errorbar.files.monitor_inputs import Opener, open_net, read_head, require_present

    sets, held = _sets(outliers), share_or_path(held_out)
    paths = [train, test, *sets.values(), held]
    check_share(false_alarm_rate, "--false-alarm-rate")
    chosen: Any = "all" if detectors == ["all"] else detectors
    kind = headed("results", "net,detector,family,shaping,.*,false_alarms,detected")
    if out is not None:
        protect(out, *paths, *net or ())
        check_table_path(out, kind)
    if report is not None:
        protect(report, *paths, *net or (), name="report")
        require_writable(report, HTML_REPORT)
    require_apart(out=out, report=report)
    require_present(*paths)

    nets = {name: open_net(name, device) for name in net or ()}
    read = Opener(list(nets.values()) or [None], reading.columns(drop=drop or ()), column)
    nets = nets or {"features": read_head(train)}
    comparison = eb.ood.compare(
        dict(zip(nets, network.applied(list(nets.values())), strict=True)),
        read(train, target).examples,
        read(test, target).examples,
        outliers={name: read(path).examples for name, path in sets.items()},
        detectors=chosen,
        held_out=read(held).examples if isinstance(held, Path) else held,
        false_alarm_rate=false_alarm_rate,
        seed=seed,
    )
    frame, lines = comparison.to_frame(), [str(comparison)]
    if out is not None:
        write_frame(out, frame, kind)
        lines.append(f"Wrote the table to {out}.")
    if report is not None:
        comparison.report(report)
        lines.append(f"Wrote the report to {report}.")
    summary = {
        "out": out and str(out),
        "report": report and str(report),
        "accuracy": comparison.accuracy,
        "skipped": comparison.skipped,
        "results": json_rows(frame),
    }
    Result("\n".join(lines), summary).show(as_json=as_json)


def _sets(outliers: list[str]) -> dict[str, Path]:
    """Read NAME=PATH. A bare path is named after its file."""
    sets: dict[str, Path] = {}
    for text in outliers:
        name, equals, path = text.partition("=")
        if not equals or Path(text).exists():
            name, path = Path(text).stem, text
        if not (name and path) or name in (*sets, "test", "features", "logits"):
            raise InputError(
                f"Each of --outliers needs a path and a name of its own, as in near=PATH, but got "
                f"{text!r}. The names test, features and logits are taken."
            )
        sets[name] = Path(path)
    return sets
