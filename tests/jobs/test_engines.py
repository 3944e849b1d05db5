"""What every engine promises, and what Ray does on a cluster of two nodes."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from engine_cases import (
    Job,
    Load,
    are_gone,
    die,
    environment,
    linger,
    meeting,
    node_id,
    result,
    run,
    until,
    use,
)
from study_cases import beams

import errorbar as eb
from errorbar._errors import InputError, command_line_wording, option
from errorbar.jobs.engines import choose_engine
from errorbar.jobs.engines.base import Resources
from errorbar.jobs.engines.ray import _start_relay
from errorbar.jobs.store import Folder

NODE = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
APART = ["pool", "ray", "slurm"]
every_engine = pytest.mark.parametrize("engine", ["serial", *APART], indirect=True)
with_workers = pytest.mark.parametrize("engine", APART, indirect=True)
on_ray = pytest.mark.parametrize("engine", ["ray"], indirect=True)


@contextmanager
def on_loopback_only():
    """Keep the Ray nodes that start in this block off the network.

    Even with no dashboard and with usage reporting off, Ray starts an API server that asks cloud
    metadata addresses where it is running. No setting prevents that, so we leave the server out.
    Ray also swaps 127.0.0.1 for a public address, unless it is told that clusters are off. If a
    release of Ray lacks one of these private names, this fails before any node starts.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        patch.setattr("ray._private.services.start_api_server", lambda *_, **__: ("", None))
        yield


@pytest.fixture(scope="module")
def cluster():
    pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    # The path of Ray's sockets must be short, and pytest's folders are not.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        pytest.MonkeyPatch.context() as patch,
        on_loopback_only(),
    ):
        patch.setenv("RAY_TMPDIR", scratch)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())  # Or Ray keeps one in the home folder.
        patch.delenv("RAY_ADDRESS", raising=False)
        soon_missed = {
            "health_check_initial_delay_ms": 0,
            "health_check_period_ms": 500,
            "health_check_failure_threshold": 4,
        }
        cluster = Cluster()
        try:
            cluster.add_node(
                **NODE, include_dashboard=False, no_monitor=True, _system_config=soon_missed
            )
            cluster.add_node(**NODE)
            yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture
def engine(request):
    if request.param == "ray":
        address = request.getfixturevalue("cluster").address
        return choose_engine("ray", None, Resources(), {"address": address})
    if request.param == "slurm":
        pytest.importorskip("submitit")
        return choose_engine("slurm", 2, Resources(), {"cluster": "local"})
    return choose_engine("local", 1 if request.param == "serial" else 2, Resources(), {})


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@every_engine
def test_tasks_run_once_with_their_data_and_store_and_a_fault_stops_no_other(engine, folder, capfd):
    def draw(data, store):
        print("chatter")
        return np.random.default_rng(data.value).normal(size=100).sum()

    def keep_notes(data, store):
        before = store.read("notes/old").decode()
        store.write("notes/new", b"x")
        store.remove("notes/old")
        store.remove("notes/none")
        return before, store.read("notes/old"), store.read("notes/new").decode()

    def refuse(data, store):
        raise InputError(f"Use {option('level', 0.9)}.")

    folder.write("notes/old", b"kept")
    jobs = [
        Job("refuse", refuse),
        Job("exit", lambda data, store: sys.exit(3)),
        Job("unwritable", lambda data, store: store.write("notes", b"")),
        Job("draw", draw),
        Job("notes", keep_notes),
        *(Job(i, use, needs="ab"[i % 2]) for i in range(12)),
    ]
    data = {"data": Load(7), "a": Load("a"), "b": Load("b")}
    faults = {}
    with command_line_wording():
        for task, fault in engine(iter(jobs), data, folder):
            assert any(task is job for job in jobs)
            assert task.name not in faults
            assert (folder.read(f"results/{task.name}") is None) == (fault is not None)
            faults[task.name] = fault and fault.partition(" Its log is")[0]

    assert faults.pop("refuse") == "InputError: Use --level 0.9."
    assert faults.pop("exit") == "The job called sys.exit(3)."
    assert "it is a folder" in faults.pop("unwritable")
    assert faults == dict.fromkeys(["draw", "notes", *range(12)])
    assert result(folder, "draw") == np.random.default_rng(7).normal(size=100).sum()
    assert result(folder, "notes") == ["kept", None, "x"]
    uses = [tuple(result(folder, i)) for i in range(12)]
    assert [value for _, value, _ in uses] == list("ab" * 6)
    assert len(set(uses)) == 12  # A data that was sent again would count from 1 again.
    assert capfd.readouterr().out == ""
    assert {path.name for path in folder.path.iterdir() if not any(path.glob("jobs/*.out"))} == {
        "notes",
        "results",
    }


@pytest.mark.slow
@on_ray
def test_a_study_scores_the_same_on_every_engine(engine, cluster, tmp_path):
    study = {
        "data": {"beams": {"path": str(tmp_path / "beams.csv"), "target": "strength"}},
        "methods": ["laplace", "ensemble(members=2)"],
        "training": {"epochs": 5},
        "folds": 2,
        "seeds": 1,
        "checkpoint_seconds": 0,
        "ray": {"address": cluster.address},
        "slurm": {"cluster": "local"},
    }
    beams().to_csv(tmp_path / "beams.csv", index=False)
    serial, *others = (
        eb.run(study, out=tmp_path / f"{on}{workers}", on=on, workers=workers).to_frame()
        for on, workers in [("local", 1), ("ray", 2), ("slurm", 1)]
    )
    assert serial["crps"].nunique() == 4
    for other in others:  # The pool is compared where its workers are killed.
        assert other[["key", "crps", "nll"]].equals(serial[["key", "crps", "nll"]])


@every_engine
def test_no_tasks_are_no_trouble(engine, folder):
    assert run(engine, [], folder) == {}
    assert list(folder.path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["pool", "slurm"], indirect=True)
def test_a_death_is_the_fault_of_one_task(engine, folder):
    jobs = [
        Job("killed", meeting("killed", ["beside"], then=die)),
        Job("beside", meeting("beside", ["killed", "later"])),
        Job("later", meeting("later", [])),
        Job("left", lambda data, store: os._exit(7)),
    ]
    faults = run(engine, jobs, folder)
    assert "SIGKILL. It may have run out of memory" in faults.pop("killed")
    assert "status 7" in faults.pop("left")
    assert faults == {"beside": None, "later": None}


@pytest.mark.slow
@with_workers
def test_closing_stops_the_workers_and_their_children(engine, folder):
    def wait_for_the_other(data, store):
        until(lambda: store.read("lingering"))

    jobs = [Job("long", linger), Job("short", wait_for_the_other)]
    ended = engine(iter(jobs), {"data": Load()}, folder)
    assert next(ended).task.name == "short"
    ended.close()
    until(lambda: are_gone(json.loads(folder.read("lingering"))))
    assert not list(folder.path.glob("slurm-*"))


@pytest.mark.slow
@with_workers
def test_a_task_may_start_processes(engine, folder):
    def work(data, store):
        import multiprocessing

        for method in (None, "fork", "spawn"):
            context = multiprocessing.get_context(method)
            child = context.Process(target=os.mkdir, args=(folder.path / str(method),))
            child.start()
            child.join()

    assert run(engine, [Job("parent", work)], folder) == {"parent": None}
    assert {path.name for path in folder.path.iterdir()} == {"None", "fork", "spawn", "results"}


@pytest.mark.slow
@with_workers
def test_a_worker_that_asks_for_no_gpu_sees_none(engine, folder, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    run(engine, [Job(0, lambda data, store: os.environ["CUDA_VISIBLE_DEVICES"])], folder)
    assert result(folder, 0) == ""


@with_workers
def test_what_cannot_be_pickled_is_refused_with_the_remedy(engine, folder):
    with pytest.raises(InputError, match=r"The data cannot be sent.*lock.*workers=1"):
        run(engine, [Job(0)], folder, {"data": Load(threading.Lock())})


class PrivateFolder:
    """It has no path and cannot be pickled, so only this process can use it."""

    def __init__(self):
        self.files, self.lock = {}, threading.Lock()
        self.read, self.write = self.files.get, self.files.__setitem__


@pytest.mark.slow
@on_ray
def test_both_nodes_work_with_no_shared_disk(engine):
    class OnDisk:
        lock, made = threading.Lock(), 0

        def __reduce__(self):
            raise AssertionError("only the portable form may travel")

        def portable(self):
            self.made += 1
            return Load("portable")

    def checkpoint(data, store):
        saved = np.random.default_rng(0).bytes(30 * 2**20)
        store.write("checkpoint", saved)
        assert store.read("checkpoint") == saved
        assert data.value == "portable"
        die(data, store)

    folder, data = PrivateFolder(), OnDisk()
    jobs = [*(Job(i, meeting(i, [0, 1], then=node_id)) for i in (0, 1)), Job(2, checkpoint)]
    faults = run(engine, jobs, folder, {"data": data})
    assert faults.pop(2).startswith("Ray lost the worker")
    assert faults == {0: None, 1: None}
    assert result(folder, 0) != result(folder, 1)
    assert folder.read("checkpoint") == np.random.default_rng(0).bytes(30 * 2**20)
    assert data.made == 1


@pytest.mark.slow
@on_ray
def test_a_dead_worker_is_replaced_and_its_task_is_not_retried(engine, folder, capfd):
    def work(data, store):
        store.write(f"attempts/{os.getpid()}", b"")
        die(data, store)

    jobs = [Job("lost", work), *(Job(i, meeting(i, [0, 1])) for i in (0, 1))]
    faults = run(engine, jobs, folder)
    assert faults.pop("lost").startswith("Ray lost the worker")
    assert faults == {0: None, 1: None}
    (attempt,) = (folder.path / "attempts").iterdir()
    until(lambda: are_gone([int(attempt.name)]))
    assert capfd.readouterr().out == ""


@pytest.mark.slow
def test_the_callers_ray_is_used_and_left_running(cluster, folder):
    import ray

    ray.init(cluster.address)
    try:
        for value in "ab":  # The worker that has cached the first run's data serves the second.
            engine = choose_engine("ray", 1, Resources(), {})
            run(engine, [Job(0, use)], folder, {"data": Load(value)})
            assert result(folder, 0)[1:] == [value, 1]
        assert ray.is_initialized()
        until(lambda: ray.available_resources().get("CPU") == 2)
    finally:
        ray.shutdown()


@pytest.mark.slow
def test_a_request_waits_for_a_node_that_meets_it_whose_death_is_one_fault(
    cluster, folder, monkeypatch
):
    import ray

    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    engine = choose_engine("ray", None, Resources(gpus=0.5, memory=0.1), {})

    def autoscale(warning):
        assert "No node of this Ray cluster has cpus=1, gpus=0.5, memory=0.1" in warning
        node = cluster.add_node(**NODE, num_gpus=1)
        threading.Thread(target=preempt, args=(node,), daemon=True).start()

    def preempt(node):
        until(lambda: folder.read("lingering"))
        cluster.remove_node(node, allow_graceful=False)

    monkeypatch.setattr("errorbar.jobs.engines.ray.warn", autoscale)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    jobs = [Job(0, linger), Job(1, lambda data, store: os.environ["CUDA_VISIBLE_DEVICES"])]
    ended = engine(iter(jobs), {"data": Load()}, folder)
    try:
        assert next(ended).fault.startswith("Ray lost the worker or its node")
        replacement = cluster.add_node(**NODE, num_gpus=1)
        assert [end.fault for end in ended] == [None]
        cluster.remove_node(replacement, allow_graceful=False)
    finally:
        ended.close()
    assert result(folder, 1) == "0"
    assert not ray.is_initialized()
    until(lambda: are_gone(json.loads(folder.read("lingering"))))


@pytest.mark.slow
def test_a_node_that_has_just_died_does_not_stop_a_run_from_starting(cluster):
    import ray

    ray.init(cluster.address)
    try:
        cluster.remove_node(cluster.add_node(**NODE), allow_graceful=False)
        # If each went through a random node, one would meet the dead node in 98% of runs.
        relays = [_start_relay(ray) for _ in range(10)]
        assert all(ray.get([relay.__ray_ready__.remote() for relay in relays], timeout=120))
        until(lambda: sum(node["Alive"] for node in ray.nodes()) == 2)
    finally:
        ray.shutdown()


def test_an_address_where_no_ray_listens_is_refused(folder):
    pytest.importorskip("ray")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        options = {"address": f"127.0.0.1:{closed.getsockname()[1]}"}
        with pytest.raises(InputError, match="Cannot connect to Ray"):
            run(choose_engine("ray", None, Resources(), options), [Job(0)], folder)


@pytest.mark.parametrize(
    ("address", "variable"), [(None, ""), ("local", ""), (None, "local"), ("auto", "local")]
)
def test_with_no_cluster_the_pool_runs_the_tasks(folder, monkeypatch, address, variable):
    ray = pytest.importorskip("ray")
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray would have started"))
    monkeypatch.setenv("RAY_ADDRESS", variable)
    engine = choose_engine("ray", 1, Resources(), {"address": address})
    with pytest.warns(eb.ErrorbarWarning, match="No Ray cluster is named"):
        run(engine, [Job(0, lambda data, store: os.getppid())], folder)
    assert result(folder, 0) == os.getpid()


DRIVER = """
import pathlib, sys
from engine_cases import *
from errorbar.jobs.engines import choose_engine
from errorbar.jobs.engines.base import Resources
from errorbar.jobs.store import Folder

def uploads(data, store):
    import ray

    return ray.get_runtime_context().runtime_env.get("working_dir")

engine = choose_engine("ray", 1, Resources(), {"address": sys.argv[1]})
print(run(engine, [Job(0, uploads)], Folder(pathlib.Path())))
"""


@pytest.mark.slow
def test_under_uv_run_no_folder_is_uploaded(cluster, folder):
    # Ray looks for an ancestor whose command line starts with "uv run". Here that is a shell.
    (folder.path / "run").write_text('"$@"; exit')
    done = subprocess.run(
        ["uv", "run", sys.executable, "-c", DRIVER, cluster.address],
        executable="/bin/sh",
        cwd=folder.path,
        env=environment(),
        stdout=subprocess.PIPE,
        timeout=120,
    )
    assert (done.stdout, result(folder, 0)) == (b"{0: None}\n", None)


@pytest.mark.slow
def test_the_cluster_of_these_tests_stays_on_loopback_with_no_api_server(cluster):
    import psutil

    commands, hosts = [], set()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            commands.append(" ".join(process.cmdline()))
            hosts |= {one.laddr.ip.removeprefix("::ffff:") for one in process.net_connections()}
    assert any("raylet" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands)
    assert hosts <= {"127.0.0.1", "::1"}
