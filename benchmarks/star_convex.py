"""Find the nuclei of the 2018 Data Science Bowl, and cluster the draws by rays and by pixels."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import data_file, parser, show
from PIL import Image

import errorbar as eb

SCORES = ("precision", "recall", "ece", "auroc")


def files(split: str) -> tuple[list[Path], list[Path]]:
    index = pd.read_csv(data_file("dsb2018_nuclei/index.csv"), dtype=str)
    names = index["id"][index["split"] == split]
    images, masks = (
        [data_file(f"dsb2018_nuclei/{kind}/{name}.png") for name in names]
        for kind in ("images", "masks")
    )
    return images, masks


def row_of(scores: eb.Scores) -> dict[str, str]:
    return {name: "{:.3f} ({:.3f} to {:.3f})".format(*scores[name]) for name in SCORES}


def matches_of(model: eb.Model, split: str) -> dict[str, list]:
    images, masks = files(split)
    truth = [np.asarray(Image.open(mask)) for mask in masks]
    found = {
        "radial": model.predict_batches(images),
        "pixels": map(eb.instances.cluster, model.draws(images)),
    }
    return {name: list(map(eb.instances.match, each, truth)) for name, each in found.items()}


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--model", type=Path, help="A file in which to keep and reuse the model.")
    saved = options.parse_args().model
    if saved and saved.exists():
        model = eb.load(saved)
    else:
        images = eb.Images(normalise="each", augment=["flip", "rotate"])
        model = eb.fit(*files("train"), task="instances", images=images)
        print(f"Fitted in {time.process_time() / 60:.1f} CPU minutes.")
        if saved:
            model.save(saved)

    rows = {("radial", "by fit"): row_of(model.evaluate(*files("test")))}
    known, new = matches_of(model, "val"), matches_of(model, "test")
    for name, matches in new.items():
        for how, score in {"no": "hybrid", "on val": eb.instances.calibrate(known[name])}.items():
            rows[name, how] = row_of(eb.instances.evaluate(matches, score=score))
    show(pd.DataFrame(rows).T.rename_axis(["clustering", "calibrated"]))
