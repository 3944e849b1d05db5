"""What `errorbar instances` writes."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from errorbar import plots
from errorbar._arrays import Array
from errorbar._container import saved_file
from errorbar._errors import InputError, count, warn
from errorbar._files import IMAGE, marked, replacing
from errorbar.cli.common import Result, save_figure
from errorbar.data.image_files import write_tiff
from errorbar.instances import Calibrator, Instances, Match, calibrate, evaluate
from errorbar.instances.outlines import is_hole

_DPI = 150
_save = partial(save_figure, dpi=_DPI, bbox_inches="tight")
_OUTLINES = marked(
    "a file of outlines",
    r'\A{"type":"FeatureCollection","features":\[(]}|{"type":"Feature","properties":{"id":1,"outl)',
)
WRITTEN = {
    "instances.csv": marked("a table of instances", r"\Aimage,id,in_consensus,"),
    "counts.csv": marked("a table of counts", r"\Aimage,consensus,mean,std,min,max(,true)?\s"),
    "missed.csv": marked("a table of missed objects", r"\Aimage,true_id\s"),
    "calibrator.errorbar": saved_file("instance_calibrator"),
    "outlines/**/*.geojson": _OUTLINES,
} | dict.fromkeys(["reliability.png", "overlays/**/*.png", "consensus/**/*.tif"], IMAGE)


def write_image(
    out: Path, name: str, found: Instances, image: Array | None, score: str | Calibrator
) -> None:
    """Write one image's overlay, consensus mask and outlines."""

    def path(folder: str, suffix: str) -> Path:
        (out / folder / name).parent.mkdir(parents=True, exist_ok=True)
        return out / folder / (name + suffix)

    # Small images are enlarged so that three outlines stay apart, and huge ones are reduced.
    longest = max(found.shape)
    height, width = np.multiply(found.shape, np.clip(2 * longest, 900, 4000) / longest / _DPI)
    figure = Figure((width, height))
    plots.instance_overlay(found, image, score=score, ax=figure.add_axes((0, 0, 1, 1)))
    _save(figure, path("overlays", ".png"))
    narrow = found.labels.max() < 2**16
    write_tiff(path("consensus", ".tif"), found.labels.astype(np.uint16 if narrow else np.int32))
    with replacing(path("outlines", ".geojson"), _OUTLINES) as temporary:
        temporary.write_text(json.dumps(_geojson(found), separators=(",", ":")))


def _geojson(found: Instances) -> dict[str, Any]:
    features = []
    for index, agreed in enumerate(found.in_consensus.tolist()):
        for which in ("inner", "median", "outer"):
            polygons: list[list[Any]] = []
            for ring in found.outline(index, which):
                if not is_hole(ring):
                    polygons.append([])
                polygons[-1].append((ring[:, ::-1] + 0.5).astype(int).tolist())
            geometry = {"type": "MultiPolygon", "coordinates": polygons} if polygons else None
            properties = {"id": index + 1, "outline": which, "in_consensus": agreed}
            features.append({"type": "Feature", "properties": properties, "geometry": geometry})
    return {"type": "FeatureCollection", "features": features}


def tables_of(
    name: str, found: Instances, matched: Match | None, calibrator: Calibrator | None
) -> dict[str, pd.DataFrame]:
    """Return one image's rows of each table."""
    instances, counts = found.to_frame(), found.counts
    spread = {"mean": counts.mean(), "std": counts.std(), "min": counts.min(), "max": counts.max()}
    tables = {
        "instances": instances,
        "counts": pd.DataFrame([{"consensus": found.in_consensus.sum()} | spread]),
    }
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


def write_tables(out: Path, images: list[dict[str, pd.DataFrame]]) -> None:
    for name in images[0]:
        kind = WRITTEN[f"{name}.csv"]
        with replacing(out / f"{name}.csv", kind) as temporary, temporary.open("wb") as file:
            for number, tables in enumerate(images):
                tables[name].round(6).to_csv(file, header=not number, index=False)


def judge(
    out: Path, matches: list[Match], score: str, method: str, saved: Calibrator | None
) -> Result:
    """Score the certainty, calibrate it unless that is done, and draw the reliability diagram."""
    raw = evaluate(matches, score=score)
    lines = [f"The {score} certainty, on {count(len(matches), 'image')}:", str(raw)]
    data: dict[str, Any] = {"raw": raw.to_dict(), "calibrated": None, "calibrator": None}
    tested, held_out, note = saved, matches, "With the saved calibrator:"
    if saved is None:
        # Not cross-validation: pooled folds err in opposite directions, which flatters the ECE.
        shuffled = [matches[i] for i in np.random.default_rng(0).permutation(len(matches))]
        try:
            tested, held_out = _split(shuffled, score, method)
        except InputError as error:
            warn(f"No calibrator was saved, as half of the images do not suffice. {error}")
        else:
            note = (
                f"Calibrated on {count(len(matches) - len(held_out), 'image')}, "
                f"and scored on the other {len(held_out):,}:"
            )
            data["calibrator"] = str(out / "calibrator.errorbar")
            calibrate(matches, score=score, method=method).save(data["calibrator"])

    figure = Figure((5, 5), layout="constrained")
    ax = plots.instance_reliability(held_out, score=score, ax=figure.subplots())
    ax.spines[["top", "right"]].set_visible(False)
    if tested:
        calibrated = evaluate(held_out, score=tested)
        plots.instance_reliability(held_out, score=tested, ax=ax)
        lines += ["", note, str(calibrated)]
        data["calibrated"] = calibrated.to_dict()
    _save(figure, out / "reliability.png")
    if data["calibrator"]:
        lines += ["", f"Saved a calibrator on all the images to {data['calibrator']}."]
    return Result("\n".join(lines), data)


def _split(matches: list[Match], score: str, method: str) -> tuple[Calibrator, list[Match]]:
    if not any(map(len, matches[1::2])):
        raise InputError("Some are needed to test it. Add images.")
    return calibrate(matches[::2], score=score, method=method), matches[1::2]
