"""Forecast two years of Mauna Loa's CO2, as whole trajectories and as a band for each month.

    python examples/co2_trajectories.py co2.csv --out co2.png

The file has weekly `date` (YYYYMMDD) and `co2` columns (Keeling and Whorf, Scripps; it comes with
statsmodels). A band says where each month may lie, but not how the months move together. That
decides the error bar of anything that spans months, such as their mean.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

import errorbar as eb

PAST, AHEAD, FIRST_TEST_YEAR = 36, 24, 1992


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("data")
    options.add_argument("--out", default="co2.png")
    options.add_argument("--epochs", type=int, default=100)
    given = options.parse_args()

    weeks = pd.read_csv(given.data, parse_dates=["date"], date_format="%Y%m%d", index_col="date")
    months = weeks.co2.resample("MS").mean().interpolate()
    windows = sliding_window_view(months.to_numpy(), PAST + AHEAD)
    now = months.index[PAST - 1 : len(months) - AHEAD]
    # The level rises beyond anything seen, so learn changes. The target is each month's departure
    # from a plain rule: the last year's months again, raised by the recent yearly growth.
    past, future = windows[:, :PAST], windows[:, PAST:]
    growth = (past[:, -12:].mean(1) - past[:, :12].mean(1))[:, None] / 2
    rule = np.tile(past[:, -12:], 2) + growth * np.repeat([1, 2], 12)
    x, y = past[:, 12:] - past[:, :-12] - growth, future - rule
    test = now.year >= FIRST_TEST_YEAR
    train = np.arange(len(x)) <= test.argmax() - AHEAD  # No training target reaches the test years.

    net, training = eb.nets.MLP(hidden=(32,), periodic=0), eb.Training(epochs=given.epochs)
    p = eb.fit(x[train], y[train], time=now[train], net=net, training=training).predict(x[test])

    together = p.sample(2000, seed=0)
    apart = np.random.default_rng(0).permuted(together, axis=0)  # The same band, with no coherence.
    lower, upper = p.interval(0.9)
    print(
        f"The 90% band holds {np.mean((lower <= y[test]) & (y[test] <= upper)):.0%} of the months."
    )
    for name, draws in {"Coherent": together, "Independent": apart}.items():
        low, high = np.quantile(draws.mean(2), [0.05, 0.95], axis=0)
        held = np.mean((low <= y[test].mean(1)) & (y[test].mean(1) <= high))
        print(
            f"{name} draws: the 90% interval of the two-year mean holds {held:.0%} of the truths."
        )

    figure, axes = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
    dates, base, seen = months.index[-AHEAD:], rule[-1], months[-PAST - AHEAD :]
    axes[0].fill_between(dates, base + lower[-1], base + upper[-1], color="#b9d5ec", lw=0)
    axes[0].plot(dates, base[:, None] + together[:8, -1].T, color="#2b6ca3", lw=0.6)
    axes[0].plot(seen.index, seen, color="black", lw=1.2)
    axes[0].set(title="Truth, 90% band and eight draws", ylabel="CO$_2$, ppm")
    axes[0].xaxis.set_major_locator(plt.matplotlib.dates.YearLocator())
    ahead, mean = np.arange(1, AHEAD + 1), p.mean[-1]
    for axis, draws, title in zip(
        axes[1:], (together, apart), ("Coherent", "Independent"), strict=True
    ):
        axis.fill_between(ahead, lower[-1] - mean, upper[-1] - mean, color="#b9d5ec", lw=0)
        axis.plot(ahead, (draws[:8, -1] - mean).T, color="#2b6ca3", lw=0.8)
        axis.plot(ahead, y[-1] - mean, color="black", lw=1.2)
        axis.set(title=f"{title} draws, less the mean", xlabel="Months ahead", ylim=(-3, 3))
    figure.savefig(given.out, dpi=90)


if __name__ == "__main__":
    main()
