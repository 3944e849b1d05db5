"""The data and the network of the studies in this folder."""

import numpy as np
import pandas as pd
from common import data_file
from sklearn.model_selection import KFold
from torch import nn

import errorbar as eb
from errorbar.data.examples import gather, open_examples


def uci(name: str) -> dict:
    """A regression set with its 20 standard splits. The target is the last column."""
    table = pd.read_csv(data_file(f"uci/{name}.csv")).to_numpy(dtype=float)
    lines = data_file(f"uci/{name}.test_rows.txt").read_text().splitlines()
    splits = [np.array(line.split(), dtype=int) for line in lines]
    return {"x": table[:, :-1], "y": table[:, -1], "task": "regression", "splits": splits}


def messy(file: str, target: str, task: str = "regression", missing: tuple = ()) -> dict:
    """A table as errorbar reads it, in five plain folds."""
    path, columns = data_file(f"tabular/{file}"), eb.Columns(missing=missing)
    examples = gather(open_examples(path, target, columns), task=task, group=None, time=None)
    x = examples.x.reset_index(drop=True)
    x = x.astype(dict.fromkeys(x.columns[x.dtypes == "O"], "category"))
    splits = [test for _, test in KFold(5, shuffle=True, random_state=0).split(x)]
    return {"x": x, "y": examples.y, "task": task, "splits": splits}


def fashion() -> dict:
    file = np.load(data_file("fashion_mnist/fashion_mnist.npz"))
    x, x_test = (file[name][:, None] / np.float32(255) for name in ("x_train", "x_test"))
    test = x_test, file["y_test"]
    return {"x": x, "y": file["y_train"], "task": "classification", "test": test}


def convolutional() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 4, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(16, 16, 4, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, 10)),
    )
