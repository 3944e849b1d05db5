"""A table with every kind of prediction."""

import numpy as np
import pandas as pd
from scipy import special


def forecasts(rows, seed):
    rng = np.random.default_rng(seed)
    mu, sigma, odds = rng.normal(size=rows), rng.uniform(0.5, 1, rows), rng.normal(size=rows)
    table = pd.DataFrame(
        {"y": rng.normal(mu, 2 * sigma), "mu": mu, "sigma": sigma, "odds": 3 * odds}
    )
    table = table.assign(
        q05=mu - 1.6 * sigma, q50=mu, q975=mu + 2 * sigma, site=rng.choice([*"ab"], rows)
    )
    table = table.assign(**{f"y.{i}": rng.normal(mu, sigma) for i in range(5)})
    table["pet"] = np.where(rng.random(rows) < special.expit(odds), "cow", "cat")
    return table.assign(
        p_cat=special.expit(-3 * odds), p_cow=special.expit(3 * odds), is_cow=table.pet == "cow"
    )
