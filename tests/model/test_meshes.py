"""A user's network on meshes of varying size, on a simulation whose errors are known."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import errorbar as eb

QUICK = eb.Training(epochs=2)
# Three standard errors, of 300 meshes that calibrate and 400 that test.
MARGIN = 3 * (0.09 / 300 + 0.09 / 400) ** 0.5


def signal(x):
    return (2 * x[..., 0] - x[..., 1] + 3) * (1 - x[..., 2])


def meshes(n, seed, sizes=(24, 30)):
    """Nodes have two coordinates and a flag. Walls come last, and the error is a smooth field."""
    rng, xs, ys = np.random.default_rng(seed), [], []
    for size in rng.integers(*sizes, n):
        x = np.column_stack([rng.uniform(size=(size, 2)), np.arange(size) >= size - 4])
        near = np.exp(-np.square(x[:, None, :2] - x[:, :2]).sum(-1) / 0.3)
        error = 0.2 * np.linalg.cholesky(near + 0.05 * np.eye(size)) @ rng.normal(size=size)
        xs.append(x.astype(np.float32))
        ys.append(signal(x) + error * (1 - x[:, 2]))
    return xs, ys


class Solver(nn.Module):
    """It gives the signal, but is a little off on the walls."""

    def __init__(self, outputs=1):
        super().__init__()
        self.last = nn.Linear(4, outputs)
        self.last.weight.data[:], self.last.bias.data[:] = torch.tensor([0, 0, 0, 1.0]), 0.01

    def forward(self, nodes, mask=None):
        return self.last(torch.cat([nodes, signal(nodes)[..., None]], -1)).squeeze(-1)


def loader(x, y, mask=lambda real: real, filler=0.0):
    def collate(pairs):
        nodes, values = (
            [torch.tensor(a).float() for a in part] for part in zip(*pairs, strict=True)
        )
        real = pad_sequence([torch.ones(len(one), dtype=bool) for one in nodes], True)
        batch = {"nodes": pad_sequence(nodes, True), "y": pad_sequence(values, True, filler)}
        return batch | ({"mask": mask(real)} if mask else {})

    return DataLoader([*zip(x, y, strict=True)], batch_size=16, collate_fn=collate)


@cache
def wrapped():
    return eb.wrap(Solver(), *meshes(40, 0), held_out=meshes(300, 1), method="single")


def padded(y, filler=0.0):
    return pad_sequence([*map(torch.tensor, y)], True, filler).numpy()


def inside(ends, y):
    return (ends[0] <= y) & (y <= ends[1])


def test_intervals_bands_and_integrals_cover():
    x, y = meshes(400, 2)
    p, y, nodes = wrapped().predict(x), padded(y), padded(x)
    free = y != 0
    assert p.std[free].mean() == pytest.approx(0.2 * 1.05**0.5, rel=0.08)
    assert inside(p.interval(0.9), y)[free].mean() == pytest.approx(0.9, abs=0.03)
    assert inside(p.band(0.9), y).all(1).mean() == pytest.approx(0.9, abs=MARGIN)
    # In a drag, the weights have both signs, so that an error common to all nodes cancels.
    for weights in (1, nodes[..., 0] - 0.5):
        total = eb.propagate(p, lambda fields, w=weights: (w * fields).sum(1), samples=300)
        held = inside(total.interval(0.9), (weights * y).sum(1))
        assert held.mean() == pytest.approx(0.9, abs=MARGIN)


def test_walls_and_padding_are_exactly_zero():
    x, y = meshes(5, 3)
    assert "Where a node's input 2 is 1, channel 0 is exactly 0." in str(wrapped())
    conformal = wrapped().calibrate(*meshes(20, 4))
    for p in (wrapped().predict(x), conformal.predict(iter([one[None] for one in x]))):
        for values in (p.mean, *p.band(0.9), *p.interval(0.9), *p.sample(2, seed=0)):
            assert np.array_equal(values == 0, padded(y) == 0)


def test_a_large_mesh_has_the_integral_of_its_kernel():
    x, _ = meshes(1, 5, (1500, 1501))
    free = x[0][:-4, :2]
    true = 0.2 * np.exp(-np.square(free[:, None] - free).sum(-1) / 0.3).sum() ** 0.5
    assert eb.propagate(wrapped().predict(x), np.sum).std == pytest.approx(true, rel=0.15)


@pytest.mark.parametrize(
    "options",
    [{}, {"mask": torch.logical_not}, {"mask": lambda real: real.sum(1), "filler": np.nan}],
)
def test_padding_is_no_target(options):
    data, more = meshes(20, 0), meshes(20, 1)
    plain = eb.wrap(Solver(), *data, held_out=more, method="single")
    found = eb.wrap(
        Solver(), loader(*data, **options), held_out=loader(*more, **options), method="single"
    )
    p = found.predict(loader(*more, **options))
    assert p.std == pytest.approx(plain.predict(more[0]).std, rel=0.02)
    scores = found.evaluate(loader(*more, **options))
    assert scores["rmse"].value == pytest.approx(plain.evaluate(*more)["rmse"].value)


def test_it_is_judged_calibrated_and_saved(tmp_path):
    x, y = meshes(99, 6)
    wrapped().calibrate(x, y).save(tmp_path / "model.errorbar")
    model = eb.load(tmp_path / "model.errorbar", net=Solver)
    assert model.evaluate(x, y)["band_coverage"].value == pytest.approx(90 / 99)
    p = model.predict(x)
    assert "whole fields" in str(eb.report(p, y, tmp_path / "report.html"))
    assert p[:, :9].sample(3, seed=0).shape == (3, 99, 9)
    assert np.array_equal(p.sample(2, seed=0), wrapped().predict(x).sample(2, seed=0))
    assert len(model.predict(x[:1])[:0]) == 0


def test_a_table_has_a_row_for_each_node(tmp_path):
    x, y = meshes(3, 8)
    eb.files.write_predictions(wrapped(), x, tmp_path / "nodes.csv")
    table = pd.read_csv(tmp_path / "nodes.csv")
    assert table.groupby("mesh").size().tolist() == [*map(len, y)]
    assert table["mean"].to_numpy() == pytest.approx(signal(np.vstack(x)), abs=0.011)


def test_fit_learns_channels_with_missing_values():
    x, y = meshes(500, 7, (20, 23))
    y = [
        np.column_stack([one, 1e3 * (one + nodes[:, 2] * nodes[:, 0])])
        for nodes, one in zip(x, y, strict=True)
    ]
    rng = np.random.default_rng(0)
    gaps = [np.where(rng.random(one.shape) < 0.1, np.nan, one) for one in y[:300]]
    net = nn.Sequential(nn.Linear(3, 32), nn.SiLU(), nn.Linear(32, 4))
    model = eb.fit(x[:300], gaps, net=net, training=eb.Training(epochs=25))
    p, truth = model.predict(x[300:]), padded(y[300:])
    free = truth[..., 0] != 0
    assert (p.mean - truth)[free].std(0) == pytest.approx([0.205, 205], rel=0.15)
    assert np.array_equal(p.std > 0, truth != 0)  # Only the first channel has a wall.
    assert inside(p.interval(0.9), truth)[free].mean() == pytest.approx(0.9, abs=0.06)
    draws = p[:1].sample(500, seed=0)[:, 0, 0]
    assert np.corrcoef(draws.T)[0, 1] > 0.8
    assert model.evaluate(x[300:], y[300:]).n == 200


@pytest.mark.parametrize("method", ["ensemble", "vbll"])
def test_methods_fit_padded_batches(method):
    x, y = meshes(40, 0)
    model = eb.fit(loader(x, y), net=Solver, head="point", method=method, training=QUICK)
    assert np.array_equal(model.predict(loader(x, y)).std > 0, padded(y) != 0)


def test_a_truth_that_lacks_nodes_is_refused():
    x, y = meshes(20, 2)
    short, p = [one[:-10] for one in y], wrapped().predict(x)
    for given in (p, eb.calibrate(p, y)(p)):
        for call in (eb.verdict, eb.evaluate):
            call(given, y)
            with pytest.raises(eb.InputError, match="its mesh has more"):
                call(given, short)
    with pytest.raises(eb.InputError, match="its mesh has more"):
        eb.calibrate(p, short)
    for call in (wrapped().evaluate, wrapped().calibrate):
        with pytest.raises(eb.InputError, match="Mesh 0 has"):
            call(x, short)


def test_a_single_mesh_must_be_in_a_list():
    with pytest.raises(eb.InputError, match=r"Pass \[one_mesh\]"):
        wrapped().predict(meshes(1, 0)[0][0])


@pytest.mark.parametrize("form", [list, np.array])
def test_meshes_of_one_size_are_named(form):
    x, y = map(form, meshes(60, 0, (20, 21)))
    with pytest.raises(eb.InputError, match="task='mesh'"):
        eb.fit(x, y, net=lambda inputs, outputs: nn.Linear(3, outputs), training=QUICK)
    model = eb.wrap(Solver(), x[:30], y[:30], held_out=(x[30:], y[30:]), task="mesh")
    assert model.predict(meshes(2, 1, (50, 51))[0]).shape == (2, 50)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x, y: [loader(x, y, mask=None)], {"task": "mesh"}, "alike, as padding is"),
        (lambda x, y: (x, [y[0][1:], *y[1:]]), {}, "Mesh 0 has"),
        (lambda x, y: (x, [np.r_[y[0], 1, 2], *y[1:]]), {}, "Mesh 0 has"),
        (lambda x, y: (x, [*y[:-1], y[-1] * np.nan]), {}, "without a known node"),
        (lambda x, y: (x, y), {"head": "quantile"}, "one of the heads"),
        (lambda x, y: (x, y), {"bounds": (0, None)}, "bounds are for"),
        (lambda x, y: (x, y), {"net": None}, "network of your own"),
    ],
)
def test_what_cannot_be_a_mesh_is_refused(change, options, message):
    with pytest.raises(eb.InputError, match=message):
        eb.fit(*change(*meshes(20, 0)), **{"net": lambda: Solver(2), "training": QUICK} | options)
