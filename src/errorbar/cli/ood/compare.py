"""`errorbar ood compare`."""

from pathlib import Path
from typing import Annotated

import errorbar as eb
from errorbar._errors import InputError
from errorbar.cli.common import Json, require_apart, show
from errorbar.cli.ood.flags import USUAL_FITTING, Fitting, Several


def compare(
    train: Path,
    test: Path,
    /,
    *,
    outliers: Annotated[list[str], Several],
    net: Annotated[list[str] | None, Several] = None,
    detectors: Annotated[list[str] | None, Several] = None,
    false_alarm_rate: float = 0.05,
    out: Path | None = None,
    report: Path | None = None,
    fitting: Fitting = USUAL_FITTING,
    as_json: Json = False,
) -> None:
    """Find out which detectors and networks tell some outliers from normal examples.

    Args:
        train: Normal examples to fit on: a table, a folder of images, or an .npz or .npy file.
        test: Other normal examples.
        outliers: Sets such as near=PATH far/mnist=PATH far/svhn=PATH. The last two form a group.
        net: Any number of model files, timm:NAME, hf:NAME and .keras files. Without one, the data
            are features.
        detectors: Such as auto msp "dknn(k=10)". By default, all that need one pass, with their
            grids. "all" adds ODIN and AdaSCALE.
        false_alarm_rate: That of the thresholds.
        out: Write every result to this .csv, .tsv, .parquet or .xlsx file.
        report: Write tables and plots to this HTML file.
    """
    require_apart(out=out, report=report)
    found = eb.files.compare_detectors(
        dict(zip(net or ["features"], fitting.network.applied(net or [None]), strict=True)),
        train,
        test,
        _sets(outliers),
        detectors="all" if detectors == ["all"] else detectors,
        false_alarm_rate=false_alarm_rate,
        out=out,
        report=report,
        **fitting.arguments(),
    )
    show(found, as_json=as_json)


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
