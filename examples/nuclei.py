"""Segment nuclei, say how certain each one is, and see what images of another kind do to that.

python examples/nuclei.py dsb2018_nuclei --out nuclei.png

The folder holds images/, masks/ that number the nuclei, and index.csv with the columns id and
split. The splits are train, val for calibration, test, and shift.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from PIL import Image

import errorbar as eb

SPLITS = ("val", "test", "shift")


def opened(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path))


def report_pixels(p: dict[str, list], masks: dict[str, list]) -> None:
    rows = {}
    for split in SPLITS[1:]:
        scores = eb.evaluate(p[split], masks[split])
        rows[split] = {name: scores[name].value for name in ("dice", "error_auroc", "ece")}
        for name in ("entropy", "mutual_information"):
            rows[split][name] = np.mean([getattr(one, name).mean() for one in p[split]])
        rows[split]["flagged"] = np.mean([bool(one.flags[0]) for one in p[split]])
    print(pd.DataFrame(rows).T.to_string(float_format="{:.4f}".format), end="\n\n")


def report_masks(p: list, masks: list, known: int, repeats: int) -> None:
    """Deal the images anew into `known` ones for calibration, and the rest."""
    rng = np.random.default_rng(0)
    orders = [rng.permutation(len(p)) for _ in range(repeats)]
    for adaptive in (False, True):
        method, risks = eb.calibrators.Masks(adaptive=adaptive), []
        for order in orders:
            pairs = [(p[index], masks[index]) for index in order]
            calibrator = eb.calibrate(*map(list, zip(*pairs[:known], strict=True)), method=method)
            risks.append([1 - calibrator(one).mask(0.9)[y].mean() for one, y in pairs[known:]])
        error = np.mean(risks, axis=1).std() / repeats**0.5
        print(
            f"90% masks, {adaptive=}: they miss {np.mean(risks):.1%} ± {error:.1%} of an image's "
            f"nuclei, with a standard deviation of {np.std(risks):.1%} between images"
        )


def report_areas(model: eb.Model, images: list[Path], masks: list) -> None:
    areas = np.array([mask.sum() for mask in masks])
    found = {
        "calibrated": model.measure(images)[:, 1],
        "of the draws": model.measure(images, np.sum),
    }
    for name, p in found.items():
        lower, upper = p.interval(0.9)
        held, width = (lower <= areas) & (areas <= upper), (upper - lower) / areas
        print(
            f"90% intervals of the area, {name}: they hold {held.sum()} of {len(areas)}, and their "
            f"median width is {np.median(width):.1%} of the area"
        )


def report_instances(matches: dict[str, list], calibrator: eb.instances.Calibrator) -> None:
    rows, names = {}, ("ece", "consensus_ece", "auroc", "precision", "recall")
    for split in SPLITS[1:]:
        for name, score in (("hybrid", "hybrid"), ("calibrated", calibrator)):
            scores = eb.instances.evaluate(matches[split], score=score)
            rows[split, name] = {key: scores[key].value for key in names if key in scores}
            rows[split, name]["ece up to"] = scores["ece"].high
    print(f"\n{pd.DataFrame(rows).T.to_string(float_format='{:.3f}'.format)}")


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("data", type=Path)
    options.add_argument("--model", type=Path, default=Path("nuclei.errorbar"), help="Is reused.")
    options.add_argument("--passes", type=int, default=20)
    options.add_argument("--epochs", type=int)
    options.add_argument("--repeats", type=int, default=20)
    options.add_argument("--out", default="nuclei.png")
    given = options.parse_args()
    ids = pd.read_csv(given.data / "index.csv", dtype=str).groupby("split")["id"].agg(list)
    images, masks = (
        {split: [given.data / kind / f"{name}.png" for name in ids[split]] for split in ids.index}
        for kind in ("images", "masks")
    )

    if not given.model.exists():
        eb.fit(
            images["train"],
            masks["train"],
            task="segmentation",
            method=eb.methods.MCDropout(samples=given.passes),
            net=eb.nets.UNet(dropout=0.2),
            images=eb.Images(normalise="each", augment=["flip", "rotate"], instances=True),
            training=eb.Training(epochs=given.epochs),
        ).save(given.model)
    model = eb.load(given.model)

    truth = {split: list(map(opened, masks[split])) for split in SPLITS}
    inside = {split: [mask[None] > 0 for mask in truth[split]] for split in SPLITS}
    p = {split: list(model.predict_batches(images[split])) for split in SPLITS}
    report_pixels(p, inside)
    report_masks(p["val"] + p["test"], inside["val"] + inside["test"], len(p["val"]), given.repeats)
    report_areas(model, images["val"] + images["test"], inside["val"] + inside["test"])

    found = {s: [eb.instances.cluster(d > 0) for d in model.draws(images[s])] for s in SPLITS}
    matches = {s: list(map(eb.instances.match, found[s], truth[s])) for s in SPLITS}
    calibrator = eb.instances.calibrate(matches["val"])
    report_instances(matches, calibrator)

    figure = plt.figure(figsize=(12, 9), layout="constrained")
    *rows, last = figure.subfigures(3, height_ratios=[3, 3, 4])
    for row, split in zip(rows, SPLITS[1:], strict=True):
        eb.plots.maps(p[split][0], inside[split][0], image=opened(images[split][0]), figure=row)
    left, right = last.subplots(1, 2)
    eb.plots.instance_overlay(found["test"][0], opened(images["test"][0]), ax=left)
    eb.plots.instance_reliability(matches["test"], score=calibrator, ax=right)
    figure.savefig(given.out, dpi=75, bbox_inches="tight")


if __name__ == "__main__":
    main()
