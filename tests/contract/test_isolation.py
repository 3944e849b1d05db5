"""A model depends on nothing but its data and seed, and disturbs nothing."""

import copy
import random
import subprocess
import sys

import numpy as np
import torch
from contract_cases import PAIRS, QUICK, data, every_pair, quick_model, stateful_net, summary
from numpy.testing import assert_allclose, assert_array_equal

import errorbar as eb

RELOAD = """
import pickle, sys, numpy, errorbar
from pathlib import Path
folder = Path(sys.argv[1])
x = numpy.load(folder / "x.npy")
predictions = {path.stem: errorbar.load(path).predict(x) for path in folder.glob("*.errorbar")}
(folder / "predictions.pickle").write_bytes(pickle.dumps(predictions))
"""


def test_a_new_process_predicts_the_same_from_the_saved_file(tmp_path):
    x = 2 * data("regression", 50, seed=1)[0]  # Partly outside the training range.
    np.save(tmp_path / "x.npy", x)
    for method, task in PAIRS:
        quick_model(method, task).save(tmp_path / f"{method} {task}.errorbar")
    subprocess.run([sys.executable, "-c", RELOAD, tmp_path], check=True)

    reloaded = np.load(tmp_path / "predictions.pickle", allow_pickle=True)
    for method, task in PAIRS:
        before, after = quick_model(method, task).predict(x), reloaded[f"{method} {task}"]
        # Pickling changes the memory layout, and with it the order of sums.
        assert_allclose(summary(after), summary(before), rtol=1e-10, err_msg=f"{method}, {task}")
        assert_array_equal(after.flags, before.flags)


@every_pair
def test_a_users_network_is_reloaded_from_its_class(method, task, tmp_path):
    x, y = data(task, 60)
    model = eb.fit(x, y, method=method, task=task, net=stateful_net(task), training=QUICK)
    model.save(tmp_path / "model")
    reloaded = eb.load(tmp_path / "model", net=stateful_net(task))
    assert_array_equal(summary(reloaded.predict(x)), summary(model.predict(x)))


def snapshot(net):
    return {
        "tensors": {name: value.tolist() for name, value in net.state_dict().items()},
        "kinds": [(p.dtype, p.device, p.requires_grad) for p in net.parameters()],
        "gradients": [p.grad if p.grad is None else p.grad.tolist() for p in net.parameters()],
        "modes": [layer.training for layer in net.modules()],
        "hooks": [(dict(m._forward_hooks), dict(m._forward_pre_hooks)) for m in net.modules()],
        "torch": torch.get_rng_state().tolist(),
        "numpy": np.random.get_state()[1].tolist(),  # noqa: NPY002
        "python": random.getstate(),
        "switches": (torch.is_grad_enabled(), torch.get_num_threads(), torch.get_default_dtype()),
    }


@every_pair
def test_the_callers_network_data_and_random_state_are_unchanged(method, task, tmp_path):
    x, y = data(task, 60)
    net = stateful_net(task).double()
    net(torch.from_numpy(x)).sum().backward()
    net.dropout.eval()
    net.body[0].bias.requires_grad_(False)
    net.last.register_forward_hook(lambda layer, inputs, output: None)
    before, arrays = snapshot(net), copy.deepcopy((x, y))

    model = eb.fit(x, y, method=method, task=task, net=net, training=QUICK)
    model.predict(x).sample(3, seed=0)
    model.save(tmp_path / "model")
    eb.load(tmp_path / "model", net=net).predict(x)

    assert snapshot(net) == before
    assert_array_equal(x, arrays[0])
    assert_array_equal(y, arrays[1])


@every_pair
def test_a_prediction_ignores_batch_mates_batch_size_and_order(method, task):
    x, y = data(task, 60)
    model = eb.fit(x, y, method=method, task=task, net=stateful_net(task), training=QUICK)
    together = summary(model.predict(x))
    among_strangers = model.predict(np.vstack([x[:5], 50 * x]))[:5]
    # float32 products of other sizes are summed in another order.
    assert_allclose(summary(among_strangers), together[:5], atol=1e-5)
    assert_allclose(summary(model.predict(x[7:8])), together[7:8], atol=1e-5)
    assert_allclose(summary(model.predict(x[::-1])), together[::-1], atol=1e-5)
    in_batches = [summary(p) for p in model.predict_batches(iter(np.array_split(x, 9)))]
    assert_allclose(np.vstack(in_batches), together, atol=1e-5)


@every_pair
def test_two_models_on_one_network_are_independent(method, task):
    (x, y), net = data(task, 60), stateful_net(task)
    first = eb.fit(x, y, method=method, task=task, net=net, training=QUICK)
    before = summary(first.predict(x))
    eb.fit(-x, y, method=method, task=task, net=net, training=QUICK).predict(x)
    with torch.no_grad():
        net.last.weight.zero_()
    assert_array_equal(summary(first.predict(x)), before)


@every_pair
def test_the_seed_alone_decides_the_model(method, task):
    x, y = data(task, 120)
    expected = summary(quick_model(method, task).predict(x))
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(99)
        same = eb.fit(x, y, method=method, task=task, training=QUICK)
    other = eb.fit(x, y, method=method, task=task, training=QUICK, seed=1)
    assert_array_equal(summary(same.predict(x)), expected)
    assert np.abs(summary(other.predict(x)) - expected).max() > 1e-3
