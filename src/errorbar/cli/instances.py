"""`errorbar instances`."""

from pathlib import Path
from typing import Literal

from errorbar._errors import InputError, count
from errorbar._files import require_replaceable, require_writable
from errorbar._progress import progress_bar
from errorbar.cli.common import Json, Result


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
    from errorbar.cli import instance_outputs as outputs
    from errorbar.cli.instance_inputs import Reader, find_cases, own_draws
    from errorbar.instances import Calibrator, match
    from errorbar.instances.shapes import check_iou

    saved = Calibrator.load(calibrator) if calibrator else None
    chosen, threshold = (saved.score, saved.iou) if saved else ("hybrid", 0.5)
    if saved and (score not in (None, chosen) or truth_iou not in (None, threshold)):
        raise InputError(
            f"{calibrator} is for --score {chosen} and --truth-iou {threshold:g}. "
            "Leave those flags out, or calibrate again."
        )
    chosen = score or chosen
    threshold = check_iou(threshold if truth_iou is None else truth_iou, "truth_iou")
    out, passes = out.expanduser(), [folder.expanduser() for folder in passes]
    draws = own_draws(passes)
    passes = [draws] if draws else passes
    reader = Reader(
        iou=check_iou(iou),
        binary=binary or draws is not None,
        of_classes=draws is not None,
        grid=grid,
        prob_thresh=prob_thresh,
        nms_thresh=nms_thresh,
    )
    images, truth = images and images.expanduser(), truth and truth.expanduser()
    _check_folders(out, [*passes, *filter(None, (images, truth))])
    cases = find_cases(passes, images, truth)
    require_replaceable(out, outputs.WRITTEN)
    out.mkdir(parents=True, exist_ok=True)
    require_writable(out / "instances.csv", outputs.WRITTEN["instances.csv"])

    tables, matches, total, agreed = [], [], 0, 0
    with progress_bar("Images", len(cases)) as advance:
        for done, case in enumerate(cases, 1):
            try:
                found, image, mask = reader.read(case)
                matched = None if mask is None else match(found, mask, iou=threshold)
                outputs.write_image(out, case.name, found, image, saved or chosen)
            except InputError as error:
                raise InputError(f"Image {case.name!r}: {error}") from error
            tables.append(outputs.tables_of(case.name, found, matched, saved))
            matches += [] if matched is None else [matched]
            total, agreed = total + len(found), agreed + int(found.in_consensus.sum())
            advance(done)
    outputs.write_tables(out, tables)

    lines = [
        f"Found {count(total, 'instance')} in {count(len(cases), 'image')}, {agreed:,} of them in "
        f"the consensus. Wrote masks, outlines, overlays and tables to {out}."
    ]
    data = {"images": len(cases), "instances": total, "in_consensus": agreed, "out": str(out)}
    if matches:
        judged = outputs.judge(out, matches, chosen, method, saved)
        lines, data = [*lines, "", judged.text], data | judged.data
    Result("\n".join(lines), data).show(as_json=as_json)


def _check_folders(out: Path, inputs: list[Path]) -> None:
    written = [(out / name).resolve() for name in ("consensus", "outlines", "overlays")]
    places = [folder.resolve() for folder in inputs]
    for folder, place in zip(inputs, places, strict=True):
        if not place.is_dir():
            raise InputError(f"{folder} is not a folder. Give the folder that holds the files.")
        if places.count(place) > 1:
            raise InputError(f"{folder} is given twice. Give each folder once.")
        if any(new.is_relative_to(place) or place.is_relative_to(new) for new in written):
            raise InputError(f"--out would write into the input {folder}. Choose another folder.")
    if out.exists() and not out.is_dir():
        raise InputError(f"--out needs a folder, but {out} is a file. Choose another path.")
