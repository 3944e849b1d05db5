"""Threads that use different objects do not disturb each other."""

import threading
import warnings

import numpy as np
import pytest

import errorbar as eb
from errorbar.calibrators.conformal.intervals import Absolute
from errorbar.prediction import Categorical


def test_one_prediction_does_not_wait_for_another(monkeypatch):
    """Probabilities and their logs can each need the other, so shared locks would deadlock."""
    rng, together, found = np.random.default_rng(0), threading.Barrier(2, timeout=10), {}
    probs, normalise = rng.dirichlet([1, 1, 1], size=(2, 5)), Categorical._normalise
    predictions = [Categorical(logits=np.log(one)) for one in probs]

    def meeting(logits):
        together.wait()
        return normalise(logits)

    monkeypatch.setattr(Categorical, "_normalise", staticmethod(meeting))
    other = threading.Thread(target=lambda: found.update(probs=predictions[1].probs), daemon=True)
    other.start()
    assert predictions[0].probs == pytest.approx(probs[0])
    other.join(10)
    assert found["probs"] == pytest.approx(probs[1])


def test_loading_leaves_the_filters_of_warnings_alone(monkeypatch, tmp_path):
    """They are shared, so two loads that overlapped could leave every warning ignored."""
    p, path = eb.Normal(np.zeros(2), 1.0), tmp_path / "c.errorbar"
    eb.calibrate(p, np.random.default_rng(0).normal(size=2)).save(path)
    before, during, apply = list(warnings.filters), [], Absolute.apply

    def watched(*arguments):
        during.append(list(warnings.filters))
        return apply(*arguments)

    monkeypatch.setattr(Absolute, "apply", watched)
    calibrator = eb.Calibrator.load(path)
    assert during == [before]
    with pytest.warns(eb.ErrorbarWarning):
        assert np.isinf(calibrator(p).interval(0.9)).all()
