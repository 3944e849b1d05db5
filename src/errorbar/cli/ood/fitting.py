"""`errorbar ood fit`."""

from pathlib import Path

from errorbar._errors import InputError, count, warn
from errorbar.cli.common import DETECT, Device, Json, Reading, Result, check_model_path
from errorbar.cli.ood.flags import AS_IT_IS, InputColumn, NetFlags, protect, share_or_path
from errorbar.experiments.ood_inputs.nets import is_model, open_net


def fit(
    data: Path,
    /,
    *,
    out: Path,
    net: str | None = None,
    target: str | None = None,
    column: InputColumn = None,
    detector: str = "auto",
    held_out: str | None = None,
    outliers: Path | None = None,
    inside: bool = False,
    false_alarm_rate: float | None = None,
    drop: list[str] | None = None,
    network: NetFlags = AS_IT_IS,
    reading: Reading = DETECT,
    device: Device = "auto",
    seed: int = 0,
    as_json: Json = False,
) -> None:
    """Learn what normal examples are like, and save a monitor.

    Args:
        data: Normal examples: a table, a folder of images, or an .npz or .npy file.
        out: Where to save the monitor.
        net: A model file, timm:NAME, hf:NAME or a .keras file. Without it, the data are features.
        target: The column of classes. Without any classes, the predicted ones are used.
        detector: Such as mahalanobis, "msp + react" or "dknn(k=10)".
        held_out: Normal examples that the network has not trained on, which set the threshold. Or
            the share of the data that does so. By default a fifth, if it is known to be new.
        outliers: Example outliers, with which the detector or its settings are chosen.
        inside: Save a copy of the model with the monitor inside, for `errorbar predict`.
        false_alarm_rate: With --inside, the most that normal examples are flagged. By default 0.05.
        drop: A column that is not a feature, if there is no --net. Can be repeated.
        seed: For which examples are held out.
    """
    from errorbar import ood
    from errorbar._arrays import check_share
    from errorbar._container import write_file
    from errorbar.experiments.ood_inputs.data import Opener, require_present
    from errorbar.experiments.ood_inputs.features import read_head
    from errorbar.ood.detectors.names import resolve
    from errorbar.ood.monitor import DEFAULT_RATE
    from errorbar.ood.saving import pack

    held, wanted = share_or_path(held_out), resolve(detector)
    protect(out, data, net, held, outliers)
    check_model_path(out, "--out", "record" if inside else "monitor")
    if false_alarm_rate is not None and not inside:
        raise InputError("--false-alarm-rate needs --inside. Or give it to errorbar ood score.")
    rate = DEFAULT_RATE if false_alarm_rate is None else false_alarm_rate
    check_share(rate, "--false-alarm-rate")
    require_present(data, held, outliers)
    opened = open_net(net, device)
    if inside and not is_model(opened):
        raise InputError("--inside needs an errorbar model as --net. Give one, or leave it out.")

    read = Opener([opened], reading.columns(drop=drop or ()), column)
    monitor = ood.fit(
        network.applied([read_head(data) if opened is None else opened])[0],
        read(data, target).examples,
        detector=wanted,
        held_out=read(held).examples if isinstance(held, Path) else held,
        outliers=outliers and read(outliers).examples,
        seed=seed,
    )
    history, size = monitor._history, len(monitor.held_out_scores)
    if inside:
        opened.with_monitor(monitor, rate).save(out)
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
    summary = {
        "out": str(out),
        "detector": history.label,
        "examples": history.size,
        "held_out": size,
        "false_alarm_rate": rate if inside else None,
        "caveats": [history.caveat] * bool(history.caveat),
    }
    Result("\n".join(lines), summary).show(as_json=as_json)
