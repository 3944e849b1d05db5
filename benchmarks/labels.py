"""select_to_label beside margin sampling, and suspect_labels beside cleanlab.

Each model is a last layer on a frozen backbone, whose features are computed once. Labelling starts
from 100 random examples, and goes on 100 at a time. The score is the number of labels,
interpolated, at which the mean test accuracy reaches that of 1,000 random ones.
"""

import time
import warnings
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
import timm
import torch
from cleanlab.rank import get_label_quality_scores
from common import Journal, data_file, parser, show
from sklearn.metrics import average_precision_score
from transformers import pipeline

import errorbar as eb
from errorbar.data.targets import ClassTarget

SETS = {
    "fashion": "fashion_mnist/fashion_mnist.npz",
    "cifar10": "cifar10/cifar10_7k.npz",
    "sst2": "",
}
POOL, TEST, STEP, MOST = 5000, 1800, 100, 1000
MODEL = {"net": torch.nn.Linear, "task": "classification"}


@torch.no_grad()
def embedded(name):
    if name == "sst2":
        parts = [data_file(f"sst2/{part}.tsv") for part in ("train", "test")]
        train, test = (pd.read_csv(path, sep="\t", header=None, quoting=3) for path in parts)
        rows = pd.concat([train.sample(POOL, random_state=0), test[:TEST]])
        model = pipeline("feature-extraction", "sentence-transformers/all-MiniLM-L6-v2")
        return np.array([np.mean(one[0], 0) for one in model([*rows[0]])]), rows[1].to_numpy()
    file = np.load(data_file(SETS[name]))
    x, y = (np.concatenate([file[f"{k}_train"][:POOL], file[f"{k}_test"][:TEST]]) for k in "xy")
    net, features = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval(), []
    for part in torch.tensor(x).reshape(*x.shape[:3], -1).permute(0, 3, 1, 2).split(100):
        images = torch.nn.functional.interpolate(part / 255, 96, mode="bilinear")
        features.append(net((images.expand(-1, 3, -1, -1) - 0.45) / 0.226))
    return torch.cat(features).numpy(), y


@cache
def examples(name, folder):
    path = folder and folder / f"{name}_features.npz"
    if path and path.exists():
        return tuple(np.load(path).values())
    found = embedded(name)
    if path:
        np.savez(path, *found)
    return found


def labelling(x, y, side, seed, method):
    order = np.random.default_rng(seed).permutation(POOL)
    known, accuracies, seconds = order[: MOST if side == "random" else STEP], [], 0
    while True:
        model = eb.fit(x[known], y[known], method=method, seed=seed, **MODEL)
        accuracies.append(float(np.mean(model.predict(x[POOL:]).label == y[POOL:])))
        if len(known) >= MOST:
            return {"accuracies": accuracies, "seconds": seconds}
        left, start = np.setdiff1d(order, known), time.process_time()
        if side == "errorbar":
            chosen = eb.select_to_label(model, x[left], n=STEP).position
        else:
            chosen = np.diff(np.sort(model.predict(x[left]).probs)[:, -2:])[:, 0].argsort()[:STEP]
        known, seconds = np.append(known, left[chosen]), seconds + time.process_time() - start


def flipped(x, y, seed):
    """cleanlab ranks by the very out-of-fold probabilities that suspect_labels finds."""
    rng, classes, decode, seen = np.random.default_rng(seed), y.max() + 1, ClassTarget.decode, []
    wrong = rng.random(POOL) < 0.1
    given = np.where(wrong, (y[:POOL] + rng.integers(1, classes, POOL)) % classes, y[:POOL])
    with patch.object(ClassTarget, "decode", lambda *a: seen.append(decode(*a)) or seen[-1]):
        scores = {
            "errorbar": eb.suspect_labels(x[:POOL], given, seed=seed, **MODEL).surprise.sort_index()
        }
    for method in ("self_confidence", "normalized_margin"):
        scores[method] = -get_label_quality_scores(given, seen[-1].probs, method=method)
    return {name: average_precision_score(wrong, score) for name, score in scores.items()}


def labels_needed(runs):
    curves = {side: np.mean([*rows.accuracies], 0) for side, rows in runs.groupby("side")}
    wanted, sizes = curves.pop("random")[0], np.arange(STEP, MOST + 1, STEP)
    found = {"accuracy of random": wanted}
    for side, curve in curves.items():
        found[side] = np.interp(wanted, np.maximum.accumulate(curve), sizes, right=np.inf)
        found[f"{side} at {MOST}"] = curve[-1]
    return pd.Series(found)


def main():
    options = parser(__doc__)
    options.add_argument("--seeds", type=int, default=20)
    options.add_argument("--method", help="That of the models which choose labels.")
    options.add_argument("--flips", type=int, default=20, help="Seeds with flipped labels.")
    given = options.parse_args()
    journal, folder = Journal(given.journal), given.journal and given.journal.parent
    warnings.simplefilter("ignore")

    def measure(name, side, seed):
        x, y = examples(name, folder)
        return flipped(x, y, seed) if side == "flips" else labelling(x, y, side, seed, given.method)

    for seed in range(given.seeds):
        for name in SETS:
            for side in ("random", "margin", "errorbar", *["flips"] * (seed < given.flips)):
                journal.run(measure, name=name, side=side, seed=seed)
    rows = journal.frame()
    flips = rows[rows.side == "flips"].dropna(axis=1).drop(columns=["side", "seed"])
    show(rows[rows.side != "flips"].groupby("name").apply(labels_needed))
    show(flips.groupby("name").mean(), ["cleanlab"])


if __name__ == "__main__":
    main()
