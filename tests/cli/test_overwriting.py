"""No command or call replaces a file that errorbar did not write, and each replaces its own."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_cases import spots, write
from PIL import Image

import errorbar as eb
from errorbar.data.image_files import write_tiff
from errorbar.data.tables import read_table
from errorbar.files.output_table import check_output, write_chunks

SAVED = Path(__file__).parents[1] / "fixtures" / "format_1"
FORECAST = "forecasts.csv --target y --mean mu --std sigma"
COMPARE = "compare data.csv --target y --methods single --epochs 1 --folds 2 --seeds 1 --workers 1"
OOD = "ood compare data.csv data.csv --outliers far=data.csv --detectors mahalanobis"
# Each command, with the files that it writes.
COMMANDS = {
    "fit data.csv --target y --method single --epochs 1 --out m.errorbar": ["m.errorbar"],
    "predict rows.errorbar new.csv --out p.csv": ["p.csv"],
    "predict rows.errorbar new.csv --out p.xlsx": ["p.xlsx"],
    "predict rows.errorbar new.csv --out p.parquet": ["p.parquet"],
    "predict pixels.errorbar images --draws --out .": [
        *("summary.csv", "label/0.tif", "draws/1.tif", "previews/1_total.png"),
    ],
    f"evaluate {FORECAST} --report r.html": ["r.html"],
    f"calibrate {FORECAST} --apply forecasts.csv --out p.tsv --save c": ["p.tsv", "c"],
    f"{COMPARE} --out r.csv --report r.html --save m": ["r.csv", "r.html", "m"],
    "run study.yaml --workers 1 --out .": ["results.csv", "report.html"],
    "instances stacks --truth masks --out .": [
        *("instances.csv", "counts.csv", "missed.csv", "reliability.png", "calibrator.errorbar"),
        *("overlays/b.png", "consensus/b.tif", "outlines/b.geojson"),
    ],
    "ood fit data.csv --detector mahalanobis --out m": ["m"],
    "ood score monitor.errorbar x.npy --out s.csv": ["s.csv"],
    f"{OOD} --out t.csv --report r.html": ["t.csv", "r.html"],
    "demo --out .": ["train.csv", "test.csv", "model.errorbar", "predictions.csv", "plot.png"],
}
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 120))
DATA = pd.DataFrame({"x": X, "y": X + Y})


@pytest.fixture(autouse=True)
def _inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("data.csv", index=False)
    DATA.assign(mu=X, sigma=1).to_csv("forecasts.csv", index=False)
    Path("study.yaml").write_text(
        "{data: {a: {path: data.csv, target: y}}, methods: [single], training: {epochs: 1}, "
        "seeds: 1, folds: 2}"
    )
    shutil.copy(SAVED / "new.csv", ".")
    shutil.copy(SAVED / "regression.errorbar", "rows.errorbar")
    shutil.copy(SAVED / "segmentation.errorbar", "pixels.errorbar")
    write(tmp_path / "images", spots(2, (16, 16))[0])
    np.save("x.npy", DATA.to_numpy())
    eb.ood.fit(None, DATA.to_numpy(), detector="mahalanobis").save("monitor.errorbar")
    objects = np.kron(np.arange(1, 13).reshape(2, 6), np.pad(np.ones((2, 2), np.uint8), (0, 1)))
    for folder in ("stacks", "masks"):
        Path(folder).mkdir()
    for name in "ab":
        write_tiff(f"stacks/{name}.tif", np.stack([objects, objects * (objects < 7)]))
        Image.fromarray((objects * (objects % 4 < 3)).astype(np.uint8)).save(f"masks/{name}.png")


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def plant(name):
    """Write a file of the user's, in the format that its name says."""
    (path := Path(name)).parent.mkdir(exist_ok=True)
    if path.suffix in (".png", ".tif"):
        Image.new("L", (4, 4)).save(path)
    else:
        {".xlsx": DATA.to_excel, ".parquet": DATA.to_parquet}.get(path.suffix, DATA.to_csv)(path)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_users_file_is_refused_before_any_work(run, command, monkeypatch):
    for step in (
        "training.loop.run",
        "ood.reading.reader.Reader.read",
        "model.predicting.image_results.pixels",
    ):
        monkeypatch.setattr(f"errorbar.{step}", None)
    for name in COMMANDS[command]:
        plant(name)
        before = everything()
        found = run(*command.split())
        assert (found.status, found.out) == (1, "")
        assert f"{name}: it exists, and is not" in found.err
        assert "remove the file" in found.err
        assert everything() == before
        Path(name).unlink()


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_replaces_its_own_output(run, command):
    assert (found := run(*command.split())).status == 0, found.err
    for name in COMMANDS[command]:
        os.utime(name, (0, 0))
    assert (found := run(*command.split())).status == 0, found.err
    assert all(Path(name).stat().st_mtime for name in COMMANDS[command])


def test_python_replaces_only_an_empty_file_or_one_of_the_same_kind():
    p, y = eb.Normal(X, 1), DATA["y"]
    writers = {
        "model": eb.load("rows.errorbar").save,
        "monitor": eb.ood.load("monitor.errorbar").save,
        "calibrator": eb.calibrate(p, y).save,
        "report": lambda path: eb.report(p, y, path),
    }
    for name, write_to in writers.items():
        Path(name).touch()
        write_to(name)
        write_to(name)
    Path("link").symlink_to("data.csv")
    before = everything()
    for name, write_to in writers.items():
        for other in {"data.csv", "link", *writers} - {name}:
            with pytest.raises(eb.InputError, match=f"is not a {name} that errorbar wrote"):
                write_to(other)
    assert everything() == before


def test_the_demo_keeps_a_model_and_predictions_that_the_user_made(run):
    shutil.copy("rows.errorbar", "model.errorbar")
    assert "not the demo's model" in run("demo", "--out", ".").refusal()
    Path("model.errorbar").unlink()
    assert run("predict", "rows.errorbar", "new.csv", "--out", "predictions.csv").status == 0
    assert "predictions.csv: it exists" in run("demo", "--out", ".").refusal()


def test_maps_do_not_replace_maps_that_are_the_input(run):
    assert run("predict", "pixels.errorbar", "images", "--out", "maps").status == 0
    pd.DataFrame({"file": ["maps/label/0.tif"]}).to_csv("files.csv", index=False)
    for data in ("files.csv", "maps/label/0.tif"):
        found = run("predict", "pixels.errorbar", data, "--out", "maps")
        assert "0.tif: it is an input" in found.refusal()


@pytest.mark.parametrize(
    "header",
    [
        "x,y,median",
        "x,y,flag",
        "x,y,lower,upper,flag",
        "site,mean,std,lower,upper",
        "x,y,label,confidence",
        "x,y,mean,std,lower,upper,aleatoric_std,epistemic_std,flag,checked",
    ],
)
def test_a_table_that_only_resembles_predictions_is_the_users(header):
    Path("own.csv").write_text(f"{header}\n" + ",".join("1" for _ in header.split(",")))
    assert not check_output(None, "data.csv", eb.Columns()).recognises(Path("own.csv"))


@pytest.mark.parametrize(
    "p",
    [
        eb.Normal([1.0, 2], 1),
        eb.Normal(np.eye(2), 1),
        eb.Point([1.0, 2]),
        eb.Quantiles([0.01, 0.5, 0.99], np.arange(6.0).reshape(3, 2)),
        eb.Categorical(probs=np.eye(2), classes=["a,b", "c"]),
        eb.Bernoulli(probs=np.eye(2)),
    ],
)
@given(
    names=st.lists(st.sampled_from(["a", "mean", "flag", "b,c", "d\ne", "é"]), min_size=2),
    suffix=st.sampled_from([".csv", ".tsv", ".parquet"]),
    saved=st.sampled_from([{}, {"sep": ";", "decimal": ","}, {"encoding": "utf-16"}]),
)
def test_any_predictions_are_recognised(p, names, suffix, saved, tmp_path_factory):
    data, out = (tmp_path_factory.mktemp("table") / name for name in ("in.csv", f"out{suffix}"))
    pd.DataFrame([[1.5] * len(names)] * 2, columns=names).to_csv(data, index=False, **saved)
    kind = check_output(out, data, eb.Columns())
    flagged = p._with(_flags=np.array(["", ""], object))
    write_chunks([(read_table(data, eb.Columns()), flagged)], out, kind, 0.9)
    assert kind.recognises(out)
    assert not kind.recognises(data)
