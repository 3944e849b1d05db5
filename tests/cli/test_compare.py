import pandas as pd
import pytest

import errorbar as eb

QUICK = ("--target", "strength", "--epochs", 20, "--folds", 3, "--seeds", 1, "--workers", 1)


def test_the_whole_job(run, save, beams, tmp_path):
    data, files = save(beams[:300]), {n: tmp_path / n for n in ("r.html", "r.csv", "m.errorbar")}
    outputs = [
        word
        for pair in zip(("--report", "--out", "--save"), files.values(), strict=True)
        for word in pair
    ]
    methods = ["--methods", "single,laplace", "mc_dropout(rate=0.8)"]
    found = run("compare", data, *QUICK, *methods, *outputs, "--json").json()
    ranking, runs = pd.DataFrame(found["ranking"]), pd.read_csv(files["r.csv"])
    assert ranking["candidate"].iloc[-1] == "mc_dropout(rate=0.8)"
    means = runs.groupby("candidate")["crps"].mean()[ranking["candidate"]]
    assert list(ranking["crps"]) == pytest.approx(list(means))
    assert f"Use {found['recommended']}" in files["r.html"].read_text()
    assert eb.load(files["m.errorbar"])._predictor.record.method["name"] == found["recommended"]


def test_decisions_can_rank(run, save, beams):
    data = save(beams[:300].assign(strength=beams.strength[:300] > 12))
    words = ["--methods", "single", "--utility", "[[1, 0], [0, 1]]", "--json"]
    (row,) = run("compare", data, *QUICK, *words).json()["ranking"]
    assert row["utility"] == pytest.approx(row["accuracy"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--out", "data.csv"], "would overwrite"),
        (["--out", "a.csv", "--report", "a.csv"], "name the same file"),
        (["--report", "nowhere/a.html"], "Cannot write"),
        (["--utility", "[[1,"], "Cannot read --utility"),
        (["--utility", "absent:f", "--actions", "[0]"], "Cannot import absent"),
        (["--methods", "ensembel"], "Did you mean 'ensemble'"),
    ],
)
def test_refusals(run, save, beams, flags, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert words in run("compare", save(beams), *QUICK, *flags).refusal()


def test_json_has_the_ranges_of_the_variance(run, save, beams):
    data = save(beams[:120].assign(strength=beams.strength[:120] > 12, site=list("abcdef") * 20))
    words = ["--methods", "single", "--group", "site", "--variance", "--json"]
    found = run("compare", data, *QUICK, *words).json()["variance"]
    assert (found["runs"], len(found["sources"])) == (12, 5)
    for name in ("one_run", "across_runs", "cross_validated"):
        _, row = found[name]
        assert row["score"] == "accuracy"
        assert 0 <= row["low"] <= row["value"] <= row["high"] <= 1
