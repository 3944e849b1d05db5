"""Segment the hippocampus in MRI scans by cross-validation, and measure it in millilitres."""

import time
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from common import data_file, parser, show
from scipy import ndimage, stats
from sklearn.metrics import roc_auc_score

import errorbar as eb

PARTS = {"1": [1], "2": [2], "foreground": [1, 2]}
LEVEL, NEAR = 0.9, 3  # Voxels.


def scores_of(model: eb.Model, scan: Path, mask: Path) -> list[dict]:
    """Score one scan against its mask as nibabel reads it."""
    file, p, volumes = nibabel.load(mask), model.predict(scan), model.measure(scan)
    truth, label, rows = file.get_fdata(), p.label[0], []
    for name, classes in PARTS.items():
        true, found = np.isin(truth, classes), np.isin(label, classes)
        size = true.sum() * np.prod(file.header.get_zooms()) / 1000
        levels = [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2]
        lower, median, upper = volumes[:, f"volume_{name}"].quantile(levels).ravel()
        row = {"part": name, "dice": 2 * (true & found).sum() / (true.sum() + found.sum())}
        row |= {"ml": size, "error": abs(median - size), "width": upper - lower}
        rows.append(row | {"held": lower <= size <= upper})
    near = ndimage.distance_transform_edt((truth == 0) & (label == 0)) <= NEAR
    wrong, entropy = label != truth, p.entropy[0]
    rows[-1]["auroc near"] = roc_auc_score(wrong[near], entropy[near])
    rows[-1]["auroc"] = roc_auc_score(wrong.ravel(), entropy.ravel())
    return rows


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--folds", type=int, default=3)
    options.add_argument("--models", type=Path, help="A folder in which to keep and reuse them.")
    options = options.parse_args()
    scans = np.array(sorted(data_file("hippocampus_mri/images").glob("*.nii.gz")))
    masks = np.array([data_file(f"hippocampus_mri/labels/{scan.name}") for scan in scans])
    folds, rows = np.random.default_rng(0).permutation(len(scans)) % options.folds, []
    for fold in range(options.folds):
        test, saved = folds == fold, options.models and options.models / f"{fold}.errorbar"
        if saved and saved.exists():
            model = eb.load(saved)
        else:
            start = time.process_time()
            model = eb.fit([*scans[~test]], [*masks[~test]], task="segmentation")
            print(f"Fitted in {(time.process_time() - start) / 60:.1f} CPU minutes.", flush=True)
            if saved:
                model.save(saved)
        for scan, mask in zip(scans[test], masks[test], strict=True):
            rows += scores_of(model, scan, mask)

    parts = pd.DataFrame(rows).groupby("part")
    table = parts.mean().assign(dice_error=parts["dice"].sem(), worst=parts["dice"].min())
    ends = [stats.binomtest(int(k), len(scans)).proportion_ci() for k in parts["held"].sum()]
    table[["held from", "held to"]] = ends
    show(table, ["nibabel"])
