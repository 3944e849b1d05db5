"""Every network as people write it, through every call and every method."""

import copy
from functools import cache

import numpy as np
import pytest
import torch
from contract_cases import METHODS, barely_trained, slow_unless, small
from network_cases import CASES, HELD_OUT, MORE, NEW, TRAIN, case_of, probs_of

import errorbar as eb

every_case = pytest.mark.parametrize("name", CASES)


def wrap(name, **options):
    case = case_of(name)
    return eb.wrap(case.net, *case.data(TRAIN), **case.options | options)


@cache
def wrapped(name):
    return wrap(name, held_out=case_of(name).pair(HELD_OUT))


@every_case
def test_single_uncalibrated_is_the_network(name):
    case = case_of(name)
    before = copy.deepcopy(case.net.state_dict())
    p = wrap(name, method="single", calibrate=False).predict(case.x(NEW))
    expected = case.logits(NEW).softmax(1).detach().numpy()
    np.testing.assert_allclose(probs_of(p, case, NEW), expected, atol=1e-5)
    assert "forward" not in vars(case.net)
    assert all(torch.equal(value, before[key]) for key, value in case.net.state_dict().items())


@every_case
def test_the_default_is_uncertain_and_keeps_the_skill(name):
    case, model = case_of(name), wrapped(name)
    assert model.predict(case.x(NEW)).mutual_information.mean() > 1e-5
    assert model.evaluate(*case.data(NEW))["accuracy"].value > 0.75
    assert model.held_out["accuracy"].value > 0.75
    assert "the network itself gets" in str(model)


@every_case
def test_it_calibrates_saves_and_reloads(name, tmp_path):
    case = case_of(name)
    model = wrapped(name).calibrate(*case.data(MORE))
    # Four standard errors, for 120 examples on each side.
    assert model.evaluate(*case.data(NEW))["coverage"].value > 0.9 - 4 * (2 * 0.09 / 120) ** 0.5
    model.save(tmp_path / "model.errorbar")
    loaded = eb.load(tmp_path / "model.errorbar", net=None if case.stock else case.net)
    p, again = model.predict(case.x(NEW)), loaded.predict(case.x(NEW))
    np.testing.assert_allclose(again.probs, p.probs, atol=1e-6)
    np.testing.assert_array_equal(again.sets(0.9), p.sets(0.9))


@every_case
def test_an_answer_does_not_depend_on_its_batch(name):
    case, model, few = case_of(name), wrapped(name), slice(NEW.start, NEW.start + 3)
    some = probs_of(model.predict(case.x(few)), case, few)
    every = probs_of(model.predict(case.x(NEW)), case, NEW)
    np.testing.assert_allclose(some, every[: len(some)], atol=1e-5)


@every_case
def test_it_is_monitored(name, tmp_path):
    case, model = case_of(name), wrapped(name)
    monitor = eb.ood.fit(model, case.pair(TRAIN), held_out=case.pair(MORE))
    watched = model.with_monitor(monitor, 0.1)
    flagged = watched.predict(case.x(NEW)).flags != ""
    assert 0 < flagged.mean() < 0.1 + 4 * (2 * 0.09 / 120) ** 0.5
    few = slice(NEW.start, NEW.start + 3)
    scores = monitor.score(case.x(NEW))
    np.testing.assert_allclose(monitor.score(case.x(few)), scores[:3], atol=2e-3)
    watched.save(tmp_path / "model.errorbar")
    loaded = eb.load(tmp_path / "model.errorbar", net=None if case.stock else case.net)
    np.testing.assert_array_equal(loaded.predict(case.x(NEW)).flags != "", flagged)


# Each needs what such a network does not have, and says so.
REFUSED = {"tta": "one plain input", "gp": "no network"}


@barely_trained
@pytest.mark.parametrize(
    ("name", "method"),
    [
        slow_unless(name == "point_clouds", name, method)
        for name in ("point_clouds", "two_inputs", "tagger")
        for method, cls in METHODS.items()
        if ("tokens" if name == "tagger" else "classification") in cls.tasks
    ],
)
def test_every_method_fits_and_reloads(name, method, tmp_path):
    case = case_of(name)
    options = case.options | {"method": small(method), "training": eb.Training(epochs=1)}
    options["held_out"] = case.pair(HELD_OUT)
    if method in REFUSED:
        with pytest.raises(eb.InputError, match=REFUSED[method]):
            eb.fit(*case.data(TRAIN), net=case.net, task="classification", **options)
        return
    task = None if name == "tagger" else "classification"
    model = eb.fit(*case.data(TRAIN), net=case.net, task=task, **options)
    model.save(tmp_path / "model.errorbar")
    loaded, few = (
        eb.load(tmp_path / "model.errorbar", net=case.net),
        slice(NEW.start, NEW.start + 3),
    )
    some = probs_of(loaded.predict(case.x(few)), case, few)
    every = probs_of(model.predict(case.x(NEW)), case, NEW)
    np.testing.assert_allclose(some, every[: len(some)], atol=1e-4)
