"""`errorbar ood fit`."""

from pathlib import Path

import errorbar as eb
from errorbar.cli.common import Json, show
from errorbar.cli.ood.flags import USUAL_FITTING, Fitting


def fit(
    data: Path,
    /,
    *,
    out: Path,
    net: str | None = None,
    detector: str = "auto",
    outliers: Path | None = None,
    inside: bool = False,
    false_alarm_rate: float | None = None,
    fitting: Fitting = USUAL_FITTING,
    as_json: Json = False,
) -> None:
    """Learn what normal examples are like, and save a monitor.

    Args:
        data: Normal examples: a table, a folder of images, or an .npz or .npy file.
        out: Where to save the monitor.
        net: A model file, timm:NAME, hf:NAME or a .keras file. Without it, the data are features.
        detector: Such as mahalanobis, "msp + react" or "dknn(k=10)".
        outliers: Example outliers, with which the detector or its settings are chosen.
        inside: Save a copy of the model with the monitor inside, for `errorbar predict`.
        false_alarm_rate: With --inside, the most that normal examples are flagged. By default 0.05.
    """
    saved = eb.files.fit_monitor(
        fitting.network.applied([net])[0],
        data,
        out,
        detector=detector,
        outliers=outliers,
        inside=inside,
        false_alarm_rate=false_alarm_rate,
        **fitting.arguments(),
    )
    show(saved, as_json=as_json)
