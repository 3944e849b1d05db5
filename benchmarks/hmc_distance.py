"""Measure how far each Bayesian method's predictive law is from that of a long run of HMC.

The problem is 60 points of a curve with a gap, known noise, and one hidden layer of 20 tanh units.
Methods that take a prior on the weights get the reference's; otherwise they keep their defaults.
"""

import warnings

import numpy as np
import pandas as pd
from common import parser, show
from torch import nn

import errorbar as eb
from errorbar import methods as m

NOISE, PRIOR = 0.15, 1.5
LEVELS = (np.arange(100) + 0.5) / 100
GRID = np.linspace(-3, 3, 121)
WHERE = {"at the data": (np.abs(GRID) >= 0.8) & (np.abs(GRID) <= 2)}
WHERE["away from it"] = ~WHERE["at the data"]

METHODS = {
    "hmc": m.HMC(prior_std=PRIOR),
    "sghmc": m.SGHMC(prior_std=PRIOR),
    "sgld": m.SGLD(prior_std=PRIOR),
    "laplace, all weights": m.Laplace(modules="all", prior_std=PRIOR),
    "laplace": m.Laplace(prior_std=PRIOR),
    "vi": m.VI(prior_std=PRIOR),
    "vi, whole KL": m.VI(prior_std=PRIOR, kl_weight=1),
    "vi_alpha": m.VIAlpha(prior_std=PRIOR),
    "vi_latent": m.VILatent(prior_std=PRIOR),
    "radial": m.Radial(prior_std=PRIOR),
    "dvi": m.DVI(prior_std=PRIOR),
    "vbll": m.VBLL(prior_std=PRIOR),
    **{name: name for name in ("rank1", "swag", "subspace", "mc_dropout", "density_layers")},
    **{name: name for name in ("epinet", "dkl", "due", "sngp", "ensemble", "single")},
}


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(1, 20), nn.Tanh(), nn.Linear(20, 1))


def fit(method: object, seed: int = 0) -> eb.Model:
    rng = np.random.default_rng(0)
    x = rng.uniform(0.8, 2, 60) * np.resize([-1, 1], 60)
    y = np.sin(2 * x) + NOISE * rng.normal(size=60)
    head = eb.heads.Point(noise=NOISE)
    return eb.fit(x, y, net=network, head=head, method=method, seed=seed, calibrate=False)


def distances(p: eb.Prediction, reference: eb.Prediction) -> dict[tuple[str, str], float]:
    """The Wasserstein-1 distance in the reference's standard deviations, and a ratio of doubts."""
    distance = np.abs(p.quantile(LEVELS) - reference.quantile(LEVELS)).mean(0) / reference.std
    measures = {"distance": distance, "epistemic ratio": p.epistemic_std / reference.epistemic_std}
    return {
        (name, where): v[at].mean() for name, v in measures.items() for where, at in WHERE.items()
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--seeds", type=int, default=2)
    seeds = range(options.parse_args().seeds)
    warnings.simplefilter("ignore")
    long = {"prior_std": PRIOR, "chains": 8, "iterations": 200, "leapfrog": 128, "samples": 800}
    rows = {name: [] for name in ["the reference again", *METHODS]}
    for seed in seeds:  # A seed also chooses the rows that are held out, so each has a reference.
        model = fit(m.HMC(warmup=100, **long), seed)
        print("The reference:", model.diagnostics)
        reference = model.predict(GRID)
        for name, found in rows.items():
            p = fit(METHODS.get(name) or m.HMC(warmup=110, **long), seed).predict(GRID)
            found.append(distances(p, reference))
    show(pd.DataFrame({name: pd.DataFrame(found).mean() for name, found in rows.items()}).T)


if __name__ == "__main__":
    main()
