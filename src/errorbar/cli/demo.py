"""`errorbar demo`."""

import io
import shlex
import sys
import textwrap
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import errorbar as eb
from errorbar._errors import InputError
from errorbar._files import IMAGE, FileKind, marked, replacing, require_replaceable, save_figure
from errorbar.cli.common import Json, Result
from errorbar.cli.fit import fit
from errorbar.cli.fit_flags import Targets
from errorbar.cli.predict import predict

_TARGET = "progression"
_HEADER = f"age,sex,bmi,bp,s1,s2,s3,s4,s5,s6,{_TARGET}"


def demo(*, out: Path = Path("errorbar-demo"), as_json: Json = False) -> None:
    """Run the whole job on the diabetes data that scikit-learn ships.

    Args:
        out: The folder for the data, the model, the predictions and the plot.
    """
    out, tables = out.expanduser(), _tables()
    # The user did not name these files, so even a model that errorbar wrote may be their own.
    kinds = {
        name: FileKind("the demo's table", lambda path: path.read_bytes() in tables)
        for name in ("train.csv", "test.csv")
    }
    kinds["model.errorbar"] = marked("the demo's model", rf'\\"names\\": \[\\"{_TARGET}\\"]')
    kinds["predictions.csv"] = marked("the demo's table", rf"\A{_HEADER},mean,")
    kinds["plot.png"] = IMAGE
    require_replaceable(out, kinds)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create {out}: {error.strerror}. Choose another --out.") from error

    train, test, model, predictions, plot = (out / name for name in kinds)
    for path, data in zip((train, test), tables, strict=True):
        with replacing(path, kinds[path.name]) as temporary:
            temporary.write_bytes(data)
    with redirect_stdout(io.StringIO() if as_json else sys.stdout):
        print("How far does diabetes progress in a year? 442 patients (Efron et al., 2004).")
        _announce("fit", train, "--target", _TARGET, "--out", model)
        fit(train, targets=Targets(target=[_TARGET]), out=model)
        _announce("predict", model, test, "--level", 0.9, "--out", predictions)
        predict(model, test, out=predictions)
        _announce("evaluate", model, test)

    import pandas as pd

    p, y = eb.load(model).predict(test), pd.read_csv(test)[_TARGET].to_numpy()
    scores = eb.evaluate(p, y)
    _draw(p, y, plot)
    files = {"model": str(model), "predictions": str(predictions), "plot": str(plot)}
    text = f"{textwrap.fill(str(eb.verdict(p, y)), 88)}\n\n{scores}\n\nDrew them in {plot}."
    Result(text, scores.to_dict() | files).show(as_json=as_json)


def _announce(*words: object) -> None:
    print(f"\n$ errorbar {shlex.join(map(str, words))}", flush=True)


def _tables() -> list[bytes]:
    from sklearn.datasets import load_diabetes

    table = load_diabetes(as_frame=True, scaled=False).frame.rename(columns={"target": _TARGET})
    held_out = table.sample(frac=0.25, random_state=0)
    return [rows.to_csv(index=False).encode() for rows in (table.drop(held_out.index), held_out)]


def _draw(p: "eb.Prediction", y: Any, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    eb.plots.predicted_against_true(p, y, ax=left)
    eb.plots.calibration_curve(p, y, ax=right)
    left.set_title(f"{len(y)} unseen patients", pad=24)
    right.set_title("Do the intervals keep their promise?", pad=24)
    for ax in (left, right):
        ax.spines[["top", "right"]].set_visible(False)
    save_figure(figure, path, dpi=130)
