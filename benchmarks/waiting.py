"""Time what users wait for, beside a peer and beside the least that the job could take.

That floor is the same arithmetic in bare PyTorch, or for start-up the import of pandas and SciPy.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from common import LEVEL, Journal, parser, show, uci_split
from study_peers import ngboost

import errorbar as eb

MEMBERS, WIDTHS, STEPS, BATCH = 15, (104, 64, 64, 64, 2), 2000, 64  # The default on concrete.
BACKTESTS = 8  # More networks train beside its members, to test it on new mixes.
Job = dict[str, Callable[[], object]]
_FOLDER = tempfile.TemporaryDirectory()
FOLDER = Path(_FOLDER.name)
# A small process starts the command, since a child's peak memory is at least its parent's.
METER = """
import os, subprocess, sys
_, status, used = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))
sys.exit(status != 0)
"""
# For each line that it reads, a release predicts with its own default model and prints the time.
WORKER = """
import pickle, sys, time, warnings, errorbar as eb
warnings.simplefilter("ignore")
(x, y), new, calls = pickle.load(open(sys.argv[1], "rb"))
model = eb.fit(x, y)
for _ in sys.stdin:
    start = time.process_time()
    for _ in range(calls):
        model.predict(new).interval(0.9)
    print((time.process_time() - start) / calls, flush=True)
"""


class Used(NamedTuple):
    """What a contender measured itself: CPU time, and perhaps its peak memory."""

    seconds: float
    megabytes: float = np.nan


@cache
def concrete() -> tuple[pd.DataFrame, np.ndarray]:
    train = uci_split("concrete", 0)[0]
    return pd.DataFrame(train[:, :-1]).add_prefix("x"), train[:, -1]


@cache
def fitted() -> eb.Model:
    return eb.fit(*concrete())


def rows_like_concrete(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    (x, y), rng = concrete(), np.random.default_rng(0)
    picked = rng.integers(len(x), size=rows)
    return x.iloc[picked].reset_index(drop=True) * rng.uniform(0.99, 1, (rows, 8)), y[picked]


def bare_members(number: int = MEMBERS) -> tuple[list[torch.Tensor], Callable]:
    """The default's matrices and activations, without its first layer of features or its loss."""
    shapes = zip(WIDTHS[1:], WIDTHS, strict=False)
    weights = [torch.randn(number, *shape).div(8).requires_grad_() for shape in shapes]

    def forward(h: torch.Tensor) -> torch.Tensor:
        for weight in weights[:-1]:
            h = torch.nn.functional.silu(weight.bmm(h))
        return weights[-1].bmm(h)

    return weights, forward


def python(*words: object) -> Callable[[], object]:
    command = [sys.executable, *map(str, words)]
    return lambda: subprocess.run(command, check=True, capture_output=True)


def help_text() -> Job:
    return {
        "errorbar": python("-m", "errorbar", "--help"),
        "uq_box": python("-c", "from lightning_uq_box.main import main; main()", "--help"),
    }


def one_row_command() -> Job:
    model, row = FOLDER / "model.errorbar", FOLDER / "row.csv"
    fitted().save(model)
    concrete()[0][:1].to_csv(row, index=False)

    def metered(*words: object) -> Callable[[], Used]:
        run = python("-c", METER, os.environ.get("ERRORBAR_PYTHON", sys.executable), *words)
        return lambda: Used(*map(float, run().stdout.split()))

    return {
        "errorbar": metered("-m", "errorbar", "predict", model, row),
        "floor": metered("-c", "import pandas, scipy.special"),
    }


def beside_release(rows: int) -> Job:
    """Compare with the source of an earlier release, in the folder ERRORBAR_RELEASE."""

    def worker(name: str, new: object, **environment: str) -> Callable[[], Used]:
        pd.to_pickle((concrete(), new, 50 if rows == 1 else 1), path := FOLDER / name)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-c", WORKER, path]
        process = subprocess.Popen(command, env=os.environ | environment, **pipes)

        def run() -> Used:
            print(file=process.stdin, flush=True)
            return Used(float(process.stdout.readline()))

        if rows == 1:
            run()  # To warm it up.
        return run

    x = rows_like_concrete(rows)[0]
    ours = {"errorbar": x} if rows > 1 else {"errorbar": x.iloc[0].to_dict(), "from a DataFrame": x}
    job = {name: worker(name, new) for name, new in ours.items()}
    if release := os.environ.get("ERRORBAR_RELEASE"):
        job["release"] = worker("release", x, PYTHONPATH=release)
    return job


def default_fit() -> Job:
    (x, y), (weights, forward) = concrete(), bare_members(MEMBERS + BACKTESTS)
    optimiser = torch.optim.AdamW(weights, fused=True)
    batch = torch.randn(MEMBERS + BACKTESTS, WIDTHS[0], BATCH)

    def floor() -> None:
        for _ in range(STEPS):
            optimiser.zero_grad()
            forward(batch).square().mean().backward()
            optimiser.step()

    peer = lambda: ngboost(x.to_numpy(), y, 0)  # noqa: E731
    return {"errorbar": lambda: eb.fit(x, y), "floor": floor, "ngboost": peer}


def intervals(rows: int) -> Job:
    model, x, forward = fitted(), rows_like_concrete(rows)[0], bare_members()[1]
    peer = ngboost(concrete()[0].to_numpy(), concrete()[1], 0)
    batch = torch.randn(MEMBERS, WIDTHS[0], min(rows, 250))

    @torch.no_grad()
    def floor() -> None:
        for _ in range(rows // batch.shape[-1]):
            forward(batch)

    return {
        "errorbar": lambda: model.predict(x).interval(LEVEL),
        "floor": floor,
        "ngboost": lambda: peer(x.to_numpy()).interval(LEVEL),
    }


def segmentation() -> Job:
    rng = np.random.default_rng(0)
    x, new = (rng.integers(256, size=(n, s, s), dtype=np.uint8) for n, s in [(12, 128), (1, 1024)])
    model = eb.fit(x, x > 127, training=eb.Training(epochs=1))
    net, image = (
        model._predictor.members.stack.network.template.eval(),
        torch.randn(1, 1, 1024, 1024),
    )

    def ours() -> object:
        p = model.predict(new)
        return p.probs, p.entropy, p.mutual_information

    floor = torch.no_grad(lambda: [net(image) for _ in range(len(model._predictor.members))])
    return {"errorbar": ours, "floor": floor}


def report() -> Job:
    import matplotlib.pyplot as plt
    import uncertainty_toolbox as toolbox

    x, y = rows_like_concrete(20_000)
    whole = fitted().predict(x)
    mean, std = np.array(whole.mean), np.array(whole.std)

    def peer() -> None:
        toolbox.get_all_metrics(mean, std, y, verbose=False)
        figure, (left, middle, right) = plt.subplots(1, 3)
        toolbox.plot_calibration(mean, std, y, ax=left)
        toolbox.plot_intervals(mean, std, y, n_subset=300, ax=middle)
        toolbox.plot_sharpness(std, ax=right)
        figure.savefig(FOLDER / "report.svg")

    path = FOLDER / "report.html"
    return {
        "errorbar": lambda: eb.report(eb.Normal(mean, std), y, path, features=x),
        "errorbar, 15 t laws": lambda: eb.report(whole[:], y, path, features=x),
        "uncertainty_toolbox": peer,
    }


JOBS: dict[str, tuple[Callable[[], Job], int]] = {
    "help": (help_text, 3),
    "predict command, 1 row": (one_row_command, 21),
    "default fit": (default_fit, 3),
    "1 interval": (lambda: intervals(1), 101),
    "1,000,000 intervals": (lambda: intervals(1_000_000), 1),
    "1 interval, beside a release": (lambda: beside_release(1), 41),
    "1,000,000 intervals, beside a release": (lambda: beside_release(1_000_000), 3),
    "segment 1024 x 1024": (segmentation, 3),
    "report, 20,000 rows": (report, 3),
}


def measure(job: str, clock: str) -> dict[str, dict[str, float]]:
    """Return each contender's median seconds. They take turns, so that all meet the same noise."""
    prepare, repeats = JOBS[job]
    contenders = prepare()
    now, used = getattr(time, clock), {name: [] for name in contenders}
    for _ in range(repeats):
        for name, run in contenders.items():
            start, own = now(), run()
            used[name].append(own if isinstance(own, Used) else Used(now() - start))
    return {"used": {name: np.median(each, axis=0).tolist() for name, each in used.items()}}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    options.add_argument(
        "--clock", choices=["perf_counter", "process_time"], default="perf_counter"
    )
    given = options.parse_args()
    warnings.simplefilter("ignore")
    journal = Journal(given.journal)
    for job in given.jobs:
        journal.run(measure, job=job, clock=given.clock)
    rows = [
        {"job": job, "library": name, **Used(*own)._asdict(), "ratio": own[0] / used["errorbar"][0]}
        for job, _, used in journal.frame().itertuples(index=False)
        for name, own in used.items()
    ]
    peers = ["lightning-uq-box", "ngboost", "uncertainty-toolbox"]
    show(pd.DataFrame(rows).set_index(["job", "library"]), peers)


if __name__ == "__main__":
    main()
