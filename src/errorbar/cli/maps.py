"""Write what a model of pixels predicts: a folder for each kind of map, and one table."""

import math
import os
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from errorbar._arrays import Array
from errorbar._errors import InputError, count, listing, warn
from errorbar._files import IMAGE, require_replaceable
from errorbar._progress import progress_bar
from errorbar.cli.common import Result
from errorbar.data import image_files as files
from errorbar.data.images.opening import paths_of
from errorbar.data.tables import Columns, headed, read_table, write_table
from errorbar.model import Model
from errorbar.model.model import predictor_of
from errorbar.model.predicting import imaging
from errorbar.model.predicting.tiling import Result as Maps
from errorbar.model.predicting.totals import total_names
from errorbar.prediction import Categorical, Continuous, UnanswerableError

_DOUBTS = ("total", "aleatoric", "epistemic")
_FOLDERS = ("label", "probability", "mask", "mean", "median", "lower", "upper", "draws", *_DOUBTS)
_SUMMARY = headed("maps' totals", r"image,(area_|sum).*,flag")
_WRITTEN = {"summary.csv": _SUMMARY, "previews/**/*.png": IMAGE}
_WRITTEN |= {f"{folder}/**/*.tif": IMAGE for folder in _FOLDERS}


def check_folder(out: Path | None, data: Path, *inputs: Path) -> Path:
    """Return the folder for the maps of `data`, which must replace none of the other `inputs`."""
    out = out and out.expanduser()
    if out is None or out.is_file() or (out.suffix[1:2].isalpha() and not out.is_dir()):
        raise InputError("This model predicts pixels. Name a folder for them, as in --out maps/.")
    if not (files.is_npz(data) or data.expanduser().exists()):
        raise InputError(f"There is no file or folder {data}.")
    if data.expanduser().is_dir() and out.resolve().is_relative_to(data.expanduser().resolve()):
        raise InputError(f"--out lies within {data}, whose images would be mixed with the maps.")
    require_replaceable(out, _WRITTEN, [data, *inputs])
    return out


def write_maps(
    model: Model, data: Path, out: Path | None, options: Columns, *, level: float, draws: bool
) -> Result:
    out, guarantee, raw = check_folder(out, data), None, False
    predictor = predictor_of(model)
    source, column = (
        predictor.open(data, None, options),
        getattr(predictor.record.inputs, "column", None),
    )
    require_replaceable(out, _WRITTEN, paths := paths_of(source, column))
    if (out / "summary.csv").exists():
        warn(f"{out} holds earlier maps. Those that are not written again will stay among the new.")
    names = iter(_names(paths))
    rows: list[dict[str, Any]] = []
    with progress_bar("Predicting", None, show=True) as report:
        for result in imaging.results_of(
            predictor, source, {"prediction", "totals", *["draws"] * draws}
        ):
            name = next(names, None) or f"{len(rows):06}"
            rows.append({"image": name, **_write(model, result, out, name, level)})
            guarantee, raw = result.p.guarantee, isinstance(result.totals, np.ndarray)
            report(len(rows))
    frame = pd.DataFrame(rows)
    with write_table(out / "summary.csv", _SUMMARY) as append:
        append(read_table(frame[["image"]], Columns()), frame.drop(columns="image"))
    if flags := Counter(row["flag"] for row in rows if row["flag"]):
        warn(
            f"Marked {count(flags.total(), 'image')} of {len(rows):,} as unlike the training data, "
            f"in summary.csv. Most often: {flags.most_common(1)[0][0]}."
        )
    summary = {"out": str(out), "images": len(rows), "flagged": flags.total(), "level": level}
    lines = [f"Wrote the maps of {count(len(rows), 'image')} to {out}."]
    if raw and any(str(key).endswith("_lower") for key in frame):
        lines.append("The ranges in summary.csv show how the draws differ, and are not calibrated.")
    if guarantee:
        lines.append(textwrap.fill(f"The level is {level:g}. {guarantee}", 88))
    return Result("\n".join(lines), summary | {"guarantee": guarantee})


def _names(paths: list[Path]) -> list[str]:
    """Name each image's maps by what sets its path apart."""
    whole = [os.path.abspath(path) for path in paths]  # noqa: PTH100, as links must stay.
    base = os.path.commonpath([Path(path).parent for path in whole]) if paths else ""
    names = [Path(path).relative_to(base).with_suffix("").as_posix() for path in whole]
    if twice := [name for name, n in Counter(map(str.casefold, names)).items() if n > 1]:
        raise InputError(
            f"Several images are called {listing(twice)}, so their maps would overwrite each "
            "other. Rename them, or list each once."
        )
    return names


def _write(model: Model, result: Maps, out: Path, name: str, level: float) -> dict[str, Any]:
    targets: Any = predictor_of(model).record.targets
    p, row = result.p, _totals(result.totals, total_names(targets), level)
    missing = result.picture.missing
    known = np.s_[:] if missing is None else ~missing

    def path(folder: str, file: str) -> Path:
        (whole := out / folder / file).parent.mkdir(parents=True, exist_ok=True)
        return whole

    for kind, values in (
        _of_labels(p, level) if isinstance(p, Categorical) else _of_numbers(p, level)
    ):
        values = values[0].transpose(1, 2, 0) if targets.layout == "first" else values[0]
        files.write_tiff(path(kind, f"{name}.tif"), values)
        preview = path("previews", f"{name}_{kind}.png")
        if kind in _DOUBTS:
            row[f"{kind}_uncertainty"] = float(values[known].mean()) if values[known].size else None
            whole = isinstance(p, Categorical) and kind != "epistemic"
            limits = (0, math.log(len(p.classes))) if whole else None
            files.write_preview(preview, values, kind="doubt", limits=limits)
        elif kind in ("label", "mask"):
            row |= {"mask_area": int(values[known].sum())} if kind == "mask" else {}
            files.write_preview(preview, values.reshape(values.shape[:2]), kind="labels")
        elif kind in ("mean", "median"):
            files.write_preview(preview, values, kind="values")
    if result.draws is not None:
        size = result.picture.pixels.shape[:2]
        pages = np.moveaxis(result.draws, -1, 1) if targets.layout == "last" else result.draws
        files.write_stack(path("draws", f"{name}.tif"), pages.reshape(-1, *size))
    return row | {"flag": p.flags[0]}


def _of_labels(p: Any, level: float) -> Iterator[tuple[str, Array]]:
    yield "label", p.label.astype(np.min_scalar_type(p.classes.max()))
    if len(p.classes) == 2:
        yield "probability", p.probs[..., 1]
    total, epistemic = p.entropy, p.mutual_information
    yield from zip(_DOUBTS, (total, np.maximum(total - epistemic, 0), epistemic), strict=True)
    if p.guarantee is not None:
        yield "mask", p.mask(level).astype(np.uint8)


def _of_numbers(p: Any, level: float) -> Iterator[tuple[str, Array]]:
    yield ("median", p.quantile(0.5)) if p._obstacle("mean") else ("mean", p.mean)
    for kind, name in zip(_DOUBTS, ("std", "aleatoric_std", "epistemic_std"), strict=True):
        with suppress(UnanswerableError):
            yield kind, getattr(p, name)
    if not p._obstacle("interval"):
        yield from zip(("lower", "upper"), p.interval(level), strict=True)


def _totals(totals: Any, keys: list[str], level: float) -> dict[str, Any]:
    """Give each class's area, or each channel's sum, with its interval or that of the draws."""
    levels = [0.5, (1 - level) / 2, (1 + level) / 2]
    if isinstance(totals, Continuous):
        values = totals.quantile(levels)[:, 0]
    else:
        ends = np.quantile(totals, levels[1:], axis=0, method="weibull")
        values = np.array([totals.mean(0), *ends][: 3 if len(totals) > 1 else 1])
    return {
        key + suffix: value
        for key, own in zip(keys, values.T.tolist(), strict=True)
        for suffix, value in zip(("", "_lower", "_upper"), own, strict=False)
    }
