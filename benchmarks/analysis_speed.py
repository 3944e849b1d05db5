"""Time four large analyses beside the peers, from NumPy arrays to the result.

errorbar's time includes checking and copying its input, and the interval of each score. Each case
runs in a process of its own, after a small one that pays for imports and compilation. Memory is the
peak beyond the inputs, read from Linux's /proc.
"""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from common import Journal, parser, show
from scipy import special

import errorbar as eb

SIZES = {"ece": 10**7, "auroc": 10**7, "mixture_crps": 10**6, "aps": 20_000}


def inputs(task: str, n: int) -> tuple:
    rng = np.random.default_rng(0)
    if task == "mixture_crps":
        return rng.normal(size=(n, 10)), rng.uniform(0.5, 1.5, (n, 10)), rng.normal(size=n)
    if task == "aps":
        logits = 3 * rng.standard_normal((n, 1000), dtype=np.float32)
        y = np.array([np.argmax(row + rng.gumbel(size=1000)) for row in logits])
        return special.softmax(logits, axis=1), y
    probs = rng.random(n, dtype=np.float32)
    return probs, (rng.random(n) < probs**1.1).astype(np.int64)


def ece_errorbar(probs, y):
    return eb.evaluate(eb.Bernoulli(probs), y, scores="positive_ece")["positive_ece"].value


def ece_torchmetrics(probs, y):
    import torch
    from torchmetrics.functional.classification import binary_calibration_error

    return binary_calibration_error(*map(torch.from_numpy, (probs, y)), validate_args=False)


def ece_mapie(probs, y):
    from mapie.metrics.calibration import expected_calibration_error

    return expected_calibration_error(y, probs, num_bins=15)


def auroc_errorbar(probs, y):
    return eb.evaluate(eb.Bernoulli(probs), y, scores="auroc")["auroc"].value


def auroc_torchmetrics(probs, y):
    import torch
    from torchmetrics.functional.classification import binary_auroc

    return binary_auroc(*map(torch.from_numpy, (probs, y)), validate_args=False)


def auroc_sklearn(probs, y):
    from sklearn.metrics import roc_auc_score

    return roc_auc_score(y, probs)


def mixture_crps_errorbar(means, stds, y):
    p = eb.Mixture(map(eb.Normal, means.T, stds.T))
    return eb.evaluate(p, y, scores="crps")["crps"].value


def mixture_crps_scoringrules(means, stds, y):
    import scoringrules

    return scoringrules.crps_mixnorm(y, means, stds, backend="numba").mean()


def aps_errorbar(probs, y):
    """Calibrate on one half, and give the mean size of the other half's sets."""
    half = len(y) // 2
    method = eb.calibrators.APS(by_class=False)  # As in MAPIE.
    calibrator = eb.calibrate(eb.Categorical(probs[:half]), y[:half], method=method)
    return np.count_nonzero(calibrator(eb.Categorical(probs[half:])).sets(0.9)) / half


def aps_mapie(probs, y):
    from mapie.classification import SplitConformalClassifier
    from sklearn.base import BaseEstimator, ClassifierMixin

    class Fitted(ClassifierMixin, BaseEstimator):
        classes_, n_features_in_ = np.arange(1000), 1

        def fit(self, x, y):
            return self

        def __sklearn_is_fitted__(self):
            return True

        def predict_proba(self, x):
            return probs[int(x[0, 0]) : int(x[-1, 0]) + 1]

        def predict(self, x):
            return self.predict_proba(x).argmax(1)

    half, rows = len(y) // 2, np.arange(len(y))[:, None]
    method = SplitConformalClassifier(Fitted(), 0.9, "aps", random_state=0)
    method.conformalize(rows[:half], y[:half])
    sets = method.predict_set(rows[half:], {"include_last_label": "randomized"})[1]
    return np.count_nonzero(sets) / half


def aps_torch_uncertainty(probs, y):
    import torch
    from torch_uncertainty.post_processing import ConformalClsAPS

    # It takes logits, so the logarithm and its softmax are a small part of its time.
    half, logits, labels = len(y) // 2, torch.from_numpy(probs).log(), torch.from_numpy(y)
    method = ConformalClsAPS(alpha=0.1, model=torch.nn.Identity(), enable_ts=False)
    method.fit(list(zip(logits[:half].split(256), labels[:half].split(256), strict=True)))
    return sum(method(part).count_nonzero() for part in logits[half:].split(256)) / half


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def run_here(task: str, library: str) -> dict[str, float]:
    function, data = globals()[f"{task}_{library}"], inputs(task, SIZES[task])
    function(*(array[:4000] for array in data))
    Path("/proc/self/clear_refs").write_text("5")  # Forget this process's peak so far.
    before, times = megabytes("VmRSS"), []
    while len(times) < 3 and sum(times) < 10:
        start = time.perf_counter()
        result = float(function(*data))
        times.append(time.perf_counter() - start)
    return {"seconds": min(times), "mb": megabytes("VmHWM") - before, "result": result}


def measure(task: str, library: str) -> dict[str, float]:
    command = [sys.executable, "-W", "ignore", __file__, "--one", task, library]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    return {"seconds": np.nan} if done.returncode else json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--tasks", nargs="+", choices=SIZES, default=list(SIZES))
    options.add_argument("--one", nargs=2, help="Run one task with one library, in this process.")
    given = options.parse_args()
    if given.one:
        print(json.dumps(run_here(*given.one)))
        return
    journal = Journal(given.journal)
    for task in given.tasks:
        for name in [name for name in globals() if name.startswith(f"{task}_")]:
            journal.run(measure, task=task, library=name.removeprefix(f"{task}_"))
    table = journal.frame().set_index(["task", "library"])
    table["ratio"] = table["seconds"] / table["seconds"].xs("errorbar", level="library")
    show(table, ["mapie", "scikit-learn", "scoringrules", "torch-uncertainty", "torchmetrics"])


if __name__ == "__main__":
    main()
