import numpy as np
import pytest

from errorbar.model.fitting import fit as fitting


@pytest.fixture
def refusal_to_fit(run, save, tmp_path, monkeypatch):
    """Give the message of a fit that must end before any training, and write nothing."""
    monkeypatch.setattr(fitting, "solve", lambda *_, **__: pytest.fail("Training started."))

    def refusal(table, *flags, target="strength", out=tmp_path / "m"):
        message = run("fit", save(table), "--target", target, "--out", out, *flags).refusal()
        assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]
        return message

    return refusal


def test_misspelt_target(refusal_to_fit, beams):
    assert "Did you mean 'strength'?" in refusal_to_fit(beams, target="strenght")


@pytest.mark.parametrize("flag", ["--drop", "--categorical", "--numeric", "--group", "--time"])
def test_misspelt_column(refusal_to_fit, beams, flag):
    assert "Did you mean 'cement'?" in refusal_to_fit(beams, flag, "cemnet")


def test_constant_target(refusal_to_fit, beams):
    assert "in every row" in refusal_to_fit(beams.assign(strength=3.5))


def test_too_few_rows(refusal_to_fit, beams):
    assert "at least 3 rows" in refusal_to_fit(beams[:2])


@pytest.mark.parametrize("column", ["cement", "strength"])
def test_infinity(refusal_to_fit, beams, column):
    beams.loc[7, column] = np.inf
    message = refusal_to_fit(beams)
    assert column in message
    assert "infinit" in message


def test_doubtful_task(refusal_to_fit, beams):
    assert "--task regression or --task classification" in refusal_to_fit(
        beams.assign(strength=beams.id % 4)
    )


def test_doubtful_dates(refusal_to_fit, beams):
    days = [f"{1 + i % 12:02}/{1 + i % 7:02}/2020" for i in range(len(beams))]
    message = refusal_to_fit(beams.assign(poured=days))
    assert "poured" in message
    assert "--dates day-first" in message


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--method", "ensmble"], "Did you mean 'ensemble'?"),
        (["--head", "studentt"], "Did you mean 'student_t'?"),
        (["--epochs", "0"], "epochs"),
        (["--epochs", "many"], "--epochs"),
        (["--device", "abacus"], "abacus"),
        (["--seed", "-1"], "seed"),
    ],
)
def test_bad_settings(refusal_to_fit, beams, flags, words):
    assert words in refusal_to_fit(beams, *flags)


@pytest.mark.parametrize(
    ("out", "words"),
    [("nowhere/m", "Create that folder"), (".", "is a folder"), ("data.csv", "overwrite")],
)
def test_unwritable_output(refusal_to_fit, beams, tmp_path, out, words):
    assert words in refusal_to_fit(beams, out=tmp_path / out)


def test_divergence(run, beams, save, tmp_path):
    words = ["fit", save(beams), "--target", "strength", "--out", tmp_path / "m", "--epochs", 5]
    assert "--learning-rate 1000" in run(*words, "--learning-rate", 1e4).refusal()
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_missing_column(run, model, beams, save, command):
    message = run(command, model, save(beams.rename(columns={"cement": "sand"}))).refusal()
    assert "'cement'" in message


def test_missing_truth(run, model, beams, save):
    assert "'strength'" in run("evaluate", model, save(beams.drop(columns="strength"))).refusal()


def test_level_in_percent(run, model, beams, save):
    assert "0.9" in run("predict", model, save(beams), "--level", 90).refusal()


def test_swapped_arguments(run, model, beams, save):
    assert "is not an errorbar model" in run("predict", save(beams), model).refusal()


def test_failed_prediction_leaves_the_old_output(run, model, beams, save, tmp_path):
    (out := tmp_path / "p.csv").write_text("old")
    beams.loc[999, "cement"] = np.inf
    run("predict", model, save(beams), "--out", out).refusal()
    assert out.read_text() == "old"


def test_a_model_does_not_replace_a_table(refusal_to_fit, beams, tmp_path):
    assert "names a table" in refusal_to_fit(beams, out=tmp_path / "other.csv")
