import json
import re
from pathlib import Path

import jsonschema
import pandas as pd
import pytest
from study_cases import furnish, own_modules

from errorbar.studies.nodes import Faults
from errorbar.studies.study_file import read_yaml

DOCS = Path(__file__).parents[2] / "docs"
FRAGILE = ["--set", "methods=['own:constant', 'own:fragile']", "--workers", 1]


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with own_modules("own"):
        yield furnish(tmp_path / "work")


def test_a_shard_a_dry_run_and_the_merge(run, study):
    words = [
        "run",
        study,
        "--out",
        "kept",
        "--workers",
        1,
        "--set",
        "folds=2",
        "--set",
        "seeds=[7]",
    ]
    assert "4 jobs: 2 done, 0 reused, 0 failed, 2 missing" in run(*words, "--shard", "1/2").out
    assert "4 jobs: 2 done already, 2 to do" in run(*words, "--dry-run").out
    found = run(*words, "--json").json()
    assert found["jobs"] == {"done": 2, "reused": 2, "failed": 0, "missing": 0}
    table = pd.read_csv("kept/results.csv")
    assert set(table["seed"]) == {7}
    best = found["data"]["beams"]["ranking"][0]
    assert best["crps"] == pytest.approx(table.groupby("candidate")["crps"].mean().min())


def test_a_failure_is_status_1_after_everything_is_written(run, study):
    Path("broken").touch()
    found = run("run", study, *FRAGILE)
    assert (found.status, "3 done, 0 reused, 3 failed" in found.out) == (1, True)
    assert "RuntimeError: The disk is full" in found.refusal()
    assert set(pd.read_csv("work/study/results.csv")["status"]) == {"done", "failed"}
    assert Path("work/study/report.html").exists()
    assert run("run", study, *FRAGILE, "--shard", "1/2").status == 0  # Its own jobs are sound.


def test_an_interrupt_says_that_a_rerun_goes_on(run, study):
    Path("stop").touch()
    found = run("run", study, *FRAGILE)
    assert (found.status, "Run the study again to go on" in found.err) == (130, True)
    Path("stop").unlink()
    assert run("run", study, *FRAGILE, "--json").json()["jobs"]["reused"] == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Name the study"),
        (["none.yaml"], "Cannot read the study none.yaml"),
        (["work/beams.csv"], "A study is keys and values"),
        (["work/study.yaml", "--shard", "0/2"], "--shard 1/4"),
        (["work/study.yaml", "--budget", "0"], "positive number"),
        (["work/study.yaml", "--set", "fold=2"], "--set, fold: There is no key 'fold'. Did you"),
    ],
)
def test_refusals(run, study, words, message):
    assert message in run("run", *words).refusal()


def test_the_published_schema_is_the_codes(run):
    published = json.loads((DOCS / "study.schema.json").read_text())
    advice = "Update it: errorbar run --schema > docs/study.schema.json"
    assert run("run", "--schema").json() == published, advice


def test_the_schema_takes_the_docs_examples_and_no_wrong_key():
    schema = json.loads((DOCS / "study.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    texts = re.findall(r"```yaml\n(.*?)```", (DOCS / "studies.md").read_text(), re.DOTALL)
    examples = [read_yaml(text.encode(), Faults("")).plain() for text in texts]
    assert len(examples) >= 3
    for example in examples:
        validator.validate(example if "ood" in example else examples[0] | example)
    for wrong in [
        {"seed": 1},
        {"training": {"epoch": 1}},
        {"methods": ["laplase"]},
        {"methods": [{"name": "ensemble", "member": 3}]},
        {"methods": [{"name": "ensemble", "base": {"name": "swag", "rnak": 3}}]},
        {"nets": [{"name": "mlp", "dropout": 2}]},
        {"calibrators": [{"name": "cqr", "head": "normal"}]},
        {"data": {"a": {"path": "a.csv", "columns": {"dorp": []}}}},
    ]:
        assert not validator.is_valid(examples[0] | wrong), wrong
