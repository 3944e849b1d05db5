"""A model depends on nothing but its data and seed, and disturbs nothing."""

import copy
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from contract_cases import (
    METHODS,
    PAIRS,
    QUICK,
    WITH_NETWORKS,
    barely_trained,
    data,
    every_name,
    quick_model,
    slow_unless,
    small,
    snapshot,
    stateful_net,
    summary,
)
from numpy.testing import assert_allclose, assert_array_equal

import errorbar as eb

pytestmark = barely_trained

RELOAD = """
import pickle, sys, numpy, errorbar
from pathlib import Path
folder = Path(sys.argv[1])
x = numpy.load(folder / "x.npy")
predictions = {path.stem: errorbar.load(path).predict(x) for path in folder.glob("*.errorbar")}
(folder / "predictions.pickle").write_bytes(pickle.dumps(predictions))
"""


def test_a_new_process_predicts_the_same_from_the_saved_file(tmp_path):
    x = 2 * data("regression", 20, seed=1)[0]  # Partly outside the training range.
    np.save(tmp_path / "x.npy", x)
    for method, task in PAIRS:
        quick_model(method, task).save(tmp_path / f"{method} {task}.errorbar")
    subprocess.run([sys.executable, "-c", RELOAD, tmp_path], check=True)

    reloaded = np.load(tmp_path / "predictions.pickle", allow_pickle=True)
    for method, task in PAIRS:
        before, after = quick_model(method, task).predict(x), reloaded[f"{method} {task}"]
        # Pickling changes the memory layout, and with it the order of sums.
        assert_allclose(summary(after), summary(before), 1e-10, 1e-14, err_msg=f"{method}, {task}")
        assert_array_equal(after.flags, before.flags)


@pytest.mark.slow
@every_name
def test_the_seed_alone_decides_the_model(method):
    (x, y), settings = data("regression", 120), {"method": small(method), "training": QUICK}
    expected = summary(quick_model(method, "regression").predict(x[:9]))
    with torch.random.fork_rng(), torch.inference_mode():
        torch.manual_seed(99)
        assert_array_equal(summary(eb.fit(x, y, **settings).predict(x[:9])), expected)
    assert np.abs(summary(eb.fit(x, y, **settings, seed=1).predict(x[:9])) - expected).max() > 1e-3


WRAPPED = [(m, "classification", "wrap") for m, cls in METHODS.items() if cls.wraps]
CASES = [slow_unless(t == "regression", (m, t, "fit")) for m, t in PAIRS if m in WITH_NETWORKS]


@pytest.fixture(scope="module", params=CASES + WRAPPED, ids="-".join)
def case(request, tmp_path_factory):
    """A model of a user's network, fitted, used, saved and loaded; and the state before that."""
    method, task, way = request.param
    x, y = data(task, 33)  # One row is left over from batches of 8, which batch norm cannot take.
    net = stateful_net(task).double()
    net(torch.from_numpy(x)).sum().backward()
    net.dropout.eval()
    net.body[0].bias.requires_grad_(False)
    net.last.register_forward_hook(lambda layer, inputs, output: None)
    before, arrays = snapshot(net), copy.deepcopy((x, y))

    def make(x):
        training = eb.Training(epochs=2, batch_size=8)
        settings = {"method": small(method), "task": task, "training": training}
        if way == "fit":
            return eb.fit(x, y, net=net, **settings)
        return eb.wrap([net, net] if method == "ensemble" else net, x, y, **settings)

    model, path = make(x), tmp_path_factory.mktemp("case") / "model"
    p = model.predict(x)
    p.sample(3, seed=0)
    model.save(path)
    loaded = summary(eb.load(path, net=net).predict(x))
    return SimpleNamespace(**locals(), after=snapshot(net), together=summary(p))


def test_a_users_network_is_reloaded_from_its_class(case):
    assert_array_equal(case.loaded, case.together)


def test_the_callers_network_data_and_random_state_are_unchanged(case):
    assert case.after == case.before
    assert_array_equal(case.x, case.arrays[0])
    assert_array_equal(case.y, case.arrays[1])


def test_a_prediction_ignores_batch_mates_batch_size_and_order(case):
    model, x, together = case.model, case.x, case.together
    assert together.std(axis=0).max() > 1e-4
    among_strangers = model.predict(np.vstack([50 * x[:5], x[::-1]]))[5:]
    # float32 products of other sizes are summed in another order.
    assert_allclose(summary(among_strangers), together[::-1], atol=2e-5)
    in_batches = [summary(p) for p in model.predict_batches(iter(np.split(x, [1])))]
    assert_allclose(np.vstack(in_batches), together, atol=2e-5)


def test_two_models_on_one_network_are_independent(case):
    if case.task == "classification" or case.method == "vi_latent":
        case.make(-case.x).predict(case.x)
    with torch.no_grad():
        case.net.last.weight.zero_()
    assert_array_equal(summary(case.model.predict(case.x)), case.together)
