"""The commands on tables of another model's predictions."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from forecast_cases import forecasts
from scipy import special

import errorbar as eb

T = forecasts(400, seed=0)


@pytest.mark.parametrize(
    ("flags", "p", "y"),
    [
        ("--mean mu", eb.Point(T.mu), "y"),
        ("--mean mu --std sigma", eb.Normal(T.mu, T.sigma), "y"),
        ("--members y*", eb.Samples(T.filter(like="y.").T), "y"),
        ("--quantiles Q*", eb.Quantiles([0.05, 0.5, 0.975], T[["q05", "q50", "q975"]].T), "y"),
        ("--lower q05 --upper q975", eb.Quantiles([0.05, 0.95], T[["q05", "q975"]].T), "y"),
        (
            "--probs p_cow,p_cat",
            eb.Categorical(T[["p_cow", "p_cat"]], classes=["cow", "cat"]),
            "pet",
        ),
        ("--probs p_cow", eb.Categorical(T[["p_cat", "p_cow"]], classes=[0, 1]), "is_cow"),
        (
            "--logits odds --classes cat,cow",
            eb.Categorical(T[["p_cat", "p_cow"]], classes=["cat", "cow"]),
            "pet",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_column_scores_as_in_python(run, save, flags, p, y):
    found = run("evaluate", save(T), "--target", y, *flags.split(), "--json").json()["scores"]
    expected = {name: score.value for name, score in eb.evaluate(p, T[y]).items()}
    assert {name: score["value"] for name, score in found.items()} == pytest.approx(expected)


@pytest.mark.slow
def test_a_report_by_group_needs_no_torch(save, tmp_path):
    words = [
        "evaluate",
        save(T),
        "--target",
        "y",
        "--mean",
        "mu",
        "--std",
        "sigma",
        "--groups",
        "site",
    ]
    code = "import sys; from errorbar.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    command = [sys.executable, "-c", code, *words, "--report", tmp_path / "r.html"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("The 90% intervals are too narrow.")
    assert "Coverage by group" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--members y.* --method emos",
        "--mean mu --std sigma --method normalised --groups site",
        "--mean mu --weights sigma",
        "--quantiles q* --method cqr --set two_tailed=true",
        "--mean mu --method adaptive",
        "--mean mu --method crps_net --features sigma",
    ],
)
def test_calibrated_intervals_cover_new_rows_also_from_the_saved_file(run, save, tmp_path, flags):
    new, out, saved = save(forecasts(2000, seed=1), "new.csv"), tmp_path / "out.csv", tmp_path / "c"
    words = ["calibrate", save(T), "--target", "y", *flags.split(), "--level", 0.8]
    assert run(*words, "--apply", new, "--out", out, "--save", saved).status == 0
    fixed = pd.read_csv(out)
    assert fixed.y.between(fixed.lower, fixed.upper).mean() == pytest.approx(0.8, abs=0.05)
    assert run("predict", saved, new, "--level", 0.8).out == out.read_text()


def test_probabilities_are_cooled(run, save):
    words = ["calibrate", save(T), "--target", "pet", "--probs", "p_*", "--method", "temperature"]
    result = run(*words, "--apply", save(T), "--json").json()
    temperature, found = result["parameters"]["temperature"], pd.DataFrame(result["predictions"])
    assert temperature == pytest.approx(3, rel=0.3)
    np.testing.assert_allclose(found.prob_cow, special.expit(T.odds / temperature))


def test_a_model_is_calibrated_and_saved(run, model, beams, save, tmp_path):
    noisy = beams.assign(strength=beams.strength + 3 * np.sin(beams.id) * (beams.frame == "wood"))
    words = ["calibrate", model, save(noisy[:500]), "--method", "cqr", "--groups", "frame"]
    assert run(*words, "--save", tmp_path / "m").status == 0
    result = run(
        "evaluate", tmp_path / "m", save(noisy[500:]), "--groups", "frame", "--json"
    ).json()
    for group in result["groups"].values():
        assert group["scores"]["coverage"]["value"] == pytest.approx(0.9, abs=0.06)
    in_python = eb.load(model).calibrate(noisy[:500], method="cqr", groups="frame")
    ends = [m.predict(beams).interval(0.9) for m in (in_python, eb.load(tmp_path / "m"))]
    np.testing.assert_allclose(*ends, atol=1e-4)


def test_training_rows_are_recognised(run, model, tmp_path):
    train = model.parent / "train.csv"
    assert "tuned on about 100%" in run("calibrate", model, train, "--save", tmp_path / "m").err
    assert "tuned on about 100%" in run("evaluate", model, train, "--json").out
    with pytest.warns(eb.ErrorbarWarning, match="trained or tuned on"):
        eb.calibrate(eb.load(model).predict(train)[:50], pd.read_csv(train).strength[:50])


def test_a_missing_prediction_is_left_out_only_on_request(run, save):
    words = [
        "evaluate",
        save(T.assign(mu=T.mu.mask(T.index == 3))),
        "--target",
        "y",
        "--mean",
        "mu",
    ]
    assert "'mu' is missing on line 5" in run(*words).refusal()
    assert run(*words, "--skip-missing", "--json").json()["n"] == 399


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "one of --mean"),
        ("--mean mu --members y.*", "one of --mean"),
        ("--mean moo", "'moo' is not in"),
        ("--lower q05", "--lower goes with --upper"),
        ("--members fc*", "No column matches"),
        ("--quantiles mu,sigma", "Give --levels"),
        ("--mean y", "both the target and the prediction"),
        ("--probs odds", "If these are logits"),
        ("--mean mu --std odds", "negative value"),
    ],
)
def test_bad_flags_are_explained(run, save, flags, words):
    assert words in run("evaluate", save(T), "--target", "y", *flags.split()).refusal()


def test_empty_and_infinite_intervals_are_read_as_written(run, save):
    table = pd.DataFrame({"y": [0, 0, 9], "lo": [1, -1, -np.inf], "hi": [-1, 1, np.inf]})
    outcome = run(
        "evaluate", save(table), "--target", "y", "--lower", "lo", "--upper", "hi", "--json"
    )
    assert outcome.json()["scores"]["coverage"]["value"] == 2 / 3
    assert "count as empty" in outcome.err
