"""Slurm's side is played by scripts that run each job of an array on this machine."""

import os
from dataclasses import replace
from pathlib import Path

import pytest
from engine_cases import Job, Load, kill_parent, linger, meeting, result, run, use

from errorbar._errors import ErrorbarError, ErrorbarWarning, InputError
from errorbar.jobs.engines import choose_engine, slurm_cluster
from errorbar.jobs.engines import slurm as slurm_engine
from errorbar.jobs.engines.base import Resources
from errorbar.jobs.engines.options import SlurmOptions
from errorbar.jobs.store import Folder

submitit = pytest.importorskip("submitit")

COMMANDS = {
    "sbatch": r"""
        live=$(($(grep -c RUNNING "$HERE/states") - $(grep -vc RUNNING "$HERE/states")))
        if [ "$live" -ge "${MOST_JOBS:-99}" ]; then
            echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1
        fi
        cp "$1" "$HERE/scripts/$$"
        last=$(sed -n 's/^#SBATCH --array=0-\([0-9]*\).*/\1/p' "$1")
        for i in $(seq 0 "${last:-0}"); do
            id=$$
            export SLURM_JOB_ID=$$ SLURM_NTASKS=1
            if [ -n "$last" ]; then
                id=$$_$i
                export SLURM_ARRAY_JOB_ID=$$ SLURM_ARRAY_TASK_ID=$i
            fi
            echo "$id|${STATE:-RUNNING|None}" >>"$HERE/states"
            log="$(dirname "$1")/${id}_0_log.out"
            (
                while [ -e "$HERE/hold" ]; do sleep 0.05; done
                bash "$HERE/scripts/$$" >"$log" 2>&1 && state=COMPLETED || state=TIMEOUT
                echo "$id|$state|None" >>"$HERE/states"
            ) </dev/null >/dev/null 2>&1 &
        done
        echo "Submitted batch job $$"
    """,
    "srun": 'shift 4; exec "$@"',
    "squeue": 'test -n "$SQUEUE_PARTITION" || cat "$HERE/states"',
    "scancel": 'echo "$1" >>"$HERE/cancelled"',
}


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    here = tmp_path / "slurm"
    (here / "scripts").mkdir(parents=True)
    (here / "states").touch()
    for name, text in COMMANDS.items():
        (here / name).write_text(f"#!/bin/bash\nHERE='{here}'\n{text}\n")
        (here / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{here}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SQUEUE_PARTITION", "other")  # A user's filter must hide no job from us.
    return here


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "results")


def engine(workers, resources=None, **options):
    chosen = choose_engine("slurm", workers, resources or Resources(), options)
    return replace(chosen, poll_seconds=0.05)


def scripts(slurm):
    return [file.read_text().splitlines() for file in (slurm / "scripts").iterdir()]


def test_without_slurm_the_remedy_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=r"sbatch.*`cluster: local`"):
        engine(2)


def test_every_option_is_one_of_submitits():
    known = submitit.SlurmExecutor._valid_parameters() | {"cluster", "python"}
    assert set(SlurmOptions.model_fields) <= known


def test_the_script_asks_for_the_resources_and_options(slurm, folder):
    def variables(data, store):
        return [
            os.environ.get(name) for name in ("GREETING", "SLURM_NTASKS", "CUDA_VISIBLE_DEVICES")
        ]

    chosen = engine(
        2,
        Resources(gpus=2, memory=1.5, minutes=90),
        partition="gpu",
        account="lab",
        setup=["export GREETING=hello CUDA_VISIBLE_DEVICES=2,3"],
        additional_parameters={"nice": 5, "requeue": False, "contiguous": False},
    )
    jobs = [Job(i, meeting(i, [0, 1], then=variables)) for i in (0, 1)]
    assert run(chosen, jobs, folder) == {0: None, 1: None}
    assert result(folder, 0) == ["hello", None, "2,3"]
    (script,) = scripts(slurm)
    flags = (
        "array=0-1%2 cpus-per-task=1 gpus-per-node=2 mem=1536M time=90 nodes=1 ntasks-per-node=1 "
        "partition=gpu account=lab nice=5 no-requeue job-name=errorbar"
    )
    assert {f"#SBATCH --{flag}" for flag in flags.split()} <= set(script)
    assert not [line for line in script if "False" in line]
    assert "--cpus-per-task=1" in next(line for line in script if line.startswith("srun "))


@pytest.mark.parametrize(
    ("options", "visible"),
    [({}, ""), ({"gres": "gpu:a100:1"}, "3"), ({"additional_parameters": {"gpus": 1}}, "3")],
)
def test_gpus_are_hidden_unless_some_are_asked_for(slurm, folder, options, visible):
    chosen = engine(1, setup=["export CUDA_VISIBLE_DEVICES=3"], **options)
    run(chosen, [Job(0, lambda data, store: os.environ["CUDA_VISIBLE_DEVICES"])], folder)
    assert result(folder, 0) == visible


@pytest.mark.parametrize(("state", "reason"), [("PENDING", "QOSMaxJobs"), ("SUSPENDED", "None")])
def test_a_job_that_waits_is_reported_once_and_kept(slurm, folder, monkeypatch, state, reason):
    def release(message):
        said.append(message)
        (slurm / "hold").unlink()

    said = []
    (slurm / "hold").touch()
    monkeypatch.setenv("STATE", f"{state}|{reason}")
    monkeypatch.setattr(slurm_cluster, "SECONDS_OF_PATIENCE", 0)
    monkeypatch.setattr(slurm_cluster, "warn", release)
    assert run(engine(1), [Job(0)], folder) == {0: None}
    assert [f"is {state} ({reason})" in message for message in said] == [True]
    assert not (slurm / "cancelled").exists()


def test_a_spent_budget_cancels_the_jobs_that_have_not_started(slurm, folder):
    class Hurried(Job):
        def __getattribute__(self, name):
            return any(submitted.iterdir()) if name == "is_late" else super().__getattribute__(name)

    submitted = slurm / "scripts"
    (slurm / "hold").touch()
    try:
        assert run(engine(1), [Hurried(0)], folder) == {}
    finally:
        (script,) = submitted.iterdir()
        script.write_text("")
        (slurm / "hold").unlink()
    assert (slurm / "cancelled").read_text().split() == [script.name]


@pytest.mark.slow
def test_many_tasks_share_few_jobs_in_arrays_of_limited_size(slurm, folder, monkeypatch):
    monkeypatch.setattr(slurm_engine, "LARGEST_ARRAY", 2)
    faults = run(engine(3), [Job(i, use) for i in range(200)], folder)
    assert faults == dict.fromkeys(range(200))
    assert len({result(folder, i)[0] for i in range(200)}) == 3
    arrays = [line for script in scripts(slurm) for line in script if "--array" in line]
    assert arrays == ["#SBATCH --array=0-1%2"]
    assert [path.name for path in folder.path.iterdir()] == ["results"]


@pytest.mark.slow
def test_a_job_that_slurm_ends_loses_one_task_and_keeps_its_log(slurm, folder):
    def work(data, store):
        print("last words")
        kill_parent(data, store)

    faults = run(engine(1), [Job(0), Job(1, work), Job(2)], folder)
    fault = faults.pop(1)
    assert faults == {0: None, 2: None}
    assert "(TIMEOUT). Raise minutes in the resources from 60." in fault
    log = Path(fault.split("Its log is ")[1].removesuffix("."))
    assert "last words" in log.read_text()
    assert [file for file in folder.path.glob("slurm-*/**/*") if file.is_file()] == [log]


@pytest.mark.slow
def test_closing_cancels_the_jobs(slurm, folder):
    ended = engine(2)(iter([Job(0), Job(1, linger), Job(2, linger)]), {"data": Load()}, folder)
    next(ended)
    ended.close()
    (array,) = (slurm / "scripts").iterdir()
    cancelled = (slurm / "cancelled").read_text().split()
    assert sorted(cancelled) == [f"{array.name}_0", f"{array.name}_1"]


def test_jobs_that_cannot_start_are_not_submitted_for_ever(slurm, folder):
    with pytest.raises(ErrorbarError, match="end before they take any work") as failure:
        run(engine(3, setup=["echo no such module; exit 1"]), map(Job, range(9)), folder)
    log = Path(str(failure.value).split(" log is ")[1].removesuffix("."))
    assert log.read_text() == "no such module\n"


@pytest.mark.slow
def test_a_refusal_ends_the_run_only_if_no_job_is_left(slurm, folder, monkeypatch):
    monkeypatch.setattr(slurm_engine, "LARGEST_ARRAY", 1)
    monkeypatch.setenv("MOST_JOBS", "1")
    with pytest.warns(ErrorbarWarning, match="goes on with fewer"):
        assert run(engine(2), map(Job, range(4)), folder) == dict.fromkeys(range(4))
    monkeypatch.setenv("MOST_JOBS", "0")
    with pytest.raises(InputError, match=r"Slurm refused the jobs: .*QOSMaxSubmit"):
        run(engine(2), [Job(0)], folder)
    assert not list(folder.path.glob("slurm-*"))


@pytest.mark.slow
def test_what_a_job_has_no_time_to_start_goes_to_another(slurm, folder):
    chosen = replace(engine(1), resources=Resources.model_construct(minutes=0))
    assert run(chosen, [Job(i, use) for i in range(3)], folder) == dict.fromkeys(range(3))
    assert len({result(folder, i)[0] for i in range(3)}) == len(scripts(slurm)) == 3
