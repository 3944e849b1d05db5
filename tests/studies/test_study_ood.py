import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from report_cases import Page
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score
from study_cases import own_modules

import errorbar as eb
from errorbar.jobs.job import JobContext, Options
from errorbar.jobs.store import Folder

NEAREST = "dknn(k=1, normalise=False)"
FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_1"
MODULE = """
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

def net(width=8):
    return nn.Sequential(nn.Linear(3, width), nn.ReLU(), nn.Linear(width, 2))

def data():
    x, y = torch.randn(200, 3), torch.arange(200) % 2
    train = DataLoader(TensorDataset(x[:150], y[:150]), batch_size=50, shuffle=True)
    return {"train": train, "test": TensorDataset(x[150:], y[150:]), "outliers": {"far": x + 5}}

def streams():
    x = torch.randn(200, 3)
    return {"train": iter(x[:150].split(50)), "test": x[150:], "outliers": iter([x + 5])}

def named_files():
    import pandas as pd

    sets = {"train": "train", "test": "test", "outliers": "odd"}
    files = {key: [f"in/{name}/{n}.png" for n in range(24)] for key, name in sets.items()}
    return {key: pd.DataFrame({"file": names}) for key, names in files.items()}
"""


@pytest.fixture(autouse=True)
def arrays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Path("ours.py").write_text(MODULE)
    rng = np.random.default_rng(0)
    shifts = {"train": 0, "test": 0, "held": 0, "near": 1, "far": 4}
    found = {name: rng.normal(size=(60, 3)).astype("f") + by for name, by in shifts.items()}
    for name, x in found.items():
        np.save(f"in/{name}.npy", x)
    with own_modules("ours"):
        yield found


def features(**more):
    outliers = {"near": "in/near.npy", "far": "in/far.npy"}
    return {"train": "in/train.npy", "test": "in/test.npy", "outliers": outliers} | more


def run(dry_run=False, **ood):
    return eb.run({"ood": {"data": {"a": features()}} | ood}, workers=1, dry_run=dry_run)


def assert_travels(study):
    """Do the first job again, from pickles alone."""
    job, record, _ = study._outcomes[0]
    sent = cloudpickle.dumps((job, study._plan.shared_data[job.needs].portable()))
    shutil.rmtree("in")
    job, inputs = pickle.loads(sent)
    rows = job.run(inputs, JobContext(Folder(Path("elsewhere")), Options()))["rows"]
    assert [row["auroc"] for row in rows] == [row["auroc"] for row in record["result"]["rows"]]


def test_features_get_the_right_areas_and_are_read_back(arrays):
    data = {"a": features(held_out="in/held.npy"), "b": features(outliers="in/far.npy")}
    study = {"data": data, "detectors": [NEAREST, "mahalanobis"], "seeds": 2}
    first, again = run(**study), run(**study)
    assert (first.counts["done"], again.counts["reused"]) == (4, 4)
    scores = {name: cdist(x, arrays["train"]).min(1) for name, x in arrays.items()}
    area = roc_auc_score(np.arange(120) >= 60, np.r_[scores["test"], scores["near"]])
    table = pd.read_csv("study/results.csv").set_index(["data", "seed", "detector", "outliers"])
    assert table.loc[("a", 1, NEAREST, "near"), "auroc"] == pytest.approx(area)
    saved = again.comparisons["a"].scores(NEAREST, "features, seed 0")
    np.testing.assert_allclose(saved["far"], scores["far"], rtol=1e-4)
    assert "b / features, seed 1" in Path("study/report.html").read_text()

    shutil.copy("in/near.npy", "in/held.npy")
    assert run(dry_run=True, **study).counts == {"done": 0, "reused": 2, "failed": 0, "missing": 2}
    next(Path("study/scores").iterdir()).write_bytes(b"")
    np.save("in/held.npy", arrays["held"])
    with pytest.warns(eb.ErrorbarWarning, match="lost or damaged"):
        run(dry_run=True, **study).report("again.html")


@pytest.mark.slow
def test_factories_give_nets_and_loaders():
    nets = ["ours:net", {"factory": "ours:net", "with": {"width": 4}, "label": "narrow"}]
    study = {"data": {"a": {"factory": "ours:data"}}, "nets": nets, "detectors": ["msp", "dknn"]}
    found = run(**study)
    assert list(found.comparisons["a"].accuracy) == ["net", "narrow"]
    assert run(dry_run=True, **study).counts["reused"] == 2
    assert_travels(found)


def test_the_report_takes_data_sets_with_different_outliers(arrays):
    np.save("in/few.npy", arrays["far"][:25])
    data = {"a": features(), "b": features(outliers={"few": "in/few.npy"})}
    run(data=data, nets="ours:net", detectors=["energy", "mls"], grid=True)
    page = Page(Path("study/report.html"))
    packed = json.loads(re.search('id="data"[^>]*>(.*?)</script>', page.html)[1])
    assert packed["names"]["outliers"] == ["near", "far", "few"]
    assert packed["counts"] == [[[60, 60], [60, 60], [0, 0]], [[0, 0], [0, 0], [60, 25]]]
    assert "few" in page.figures["Effect of shaping"]
    assert not re.search(r"\bnan\b", page.text)


def test_an_iterator_serves_every_job():
    study = {"data": {"a": {"factory": "ours:streams"}}, "nets": "ours:net", "seeds": 2}
    found = run(**study, detectors="dknn")
    assert found.counts["done"] == run(**study, detectors="dknn").counts["reused"] == 2
    assert set(found.to_frame()["n_outliers"]) == {200}
    assert_travels(found)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["", ".csv", ".txt", "factory"])
def test_a_model_file_and_its_images_travel(form):
    shutil.copy(FIXTURES / "images.errorbar", "in/model")
    rng = np.random.default_rng(0)
    bands = eb.load("in/model")._predictor.record.inputs.shape[0]
    for name, top in {"train": 100, "test": 100, "odd": 255}.items():
        Path("in", name).mkdir()
        files = [f"{name}/{n}.png" for n in range(24)]
        for file in files:
            pixels = rng.integers(top, size=(8, 8, bands), dtype=np.uint8).squeeze()
            Image.fromarray(pixels).save(Path("in", file))
        Path("in", f"{name}.csv").write_text("\n".join(["file", *files]))
        Path("in", f"{name}.txt").write_text("\n".join(files))
    data = {
        "a": {"train": f"in/train{form}", "test": f"in/test{form}", "outliers": f"in/odd{form}"}
    }
    data = {"a": {"factory": "ours:named_files"}} if form == "factory" else data
    study = {"data": data, "nets": "in/model", "detectors": "dknn(k=1)"}
    found = run(**study)
    assert found.counts["done"] == 1
    kept = Path("in/odd/3.png").read_bytes()
    shutil.copy("in/odd/4.png", "in/odd/3.png")
    assert run(dry_run=True, **study).counts["missing"] == 1
    Path("in/odd/3.png").write_bytes(kept)
    assert_travels(found)


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("tensorflow"), reason="TensorFlow is not installed")
def test_a_keras_file_is_keyed_by_content_and_travels(arrays, request, tmp_path):
    if "ALONE" not in os.environ:  # TensorFlow must not stay loaded for other tests.
        test = f"{__file__}::{request.node.name}"
        command = [sys.executable, "-m", "pytest", "-q", test, f"--basetemp={tmp_path}/t"]
        subprocess.run(command, env=os.environ | {"ALONE": "1"}, check=True, timeout=600)
        return
    import keras

    keras.utils.set_random_seed(0)
    layers = [keras.Input((3,)), keras.layers.Dense(8, activation="relu"), keras.layers.Dense(2)]
    (net := keras.Sequential(layers)).save("in/net.keras")
    found = run(nets=["in/net.keras"], detectors=["mls"])
    scores = found.comparisons["a"].scores("mls")["far"]
    np.testing.assert_allclose(scores, -np.max(net(arrays["far"]), axis=1), atol=1e-5)
    shutil.copy("in/net.keras", "copy.keras")
    assert run(dry_run=True, nets=["copy.keras"], detectors=["mls"]).counts["reused"] == 1
    assert_travels(found)


def test_all_faults_come_at_once():
    data = {"a": features(test="in/tset.npy"), "b": {"train": "in/train.npy"}}
    ood = {"data": data, "nets": ["net.pt"], "detectors": ["mahalanobi"], "false_alarm_rate": 5}
    with pytest.raises(eb.InputError) as caught:
        eb.run({"ood": ood, "seeds": 2})
    places = [line.split(": ")[0].strip() for line in str(caught.value).splitlines()[1:]]
    inner = ["false_alarm_rate", "detectors.0", "nets.0", "data.a.test", "data.b"]
    assert places == ["seeds", *(f"ood.{place}" for place in inner)]
    with pytest.raises(eb.InputError, match=r"detectors.1: msp with features suits no data set"):
        run(detectors=["dknn", "msp"])
    np.save("in/far.npy", np.zeros((60, 4)))
    with pytest.raises(eb.InputError, match=r"ood.data.a: .*4"):
        run(dry_run=True)
