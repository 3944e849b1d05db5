"""Draw every method, with its defaults, on one curve that has a gap in its data.

The noise is constant, and so is that of the point head.

python examples/method_gallery.py --out methods.png
"""

import argparse
import warnings

import matplotlib.pyplot as plt
import numpy as np

import errorbar as eb

FAMILIES = [
    "Ensembles",
    "Dropout",
    "After training",
    "Variational",
    "Gaussian processes",
    "Sampling",
]
# The built-in network's periodic features would carry this sine across the gap, and hide it.
NET = eb.nets.MLP(periodic=0, sparsity=0)


def truth(x: np.ndarray) -> np.ndarray:
    return np.sin(2 * x) + 0.3 * x


def main() -> None:
    every = eb.methods.Method.registry.classes
    known = {name: method for name, method in every.items() if "regression" in method.tasks}
    order = sorted(
        known, key=lambda name: [*FAMILIES, known[name].family].index(known[name].family)
    )
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--out", default="methods.png")
    options.add_argument("--methods", nargs="+", choices=order, default=order)
    options.add_argument("--epochs", type=int)
    given = options.parse_args()

    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, 120) * np.resize([-1, 1], 120)
    y, grid = truth(x) + 0.15 * rng.normal(size=120), np.linspace(-4.5, 4.5, 181)
    rows = -(-(len(given.methods) + 1) // 5)
    figure, axes = plt.subplots(rows, 5, figsize=(12, 1.8 * rows), layout="constrained")
    warnings.simplefilter("ignore", eb.ErrorbarWarning)
    for axis, method in zip(axes.flat, given.methods, strict=False):
        net, training = (
            NET if known[method].uses_network else None,
            eb.Training(epochs=given.epochs),
        )
        p = eb.fit(x, y, method=method, net=net, head="point", training=training).predict(grid)
        reach = 1.645 * p.epistemic_std
        axis.fill_between(grid, *p.interval(0.9), color="#b9d5ec", lw=0, label="90% interval")
        axis.fill_between(
            grid, p.mean - reach, p.mean + reach, color="#5b9bd0", lw=0, label="±1.64 epistemic std"
        )
        axis.plot(grid, p.mean, color="#123f66", lw=1, label="mean")
        axis.plot(grid, truth(grid), "--", color="#c2410c", lw=1, label="truth")
        axis.plot(x, y, ".", color="black", ms=1.5, label="data")
        axis.set(title=method, xlim=grid[[0, -1]], ylim=(-4, 4), xticks=[], yticks=[])
    for axis in axes.flat[len(given.methods) :]:
        axis.set_axis_off()
    axes.flat[-1].legend(*axes.flat[0].get_legend_handles_labels(), loc="center", frameon=False)
    figure.savefig(given.out, dpi=90)


if __name__ == "__main__":
    main()
