"""Threads that use different objects do not disturb each other."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from contract_cases import QUICK, barely_trained, data, quick_model, small, summary
from torch import nn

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


def test_a_load_leaves_the_draws_of_a_running_prediction_alone(tmp_path):
    """Both borrow torch's one generator."""
    x, path, loads = np.random.default_rng(0).normal(size=(60, 3)), tmp_path / "m.errorbar", []
    quick = {"head": "normal", "training": eb.Training(epochs=1)}
    eb.fit(x, x[:, 0], method="single", **quick).save(path)
    interrupt = []

    class Interrupted(nn.Module):
        def forward(self, x):
            if interrupt:
                loads.append(interrupt.pop().submit(eb.load, path))
                loads.append(wait(loads, timeout=0.5).done)
            return x

    net = nn.Sequential(nn.Linear(3, 8), Interrupted(), nn.Dropout(0.5), nn.Linear(8, 2))
    model = eb.fit(x, x[:, 0], method="mc_dropout", net=net, **quick)
    expected = model.predict(x).std
    with ThreadPoolExecutor(1) as pool:
        interrupt.append(pool)
        assert (model.predict(x).std == expected).all()
        load, finished_meanwhile = loads
        assert not finished_meanwhile
        assert load.result(10).task == "regression"


@barely_trained
def test_threads_do_not_change_a_seeded_fit():
    x, y = data("regression", 60)

    def fitted(seed):
        model = eb.fit(x, y, method=small("mc_dropout"), training=QUICK, seed=seed)
        return summary(model.predict(x))

    alone = [fitted(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(fitted, range(4))), alone)


@barely_trained
def test_a_fit_lets_other_threads_predict():
    """The fit goes on only for as long as the prediction has not come."""
    (x, y), model = data("regression", 60), quick_model("mc_dropout", "regression")
    expected, asked = summary(model.predict(x)), []

    class Asking(nn.Linear):
        def forward(self, inputs):
            if self.training and len(inputs) == 7:
                asked.extend([] if asked else [pool.submit(model.predict, x)])
                if asked[0].done():
                    raise KeyboardInterrupt
            return super().forward(inputs)

    training = eb.Training(epochs=2000, batch_size=7, early_stopping=False, device="cpu")
    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        eb.fit(x, y, method="single", net=Asking, training=training)
    np.testing.assert_array_equal(summary(asked[0].result()), expected)
