"""Draw the picture in the README: the default model on a curve with uneven noise.

python examples/first_picture.py --out docs/first.png
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import errorbar as eb


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--out", default="first.png")
    options.add_argument("--epochs", type=int)
    given = options.parse_args()

    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 5500)
    y = np.sin(x) + (0.05 + 0.5 * np.exp(-((x - 6.5) ** 2) / 4)) * rng.normal(size=len(x))
    model = eb.fit(x[:500, None], y[:500], training=eb.Training(epochs=given.epochs))
    coverage = model.evaluate(x[500:, None], y[500:])["coverage"].value

    figure, ax = plt.subplots(figsize=(9, 3.2), layout="constrained")
    grid = np.linspace(-2.5, 13.5, 400)
    eb.plots.bands(grid, model.predict(grid[:, None]), ax=ax)
    ax.plot(x[:500], y[:500], ".", color="#222222", markersize=2.5, label="Training data")
    ax.legend(loc="lower left", ncols=4, frameon=False, fontsize=9)
    title = f"eb.fit(x, y): the 90% interval holds {coverage:.0%} of 5,000 new points"
    ax.set_title(title, loc="left", fontsize=11)
    ax.set(xlim=grid[[0, -1]], ylim=(-3.1, 2.5), xticks=[], yticks=[], xlabel="", ylabel="")
    ax.spines[:].set_visible(False)
    figure.savefig(given.out, dpi=120, pil_kwargs={"optimize": True})
    print(title)


if __name__ == "__main__":
    main()
