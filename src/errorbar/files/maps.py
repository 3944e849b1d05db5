"""Write what a model of pixels predicts: a folder for each kind of map, and one table."""

import math
import os
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd

from errorbar._arrays import Array
from errorbar._errors import InputError, count, option, warn
from errorbar._files import IMAGE, require_replaceable
from errorbar._progress import progress_bar
from errorbar.data import image_files as files
from errorbar.data.image_files.folders import names_of
from errorbar.data.image_files.nifti import VOLUME
from errorbar.data.image_files.preview import Thumbnail
from errorbar.data.image_files.write import tiff_writer, write_volume
from errorbar.data.images.opening import paths_of
from errorbar.data.images.sets import Picture
from errorbar.data.tables import Columns, headed, write_frame
from errorbar.files.summary import Summary, warn_of_flags
from errorbar.model.predicting.image_results import results_of
from errorbar.model.predicting.tiler import Result
from errorbar.model.predicting.totals import total_names
from errorbar.model.predictor import Predictor
from errorbar.prediction import Categorical, Continuous, UnanswerableError

_DOUBTS = ("total", "aleatoric", "epistemic")
_FOLDERS = ("label", "probability", "mask", "mean", "median", "lower", "upper", "draws", *_DOUBTS)
_PREVIEWS: dict[str, Any] = {
    "label": "labels",
    "mask": "labels",
    "mean": "values",
    "median": "values",
}
_PREVIEWS |= dict.fromkeys(_DOUBTS, "uncertainty")
_SUMMARY = headed("maps' totals", r"image,(area_|volume_|sum).*,flag")
_WRITTEN = {"summary.csv": _SUMMARY, "previews/**/*.png": IMAGE}
_WRITTEN |= {f"{folder}/**/*.tif": IMAGE for folder in _FOLDERS}
_WRITTEN |= {f"{folder}/**/*.nii.gz": VOLUME for folder in _FOLDERS}


def write_maps(
    predictor: Predictor, data: Any, out: Any, level: float, draws: bool, columns: Columns
) -> Summary:
    """One image is in memory at a time, or of a large scene one window."""
    record: Any = predictor.record
    paths = paths_of(source := predictor.open(data, None, columns), record.inputs.column)
    out = check_folder(out, data, *paths)
    if (out / "summary.csv").exists():
        warn(f"{out} holds earlier maps. Those that are not written again will stay among the new.")
    names, keys = iter(names_of(paths)), total_names(record.targets)
    rows, guarantee, raw = list[dict[str, Any]](), None, False
    wanted = {"prediction", "totals", "places", "windows", *["draws"] * draws}
    with progress_bar("Predicting", None) as report:
        for result in (results := results_of(predictor, source, wanted)):
            name = next(names, None) or f"{len(rows):06}"
            with _Maps(result.picture, record.targets.layout, out, name) as maps:
                maps.add(result, level)
                while not result.is_last:
                    maps.add(result := next(results), level)
            row = {"image": name} | _totals(result.totals, keys, level)
            rows.append(row | maps.finish(result.p))
            guarantee, raw = result.p.guarantee, isinstance(result.totals, np.ndarray)
            report(len(rows))
    frame = pd.DataFrame(rows)
    if "area_unit" in frame and (frame["area_unit"] == "pixel").all():
        del frame["area_unit"]
    write_frame(out / "summary.csv", frame, _SUMMARY)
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


@final
class _Maps(ExitStack):
    """The files of one image, which are open while its windows come."""

    def __init__(self, picture: Picture, layout: str, out: Path, name: str) -> None:
        super().__init__()
        self._picture, self._layout, self._out, self._name = picture, layout, out, name
        self._size, self._writers = picture.pixels.shape[:-1], dict[str, Any]()
        self._place: Any = picture.place
        flat = [
            side
            for i, side in enumerate(self._size)
            if len(self._size) == 2 or i != _across(picture)
        ]
        self._previews = defaultdict[str, Thumbnail](partial(Thumbnail, tuple(flat)))
        self._sums, self._known = defaultdict[str, float](float), 0

    def add(self, result: Result, level: float) -> None:
        p, window, missing = result.p, result.window, result.missing
        known, labels = np.s_[...] if missing is None else ~missing, isinstance(p, Categorical)
        # Every window gets the same type, with room for nodata.
        whole = np.min_scalar_type(int(p.classes.max()) + (missing is not None)) if labels else None
        size = [part.stop - part.start for part in window]
        self._known += math.prod(size) if missing is None else int(np.sum(~missing))
        plane = _plane(p, self._picture) if len(size) > 2 else ()
        shown = tuple(w for i, w in enumerate(window) if i != len(plane) - 1)
        if missing is not None:
            self._previews["missing"].add(shown, missing[plane])
        for kind, values in _of_labels(p, level, whole) if labels else _of_numbers(p, level):
            values = np.moveaxis(values[0], 0, -1) if self._layout == "first" else values[0]
            self._writer(kind)(window, values[None], missing)
            if kind in _PREVIEWS:
                self._previews[kind].add(shown, values[plane])
            if kind in _DOUBTS:
                self._sums[kind] += values[known].sum(dtype=float) / (values.size / math.prod(size))
            elif kind == "mask":
                areas = result.areas
                self._sums[kind] += (values if areas is None else values * areas)[known].sum()
        if result.draws is not None:
            pages = np.moveaxis(result.draws, -1, 1) if self._layout == "last" else result.draws
            pages = pages.reshape(-1, *size).astype(whole or np.float32, copy=False)
            self._writer("draws")(window, pages, missing)

    def finish(self, p: Any) -> dict[str, Any]:
        """Write the previews, and return what the maps add to the image's row of the summary."""
        labels, gaps = isinstance(p, Categorical), self._previews.pop("missing", None)
        for kind, small in self._previews.items():
            bounded = labels and kind in ("total", "aleatoric")
            files.write_preview(
                self._path("previews", f"_{kind}.png"),
                small.values,
                kind=_PREVIEWS[kind],
                limits=(0, math.log(len(p.classes))) if bounded else None,
                missing=gaps and gaps.values,
            )
        row: dict[str, Any] = {
            f"{kind}_uncertainty": self._sums[kind] / self._known if self._known else None
            for kind in _DOUBTS
            if kind in self._sums
        }
        word, unit = "area" if len(self._size) == 2 else "volume", self._picture.area_unit
        if "mask" in self._sums:
            row[f"mask_{word}"] = (int if unit in ("pixel", "voxel") else float)(self._sums["mask"])
        return row | ({f"{word}_unit": unit} if labels else {}) | {"flag": p.flags[0]}

    def _writer(self, kind: str) -> Any:
        if len(self._size) > 2:
            path = self._path(kind, ".nii.gz" if self._place else ".tif")
            return partial(write_volume, path, self._place)
        if kind not in self._writers:
            writer = tiff_writer(self._path(kind, ".tif"), self._size, self._place)
            self._writers[kind] = self.enter_context(writer)
        return self._writers[kind]

    def _path(self, folder: str, end: str) -> Path:
        (path := self._out / folder / (self._name + end)).parent.mkdir(parents=True, exist_ok=True)
        return path


def _across(volume: Picture) -> int:
    """Return the axis that counts its slices: a file's last in NIfTI, and otherwise the first."""
    return 2 if volume.place else 0


def _plane(p: Any, volume: Picture) -> tuple[Any, ...]:
    """Index the slice that previews show: the least certain of a mask, or else the middle one."""
    axis = _across(volume)
    at = volume.size[axis] // 2
    if isinstance(p, Categorical):
        at = np.moveaxis(p.entropy.reshape(volume.size), axis, 0).sum((1, 2)).argmax()
    return *[np.s_[:]] * axis, at


def _of_labels(p: Any, level: float, dtype: Any) -> Iterator[tuple[str, Array]]:
    yield "label", p.label.astype(dtype)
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
