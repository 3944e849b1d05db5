import io
import json
import re
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from study_cases import beams, furnish, own_modules

import errorbar as eb


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Not the study's folder, from which its paths must start.
    with own_modules("own"):
        yield furnish(tmp_path / "work")


def run(study, *changes, **options):
    return eb.run(study, set=changes, **{"workers": 1} | options)


def plan(study, *changes):
    return run(study, *changes, dry_run=True)._plan


def refusal(study, *changes, **options):
    with pytest.raises(eb.InputError) as caught:
        run(study, *changes, **options)
    assert not list(study.parent.rglob("*.json"))
    return str(caught.value)


@pytest.mark.parametrize("head", ["'mixture(components=5)'", "{name: 'mixture(components=5)'}"])
def test_a_head_keeps_the_settings_in_its_text(study, head):
    run(study, f"methods=[{{name: single, head: {head}}}]", "training={epochs: 1}")
    labels = pd.read_csv(study.parent / "study" / "results.csv")["candidate"]
    assert set(labels) == {"single(head='mixture(components=5)')"}


def test_scores_are_right_and_written(study):
    found = run(study)
    assert found.folder == study.parent / "study"
    assert found.counts == {"done": 6, "reused": 0, "failed": 0, "missing": 0}
    table = pd.read_csv(found.folder / "results.csv")
    for std in (1, 2):  # The folds are equally large, and test each row once.
        nll = table.loc[table["candidate"] == f"flat(std={std})", "nll"].mean()
        assert nll == pytest.approx(-stats.norm(0, std).logpdf(beams()["strength"]).mean())
    np.testing.assert_allclose(found.to_frame()["crps"], table["crps"])
    best = found.comparisons["beams"].recommended
    assert best == table.groupby("candidate")["crps"].mean().idxmin()
    assert f"Use {best}" in repr(found)
    assert best in (found.folder / "report.html").read_text()
    record = json.loads(next(found.folder.glob("results/*/*.json")).read_text())
    assert record["settings"]["method"]["factory"] == "own:constant"


def test_a_rerun_does_only_what_has_changed(study):
    run(study)
    assert run(study, "methods.0.label=other", "score=nll").counts["reused"] == 6
    assert run(study, "seeds=2").counts == {"done": 6, "reused": 6, "failed": 0, "missing": 0}
    beams().assign(x=lambda table: table["x"] + 1).to_csv(study.parent / "beams.csv", index=False)
    assert run(study, dry_run=True).counts["missing"] == 6


@pytest.mark.slow
def test_shards_part_the_jobs_whatever_is_done(study):
    whole = run(study, out="whole").to_frame()
    assert run(study, shard="2/3").counts == {"done": 2, "reused": 0, "failed": 0, "missing": 4}
    assert run(study, shard=(2, 3)).counts["done"] == 0
    assert run(study, shard="3/3").counts["done"] == 2
    merged = run(study)
    assert merged.counts == {"done": 2, "reused": 4, "failed": 0, "missing": 0}
    assert merged.to_frame()[["key", "crps"]].equals(whole[["key", "crps"]])
    assert "no results yet" in repr(run(study, shard="9/9", out="empty"))


def test_a_dry_run_writes_nothing(study):
    found = run(study, dry_run=True)
    assert not found.folder.exists()
    assert "6 jobs: 0 done already, 6 to do" in repr(found)


def test_all_faults_come_at_once_with_their_places(study):
    study.write_text(
        "data:\n"
        "  a: {path: beam.csv, targt: strength}\n"
        "  b: {path: beams.csv, target: strenght}\n"
        "  c: {factory: 'own:make', with: {nn: 5}}\n"
        "  d: {path: beams.csv, target: strength, task: regresion}\n"
        "nets: [{name: mlp, hiden: [8]}]\n"
        "methods:\n"
        "  - laplase\n"
        "  - name: ensemble\n"
        "    training: {epoch: 1, learning_rate: -1}\n"
        "    head: nromal\n"
        "  - own:constnat\n"
        "calibrators: [temperatur]\n"
        "seed: 1\n"
        "resources: {cpu: 2}\n"
    )
    found = re.findall(r"line (\d+), (\S+): .*?(?:Did you mean '(.*?)'|$)", refusal(study), re.M)
    assert found == [
        ("2", "data.a.targt", "target"),
        ("2", "data.a.path", "beams.csv"),
        ("3", "data.b", "strength"),
        ("4", "data.c", "n"),
        ("5", "data.d.task", "regression"),
        ("6", "nets.0.hiden", "hidden"),
        ("8", "methods.0", "laplace"),
        ("10", "methods.1.training.epoch", "epochs"),
        ("10", "methods.1.training.learning_rate", ""),
        ("11", "methods.1.head", "normal"),
        ("12", "methods.2", "constant"),
        ("13", "calibrators.0", "temperature"),
        ("14", "seed", "seeds"),
        ("15", "resources.cpu", "cpus"),
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data={path: beams.csv, target: strength}", "Give each data set under a name"),
        ("data.beams.target=", "Name the column of beams.csv"),
        ("data.beams.factory=own:make", "either a path or a factory"),
        ("data.beams={factory: 'own:make', with: {n: -1}}", "own:make failed (ValueError"),
        ("data.beams.splits=own.py", "Line 2 of"),
        ("methods=[]", "The list is empty"),
        ("methods=[swag, swag]", "methods.1: 'swag' is there twice"),
        ("methods=[ensemble(members=3, base='swag')]", "put quotes around"),
        ("methods=[{ensemble: {members: 3}}]", "as in {name: ensemble, ...}"),
        ("methods=[{name: swag, vary: {rank: []}}]", "Give each setting a list"),
        (
            "methods=[{name: laplace, head: quantile}]",
            "methods.0: laplace(head='quantile') suits no",
        ),
        ("calibrators=[none, temperature]", "calibrators.1: flat(std=1) + temperature suits no"),
        ("score=crp", "Did you mean 'crps'"),
        ("folds=100", "or use folds: 60"),
        ("seeds=[1, 1]", "a list of different"),
        ("seeds=1e12", "jobs, but the limit is 1,000,000"),
        ("seeds=200000", "at least 1,200,000"),
        (
            f"methods.0.vary={ {name: list(range(10)) for name in 'abcdefghi'} }",
            "candidates, but the limit is 100,000",
        ),
        ("utility=[[1, 2], [3]]", "--set, utility: "),
        ("out=beams.csv", "would overwrite"),
    ],
    ids=lambda text: text[:30],
)
def test_refusals(study, change, message):
    assert message in refusal(study, change)


def test_a_network_that_cannot_be_built_is_a_fault(study):
    changes = "methods=single", "nets=[mlp, {factory: 'own:make', with: {n: -1}}]"
    assert re.search(r"nets.1: .* own:make failed \(ValueError", refusal(study, *changes))


def test_no_input_is_overwritten(study):
    (study.parent / "beams.csv").rename(study.parent / "results.csv")
    assert "would overwrite" in refusal(study, "data.beams.path=results.csv", out=study.parent)


def test_a_candidate_is_skipped_where_it_does_not_suit(study):
    labels = "data.kinds={path: beams.csv, target: kind}"
    found = plan(study, labels, "methods=single", "calibrators=[temperature, cqr, conformal]")
    assert found.candidates == {
        "beams": ["single + cqr", "single + conformal"],
        "kinds": ["single + temperature", "single + conformal"],
    }
    assert list(plan(study, labels, "data.beams=").candidates) == ["kinds"]
    assert found.notes[0].startswith("Skipped 'single + temperature' on beams. temperature cannot")


def test_vary_and_a_methods_own_training(study):
    found = plan(
        study,
        "training={epochs: 7, batch_size: 16, weight_decay: 0}",
        "nets=[{name: mlp, label: net, dropout: 0.1, vary: {hidden: [[4], 8]}}]",
        "methods=[{name: ensemble, training: {epochs: 2, weight_decay: 0.02}, "
        "vary: {members: [2, 3], training.learning_rate: [1e-3, 1e-2]}}]",
        "calibrators=[{name: cqr, label: q, vary: {start: [0.5]}}]",
        "lightning={devices: 1}",
    )
    jobs = [job for job in found.jobs if job.fold.fold == 0]
    each = [job.settings for job in jobs]
    assert [
        (s["net"]["hidden"], s["method"]["members"], s["training"]["learning_rate"]) for s in each
    ] == [
        ([hidden], members, rate)
        for hidden in (4, 8)
        for members in (2, 3)
        for rate in (1e-3, 1e-2)
    ]
    training = each[0]["training"]
    assert (training["epochs"], training["batch_size"], training["weight_decay"]) == (2, 16, 0.02)
    assert each[0]["lightning"]["devices"] == 1
    assert jobs[0].candidate.label == (
        "net(hidden=[4]) / ensemble(members=2, training.learning_rate=0.001) + q(start=0.5)"
    )


def test_a_study_trains_as_compare_does(study):
    given = {"methods": ["single", "laplace"], "folds": 2, "seeds": 1}
    net, training = eb.nets.MLP(hidden=(4,)), eb.Training(epochs=1)
    data = {"beams": {"path": study.parent / "beams.csv", "target": "strength"}}
    found = eb.run(given | {"data": data, "nets": net, "training": training}, workers=1)
    direct = eb.compare(data["beams"]["path"], "strength", net=net, training=training, **given)
    assert found.folder == Path("study")
    np.testing.assert_allclose(found.to_frame()["crps"], direct.results["crps"], rtol=1e-5)


def test_splits_and_test_sets(study):
    (study.parent / "splits.txt").write_bytes("0 1 2 3\r\n\r\n4, 5;6.0e+00\r\n".encode("utf-16"))
    beams().tail(9).to_csv(study.parent / "test.csv", index=False)
    more = ["data.fixed={path: beams.csv, target: strength, test: test.csv}"]
    more += ["data.made={factory: 'own:halves'}", "data.beams.splits=splits.txt"]
    table = run(study, *more, "methods=own:constant").to_frame()
    assert table["test_rows"].tolist() == [4, 3, 9, 10]
    assert table["nll"][1] == pytest.approx(-stats.norm.logpdf(beams()["strength"][4:7]).mean())


def test_a_factory_is_seeded_and_its_source_is_hashed(study):
    def keys():
        sys.modules.pop("own", None)
        return {job.key for job in plan(study, "data.beams={factory: 'own:make'}").jobs}

    first = keys()
    assert keys() == first
    with (study.parent / "own.py").open("a") as file:
        file.write("\nMORE = 1\n")
    assert not keys() & first


def test_a_failure_warns_and_is_tried_again(study):
    methods = "methods=['own:constant', 'own:fragile']"
    Path("broken").touch()
    with pytest.warns(eb.ErrorbarWarning, match="3 jobs failed.*The disk is full"):
        assert run(study, methods).comparisons["beams"].recommended == "constant"
    Path("broken").unlink()
    assert run(study, methods).counts == {"done": 3, "reused": 3, "failed": 0, "missing": 0}


def test_planning_is_linear(study):
    def seconds(stds, seeds):
        began, vary = time.process_time(), f"methods.0.vary.std={list(range(1, stds + 1))}"
        found = run(study, vary, f"seeds={seeds}", "folds=5", dry_run=True)
        assert found.counts["missing"] == stds * seeds * 5
        return time.process_time() - began

    # Ten times the jobs would take a hundred times as long if any step were quadratic.
    assert seconds(100, 20) < 30 * seconds(50, 4)


@pytest.mark.parametrize(("name", "jobs"), [("study", 4), ("ood_study", 1)])
def test_results_of_earlier_defaults_are_never_reused_and_still_open(tmp_path, name, jobs):
    fixture = Path(__file__).parents[1] / "fixtures" / "format_1" / name
    study, kept = shutil.copytree(fixture, tmp_path / "copy") / "study.yaml", tmp_path / "copy/kept"
    old = pd.read_csv(kept / "results.csv")

    def reopen(**options):
        found = run(study, revision=1, **options)
        assert found.counts == {"done": 0, "reused": jobs, "failed": 0, "missing": 0}
        table = pd.read_csv(io.StringIO(found.to_frame().to_csv(index=False)))
        pd.testing.assert_frame_equal(table[old.columns], old)
        assert found.comparisons
        return found

    reopen(dry_run=True).report(kept / "report.html")
    assert not (kept / "revision-1").exists()
    before = {path: path.read_bytes() for path in kept.rglob("*.*")}
    for done in (jobs, 0):
        found = run(study)
        assert found.counts == {"done": done, "reused": jobs - done, "failed": 0, "missing": 0}
        assert "from revision 1 of errorbar's defaults. They are not reused" in found.notes[0]
    assert not {*old["key"]} & {*pd.read_csv(kept / "results.csv")["key"]}
    assert "revision-1" in str(reopen())
    for path, data in before.items():
        assert (
            kept / "revision-1" / path.name if path.parent == kept else path
        ).read_bytes() == data

    shutil.rmtree(kept / "revision-1")
    reopen()
    assert (kept / "revision-1/report.html").read_bytes() == before[kept / "report.html"]
    assert pd.read_csv(kept / "revision-1/results.csv")["key"].equals(old["key"])
    with pytest.raises(
        eb.InputError, match=r"no results of an earlier revision 0\. Try revision=1"
    ):
        run(study, revision=0)


def test_an_earlier_revision_opens_with_the_results_of_the_settings_given(study, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("errorbar.comparisons.trials.REVISION", 1)
        tables = {level: run(study, f"level={level}").to_frame() for level in (0.5, 0.8, 0.9)}
    for level, table in tables.items():
        pd.testing.assert_frame_equal(run(study, f"level={level}", revision=1).to_frame(), table)
    assert run(study, "seeds=2", revision=1).counts["missing"] == 6
