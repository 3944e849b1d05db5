"""A fair guess gets advice that its reader can follow, and related rows stay related."""

import re
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import errorbar as eb
from errorbar.data.image_files import write_tiff

QUICK = {"training": eb.Training(epochs=3), "method": "single"}


def visits(seed, patients=40):
    """Ten visits of each patient, which share nearly all their noise."""
    rng = np.random.default_rng(seed)
    patient, x = np.arange(patients).repeat(10), rng.normal(size=10 * patients)
    y = x + rng.normal(size=patients)[patient] + 0.01 * rng.normal(size=len(x))
    return pd.DataFrame({"patient": [f"p{seed}-{i}" for i in patient], "x": x, "y": y})


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    path = tmp_path_factory.mktemp("grouped") / "m.errorbar"
    eb.fit(visits(0), "y", group="patient", **QUICK | {"training": eb.Training(epochs=30)}).save(
        path
    )
    return path


def test_scores_say_when_the_groups_of_new_rows_are_unknown(grouped):
    train, test = visits(0), visits(1)
    by_array = eb.fit(train[["x", "y"]], "y", group=train.patient.to_numpy(), **QUICK)
    for model in (by_array, eb.load(grouped)):
        with pytest.warns(eb.ErrorbarWarning, match="take them as independent"):
            model.evaluate(test[["x", "y"]])
    with pytest.warns(eb.ErrorbarWarning, match="400 rows have no value in the model's group"):
        assert model.evaluate(test.assign(patient=None))["mae"].high == np.inf


def test_settings_are_spelt_alike_everywhere(run, save, tmp_path):
    table, path = visits(0).drop(columns="patient"), tmp_path / "m.errorbar"
    texts = {
        "method": "tta(base='ensemble(members=2)')",
        "net": "mlp(hidden=[8])",
        "head": "normal()",
    }
    objects = {
        "method": eb.methods.TTA(base=eb.methods.Ensemble(members=2)),
        "net": eb.nets.MLP(hidden=(8,)),
        "head": "normal",
    }
    spelt, built = (eb.fit(table, "y", **QUICK | one) for one in (texts, objects))
    flags = [f"--{name}={text}" for name, text in texts.items()]
    run("fit", save(table), "--target", "y", "--epochs", 3, "--out", path, *flags)
    for model in (spelt, eb.load(path)):
        assert model.predict(table).std == pytest.approx(built.predict(table).std, rel=1e-4)

    p, y = eb.Normal(table.x, 1.0), table.y
    spelt = eb.calibrate(p, y, method="conformal(two_tailed=True)").method
    assert spelt == eb.calibrators.Absolute(two_tailed=True)


def test_the_group_column_of_fitting_gives_the_units(grouped, save):
    model, test = eb.load(grouped), visits(1)
    bare = model.predict(test[["x"]])
    apart, related = eb.evaluate(bare, test.y), eb.evaluate(bare, test.y, units=test.patient)
    # Ten near copies widen an interval by about the root of 10.
    assert related["mae"].high - related["mae"].low > 2 * (apart["mae"].high - apart["mae"].low)
    for p in (model.predict(test), model.predict(save(test))):
        assert eb.evaluate(p, test.y)["mae"] == pytest.approx(related["mae"])
        assert eb.verdict(p, test.y) == eb.verdict(bare, test.y, units=test.patient)
    assert model.evaluate(test)["mae"] == pytest.approx(related["mae"])
    assert eb.evaluate(p, test.y, units=test.index)["mae"] == pytest.approx(apart["mae"], rel=0.02)

    with pytest.warns(eb.ErrorbarWarning, match="200 rows come from 20 units"):
        later = eb.calibrate(p[:200], test.y[:200])(p[200:])
    rest = test[200:]
    assert (
        eb.evaluate(later, rest.y)["mae"] == eb.evaluate(later, rest.y, units=rest.patient)["mae"]
    )
    with pytest.warns(eb.ErrorbarWarning, match="on 40 units, so nothing is kept"):
        eb.selective(p, test.y, risk=0.01, tolerance=1)


def test_the_command_says_which_rows_count_as_independent(run, grouped, save):
    test = visits(1)
    found = run("evaluate", grouped, save(test), "--json").json()
    named = run("evaluate", grouped, save(test), "--units", "patient", "--json").json()
    assert found["scores"] == named["scores"]
    assert "the rows of one 'patient' do not count as independent" in found["notes"][0]
    assert "The table has no 'patient'" in run("evaluate", grouped, save(test[["x", "y"]])).out
    assert "too few to tell" in run("evaluate", grouped, save(test[:10])).out
    test.loc[:20, "patient"] = None
    assert run("evaluate", grouped, save(test)).status == 0


def test_many_small_groups_are_taken_for_a_mistake(run, save):
    table = save(visits(1, patients=20))
    told = run("evaluate", table, "--target", "y", "--mean", "x", "--groups", "patient")
    assert "use --units patient" in told.err


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("evaluate m d --group patient", "one patient's, use --units. To score each group apart"),
        ("evaluate m d --group=patient", "one patient's, use --units."),
        ("fit d --out m --units patient", "one patient's, use --group."),
        ("compare d --groups patient", "one patient's, use --group."),
        ("calibrate m d --group patient", "calibrate on one row of each"),
        ("fit d", "Give a value for --out."),
        ("fit d y --out m", "No flag takes y."),
    ],
)
def test_a_mistyped_line(run, line, advice):
    assert advice in run(*line.split()).refusal()


@pytest.mark.parametrize(
    ("function", "keyword", "advice"),
    [
        ("evaluate", "group", "one patient's, use units=. To score each group apart, use groups="),
        ("verdict", "group", "one patient's, use units="),
        ("report", "group", "one patient's, use units="),
        ("fit", "units", "one patient's, use group="),
        ("compare", "groups", "one patient's, use group="),
        ("fit", "epochs", "training=eb.Training(epochs=...)"),
        ("fit", "drop", "columns=eb.Columns(drop=...)"),
        ("fit", "target", "as y"),
        ("fit", "metod", "Did you mean 'method'?"),
        ("calibrate", "level", "p.interval(0.9)"),
    ],
)
def test_a_guessed_keyword(function, keyword, advice):
    with pytest.raises(TypeError, match=re.escape(advice)):
        getattr(eb, function)(None, None, **{keyword: 1})


@pytest.mark.parametrize(
    "flags", ["--held-out 0.001", "--detector msp", "--detector dknn --held-out data.csv"]
)
def test_ood_advice_is_not_spelt_for_python(run, beams, save, tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    told = run(
        "ood", "fit", save(beams.drop(columns="frame")), "--out", "m.errorbar", *flags.split()
    ).err
    assert told
    assert not re.search(r"eb\.|\w=|held_out|\b(x|y|net)\b", told)


def test_quantiles_are_sent_to_cqr(run, save):
    y = np.random.default_rng(0).normal(size=500)
    p = eb.Quantiles([0.05, 0.5, 0.95], np.outer([-1, 0, 1], np.ones(500)))
    assert "cqr" in eb.verdict(p, y).advice
    with pytest.raises(eb.InputError, match="method='cqr'"):
        eb.calibrate(p, y, method="isotonic")
    table = save(pd.DataFrame({"y": y, "q05": -1, "q50": 0, "q95": 1}))
    words = "--target", "y", "--quantiles", "q*", "--save", table.with_suffix(".errorbar")
    assert "use --method cqr" in run("calibrate", table, *words).out


def test_a_study_names_the_lightning_extra_before_any_job(run, beams, save, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightning", None)
    study = save(beams).with_name("study.yaml")
    study.write_text("data: {d: {path: data.csv, target: strength}}\nlightning: {devices: 1}")
    assert '-m pip install "errorbar[lightning]"' in run("run", study).refusal()
    assert not study.with_suffix("").exists()


def test_instances_takes_the_maps_of_predict(run, tmp_path):
    maps, out = tmp_path / "maps", tmp_path / "out"
    classes = np.array([[1, 1, 0, 1, 1, 2, 2]] * 2, np.uint8)  # Three objects, of two classes.
    (maps / "label").mkdir(parents=True)
    (maps / "summary.csv").touch()
    Image.fromarray(classes).save(maps / "label/a.png")
    assert "again with --draws" in run("instances", maps, "--out", out).refusal()
    (maps / "draws").mkdir()
    write_tiff(maps / "draws/a.tif", np.stack([classes] * 3))
    for folder in (maps, maps / "draws"):
        assert run("instances", folder, "--out", out, "--json").json()["in_consensus"] == 3


def test_a_model_of_pixels_keeps_its_group_column_too(run, save, tmp_path):
    rng, rows = np.random.default_rng(0), []
    for patient in range(6):  # Each has three copies of one image.
        image = rng.integers(256, size=(8, 8), dtype=np.uint8)
        for name in (f"{patient}-{copy}" for copy in range(3)):
            Image.fromarray(image).save(tmp_path / f"i{name}.png")
            Image.fromarray((image > 40 * patient + 20).astype(np.uint8)).save(
                tmp_path / f"m{name}.png"
            )
            rows.append({"file": f"i{name}.png", "mask": f"m{name}.png", "patient": patient})
    table = save(pd.DataFrame(rows))
    model = eb.fit(table, "mask", task="segmentation", group="patient", **QUICK)
    model.save(path := tmp_path / "m.errorbar")

    def width(*flags):
        found = run("evaluate", path, table, "--target", "mask", *flags, "--json").json()
        return found["scores"]["brier"]["high"] - found["scores"]["brier"]["low"]

    brier = model.evaluate(table, "mask")["brier"]
    assert width() == width("--units", "patient") == pytest.approx(brier.high - brier.low)
    assert width() > 1.5 * width("--units", "file")

    masks = np.stack([np.array(Image.open(tmp_path / row["mask"])) for row in rows])
    inputs = save(pd.DataFrame(rows).drop(columns="mask"), "inputs.csv")
    p, patients = model.predict(inputs), [row["patient"] for row in rows]
    assert eb.evaluate(p, masks)["brier"] == pytest.approx(brier)
    assert eb.evaluate(model.predict_batches(inputs), masks)["brier"] == pytest.approx(brier)
    assert eb.verdict(p, masks) == eb.verdict(p, masks, units=patients)
    apart = eb.evaluate(p, masks, units=range(len(p)))["brier"]
    assert apart.high - apart.low == pytest.approx(width("--units", "file"))

    with pytest.warns(eb.ErrorbarWarning) as caught:  # They are its training images too.
        model.calibrate(table, "mask")
    assert "18 images come from 6 units" in str(caught[-1].message)
    words = "calibrate", path, table, "--target", "mask", "--save", tmp_path / "c.errorbar"
    assert "18 images come from 6 units" in " ".join(run(*words).err.split())


def test_a_refitted_guarantee_warns_of_rows_that_share_a_group():
    settings = {"methods": ["single"], "calibrators": ["conformal"], "folds": 2, "workers": 1}
    found = eb.compare(visits(0), "y", group="patient", training=QUICK["training"], **settings)
    assert any("only approximate" in note for note in found.notes)
    with pytest.warns(eb.ErrorbarWarning, match="80 rows come from 8 units"):
        found.refit()
