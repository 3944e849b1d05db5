"""Write the instances of many images: masks, outlines, overlays, tables and a calibrator."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import final

import numpy as np
import pandas as pd

from errorbar._arrays import Array
from errorbar._container import saved_file
from errorbar._errors import InputError, count, option, warn
from errorbar._files import (
    IMAGE,
    StrPath,
    marked,
    replacing,
    require_replaceable,
    require_writable,
    save_figure,
)
from errorbar._keywords import explains_keywords
from errorbar._progress import progress_bar
from errorbar.calibrators.choice import MethodChoice
from errorbar.data.image_files import write_tiff
from errorbar.data.image_files.place import Place, place_of
from errorbar.data.image_files.read import read_scene
from errorbar.data.tables import write_frame
from errorbar.files.instance_inputs import Reader, blaming, find_cases
from errorbar.files.summary import Summary, path_text
from errorbar.instances import Calibrator, Instances, Match, calibrate, evaluate, match
from errorbar.instances.calibration import check_score, resolve_method
from errorbar.instances.shapes import check_iou

_DPI = 150
_BLANKABLE = dict.fromkeys(["consensus", "min", "max"], "Int64")
_save = partial(save_figure, dpi=_DPI, bbox_inches="tight")
_OUTLINES = marked(
    "a file of outlines",
    r'\A{"type":"FeatureCollection","features":\[(]}|{"type":"Feature","properties":{"id":1,"outl)',
)
_WRITTEN = {
    "instances.csv": marked("a table of instances", r"\Aimage,id,in_consensus,"),
    "counts.csv": marked(
        "a table of counts", r"\Aimage,consensus,mean,std,min,max(,true)?(,flag)?\s"
    ),
    "missed.csv": marked("a table of missed objects", r"\Aimage,true_id\s"),
    "calibrator.errorbar": saved_file("instance_calibrator"),
    "outlines/**/*.geojson": _OUTLINES,
} | dict.fromkeys(
    ["reliability.png", "overlays/**/*.png", "consensus/**/*.tif", "draws/**/*.tif"], IMAGE
)


@explains_keywords()
def write_instances(
    passes: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    images: StrPath | None = None,
    truth: StrPath | None = None,
    calibrator: Calibrator | None = None,
    score: str | None = None,
    method: MethodChoice = "isotonic",
    iou: float = 0.5,
    truth_iou: float | None = None,
    binary: bool = False,
    grid: int | None = None,
    prob_thresh: float = 0.5,
    nms_thresh: float = 0.4,
) -> Summary:
    """Write consensus masks, GeoJSON outlines, overlays and tables, as `errorbar instances` does.

    ```python
    print(eb.files.write_instances(["pass_1/", "pass_2/", "pass_3/"], "found/", truth="masks/"))
    ```

    Args:
        passes, iou, binary, grid, prob_thresh, nms_thresh: As for `read_instances`.
        out: The folder to write to.
        images: A folder of the original images, on which the overlays are drawn.
        truth: A folder of true label images. Scores the certainty, and saves a calibrator.
        calibrator: One from `eb.instances`, which gives each instance its chance of being right.
        score: The certainty to draw, score and calibrate: "spatial", "fractional" or by default
            "hybrid".
        method: How to calibrate, as in `eb.instances.calibrate`.
        truth_iou: The overlap with a true object that counts as right. By default, 0.5.
    """
    if not isinstance(calibrator, Calibrator | None):
        raise InputError("Open the calibrator first, with eb.instances.Calibrator.load.")
    usual, threshold = (calibrator.score, calibrator.iou) if calibrator else ("hybrid", 0.5)
    if calibrator and (score not in (None, usual) or truth_iou not in (None, threshold)):
        raise InputError(
            f"The calibrator is for {option('score', usual)} and {option('truth_iou', threshold)}. "
            "Leave those out, or calibrate again."
        )
    score, method = check_score(score or usual), resolve_method(method)
    threshold = check_iou(threshold if truth_iou is None else truth_iou, "truth_iou")
    reader = Reader(check_iou(iou), binary, grid, prob_thresh, nms_thresh)
    folders, cases = find_cases(passes, images, truth)
    folder, matches = InstanceFolder(out, calibrator or score, *folders), []
    with progress_bar("Images", len(cases)) as advance:
        for done, case in enumerate(cases, 1):
            with blaming(case):
                found, image, mask = reader.read(case)
                matched = None if mask is None else match(found, mask, iou=threshold)
                place = place_of(case.passes[0]) or (place_of(case.image) if case.image else None)
                # In other masks, nodata often is the background.
                missing = read_scene(case.passes[0]).missing if case.of_classes else None
                folder.add(case.name, found, image, place, missing, matched=matched)
            matches += [] if matched is None else [matched]
            advance(done)
    summary = folder.finish()
    if not matches:
        return summary
    judged = _judged(folder.out, matches, score, method, calibrator)
    return Summary([str(summary), "", str(judged)], summary.to_dict() | judged.to_dict())


@final
class InstanceFolder:
    """Takes one image's instances at a time, and at the end writes the tables of all."""

    def __init__(self, out: StrPath, score: str | Calibrator, *inputs: object) -> None:
        self.out, self._score = Path(out).expanduser(), score
        self._tables: list[dict[str, pd.DataFrame]] = []
        require_replaceable(self.out, _WRITTEN, *inputs)
        self.out.mkdir(parents=True, exist_ok=True)
        require_writable(self.out / "instances.csv", _WRITTEN["instances.csv"])

    def add(
        self,
        name: str,
        found: Instances,
        image: Array | None,
        place: Place | None,
        missing: Array | None,
        *,
        matched: Match | None = None,
        passes: Array | None = None,
    ) -> None:
        _write_image(self.out, name, found, image, self._score, place, missing, passes)
        calibrator = self._score if isinstance(self._score, Calibrator) else None
        self._tables.append(tables := _tables_of(name, found, matched, calibrator, place))
        if missing is not None and missing.all():  # Its count is unknown, not 0.
            tables["counts"][["consensus", "mean", "std", "min", "max"]] = np.nan
        tables["counts"] = tables["counts"].astype(_BLANKABLE).assign(flag=found.flag)

    def finish(self) -> Summary:
        out, tables = self.out, self._tables
        if not tables:
            raise InputError("The data hold no images.")
        for name in tables[0]:
            whole = pd.concat(one[name] for one in tables).round(6).reset_index(drop=True)
            write_frame(out / f"{name}.csv", whole, _WRITTEN[f"{name}.csv"])
        total = sum(len(one["instances"]) for one in tables)
        agreed = sum(int(one["instances"]["in_consensus"].sum()) for one in tables)
        text = (
            f"Found {count(total, 'instance')} in {count(len(tables), 'image')}, {agreed:,} of "
            f"them in the consensus. Wrote masks, outlines, overlays and tables to {out}."
        )
        facts = {"images": len(tables), "instances": total, "in_consensus": agreed}
        return Summary([text], facts | {"out": str(out)})


def _write_image(
    out: Path,
    name: str,
    found: Instances,
    image: Array | None,
    score: str | Calibrator,
    place: Place | None,
    missing: Array | None,
    passes: Array | None,
) -> None:
    """Write one image's overlay, consensus mask and outlines, and any passes."""
    from matplotlib.figure import Figure

    from errorbar import plots

    def path(folder: str, suffix: str) -> Path:
        (out / folder / name).parent.mkdir(parents=True, exist_ok=True)
        return out / folder / (name + suffix)

    # Small images are enlarged so that three outlines stay apart, and huge ones are reduced.
    longest = max(found.shape)
    height, width = np.multiply(found.shape, np.clip(2 * longest, 900, 4000) / longest / _DPI)
    figure = Figure((width, height))
    plots.instance_overlay(found, image, score=score, ax=figure.add_axes((0, 0, 1, 1)))
    _save(figure, path("overlays", ".png"))
    dtype = np.uint16 if found.labels.max() < 2**16 else np.int32
    write_tiff(path("consensus", ".tif"), found.labels[None].astype(dtype), missing, place)
    if passes is not None:
        write_tiff(path("draws", ".tif"), passes, missing, place)
    outlines = found.to_geojson()
    if place is not None and place.transform is None:
        warn(f"{name} has no transform, so its outlines are in pixels. Warp it onto a grid first.")
    elif place is not None:
        drawn = [feature for feature in outlines["features"] if feature["geometry"]]
        moved = place.geometries([feature["geometry"] for feature in drawn])
        for feature, geometry in zip(drawn, moved, strict=True):
            feature["geometry"] = geometry
    with replacing(path("outlines", ".geojson"), _OUTLINES) as temporary:
        temporary.write_text(json.dumps(outlines, separators=(",", ":")))


def _tables_of(
    name: str,
    found: Instances,
    matched: Match | None,
    calibrator: Calibrator | None,
    place: Place | None,
) -> dict[str, pd.DataFrame]:
    """Return one image's rows of each table."""
    instances, counts = found.to_frame(), found.counts
    spread = {"mean": counts.mean(), "std": counts.std(), "min": counts.min(), "max": counts.max()}
    tables = {
        "instances": instances,
        "counts": pd.DataFrame([{"consensus": found.in_consensus.sum()} | spread]),
    }
    if place is not None and place.transform is not None:
        rows, columns = found.centroid.T
        instances["map_area"] = found.area * place.area_at(rows, columns)
        instances["area_unit"] = place.area_unit
    if calibrator:
        instances["probability"] = calibrator(found)
    if matched is not None:
        for column in ("correct", "true_id", "iou"):
            instances[column] = getattr(matched, column)
        tables["counts"]["true"] = matched.correct.sum() + len(matched.missed)
        tables["missed"] = pd.DataFrame({"true_id": matched.missed})
    for table in tables.values():
        table.insert(0, "image", name)
    return tables


def _judged(
    out: Path, matches: list[Match], score: str, method: MethodChoice, saved: Calibrator | None
) -> Summary:
    """Score the certainty, calibrate it unless that is done, and draw the reliability diagram."""
    from matplotlib.figure import Figure

    from errorbar import plots

    raw, calibrated, path = evaluate(matches, score=score), None, None
    parts = [f"The {score} certainty, on {count(len(matches), 'image')}:\n{raw}"]
    tested, held_out, note = saved, matches, "With the saved calibrator:"
    if saved is None:
        # Not cross-validation: pooled folds err in opposite directions, which flatters the ECE.
        shuffled = [matches[i] for i in np.random.default_rng(0).permutation(len(matches))]
        try:
            if not any(map(len, shuffled[1::2])):
                raise InputError("Some are needed to test it. Add images.")
            tested, held_out = calibrate(shuffled[::2], score=score, method=method), shuffled[1::2]
        except InputError as error:
            warn(f"No calibrator was saved, as half of the images do not suffice. {error}")
        else:
            note = (
                f"Calibrated on {count(len(matches) - len(held_out), 'image')}, "
                f"and scored on the other {len(held_out):,}:"
            )
            calibrate(matches, score=score, method=method).save(path := out / "calibrator.errorbar")

    figure = Figure((5, 5), layout="constrained")
    ax = plots.instance_reliability(held_out, score=score, ax=figure.subplots())
    ax.spines[["top", "right"]].set_visible(False)
    if tested:
        calibrated = evaluate(held_out, score=tested)
        plots.instance_reliability(held_out, score=tested, ax=ax)
        parts.append(f"{note}\n{calibrated}")
    _save(figure, out / "reliability.png")
    text = "\n\n".join(parts + [f"Saved a calibrator on all the images to {path}."] * bool(path))
    facts = {"raw": raw.to_dict(), "calibrated": calibrated and calibrated.to_dict()}
    return Summary([text], facts | {"calibrator": path_text(path)})
