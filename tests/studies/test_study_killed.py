"""Real processes, really killed, and runs that share a folder."""

import os
import signal
import subprocess
import sys

import pandas as pd
import pytest
from compare_cases import line

import errorbar as eb

pytestmark = pytest.mark.slow

STUDY = """
data: {line: {path: line.csv, target: y}}
nets: ["fragile_net:make"]
methods: [single, laplace, "ensemble(members=2)"]
training: {epochs: 10}
folds: 3
seeds: 1
checkpoint_seconds: 0
"""
# Once there are results and a checkpoint, it kills what the file "bomb" names.
NET = """
import os, signal
from pathlib import Path
from torch import nn

class Fragile(nn.Module):
    def forward(self, x):
        bomb, results = Path("bomb"), Path("study/results").glob("*/*.json")
        if bomb.exists() and len([*results]) > 2 and [*Path("study").glob("checkpoints/*")]:
            try:
                victim = bomb.rename("spent").read_text()
            except FileNotFoundError:
                return x
            os.kill(os.getppid() if victim == "driver" else os.getpid(), signal.SIGKILL)
        return x

def make(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), Fragile(), nn.Linear(8, outputs))
"""
COMMAND = [sys.executable, "-m", "errorbar", "run", "study.yaml"]


def prepare(folder):
    x, y = line()
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y}).to_csv(folder / "line.csv", index=False)
    (folder / "study.yaml").write_text(STUDY)
    (folder / "fragile_net.py").write_text(NET)
    return folder


def command(folder, workers):
    words = [*COMMAND, "--workers", str(workers)]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=300)


def table(folder):
    found = pd.read_csv(folder / "study/results.csv")
    return found.drop(columns=["fit_seconds", "predict_seconds"])


def written(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("study/results/*/*.json")}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = prepare(tmp_path_factory.mktemp("undisturbed"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path])
        assert len(eb.run(folder / "study.yaml", workers=1).to_frame()) == 9
    return table(folder)


def test_a_killed_study_goes_on_and_repeats_nothing(undisturbed, tmp_path):
    (prepare(tmp_path) / "bomb").write_text("driver")
    assert command(tmp_path, workers=2).returncode == -signal.SIGKILL
    before = written(tmp_path)
    assert 2 < len(before) < 9
    assert command(tmp_path, workers=1).returncode == 0
    assert before.items() <= written(tmp_path).items()
    pd.testing.assert_frame_equal(table(tmp_path), undisturbed, check_exact=True)


def test_a_killed_worker_is_reported_and_its_job_is_finished(undisturbed, tmp_path):
    (prepare(tmp_path) / "bomb").write_text("worker")
    done = command(tmp_path, workers=2)
    assert done.returncode == 0
    assert "will be tried again. The worker was killed by SIGKILL" in done.stderr
    pd.testing.assert_frame_equal(table(tmp_path), undisturbed, check_exact=True)
    assert not [*tmp_path.glob("study/checkpoints/*")]


def test_two_runs_can_share_a_folder(undisturbed, tmp_path):
    words, folder = [*COMMAND, "--workers", "1"], prepare(tmp_path)
    both = [subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [one.wait(300) for one in both] == [0, 0]
    pd.testing.assert_frame_equal(table(tmp_path), undisturbed, check_exact=True)


def test_a_job_that_always_kills_its_worker_fails_alone():
    def fatal(x, y, seed):
        return os._exit(7) if seed == 1 else lambda new: eb.Normal(new.sum(1), 1)

    def sound(x, y, seed):
        return lambda new: eb.Normal(new.sum(1), 2)

    with pytest.warns(eb.ErrorbarWarning, match="exited with status 7"):
        found = eb.compare(*line(), methods=[fatal, sound], folds=2, seeds=1, workers=2)
    assert found.results["status"].tolist() == ["done", "done", "failed", "done"]
    assert found.tied == ["sound"]
