"""The plain call on the data that people have, beside release 0.1.0.

No case gives an option, but the method where methods are compared. The release is taken from the
repository's history, and runs in a process of its own.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from common import LEVEL, Journal, data_file, parser, show, uci_split

import errorbar as eb

RELEASE = "58d3597"


def table(name: str, **options: object) -> pd.DataFrame:
    return pd.read_csv(data_file(f"{name}.csv"), **options)


def scores(p: eb.Prediction, y: object) -> dict:
    names = ["coverage", "nll", "crps", "interval_score", "rmse"]
    found = eb.evaluate(p, np.asarray(y), level=LEVEL, scores=names)
    return {name: found[name].value for name in names}


def of_averages(p: eb.Prediction, y: object, blocks: object) -> dict:
    """Return how often the interval of a block's average holds it."""
    block = pd.factorize(np.asarray(blocks))[0]

    def averages(values: np.ndarray) -> np.ndarray:
        return np.bincount(block, values) / np.bincount(block)

    (lower, upper), truth = eb.propagate(p, averages).interval(LEVEL), averages(np.asarray(y))
    return {"coverage of averages": np.mean((lower <= truth) & (truth <= upper))}


def shuffled(rows: pd.DataFrame, split: int, share: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    rows, size = rows.sample(frac=1, random_state=split), round(share * len(rows))
    return rows[:size], rows[size:]


def new_units(data: str, split: int) -> dict:
    """Train on two thirds of the units. For concrete, leave out a range of cement instead."""
    if data == "concrete":
        rows, target = table("uci/concrete"), "strength"
        new, unit = rows.cement.between(250, 400), rows.groupby(list(rows.columns[:7])).ngroup()
    else:
        rows = table("uci/yacht" if data == "yacht" else f"r_tables/{data}")
        target, keys = rows.columns[-1], list(rows.columns[: 5 if data == "yacht" else 1])
        unit = rows.groupby(keys).ngroup()
        new = unit.isin(np.random.default_rng(split).permutation(unit.max() + 1)[::3])
    p, y = eb.fit(rows[~new], target, seed=split).predict(rows[new]), rows[target][new]
    return scores(p, y) | of_averages(p, y, unit[new])


@cache
def series(data: str) -> tuple[pd.DataFrame, str, pd.Series]:
    """Return a table with its marks for missing values read, its target and each row's time."""
    if data == "srft":
        rows = table("ensemble_weather/srft", na_values=[-9999])
        return rows, "observation", rows.date
    if data == "air quality":
        rows = table("tabular/AirQualityUCI", sep=";", na_values=[-200], dtype={"Time": str})
        rows = rows.dropna(axis=1, how="all").dropna(subset="CO(GT)")
        return rows, "CO(GT)", pd.to_datetime(rows.Date, dayfirst=True)
    if data == "co2":
        rows = table("mauna_loa_co2/co2").dropna()
        return rows, "co2", rows.date
    rows = table("vic_elec/vic_elec")
    return rows, "Demand", rows.Time


def later_rows(data: str, split: int) -> dict:
    """Train up to 50%, 60%, ... or 90% of the times, and test on the next tenth."""
    rows, target, when = series(data)
    share = when.rank(method="dense", pct=True)
    past = share <= (5 + split) / 10
    test = rows[~past & (share <= (6 + split) / 10)]
    p, y = eb.fit(rows[past], target).predict(test), test[target]
    fifths = pd.cut(share[test.index], 5, labels=False)
    return scores(p, y) | of_averages(p, y, fifths) | {"flagged": np.mean(p.flags != "")}


def random_walk(data: str, split: int) -> dict:
    """Train on 300 days of a level that only wanders, and test on the next 30 or 100."""
    x, steps, noise = np.random.default_rng(split).normal(size=(3, 400))
    rows = pd.DataFrame({"date": pd.date_range("2020", periods=400), "x": x})
    rows["y"] = x + 0.15 * steps.cumsum() + 0.3 * noise
    p, y = eb.fit(rows[:300], "y").predict(rows[300:]), rows.y[300:]
    return scores(p, y) | {"coverage, 30 days": scores(p[:30], y[:30])["coverage"]}


def every_method(data: str, split: int, method: str) -> dict:
    if data == "100 rows":
        train, test = (part.to_numpy() for part in shuffled(table("uci/concrete"), split, 0.097))
    else:
        train, test = uci_split(data, split)
    model = eb.fit(train[:, :-1], train[:, -1], method=method, seed=split)
    return scores(model.predict(test[:, :-1]), test[:, -1])


def ranges(data: str, split: int) -> dict:
    path, target, low, high = {
        "k401k": ("r_tables/k401k", "prate", 0, 100),
        "rain": ("ensemble_weather/innsbruck_rain", "rain", 0, np.inf),
        "NMES1988": ("r_tables/NMES1988", "visits", 0, np.inf),
    }[data]
    train, test = shuffled(table(path), split, 0.6)
    p, y = eb.fit(train, target).predict(test), test[target]
    bound = low if high == np.inf else high
    return scores(p, y) | {
        "outside": np.mean(p.cdf(low - 1e-9) + p.exceedance(high)),
        "at bound": np.mean(p.cdf(bound) - p.cdf(bound - 1e-9)),
        "frequency": np.mean(y == bound),
    }


def integral(data: str, split: int) -> dict:
    train, test = shuffled(table(f"r_tables/{data}"), split, 0.6)
    channels = list(train.filter(like="x_"))
    p = eb.fit(train, channels).predict(test)
    lower, upper = eb.propagate(p, lambda spectra: spectra.mean(1)).interval(LEVEL)
    y = test[channels].mean(axis=1)
    return {"coverage": np.mean((lower <= y) & (y <= upper)), "width": np.mean(upper - lower)}


def rare_class(data: str, split: int) -> dict:
    train, rest = shuffled(table(f"r_tables/{data}"), split, 0.3)
    model, test, found = eb.fit(train, "default"), rest[3000:], {}
    for name, one in {"plain": model, "conformal": model.calibrate(rest[:3000])}.items():
        sets = one.predict(test).sets(LEVEL)
        found[f"positives, {name}"] = sets[test.default == "Yes", 1].mean()
        found[f"set size, {name}"] = sets.sum(1).mean()
    return found


def tiny(data: str, split: int, rows: int, peer: bool = False) -> dict:
    rng = np.random.default_rng(split)
    if data == "branin":
        a, b = (x := rng.uniform([-5, 0], [10, 15], (530, 2))).T
        bowl = b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6
        y = bowl**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10
    else:
        values = rng.permutation(table("uci/concrete").to_numpy())[:530]
        x, y = values[:, :-1], values[:, -1]
    if not peer:
        return scores(eb.fit(x[:rows], y[:rows]).predict(x[30:]), y[30:])

    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.models.transforms import Normalize
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(split)
    inputs, targets = torch.tensor(x), torch.tensor(y)[:rows, None]
    process = SingleTaskGP(inputs[:rows], targets, input_transform=Normalize(x.shape[1]))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(process.likelihood, process))
    law = process.posterior(inputs[30:], observation_noise=True)
    return scores(eb.Normal(law.mean[:, 0], law.variance[:, 0].sqrt()), y[30:])


def cases() -> dict:
    """Return for each function its data, its splits, its peer, and the values of one more axis."""
    methods = eb.methods.Method.registry.classes
    able = [name for name, cls in methods.items() if "regression" in cls.tasks]
    return {
        new_units: (("yacht", "dietox", "wagepan", "concrete"), 10, "0.1.0", {}),
        later_rows: (("srft", "air quality", "co2", "vic_elec"), 5, "0.1.0", {}),
        random_walk: (("simulated",), 20, "0.1.0", {}),
        ranges: (("k401k", "rain", "NMES1988"), 5, "0.1.0", {}),
        integral: (("meats",), 10, "0.1.0", {}),
        rare_class: (("Default",), 20, "0.1.0", {}),
        tiny: (("concrete", "branin"), 20, "BoTorch", {"rows": (8, 15, 30)}),
        every_method: (("concrete", "energy", "yacht", "100 rows"), 10, None, {"method": able}),
    }


def serve() -> None:
    """Answer one case for each line of input."""
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps(globals()[name](**arguments)), flush=True)


def start_release(folder: str) -> subprocess.Popen:
    root = Path(__file__).parents[1]
    archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=root)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": f"{folder}/src"}
    return subprocess.Popen([sys.executable, __file__, "--serve"], env=environment, **pipes)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("names", nargs="*", help="Only these cases, such as new_units.")
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as folder, start_release(folder) as release:

        def measure(case: str, by: str, **arguments: object) -> dict:
            if by != "0.1.0":
                return globals()[case](**arguments, **({"peer": True} if by == "BoTorch" else {}))
            print(json.dumps([case, arguments]), file=release.stdin, flush=True)
            return json.loads(release.stdout.readline())

        for function, (tables, splits, peer, axis) in cases().items():
            if given.names and function.__name__ not in given.names:
                continue
            journal, sides = Journal(given.journal), ["errorbar", *[peer] * bool(peer)]
            grid = {"split": range(splits), "data": tables, **axis, "by": sides}
            for values in pd.MultiIndex.from_product(grid.values()):
                journal.run(measure, case=function.__name__, **dict(zip(grid, values, strict=True)))
            print(f"\n{function.__name__}")
            results = journal.frame().drop(columns=["case", "split"])
            show(results.groupby(list(grid)[1:], sort=False).mean())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    serve() if sys.argv[1:] == ["--serve"] else main()
