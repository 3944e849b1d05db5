import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from multiprocessing import active_children
from pathlib import Path

import pytest
from engine_cases import Job, Load, are_gone, die, environment, meeting, result, run, until, use

from errorbar._errors import InputError, command_line_wording
from errorbar._files import INTERNAL, replacing
from errorbar.jobs.engines import choose_engine, machine
from errorbar.jobs.engines.base import Resources
from errorbar.jobs.engines.packed_task import CACHE_SIZE
from errorbar.jobs.engines.pool import Pool
from errorbar.jobs.engines.serial import Serial
from errorbar.jobs.store import Folder

ONE = Pool(threads=1, gpus=("",))


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def local(workers=None, **resources):
    return choose_engine("local", workers, Resources(**resources), {})


@pytest.mark.parametrize(
    ("on", "workers", "resources", "options", "message"),
    [
        ("slrum", None, {}, {}, "--on slrum names no engine. Did you mean 'slurm'?"),
        ("local", 0, {}, {}, "but got 0. Use --workers 2"),
        ("local", 1.5, {}, {}, "whole number"),
        ("local", True, {}, {}, "whole number"),
        ("local", 2, {"gpus": 1.5}, {}, "a fraction of one"),
        ("local", 1, {"gpus": 999}, {}, "gpus=999, but torch finds"),
        ("ray", 2, {}, {"adress": "auto"}, "Did you mean 'address'?"),
        ("slurm", 2, {}, {"partion": "gpu"}, "Did you mean 'partition'?"),
        ("slurm", 2, {}, {"time": 5}, "minutes in the resources"),
        ("slurm", 2, {"gpus": 0.5}, {}, "whole GPUs"),
    ],
)
def test_a_wrong_request_is_refused_at_once(on, workers, resources, options, message):
    with command_line_wording(), pytest.raises(InputError) as refusal:
        choose_engine(on, workers, Resources(**resources), options)
    assert message in str(refusal.value)


def test_the_options_load_nothing_heavy():
    code = (
        "import sys; from errorbar.jobs.engines.options import RayOptions, SlurmOptions; "
        "RayOptions.model_json_schema(); SlurmOptions.model_json_schema(); "
        "assert not {'ray', 'submitit', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], env=environment(), check=True, timeout=60)


def test_the_default_number_of_workers_is_what_fits(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setattr(machine, "_free_memory", lambda: 20 * machine.GIGABYTE)
    assert local().workers == 8
    assert local(cpus=3).workers == 2
    assert local(memory=6).workers == 3
    assert local(cpus=16).workers == 1
    assert local(30).workers == 30
    assert local(1, cpus=3) == Serial(3)


def test_gpus_are_shared_out_from_those_visible(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4, 6,7")
    assert local(8, gpus=1).gpus == ("4", "6", "7")
    assert local(8, gpus=2).gpus == ("4,6",)
    assert local(5, gpus=0.4).gpus == ("4", "6", "7", "4", "6")
    assert local(2).gpus == ("", "")
    with pytest.raises(InputError, match=r"3 GPUs .* CUDA_VISIBLE_DEVICES='4, 6,7'"):
        local(gpus=4)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert local(2, gpus=1).gpus == ("0", "1")


def test_a_replacement_gets_the_gpu_of_the_dead(folder):
    def gpu(data, store):
        return os.environ["CUDA_VISIBLE_DEVICES"]

    jobs = [Job("dies", die), *(Job(i, meeting(i, [0, 1], then=gpu)) for i in (0, 1))]
    run(Pool(threads=1, gpus=("4", "6")), jobs, folder)
    assert {result(folder, 0), result(folder, 1)} == {"4", "6"}


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 3])
def test_a_worker_has_exactly_its_threads(folder, threads, monkeypatch):
    def work(data, store):
        import torch
        from threadpoolctl import threadpool_info

        return [torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())]

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert run(local(2, cpus=threads), [Job(0, work)], folder) == {0: None}
    assert set(result(folder, 0)) == {threads}


@pytest.mark.slow
def test_workers_start_only_for_tasks_and_tasks_are_taken_only_for_workers(folder):
    import psutil

    def workers():
        children = psutil.Process().children()
        return [one for one in children if one.pid in {p.pid for p in active_children()}]

    for _ in local(50)(iter([Job(0)]), {"data": Load()}, folder):
        (worker,) = workers()
        family = [one.pid for one in (worker, *worker.children())]
    assert not workers()
    until(lambda: are_gone(family))

    taken = []
    jobs = (taken.append(i) or Job(i) for i in range(200))
    for done, _ in enumerate(local(2)(jobs, {"data": Load()}, folder)):
        assert len(taken) <= done + 2


def test_a_crash_is_seen_though_a_forked_child_lives_on(folder):
    def crash(data, store):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if not (child := os.fork()):
            time.sleep(600)
        store.write("child", str(child).encode())
        ctypes.string_at(0)

    faults = run(ONE, [Job(0, crash), Job(1)], folder)
    assert faults == {0: "The worker was killed by SIGSEGV.", 1: None}
    until(lambda: are_gone([int(folder.read("child"))]))


def test_a_worker_that_dies_between_tasks_costs_none(folder):
    ended = ONE(iter([Job(0, use), Job(1)]), {"data": Load()}, folder)
    next(ended)
    pid = result(folder, 0)[0]
    os.kill(pid, signal.SIGKILL)
    until(lambda: are_gone([pid]))
    assert [end.fault for end in ended] == [None]


def test_the_data_unused_for_longest_is_dropped(folder):
    others = [str(i) for i in range(CACHE_SIZE)]
    keys = ["often", *others[:-1], "often", others[-1], "often", others[0]]
    jobs = [Job(i, use, needs=key) for i, key in enumerate(keys)]
    run(ONE, jobs, folder, {key: Load(key) for key in keys})
    assert result(folder, len(keys) - 2)[1:] == ["often", 3]
    assert result(folder, len(keys) - 1)[1:] == ["0", 1]


def test_what_cannot_travel_is_explained(folder):
    class Unloadable:
        def __reduce__(self):
            return int, ("x",)

    jobs = [Job(0, needs="bad"), Job(1, needs="bad"), Job(2)]
    faults = run(ONE, jobs, folder, {"data": Load(), "bad": Unloadable()})
    assert "could not load the job or its data. ValueError" in faults[0] == faults[1]
    assert faults[2] is None
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"A job cannot be sent.*workers=1"):
        run(ONE, [Job(0, lambda data, store: lock)], folder)


def test_a_worker_that_grows_is_not_restarted(folder):
    def grow(data, store):
        data.value = b"x" * 400_000_000
        time.sleep(1.1)  # loky looks once a second.
        return os.getpid()

    run(ONE, [Job(0), Job(1, grow), Job(2, lambda data, store: os.getpid())], folder)
    assert result(folder, 1) == result(folder, 2)


def test_a_worker_that_is_stopped_in_a_write_leaves_no_temporary_file(folder):
    def write(data, store):
        with replacing(store.path / "checkpoint", INTERNAL):
            time.sleep(120)

    def watch(data, store):
        until(lambda: [*store.path.glob(".*.tmp")])

    ended = local(2)(iter([Job(0, write), Job(1, watch)]), {"data": Load()}, folder)
    assert next(ended).fault is None
    ended.close()
    assert [path.name for path in folder.path.iterdir()] == ["results"]


@pytest.mark.slow
def test_a_worker_that_has_used_joblib_still_runs_its_exit_handlers(folder):
    def work(data, store):
        import atexit

        from joblib import Parallel, delayed

        atexit.register(store.write, "exited", b"1")
        return Parallel(2)(delayed(abs)(-i) for i in range(3))

    run(ONE, [Job(0, work)], folder)
    assert (result(folder, 0), folder.read("exited")) == ([0, 1, 2], b"1")


def test_a_worker_has_our_path_and_folder(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "mine.py").write_text("VALUE = 5")
    monkeypatch.syspath_prepend(tmp_path / "code")
    monkeypatch.chdir(tmp_path)

    def work(data, store):
        found = __import__("mine").VALUE, str(Path.cwd())
        os.chdir("code")
        return found

    run(ONE, [Job(0, work)], Folder(Path("out")))
    assert result(Folder(tmp_path / "out"), 0) == [5, str(tmp_path.resolve())]


UNGUARDED = """
import os, pathlib, signal, sys
from engine_cases import *
from errorbar.jobs.engines import choose_engine
from errorbar.jobs.engines.base import Resources
from errorbar.jobs.store import Folder

signal.signal(signal.SIGINT, signal.default_int_handler)
print("started", flush=True)
try:
    jobs = [Job(0, lambda data, store: os.system("echo chatter") or linger(data, store))]
    run(choose_engine("local", 2, Resources(), {}), jobs, Folder(pathlib.Path()))
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize("end", ["ctrl-c", "kill"])
def test_workers_end_quietly_with_a_script_that_has_no_main_guard(folder, end):
    (folder.path / "script.py").write_text(UNGUARDED)
    with subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=folder.path,
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as script:
        try:
            pids = json.loads(until(lambda: folder.read("lingering")))
            if end == "ctrl-c":
                os.killpg(script.pid, signal.SIGINT)
            else:
                script.kill()
            out, err = script.communicate(timeout=60)
            # After a kill, loky's tracker says that it has removed the semaphores.
            assert (out, err.partition(b"\n")[0], b"Traceback" in err) == (
                b"started\n",
                b"chatter",
                False,
            )
        finally:
            script.kill()
    until(lambda: are_gone(pids))
