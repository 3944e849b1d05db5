"""`errorbar instances`."""

from pathlib import Path
from typing import Literal

import errorbar as eb
from errorbar.cli.common import Json, show


def instances(
    passes: list[Path],
    /,
    *,
    out: Path,
    images: Path | None = None,
    truth: Path | None = None,
    calibrator: Path | None = None,
    score: Literal["hybrid", "spatial", "fractional"] | None = None,
    method: Literal["isotonic", "platt", "histogram"] = "isotonic",
    iou: float = 0.5,
    truth_iou: float | None = None,
    binary: bool = False,
    grid: int | None = None,
    prob_thresh: float = 0.5,
    nms_thresh: float = 0.4,
    as_json: Json = False,
) -> None:
    """Say how certain each segmented object is, from several segmentations by any model.

    Args:
        passes: A folder of label images for each pass, with the same file names. Or one folder
            with a TIFF stack or .npz file for each image; it may hold StarDist's prob and dist.
            Or the folder that `errorbar predict --draws` wrote.
        out: The folder for the consensus masks, outlines, overlays and tables.
        images: A folder of the original images, on which the overlays are drawn.
        truth: A folder of true label images. Scores the certainty, and saves a calibrator.
        calibrator: A saved calibrator, which gives each instance its probability of being right.
        score: The certainty to draw, score and calibrate. By default, hybrid.
        method: How to calibrate.
        iou: The overlap at which objects of different passes are the same.
        truth_iou: The overlap with a true object that counts as right. By default, 0.5.
        binary: Split each mask that has only one value besides 0 into its connected parts.
        grid: For StarDist's arrays: the model's grid, such as 2.
        prob_thresh: For StarDist's arrays: the probability that an object must exceed.
        nms_thresh: For StarDist's arrays: the overlap above which two polygons are one object.
    """
    found = eb.files.write_instances(
        passes,
        out,
        images=images,
        truth=truth,
        calibrator=eb.instances.Calibrator.load(calibrator) if calibrator else None,
        score=score,
        method=method,
        iou=iou,
        truth_iou=truth_iou,
        binary=binary,
        grid=grid,
        prob_thresh=prob_thresh,
        nms_thresh=nms_thresh,
    )
    show(found, as_json=as_json)
