"""ONNX Runtime beside `predict`. The graph's inputs are made here, as the manual describes them."""

import json
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy import special
from torch import nn

import errorbar as eb
from errorbar.model.exporting import network
from errorbar.model.exporting.formulas import row_hash
from errorbar.model.exporting.graph import Graph, declared
from errorbar.model.exporting.inputs import add_input
from errorbar.model.predicting.shifts import unit_hashes

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::errorbar.ErrorbarWarning")]
BEYOND_TORCH_2_6 = pytest.mark.skipif(torch.__version__ < "2.7", reason="Its exporter fails on it")
BRIEF = eb.Training(epochs=8)
START = pd.Timestamp("2020-01-01")


def farm(rows, seed, *, pigs=20, days=300):
    """Pigs differ, and grow with time. One column has the name of an output."""
    rng = np.random.default_rng(seed)
    pig, day = rng.integers(pigs, size=rows), np.sort(rng.integers(days, size=rows))
    table = pd.DataFrame(
        {
            "pig": [f"pig {number}" for number in pig],
            "day": START + pd.to_timedelta(day, "D"),
            "mean": rng.normal(size=rows),
            "dose": np.where(rng.random(rows) < 0.1, -200, rng.random(rows)),
            "pen": rng.choice(["north", "south"], rows),
            "ill": rng.random(rows) < 0.3,
        }
    )
    level = np.sin(pig) + day / 300 + table["mean"] / 2 + rng.normal(size=rows) / 3
    return table, level


def strange():
    """New pigs and later days, and some values that are far, missing, unseen or spelt otherwise."""
    table = farm(60, 1, pigs=26, days=600)[0].astype({"ill": float})
    table.loc[[0, 1, 2], "mean"] = 40, -9, np.nan
    table.loc[[3, 4, 5, 6], "pen"] = "east", None, "NORTH", "n/a"
    table.loc[7, "ill"], table.loc[8, "day"], table.loc[9, "dose"] = np.nan, pd.NaT, np.nan
    return table


def feed_of(table):
    days = (table.day - START) / pd.Timedelta(days=1) + 18262
    table = table.assign(day=days).fillna({"pen": ""})
    return {k: v.to_numpy(object if k in ("pig", "pen") else float) for k, v in table.items()}


def run(path, feed):
    session = onnxruntime.InferenceSession(path)
    feed = {one.name: feed[one.name.removesuffix("_")] for one in session.get_inputs()}
    return dict(zip((o.name for o in session.get_outputs()), session.run(None, feed), strict=True))


def assert_agrees(found, p, level=0.9):
    assert found["flag"].tolist() == (p.flags != "").tolist()
    if "probs" in found:
        np.testing.assert_allclose(found["probs"], p.probs, 1e-4)
        assert found["set"].tolist() == p.sets(level).tolist()
        return
    ends = [found["lower"], found["upper"]]
    np.testing.assert_allclose(ends, p.interval(level), 1e-4, 1e-5)
    np.testing.assert_allclose(found["mean"], p.mean, 1e-4, 1e-5)
    np.testing.assert_allclose(found["std"], p.std, 1e-3)


def fitted(target, **options):
    table, level = farm(240, 0)
    columns = eb.Columns(missing=[-200])
    options |= {"method": "cv_ensemble(folds=2, repeats=2)", "training": BRIEF}
    return eb.fit(table.assign(y=target(level)), "y", columns=columns, **options)


def counts(level):
    return np.random.default_rng(0).poisson(np.exp(level + 1))


def grades(level):
    return np.array(["low", "middle", "top"])[np.digitize(level, [0, 1.3])]


@pytest.fixture(scope="module")
def models():
    return {counts: fitted(counts, task="regression"), grades: fitted(grades)}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """torch's exporter takes seconds, so a network goes through it once for all its calibrators."""
    folder, bodies, original = tmp_path_factory.mktemp("onnx"), {}, network._exported

    def export(model, **options):
        def exported(*arguments):
            key = id(model._predictor.members)
            bodies[key] = bodies.get(key) or (original(*arguments).SerializeToString(), model)
            return onnx.GraphProto.FromString(bodies[key][0])

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(network, "_exported", exported)
            model.export(folder / "model.onnx", **options)
        return folder / "model.onnx"

    return export


@pytest.mark.parametrize("target", [counts, grades])
def test_a_table_with_units_and_times(models, export, target):
    model, table = models[target], strange()
    assert [shift.columns for shift in model._predictor.record.shifts] == [("pig",), ("day",)]
    path, p = export(model, level=0.8, x=table), model.predict(table)
    assert_agrees(found := run(path, feed_of(table)), p, 0.8)
    assert 7 <= found["flag"].sum() < len(table)
    for rows in (slice(0), slice(1), slice(-1, None)):
        for name, values in run(path, feed_of(table[rows])).items():
            np.testing.assert_allclose(values, found[name][rows], 1e-9)

    onnx.checker.check_model(graph := onnx.load(path), full_check=True)
    assert {node.domain for node in graph.graph.node} == {"", "ai.onnx.ml"}
    facts = {entry.key: json.loads(entry.value) for entry in graph.metadata_props}
    assert facts["level"] == 0.8
    assert facts.get("classes") == (["low", "middle", "top"] if target is grades else None)
    assert ("mean" if target is grades else "mean_") in facts["inputs"]
    assert torch.__path__[0].encode() not in path.read_bytes()


@pytest.mark.parametrize("target", [counts, grades])
def test_rows_that_predict_refuses_are_flagged_and_have_no_numbers(models, export, target):
    table = farm(3, 2)[0].astype({"ill": float})
    table.loc[0, "mean"], table.loc[1, "ill"] = np.inf, 2
    for row in (0, 1):
        with pytest.raises(eb.InputError):
            models[target].predict(table[row : row + 1])
    found = run(export(models[target]), feed_of(table))
    assert found.pop("flag").tolist() == [True, True, False]
    assert found.pop("set", np.ones((2, 1)))[:2].all()
    for values in found.values():
        assert np.isnan(values[:2]).all()
        assert np.isfinite(values[2]).all()


@pytest.mark.parametrize(
    ("target", "steps", "groups"),
    [
        (counts, ["conformal"], None),
        (counts, ["std_scaling", "cqr"], "pen"),
        (counts, ["normalised(two_tailed=True)"], None),
        (counts, ["dcp"], None),
        (grades, ["temperature", "vector", "dirichlet"], None),
        (grades, ["conformal"], "pen"),
        (grades, ["lac(by_class=False, never_empty=True)"], None),
    ],
)
def test_calibrators(models, export, target, steps, groups):
    model, (table, level) = models[target], farm(120, 3)
    for step in steps:
        own = groups if step == steps[-1] else None
        model = model.calibrate(table.assign(y=target(level)), method=step, groups=own)
    table = strange()
    table = table[table.pen.isin(["north", "south"])] if groups else table
    path = export(model)
    assert_agrees(run(path, feed_of(table)), model.predict(table))
    if groups:
        found = run(path, feed_of(table[:1].assign(pen="west")))
        assert found["flag"].all()
        assert found["set"].all() if target is grades else found["upper"] == np.inf


def test_a_tiny_matrix_with_a_skewed_target_gets_a_gaussian_process(export):
    rng = np.random.default_rng(0)
    x, new = rng.random((25, 2)), rng.normal(size=(30, 2))
    model = eb.fit(x, np.exp(4 * x[:, 0] + rng.normal(size=25) / 9), method="gp(samples=2)")
    assert_agrees(run(export(model), {"x": new}), model.predict(new))


@BEYOND_TORCH_2_6
def test_images_are_resized_and_flagged(export):
    rng = np.random.default_rng(0)
    x = (rng.integers(60, size=(60, 1, 1, 1)) + rng.integers(40, size=(60, 20, 14, 3))).astype("u1")
    net = nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.LazyLinear(2))
    net(torch.ones(2, 3, 8, 8))
    model = eb.fit(x, x.mean((1, 2, 3)), net=net, images=eb.Images(size=8), training=BRIEF)
    x[:2] += 150
    found = run(export(model, x=iter([x[:3], x[3:5]])), {"image": x})
    assert_agrees(found, model.predict(x))
    assert found["flag"].sum() == 2


class Classifier(nn.Module):
    def __init__(self, branches):
        super().__init__()
        self.body, self.last, self.branches = nn.Linear(4, 8), nn.Linear(8, 3), branches

    def forward(self, x):
        hidden = self.body(x / 100 if self.branches and x.max() > 100 else x)
        return self.last(torch.ones(len(x), 8).add_(hidden).relu_())


@pytest.mark.parametrize("branches", [pytest.param(False, marks=BEYOND_TORCH_2_6), True])
def test_a_wrapped_classifier(export, branches):
    net, x = Classifier(branches), torch.randn(200, 4)
    y = net(x).argmax(1)
    model = eb.wrap(
        net, x[50:], y[50:], held_out=(x[:50], y[:50]), task="classification", check=False
    )
    if branches:
        with pytest.raises(eb.InputError, match=r"laplace.*branches on the values"):
            export(model)
    else:
        assert_agrees(run(export(model), {"x": x.double().numpy()}), model.predict(x))


def test_what_cannot_be_carried_is_named(models, export):
    table, level = farm(60, 4)
    with pytest.raises(eb.InputError, match="calibrator aps"):
        export(models[grades].calibrate(table.assign(y=grades(level)), method="aps"))
    x, quick = np.random.default_rng(0).random((30, 2)), {"method": "single", "training": BRIEF}
    with pytest.raises(eb.InputError, match="several targets"):
        export(eb.fit(x, x, **quick))
    with pytest.raises(eb.InputError, match="quantile head"):
        export(eb.fit(x, x[:, 0], head="quantile", **quick))


def test_a_graph_that_differs_is_not_written(models, export, monkeypatch):
    before = (path := export(models[counts])).read_bytes()
    monkeypatch.setattr("errorbar.model.exporting.export.widen", lambda draws, *_: draws)
    with pytest.raises(eb.InputError, match=r"differs from the model.*nothing was written"):
        export(models[counts], level=0.5)
    assert path.read_bytes() == before
    assert [*path.parent.iterdir()] == [path]


def test_only_its_own_files_are_replaced(models, tmp_path, monkeypatch):
    (path := tmp_path / "model.onnx").write_bytes(b"\x08\n\x12\x07pytorch")
    with pytest.raises(eb.InputError, match="not an ONNX file that errorbar wrote"):
        models[counts].export(path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match=r"errorbar\[onnx\]"):
        models[counts].export(path)


def numbers():
    x = np.random.default_rng(0).normal(size=(50, 4)) * np.logspace(-9, 9, 50)[:, None]
    x[:3] = [0, -0.0, 1, -1], [8, 2**-30, np.nextafter(8, 0), 2**53], [1e-300, -1e300, 0.1, 4601]
    return x


def traced(function, x):
    result = function(add_input(graph := Graph(), "x", float, x.shape[1:]))[0]
    model = graph.finished([declared(result.name, result.dtype)])
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sort(x, axis=1),
        lambda x: np.percentile(x, (1, 99.8))[None],
        lambda x: special.stdtrit(1.5 + abs(x), 0.95),
    ],
)
def test_a_traced_function_gives_what_numpy_does(function):
    found = traced(function, x := numbers())
    wanted = np.concatenate([function(row[None]) for row in x])
    np.testing.assert_allclose(found, wanted, 1e-7)


def test_units_of_numbers_have_the_models_hashes():
    found = traced(lambda x: row_hash([*x.T]), x := numbers())
    assert found.tolist() == unit_hashes([*x.T]).tolist()


def test_the_metadata_give_the_scale_of_a_number_and_the_file_is_no_model(tmp_path):
    import onnx

    rates = np.random.default_rng(0).uniform(0, 90, 12).round(1)
    table = pd.DataFrame({"rate": [f"{rate}%" for rate in rates], "y": rates})
    table["wait"] = pd.to_timedelta(rates[::-1], "h")
    eb.fit(table, "y").export(path := tmp_path / "model.onnx")
    meanings = {entry.key: entry.value for entry in onnx.load(path).metadata_props}["inputs"]
    assert ("as a fraction" in meanings, "in seconds" in meanings) == (True, True)
    with pytest.raises(eb.InputError, match="not an errorbar model"):
        eb.load(path)
