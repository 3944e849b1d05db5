"""Measure the time and peak memory of the commands as a CSV of 20 features grows.

The target is Friedman's first function plus standard normal noise, so the best RMSE is 1.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import Journal, parser, show

# Another process writes the data, because a child's peak memory starts at that of its parent.
_WRITE = """
import sys, pandas
from sklearn.datasets import make_friedman1
x, y = make_friedman1(int(sys.argv[1]), 20, noise=1, random_state=0)
pandas.DataFrame(x).add_prefix("x").assign(y=y).round(5).to_csv(sys.argv[2], index=False)
"""


def run(*words: object) -> tuple[float, float, dict]:
    """Return a command's seconds, peak memory in MB, and result."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "errorbar", *map(str, words), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        result = json.load(process.stdout)
        peak = os.wait4(process.pid, 0)[2].ru_maxrss
    return time.perf_counter() - start, peak / (1e6 if sys.platform == "darwin" else 1e3), result


def measure(rows: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        data, model, out = (Path(folder) / name for name in ("data.csv", "model", "out.csv"))
        subprocess.run([sys.executable, "-c", _WRITE, str(rows), data], check=True)
        fit_seconds, fit_mb, fitted = run("fit", data, "--target", "y", "--out", model)
        predict_seconds, predict_mb, _ = run("predict", model, data, "--out", out)
    scores = fitted["held_out"]["scores"]
    return {
        "fit_seconds": fit_seconds,
        "fit_mb": fit_mb,
        "predict_seconds": predict_seconds,
        "predict_mb": predict_mb,
        "rmse": scores["rmse"]["value"],
        "coverage": scores["coverage"]["value"],
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rows", nargs="+", type=int, default=[100_000, 1_000_000])
    given = options.parse_args()
    journal = Journal(given.journal)
    for rows in given.rows:
        journal.run(measure, rows=rows)
    show(journal.frame().set_index("rows"))


if __name__ == "__main__":
    main()
