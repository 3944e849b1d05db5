import io
import sys

import numpy as np
import pytest
import torch
from contract_cases import QUICK, data, summary
from torch import nn

import errorbar as eb
from errorbar.training.batches import batch_rows
from errorbar.training.optimiser import AdamW
from errorbar.training.settings import Schedule


def test_the_optimiser_is_torchs_adamw():
    ours, theirs = (torch.linspace(-1, 2, 6).view(1, 2, 3).requires_grad_() for _ in range(2))
    optimiser = AdamW({"net.weight": ours}, decay=0.1, peak_rate=0.05)
    reference = torch.optim.AdamW([theirs], lr=0.05, betas=(0.9, 0.95), weight_decay=0.1)
    for _ in range(10):
        (ours.sin().sum() + theirs.sin().sum()).backward()
        optimiser.step(0.05)
        reference.step()
        ours.grad = theirs.grad = None
    torch.testing.assert_close(ours, theirs)


def test_each_member_sees_its_own_rows_once_an_epoch_in_its_own_order():
    rows = [np.arange(10), np.arange(10), np.arange(20, 27)]
    batches = batch_rows(rows, Schedule(210, 3, 0.01), np.random.default_rng(0))
    seen = torch.cat(list(batches), dim=1).numpy()
    for own, stream in zip(rows, seen, strict=True):
        assert (np.sort(stream.reshape(-1, len(own))) == own).all()
    assert (seen[0] == seen[1]).mean() < 0.2


def test_an_ensemble_of_one_is_a_single_network():
    x, y = data("regression", 60)
    one, single = (
        summary(eb.fit(x, y, method=method, training=QUICK).predict(x))
        for method in (eb.methods.Ensemble(members=1), "single")
    )
    np.testing.assert_array_equal(one, single)


@pytest.mark.slow
def test_training_on_noise_stops_early_and_claims_nothing(monkeypatch):
    steps, rate = [], Schedule.rate
    monkeypatch.setattr(Schedule, "rate", lambda self, step: steps.append(step) or rate(self, step))
    rng = np.random.default_rng(0)
    p = eb.fit(rng.normal(size=(300, 10)), rng.normal(size=300)).predict(rng.normal(size=(500, 10)))
    assert max(steps) < 1000
    assert p.mean.std() < 0.2
    assert p.std.mean() == pytest.approx(1, abs=0.12)


def test_divergence_is_an_error_with_advice():
    with pytest.raises(eb.DivergenceError, match=r"eb.Training\(learning_rate=1000"):
        eb.fit(*data("regression", 100), training=eb.Training(epochs=20, learning_rate=1e4))


@pytest.mark.slow
def test_overfitting_on_request_is_not_called_divergence():
    x, y = np.split(np.random.default_rng(0).normal(size=(40, 11)), [10], axis=1)
    training = eb.Training(epochs=400, early_stopping=False)
    p = eb.fit(x, y, method="single", head="normal", training=training).predict(x)
    assert np.median(np.abs(p.mean - y)) < 0.05


def test_a_network_with_the_wrong_outputs_is_told_which_head_fits():
    with pytest.raises(eb.InputError, match=r"needs 2 outputs.* head='point'"):
        eb.fit(*data("regression", 20), net=nn.Linear(3, 1))


@pytest.mark.parametrize(("terminal", "progress"), [(True, True), (True, False), (False, True)])
def test_progress_shows_only_on_a_terminal(monkeypatch, terminal, progress):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    eb.fit(*data("regression", 20), training=eb.Training(epochs=2, progress=progress))
    assert ("Training" in stream.getvalue()) == (terminal and progress)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_from_a_gpu_predicts_the_same_on_a_cpu(tmp_path):
    x, y = data("regression", 100)
    model = eb.fit(x, y, training=eb.Training(epochs=5, device="cuda"))
    model.save(tmp_path / "m")
    on_cpu = eb.load(tmp_path / "m", device="cpu")
    np.testing.assert_allclose(summary(on_cpu.predict(x)), summary(model.predict(x)), atol=1e-3)
