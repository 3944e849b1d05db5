"""A damaged file is refused. One that was edited and given a new checksum is refused or works."""

import copy
import json
import struct
import warnings
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from contract_cases import small
from hypothesis import given, settings
from hypothesis import strategies as st
from image_cases import CNN, UNET, spots
from torch import nn

import errorbar as eb
from errorbar import _container

QUICK = eb.Training(epochs=1)
TINY = eb.nets.MLP(hidden=(4,), dropout=0.1)
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(80, 3)), RNG.normal(size=80)
TABLE = pd.DataFrame({"x": X[:, 0], "kind": [*"ab"] * 40, "y": X[:, 0] + NOISE})


def answers(p):
    if hasattr(p, "interval"):
        return np.stack(p.interval(0.8))
    return p.sets(0.8) if hasattr(p, "sets") else p.probs


def of_model(model, x):
    return model, eb.load, lambda found: (str(found), answers(found.predict(x)))[1]


def table():
    method = eb.methods.CVEnsemble(folds=2, repeats=2)
    model = eb.fit(TABLE[:40], "y", net=TINY, method=method, training=QUICK)
    model = model.calibrate(TABLE[40:], groups="kind")
    monitor = eb.ood.fit(model, TABLE[:40], held_out=TABLE[40:], detector="mahalanobis")
    return of_model(model.with_monitor(monitor), TABLE[:4].assign(x=[0, 1, 9, None]))


def sequential():
    net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2))
    method = eb.methods.Ensemble(members=2, base=small("swag"))
    return of_model(eb.fit(X, X[:, 0] > NOISE, net=net, method=method, training=QUICK), X[:4])


def with_method(name):
    model = eb.fit(X, X[:, 0] + NOISE, net=TINY, method=small(name), training=QUICK)
    return of_model(model, X[:4])


def images(*, dense):
    x, masks, counts = spots(24)
    y, task, net = (masks, "segmentation", UNET) if dense else (counts, "regression", CNN)
    return of_model(eb.fit(x, y, task=task, net=net, method="single", training=QUICK), x[:2])


def calibrator(name, kind):
    p, y = {
        "numbers": (eb.Normal(X[:, :2], 1), X[:, :2] + NOISE[:, None]),
        "classes": (eb.Categorical(logits=X), (X + RNG.gumbel(size=X.shape)).argmax(1)),
        "two": (eb.Bernoulli(logits=X[:, 0]), X[:, 0] > NOISE),
    }[kind]
    made = eb.calibrate(p, y, method=name)
    return made, eb.Calibrator.load, lambda found: (repr(found), answers(found(p[:4])))[1]


def instances():
    masks = np.kron(np.arange(1, 17).reshape(4, 4), np.pad(np.ones((3, 3), int), (0, 1)))
    found = eb.instances.cluster(np.stack([masks * (masks > 3 * n) for n in range(4)]))
    made = eb.instances.calibrate([eb.instances.match(found, masks * (masks > 5))])
    return made, eb.instances.Calibrator.load, lambda loaded: (repr(loaded), loaded(found))[1]


def monitor(name):
    made = eb.ood.fit((np.eye(3), np.zeros(3)), X, held_out=X[::-1] * 1.1, detector=name)
    return made, eb.ood.load, lambda found: (repr(found), found.p_value(X[:4]))[1]


CASES = {
    "table": table,
    "sequential": sequential,
    "laplace": partial(with_method, "laplace"),
    "images": partial(images, dense=False),
    "pixels": partial(images, dense=True),
    "intervals": partial(calibrator, "conformal", "numbers"),
    "isotonic": partial(calibrator, "isotonic", "two"),
    "instances": instances,
    "monitor": partial(monitor, "auto"),
}
every_case = pytest.mark.parametrize("case", CASES)


@cache
def saved(case, folder):
    """Return a file's bytes and parts, the right answers, and how to get another file's."""
    with warnings.catch_warnings(action="ignore"):
        made, load, use = CASES[case]()
        made.save(path := folder / case)
        right = use(made)

    def answers_of(data):
        path.write_bytes(data)
        with warnings.catch_warnings(action="ignore"):
            return use(load(path))

    return path.read_bytes(), _container.read_file(path), right, answers_of


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


def packed(content, tensors):
    tensors = {name: np.array(tensor, order="C") for name, tensor in tensors.items()}
    document = {"format": 1, "content": content, "checksum": _container._checksum(content, tensors)}
    return safetensors.numpy.save(tensors, metadata={"errorbar": json.dumps(document)})


@pytest.mark.slow
@every_case
def test_packing_it_again_changes_nothing(case, folder):
    _, parts, right, answers_of = saved(case, folder)
    np.testing.assert_allclose(answers_of(packed(*parts)), right, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["table", "intervals", "instances", "monitor"])
@given(data=st.data())
@settings(max_examples=20)
def test_damage_is_refused_or_harmless(case, folder, data):
    whole, _, right, answers_of = saved(case, folder)
    header = 8 + struct.unpack("<Q", whole[:8])[0]
    at = data.draw(st.integers(0, 60) | st.integers(0, header) | st.integers(0, len(whole) - 1))
    flipped = bytes([whole[at] ^ 1 << data.draw(st.integers(0, 7))]) + whole[at + 1 :]
    rest = data.draw(st.sampled_from([b"", flipped, whole[at + 1 :], whole[at:] + b"\0"]))
    with suppress(eb.InputError):
        np.testing.assert_allclose(answers_of(whole[:at] + rest), right, rtol=1e-6)


def places(value):
    """Yield each container with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


VALUES = [None, True, -1, 0, 2, 10**9, 10**30, 0.5, -1e308, "", "x", [], [0], [[]], {}, {"x": 1}]
EDITS = {
    "no rows": lambda t: t[:0] if t.ndim else t[None][:0],
    "one row": lambda t: t[:1] if t.ndim else t[None],
    "twice": lambda t: np.concatenate([np.atleast_1d(t)] * 2),
    "narrower": lambda t: np.atleast_1d(t)[..., :-1],
    "another axis": lambda t: t[None],
    "a scalar": lambda t: np.ones((), t.dtype),
    "vast but empty": lambda t: np.zeros((10**9, 0), t.dtype),
    "NaN": lambda t: np.full(t.shape, np.nan, t.dtype if t.dtype.kind == "f" else float),
    "infinite": lambda t: np.full(t.shape, np.inf, t.dtype if t.dtype.kind == "f" else float),
    "zeros": np.zeros_like,
    "another type": lambda t: np.ones(t.shape, np.int8 if t.dtype.kind == "f" else float),
}


def edited(parts, choose):
    """Make one change to the JSON or the tensors, and describe it."""
    content, tensors = copy.deepcopy(parts[0]), dict(parts[1])
    if choose(["JSON", "JSON", "tensor"]) == "JSON":
        owner, key = choose(list(places(content)))
        how = choose(["delete", "repeat", *VALUES])
        if how == "delete":
            del owner[key]
        else:
            old = owner[key]
            owner[key] = how if how != "repeat" else old * 2 if isinstance(old, list) else [old]
    else:
        key, how = choose(sorted(tensors)), choose(["delete", *EDITS])
        old = tensors.pop(key)
        tensors |= {} if how == "delete" else {key: EDITS[how](old)}
    return packed(content, tensors), f"{key}: {how}"


@pytest.mark.slow
@every_case
@given(rng=st.integers(0, 2**32).map(np.random.default_rng))
@settings(max_examples=15)
def test_an_edited_file_is_refused_or_gives_numbers(case, folder, rng):
    _, parts, right, answers_of = saved(case, folder)
    data, change = edited(parts, lambda options: options[rng.integers(len(options))])
    with suppress(eb.InputError):
        found = answers_of(data)
        assert not np.isnan(found).any(), change
        assert found.size == right.size, change
