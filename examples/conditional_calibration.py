"""Which methods and calibrators give the right coverage at every input, not just on average?

The noise grows away from x = 0. Each repeat trains on 1,000 fresh points and calibrates on 500.
Run it with --repeats 3 for a quick look; docs/benchmarks/methods.md has the results of 50.
"""

import argparse
from functools import partial

import numpy as np
from matplotlib.figure import Figure

import errorbar as eb

TRAINING_ROWS, CALIBRATION_ROWS = 1000, 500
BASES = {
    "point": {"method": "ensemble", "head": "point"},
    "bootstrap": {"method": "bagging", "head": "point"},
    "mean-variance": {"method": "ensemble", "head": "normal"},
    "dropout": {"method": "mc_dropout", "head": "point"},
}
CALIBRATORS = ("isotonic", "crps_net", "dcp", "emos")


def truth(x):
    return eb.Normal(np.sin(2 * x), 0.1 + 0.15 * np.abs(x))


def draw_x(rng):
    return rng.uniform(-3, 3, TRAINING_ROWS + CALIBRATION_ROWS)


def procedure(x, y, grid, seed, epochs):
    (x, x_cal), (y, y_cal) = np.split(x, [TRAINING_ROWS]), np.split(y, [TRAINING_ROWS])
    found = {"truth": truth(grid)}
    for base, settings in BASES.items():
        training = eb.Training(epochs=epochs, progress=False)
        model = eb.fit(x, y, **settings, training=training, seed=seed, calibrate=False)
        p_cal, p = model.predict(x_cal), model.predict(grid)
        if settings["head"] == "point":
            # In the study, a point ensemble's only uncertainty is the scatter of its members.
            p_cal, p = (eb.Normal(each.mean, each.epistemic_std) for each in (p_cal, p))
        found[f"{base} raw"] = p
        for method in CALIBRATORS:
            found[f"{base} {method}"] = eb.calibrate(p_cal, y_cal, method=method)(p)
    return found


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--repeats", type=int, default=50)
    options.add_argument("--epochs", type=int, default=60)
    options.add_argument("--out", default="picf.png")
    given = options.parse_args()
    grid = np.linspace(-3, 3, 200)
    results = eb.conditional_coverage(
        truth, draw_x, partial(procedure, epochs=given.epochs), grid, repeats=given.repeats
    )

    print(f"{'':24}{'mean':>7}{'least':>7}   error (95% interval)   width")
    for name, result in results.items():
        error = "{:.3f} ({:.3f} to {:.3f})".format(*result.error)
        coverage = f"{result.picf.mean():7.3f}{result.picf.min():7.3f}"
        print(f"{name:24}{coverage}  {error}  {result.width.value:6.3f}")

    figure = Figure(figsize=(10, 7), layout="constrained")
    for base, ax in zip(BASES, figure.subplots(2, 2, sharey=True).flat, strict=True):
        eb.plots.picf({way: results[f"{base} {way}"] for way in ("raw", *CALIBRATORS)}, ax=ax)
        ax.set_title(base.capitalize(), pad=42)
    figure.savefig(given.out, dpi=90)


if __name__ == "__main__":
    main()
