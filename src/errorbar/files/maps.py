"""Write what a model of pixels predicts: a folder for each kind of map, and one table."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from errorbar._arrays import Array, check_level
from errorbar._errors import InputError, argument, listing, option, warn
from errorbar._files import IMAGE, StrPath, require_replaceable
from errorbar._keywords import explains_keywords
from errorbar._progress import progress_bar
from errorbar.data import image_files as files
from errorbar.data.tables import Columns, headed, write_frame
from errorbar.files.output_table import Written, warn_of_flags
from errorbar.prediction import Categorical, Continuous, UnanswerableError

if TYPE_CHECKING:
    from errorbar.model import Model
    from errorbar.model.predicting.tiler import Result

_DOUBTS = ("total", "aleatoric", "epistemic")
_FOLDERS = ("label", "probability", "mask", "mean", "median", "lower", "upper", "draws", *_DOUBTS)
_SUMMARY = headed("maps' totals", r"image,(area_|sum).*,flag")
_WRITTEN = {"summary.csv": _SUMMARY, "previews/**/*.png": IMAGE}
_WRITTEN |= {f"{folder}/**/*.tif": IMAGE for folder in _FOLDERS}


@explains_keywords()
def write_maps(
    model: "Model",
    data: Any,
    out: StrPath,
    *,
    level: float = 0.9,
    draws: bool = False,
    columns: Columns | None = None,
) -> Written:
    """Write what a model of pixels predicts, as `errorbar predict` does.

    Each kind of map gets a folder of TIFF files, such as `label/` or `mean/`, and `total/` for the
    uncertainty. `previews/` has pictures of them, and `summary.csv` each image's areas or sums.
    One image is in memory at a time.

    ```python
    eb.files.write_maps(eb.load("model.errorbar"), "images/", "maps/", draws=True)
    ```

    Args:
        data: A folder of images, one file, an .npz file or a table of file names.
        out: The folder to write to.
        draws: Also write each image's draws, which `read_instances` and `write_instances` take.
        columns: How to read a table, where it is ambiguous.
    """
    from errorbar.data.images.opening import paths_of
    from errorbar.files.model_data import predictor_in
    from errorbar.model.predicting.image_results import results_of
    from errorbar.model.predicting.totals import total_names

    level, predictor = check_level(level), predictor_in(model)
    record: Any = predictor.record
    if not record.dense:
        raise InputError(f"This model does {model.task}. Use eb.files.write_predictions.")
    out, source = check_folder(out, data), predictor.open(data, None, columns)
    require_replaceable(out, _WRITTEN, paths := paths_of(source, record.inputs.column))
    if (out / "summary.csv").exists():
        warn(f"{out} holds earlier maps. Those that are not written again will stay among the new.")
    names, keys = iter(_names(paths)), total_names(record.targets)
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
    ranges = raw and any(str(key).endswith("_lower") for key in frame)
    note = "The ranges in summary.csv show how the draws differ, and are not calibrated."
    return Written(len(rows), flagged, guarantee, (note,) * ranges)


def check_folder(out: StrPath | None, data: Any, *others: object) -> Path:
    """Return the folder for the maps of `data`, which must replace no input, nor the `others`."""
    folder = Path(out or "").expanduser()
    if out is None or folder.is_file() or (folder.suffix[1:2].isalpha() and not folder.is_dir()):
        example = option("out", "maps/")
        raise InputError(f"This model predicts pixels. Name a folder for them, as in {example}.")
    given = (data, *others)
    paths = [Path(one).expanduser() for one in given if isinstance(one, str | os.PathLike)]
    own = paths[0] if isinstance(data, str | os.PathLike) else None
    if own and not (own.exists() or files.is_npz(own)):
        raise InputError(f"There is no file or folder {data}.")
    if own and own.is_dir() and folder.resolve().is_relative_to(own.resolve()):
        raise InputError(
            f"{argument('out')} lies within {data}, whose images would be mixed with the maps."
        )
    require_replaceable(folder, _WRITTEN, paths)
    return folder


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


def _write(result: "Result", layout: str, out: Path, name: str, level: float) -> dict[str, Any]:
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
