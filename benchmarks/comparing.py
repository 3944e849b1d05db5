"""Measure how often a method is called different from itself, and how studies scale."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import Journal, data_file, parser, show

import errorbar as eb

_TRIVIAL = """
import errorbar as eb

def constant(x, y, seed):
    return lambda new: eb.Point(0 * new.iloc[:, 0].to_numpy())
"""
_SKLEARN = """
import sys, numpy as np
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import RepeatedKFold, cross_validate

x, folds = np.random.rand(50, 8), RepeatedKFold(n_splits=5, n_repeats=int(sys.argv[1]) // 5)
scores = ["neg_mean_absolute_error", "neg_root_mean_squared_error"]
cross_validate(DummyRegressor(), x, x[:, 0], cv=folds, scoring=scores, n_jobs=2)
"""
_POOL = """
import pathlib, sys
from errorbar.jobs.engines import choose_engine
from errorbar.jobs.engines.base import Resources
from errorbar.jobs.store import Folder

class Empty:
    needs, is_late = "data", False
    def __call__(self, data, store): pass

tasks = (Empty() for _ in range(int(sys.argv[1])))
list(choose_engine("local", 2, Resources(), {})(tasks, {"data": None}, Folder(pathlib.Path())))
"""
_LOKY = """
import sys, loky

with loky.ProcessPoolExecutor(2) as pool:
    list(pool.map(lambda _: None, range(int(sys.argv[1]))))
"""


class Reseeded(eb.methods.Method):
    """The plain network, from other first weights and in another order."""

    name = "reseeded"
    sets_noise = True

    salt: int

    def fit(self, problem, train):
        return eb.methods.Fitted(train(problem.reseeded(self.salt)))


def itself(repeat: int) -> dict[str, float]:
    """Compare on 200 other rows of concrete each time, with the default folds and seeds."""
    rows = pd.read_csv(data_file("uci/concrete.csv")).sample(200, random_state=repeat)
    pair = [Reseeded(salt=2 * repeat), Reseeded(salt=2 * repeat + 1)]
    with warnings.catch_warnings(action="ignore"):
        found = eb.compare(rows, "strength", methods=pair, training=eb.Training(epochs=10))
    scores = found.results.pivot(index=["seed", "fold"], columns="candidate", values="crps")
    gaps = np.diff(scores).ravel()
    plain = abs(gaps.mean()) > 2.262 * gaps.std(ddof=1) / np.sqrt(10)
    return {"called different": len(found.tied) == 1, "by the plain t test": bool(plain)}


def timed(study: str, workers: int) -> dict[str, float]:
    """Time the whole command, from an empty folder."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "trivial.py").write_text(_TRIVIAL)
        pd.read_csv(data_file("uci/concrete.csv")).to_csv(folder / "all.csv", index=False)
        pd.read_csv(folder / "all.csv")[:50].to_csv(folder / "few.csv", index=False)
        (folder / "study.yaml").write_text(study)
        return _command("run", folder / "study.yaml", "--workers", workers)


def _command(*words: object) -> dict[str, float]:
    return _python("-m", "errorbar", *words)


def _python(*words: object) -> dict[str, float]:
    """Return the seconds that it took, and the CPU time of all its processes."""
    start, before = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, *map(str, words)], check=True, stdout=subprocess.DEVNULL)
    return {"seconds": time.perf_counter() - start, "cpu": sum(os.times()[2:4]) - before}


def small_jobs(workers: int) -> dict[str, float]:
    study = "data: {concrete: {path: all.csv, target: strength}}\nmethods: [single]\nseeds: 8"
    return timed(study, workers)


def trivial_jobs(runner: str, jobs: int) -> dict[str, float]:
    if script := {"scikit-learn": _SKLEARN, "pool": _POOL, "loky": _LOKY}.get(runner):
        return _python("-c", script, jobs)
    study = "data: {few: {path: few.csv, target: strength}}\nmethods: ['trivial:constant']\n"
    return timed(f"{study}seeds: {jobs // 5}", workers=2)


def default(workers: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        words = ["--target", "strength", "--report", Path(folder) / "r.html", "--workers", workers]
        return _command("compare", data_file("uci/concrete.csv"), *words)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("what", choices=["itself", "workers", "overhead", "default"])
    options.add_argument("--repeats", type=int, default=200)
    given = options.parse_args()
    journal = Journal(given.journal)
    if given.what == "itself":
        for repeat in range(given.repeats):
            journal.run(itself, repeat=repeat)
        return show(journal.frame().drop(columns="repeat").mean().to_frame("share"))
    if given.what == "overhead":
        for runner in ("study", "scikit-learn", "pool", "loky"):
            for jobs in (10, 5010):
                journal.run(trivial_jobs, runner=runner, jobs=jobs)
        cpu = journal.frame().pivot(index="runner", columns="jobs", values="cpu")
        return show(cpu.assign(**{"CPU ms for each further job": (cpu[5010] - cpu[10]) / 5}))
    for workers in (1, 2):
        journal.run(small_jobs if given.what == "workers" else default, workers=workers)
    table = journal.frame()
    return show(table.assign(speed=table["seconds"][0] / table["seconds"]))


if __name__ == "__main__":
    main()
