"""Write what a model of pixels predicts: a folder for each kind of map, and one table."""

import math
import os
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from errorbar._arrays import Array
from errorbar._errors import InputError, count, option, warn
from errorbar._files import IMAGE, require_replaceable
from errorbar._progress import progress_bar
from errorbar.data import image_files as files
from errorbar.data.image_files.folders import names_of
from errorbar.data.images.opening import paths_of
from errorbar.data.tables import Columns, headed, write_frame
from errorbar.files.summary import Summary, warn_of_flags
from errorbar.model.predicting.image_results import results_of
from errorbar.model.predicting.tiler import Result
from errorbar.model.predicting.totals import total_names
from errorbar.model.predictor import Predictor
from errorbar.prediction import Categorical, Continuous, UnanswerableError

_DOUBTS = ("total", "aleatoric", "epistemic")
_FOLDERS = ("label", "probability", "mask", "mean", "median", "lower", "upper", "draws", *_DOUBTS)
_SUMMARY = headed("maps' totals", r"image,(area_|sum).*,flag")
_WRITTEN = {"summary.csv": _SUMMARY, "previews/**/*.png": IMAGE}
_WRITTEN |= {f"{folder}/**/*.tif": IMAGE for folder in _FOLDERS}


def write_maps(
    predictor: Predictor, data: Any, out: Any, level: float, draws: bool, columns: Columns
) -> Summary:
    """One image is in memory at a time."""
    record: Any = predictor.record
    paths = paths_of(source := predictor.open(data, None, columns), record.inputs.column)
    out = check_folder(out, data, *paths)
    if (out / "summary.csv").exists():
        warn(f"{out} holds earlier maps. Those that are not written again will stay among the new.")
    names, keys = iter(names_of(paths)), total_names(record.targets)
    rows, guarantee, raw = list[dict[str, Any]](), None, False
    with progress_bar("Predicting", None) as report:
        for result in results_of(predictor, source, {"prediction", "totals", *["draws"] * draws}):
            name = next(names, None) or f"{len(rows):06}"
            row = {"image": name} | _totals(result.totals, keys, level)
            rows.append(row | _write(result, record.targets.layout, out, name, level))
            guarantee, raw = result.p.guarantee, isinstance(result.totals, np.ndarray)
            report(len(rows))
    write_frame(out / "summary.csv", frame := pd.DataFrame(rows), _SUMMARY)
    flagged = warn_of_flags(Counter(frame["flag"]), "image", "summary.csv")
    lines = [f"Wrote the maps of {count(len(rows), 'image')} to {out}."]
    if raw and any(str(key).endswith("_lower") for key in frame):
        lines.append("The ranges in summary.csv show how the draws differ, and are not calibrated.")
    if guarantee:
        lines.append(textwrap.fill(f"The level is {level:g}. {guarantee}", 88))
    facts = {"out": str(out), "images": len(rows), "guarantee": guarantee}
    return Summary(lines, facts | {"flagged": flagged, "level": level})


def check_folder(out: Any, *inputs: object) -> Path:
    """Return the folder for maps, or fail now if they could not be written there."""
    folder = Path(out).expanduser() if isinstance(out, str | os.PathLike) else None
    if folder is None or (folder.suffix[1:2].isalpha() and not folder.is_dir()):
        example = option("out", "maps/")
        raise InputError(f"This model predicts pixels. Name a folder for them, as in {example}.")
    require_replaceable(folder, _WRITTEN, *inputs)
    return folder


def _write(result: Result, layout: str, out: Path, name: str, level: float) -> dict[str, Any]:
    """Write one image's maps, and return what they add to its row of the summary."""
    p, row = result.p, dict[str, Any]()
    missing = result.picture.missing
    known = np.s_[:] if missing is None else ~missing

    def path(folder: str, file: str) -> Path:
        (whole := out / folder / file).parent.mkdir(parents=True, exist_ok=True)
        return whole

    for kind, values in (
        _of_labels(p, level) if isinstance(p, Categorical) else _of_numbers(p, level)
    ):
        values = values[0].transpose(1, 2, 0) if layout == "first" else values[0]
        files.write_tiff(path(kind, f"{name}.tif"), values[None], missing)
        preview = path("previews", f"{name}_{kind}.png")
        show = partial(files.write_preview, preview, values, missing=missing)
        if kind in _DOUBTS:
            row[f"{kind}_uncertainty"] = float(values[known].mean()) if values[known].size else None
            whole = isinstance(p, Categorical) and kind != "epistemic"
            limits = (0, math.log(len(p.classes))) if whole else None
            show(kind="uncertainty", limits=limits)
        elif kind in ("label", "mask"):
            row |= {"mask_area": int(values[known].sum())} if kind == "mask" else {}
            show(kind="labels")
        elif kind in ("mean", "median"):
            show(kind="values")
    if result.draws is not None:
        size = result.picture.pixels.shape[:2]
        pages = np.moveaxis(result.draws, -1, 1) if layout == "last" else result.draws
        files.write_tiff(path("draws", f"{name}.tif"), pages.reshape(-1, *size), missing)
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
