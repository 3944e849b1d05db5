"""`errorbar ood fit`."""

from pathlib import Path

import errorbar as eb
from errorbar.cli.common import DETECT, Device, Json, Reading, Result, check_model_path
from errorbar.cli.ood.flags import AS_IT_IS, InputColumn, NetFlags, protect, share_or_path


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
    from errorbar.files.monitor_inputs import open_net

    protect(out, data, net)
    check_model_path(out, "--out", "record" if inside else "monitor")
    held = share_or_path(held_out)
    saved = eb.files.fit_monitor(
        network.applied([open_net(net, device)])[0],
        data,
        out,
        target=target,
        column=column,
        detector=detector,
        held_out=held,
        outliers=outliers,
        inside=inside,
        false_alarm_rate=false_alarm_rate,
        columns=reading.columns(drop=drop or ()),
        seed=seed,
    )
    summary = {"out": str(out), "held_out": len(saved.monitor.held_out_scores)}
    shown = ("detector", "examples", "false_alarm_rate", "caveats")
    Result(str(saved), summary | {key: getattr(saved, key) for key in shown}).show(as_json=as_json)
