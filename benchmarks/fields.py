"""Bands and integrals of curves and fields over repeated splits, and the cost of many outputs."""

import time
import tracemalloc

import numpy as np
import pandas as pd
import torch
from common import LEVEL, Journal, data_file, parser, show
from torch import nn

import errorbar as eb


def examples(data: str) -> tuple[np.ndarray, np.ndarray]:
    if data == "darcy":
        arrays = np.load(data_file("darcy_flow/darcy.npz"))
        return tuple(np.ascontiguousarray(arrays[k], np.float32) for k in ("x_train", "y_train"))
    table = pd.read_csv(data_file("r_tables/meats.csv"))
    return table[["water", "fat", "protein"]].to_numpy(), table.filter(like="x_").to_numpy()


def split_rows(size: int, split: int) -> list[np.ndarray]:
    return np.split(np.random.default_rng(split).permutation(size), [size * 3 // 5])


def held(ends: tuple[np.ndarray, np.ndarray], y: np.ndarray) -> np.ndarray:
    return ((ends[0] <= y) & (y <= ends[1])).reshape(len(y), -1)


def plates(split: int) -> tuple[np.ndarray, np.ndarray]:
    """The tutorial's simulation, with new designs for each split."""
    u, v = np.meshgrid(*[np.linspace(0, 1, 32)] * 2)
    x = np.random.default_rng([split, 1]).uniform(size=(500, 4))
    power, left, top, spread = x.T[..., None, None]
    squares = (u - 0.3 - 0.4 * left) ** 2 + (v - 0.3 - 0.4 * top) ** 2
    return x, (50 + 50 * power) * np.exp(-squares / (0.03 + 0.1 * spread)) * u * (1 - u) * v * (
        1 - v
    )


def ellipses(split: int) -> tuple[np.ndarray, np.ndarray]:
    """The pressure of potential flow, at the places and normals of 40 to 80 nodes of a body."""
    rng = np.random.default_rng([split, 3])
    x, y = np.empty(1000, object), np.zeros((1000, 80))
    for row, size in enumerate(rng.choice([40, 60, 80], len(x))):
        width, attack = rng.uniform(0.2, 0.8), rng.uniform(-0.4, 0.4)
        angle = 2 * np.pi * (np.arange(size) + rng.random(size)) / size
        place = np.cos(angle) + 1j * width * np.sin(angle)
        normal = width * np.cos(angle) + 1j * np.sin(angle)
        turned = np.column_stack([place, normal / abs(normal)]) * np.exp(-1j * attack)
        x[row] = turned.view(float)
        y[row, :size] = 1 - ((1 + width) * np.sin(angle - attack) / abs(normal)) ** 2
    return x, y


class MeshNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.each = nn.Sequential(nn.Linear(4, 32), nn.SiLU(), nn.Linear(32, 32), nn.SiLU())
        self.last = nn.Sequential(nn.Linear(64, 32), nn.SiLU(), nn.Linear(32, 2))

    def forward(self, nodes: torch.Tensor) -> torch.Tensor:
        own = self.each(nodes)
        return self.last(torch.cat([own, own.mean(1, keepdim=True).expand_as(own)], -1))


def coverage(data: str, split: int) -> dict:
    """Three fifths train. Half of the rest calibrates the other half, and the other way round."""
    simulation = {"plates": plates, "ellipses": ellipses}.get(data)
    x, y = simulation(split) if simulation else examples(data)
    own, new = split_rows(len(x), split)
    if data == "ellipses":
        values = [y[row, : len(x[row])] for row in own]
        p = eb.fit([*x[own]], values, net=MeshNet).predict([*x[new]])
    else:
        p = eb.fit(x[own], y[own]).predict(x[new])
    y, odd, free = y[new], np.arange(len(new)) % 2 == 1, (p.std > 0).reshape(len(new), -1)
    conformal = [held(eb.calibrate(p[~r], y[~r])(p[r]).band(LEVEL), y[r]) for r in (odd, ~odd)]

    def integrals(fields: np.ndarray) -> np.ndarray:
        """Over all sites, and over the first third."""
        flat = fields.reshape(len(fields), -1)
        return np.column_stack([flat.sum(1), flat[:, : flat.shape[1] // 3].sum(1)])

    whole, part = held(eb.propagate(p, integrals, samples=400).interval(LEVEL), integrals(y)).T
    inside = held(p.interval(LEVEL), y)
    return {
        "sites in intervals": float(inside[free].mean()),
        "fields in intervals": float(inside.all(1).mean()),
        "fields in bands": float(held(p.band(LEVEL), y).all(1).mean()),
        "in conformal bands": float(np.vstack(conformal).all(1).mean()),
        "integrals": float(whole.mean()),
        "of a third": float(part.mean()),
    }


def cost(outputs: int) -> dict:
    """300 designs of five parameters, each of which gives a moving bump on a wave."""
    x, place = np.random.default_rng(0).uniform(size=(300, 5)), np.linspace(0, 1, outputs)
    a, b, c, d, e = x.T[..., None]
    y = (1 + a) * np.exp(-((place - 0.3 - 0.4 * b) ** 2) / (0.01 + 0.03 * c)) + d * np.sin(
        9 * e * place
    )
    tracemalloc.start()
    start = time.process_time()
    eb.fit(x, y)
    seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"seconds": seconds, "peak over the data": peak / y.nbytes}


def main() -> None:
    journal = Journal(parser(__doc__).parse_args().journal)
    for outputs in (10_000, 100_000):
        journal.run(cost, outputs=outputs)
    for data, splits in (("meats", 20), ("darcy", 6), ("plates", 6), ("ellipses", 6)):
        for split in range(splits):
            journal.run(coverage, data=data, split=split)
    frame = journal.frame()
    show(frame.groupby("outputs").mean(numeric_only=True).dropna(axis=1))
    by_data = frame.drop(columns="split").groupby("data")
    show(by_data.mean().dropna(axis=1))
    show(by_data.sem().dropna(axis=1))


if __name__ == "__main__":
    main()
