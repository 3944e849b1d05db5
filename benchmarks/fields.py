"""Bands and integrals of curves and fields over repeated splits, and the cost of many outputs."""

import time
import tracemalloc

import numpy as np
import pandas as pd
from common import LEVEL, Journal, data_file, parser, show

import errorbar as eb


def examples(data: str) -> tuple[np.ndarray, np.ndarray]:
    if data == "darcy":
        arrays = np.load(data_file("darcy_flow/darcy.npz"))
        return arrays["x_train"].astype(np.float32), arrays["y_train"]
    table = pd.read_csv(data_file("r_tables/meats.csv"))
    return table[["water", "fat", "protein"]].to_numpy(), table.filter(like="x_").to_numpy()


def held(ends: tuple[np.ndarray, np.ndarray], y: np.ndarray) -> np.ndarray:
    return ((ends[0] <= y) & (y <= ends[1])).reshape(len(y), -1)


def coverage(data: str, split: int) -> dict:
    """Three fifths train. Half of the rest calibrates the other half, and the other way round."""
    x, y = examples(data)
    own, new = np.split(np.random.default_rng(split).permutation(len(x)), [len(x) * 3 // 5])
    p, y, sites = eb.fit(x[own], y[own]).predict(x[new]), y[new], tuple(range(1, y.ndim))
    means = eb.propagate(p, lambda fields: fields.mean(sites), samples=256)
    odd = np.arange(len(y)) % 2 == 1
    conformal = [held(eb.calibrate(p[~r], y[~r])(p[r]).band(LEVEL), y[r]) for r in (odd, ~odd)]
    return {
        "sites in intervals": float(held(p.interval(LEVEL), y).mean()),
        "fields in intervals": float(held(p.interval(LEVEL), y).all(1).mean()),
        "fields in bands": float(held(p.band(LEVEL), y).all(1).mean()),
        "in conformal bands": float(np.vstack(conformal).all(1).mean()),
        "integrals": float(held(means.interval(LEVEL), y.mean(sites)).mean()),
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
    for data, splits in (("meats", 10), ("darcy", 5)):
        for split in range(splits):
            journal.run(coverage, data=data, split=split)
    frame = journal.frame()
    show(frame.groupby("outputs").mean(numeric_only=True).dropna(axis=1))
    show(frame.groupby("data").mean().dropna(axis=1).drop(columns="split"))


if __name__ == "__main__":
    main()
