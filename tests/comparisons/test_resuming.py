"""Work that is stopped, shared or spread gives the results of a plain, unbroken run."""

import json
from dataclasses import replace

import pytest
from compare_cases import line, plan, scores
from contract_cases import METHODS, small

import errorbar as eb
from errorbar.comparisons.datasets import open_dataset
from errorbar.comparisons.splits import split_of
from errorbar.jobs.job import JobContext, Options
from errorbar.jobs.lightning import LightningOptions
from errorbar.jobs.store import Folder
from errorbar.training.stage import Stage

ALWAYS = Options(checkpoint_seconds=0)


@pytest.fixture
def steps(monkeypatch):
    """Counts the steps of training, and cuts the power once there have been `limit`."""

    def update(stage, real=Stage.update):
        if update.count == update.limit:
            raise KeyboardInterrupt
        update.count += 1
        real(stage)

    update.count, update.limit = 0, None
    monkeypatch.setattr(Stage, "update", update)
    return update


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::errorbar.ErrorbarWarning")
def test_methods_that_share_a_network_score_as_if_fitted_alone(tmp_path):
    methods = [small(name) for name, cls in METHODS.items() if cls.wraps]
    (x, y), (dataset, trials) = line(), plan(methods)
    trials = trials[len(methods) :]
    train, test = split_of(dataset, trials[0].fold)
    for method, found in zip(methods, scores(dataset, trials, tmp_path), strict=True):
        model = eb.fit(x[train], y[train], method=method, training=eb.Training(epochs=3), seed=1)
        assert found["crps"] == model.evaluate(x[test], y[test])["crps"].value, method.name


def test_a_base_network_is_trained_once(tmp_path, steps):
    scores(*plan(["single"], epochs=20), tmp_path / "alone")
    alone, steps.count = steps.count, 0
    scores(*plan(["single", "laplace", "laplace(curvature='diagonal')"], epochs=20), tmp_path)
    assert steps.count == alone
    steps.count = 0
    scores(*plan(["single", "laplace"], ["cqr", "std_scaling"], epochs=20), tmp_path)
    assert steps.count <= alone


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "share"),
    [
        ("cv_ensemble", 0.3),
        ("swag", 0.1),
        ("swag", 0.95),
        ("ensemble(members=2, base='swag')", 0.45),
    ],
)
def test_training_goes_on_from_the_step_at_which_it_died(method, share, tmp_path, steps):
    work = plan([method], ["conformal", "std_scaling"], epochs=6)
    expected = scores(*work, tmp_path / "unbroken")
    total, steps.count = steps.count, 0
    steps.limit = int(share * total)
    with pytest.raises(KeyboardInterrupt):
        scores(*work, tmp_path / "broken", options=ALWAYS)
    assert list(tmp_path.glob("broken/checkpoints/*"))
    steps.limit = None
    assert scores(*work, tmp_path / "broken") == expected
    assert steps.count == total
    assert not list(tmp_path.glob("broken/checkpoints/*"))


def test_a_spent_budget_stops_at_a_checkpoint(tmp_path, steps, monkeypatch):
    work = plan(["single"], epochs=10)
    expected = scores(*work, tmp_path / "unbroken")
    total, steps.count = steps.count, 0
    with monkeypatch.context() as patch:
        patch.setattr(JobContext, "is_late", property(lambda _: steps.count > 0.7 * total))
        assert scores(*work, tmp_path, budget=1000) == [expected[0], "missing"]
    assert (scores(*work, tmp_path), steps.count) == (expected, total)


def test_only_what_is_missing_or_damaged_is_done_again(tmp_path):
    calls = []

    def counted(x, y, seed):
        calls.append(seed)
        return lambda new: eb.Normal(new.sum(1), 1)

    dataset, trials = plan([counted], folds=4)
    expected = scores(dataset, trials, tmp_path)
    files = [next(tmp_path.glob(f"results/*/{trial.key}.json")) for trial in trials]
    record = json.loads(files[0].read_text())
    assert (record["settings"]["data"], record["settings"]["seed"]) == (dataset.fingerprint, 0)
    assert record["versions"]["errorbar"] == eb.__version__
    files[1].unlink()
    files[3].write_text(files[3].read_text()[:50])
    assert scores(dataset, trials, tmp_path) == expected
    assert calls == [0, 1, 2, 3, 1, 3]
    files[0].write_text(json.dumps(record | {"format": 99}))
    with pytest.raises(eb.InputError, match="newer than errorbar"):
        scores(dataset, trials, tmp_path)


def test_a_failure_stops_no_other_job_and_is_tried_again(tmp_path):
    unlucky = {1}

    def shaky(x, y, seed):
        assert seed not in unlucky
        return lambda new: eb.Normal(new.sum(1), 1)

    work = plan([shaky], folds=3)
    assert [one == "failed" for one in scores(*work, tmp_path)] == [False, True, False]
    (failure,) = tmp_path.glob("failures/*")
    assert "in shaky" in json.loads(failure.read_text())["traceback"]
    unlucky.clear()
    assert "failed" not in scores(*work, tmp_path)
    assert not failure.exists()


def test_the_key_holds_what_changes_a_result_and_nothing_else():
    def key(method="ensemble", **settings):
        return plan([method], **settings)[1][0].key

    (x, y), usual = line(), key()
    assert usual == key("ensemble(members=5)", data=open_dataset(x.copy(), y, name="other"))
    y[7] += 1e-9
    others = [key("ensemble(members=4)"), key(epochs=4), key(folds=3), key(calibrators=["cqr"])]
    others += [key(data=open_dataset(x, y)), key(data=open_dataset(*line(), time=x[:, 0]))]
    assert len({usual, *others}) == 7


def test_a_job_under_lightning_goes_on_from_its_checkpoint(tmp_path, steps, monkeypatch):
    dataset, trials = plan(["single"], epochs=10)
    expected = scores(dataset, trials[:1], tmp_path)
    total, steps.count, steps.limit = steps.count, 0, 7
    with pytest.raises(KeyboardInterrupt):
        scores(dataset, trials[:1], tmp_path / "plain", options=ALWAYS)
    (checkpoint,) = tmp_path.glob("plain/checkpoints/*")
    read, steps.limit = Folder.read, None
    monkeypatch.setattr(
        Folder, "read", lambda f, n: checkpoint.read_bytes() if "checkp" in n else read(f, n)
    )
    trial = replace(trials[0], lightning=LightningOptions().model_dump())
    assert scores(dataset, [trial], tmp_path)[0] == pytest.approx(expected[0], rel=1e-5)
    assert steps.count == total


@pytest.mark.slow
def test_a_job_on_two_processes_scores_as_on_one_and_saves_its_progress(tmp_path, monkeypatch):
    written, write = [], Folder.write
    monkeypatch.setattr(Folder, "write", lambda f, n, data: (written.append(n), write(f, n, data)))
    # The weights of beta-NLL would be those of each process's own part of a batch.
    dataset, trials = plan(["laplace"], epochs=30, head=eb.heads.StudentT(beta=0))
    shared = replace(trials[0], lightning=LightningOptions(devices=2).model_dump())
    (two,) = scores(dataset, [shared], tmp_path, options=Options(checkpoint_seconds=0.01))
    assert sum(name.startswith("checkpoints") for name in written) > 3
    assert two["crps"] == pytest.approx(scores(dataset, trials[:1], tmp_path)[0]["crps"], rel=1e-4)
