"""What holds for rows holds for pixels. One fit of each method and task answers for all."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from contract_cases import METHODS, barely_trained, slow_unless, small, snapshot, summary
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from torch import nn

import errorbar as eb

pytestmark = barely_trained

SIZE, NOISE, VOID = (6, 8), 0.3, 255
TRAINING = eb.Training(epochs=20, batch_size=8, learning_rate=0.03)
# Each snapshot gets only a part of the steps, so it needs more of them to learn.
LONGER = {"snapshot": eb.Training(epochs=40, batch_size=8, learning_rate=0.03)}
PAIRS = [
    (name, task, None)
    for name, cls in METHODS.items()
    for task in ("segmentation", "pixel_regression")
    if task in cls.tasks
]
HEADS = ["quantile", "evidential", "mixture", "student_t", "laplace", "point"]
PAIRS += [("ensemble", "pixel_regression", head) for head in HEADS]
PAIRS += [("mc_dropout", "segmentation", "binary"), ("swag", "pixel_regression", "mixture")]
CASES = [slow_unless(pair[0] == "ensemble" and pair[2] is None, pair) for pair in PAIRS]


class Painter(nn.Module):
    """A user's network, with batch norm and steps in place."""

    def __init__(self, bands, outputs):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(bands, 12, 3, padding=1), nn.BatchNorm2d(12), nn.ReLU(True)
        )
        self.inner, self.last = nn.Conv2d(12, 12, 1), nn.Conv2d(12, outputs, 1)

    def forward(self, x):
        h = self.body(x)
        return self.last(h + self.inner(h).relu())


def data(task, images, seed):
    """A pixel's target depends on its neighbours, so a transposed or shifted map would fail."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(images, 1, *SIZE))
    beside = np.pad(x[:, 0], [(0, 0), (0, 0), (1, 1)])
    signal = beside[..., :-2] + beside[..., 2:]  # Mirroring keeps this, as tta needs.
    y = signal + NOISE * rng.normal(size=signal.shape)
    return x, signal, (y > 0).astype(int) if task == "segmentation" else 5 + y


def with_gaps(y, mark):
    """A third of the pixels are unknown, and one whole image."""
    unknown = np.random.default_rng(0).random(y.shape) < 0.33
    unknown[3] = True
    return np.where(unknown, mark, y)


def fit(method, task, head, x, y, net, training=TRAINING, **more):
    settings = {"method": small(method), "task": task, "head": head, "training": training}
    return eb.fit(x, y, net=net, **settings | more)


@pytest.fixture(scope="module", params=CASES, ids=lambda pair: "-".join(filter(None, pair)))
def case(request, tmp_path_factory):
    method, task, head = request.param
    x, _, y = data(task, 31, seed=0)
    y, (x_new, signal, y_new) = with_gaps(y, VOID if y.dtype == int else np.nan), data(task, 40, 1)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = Painter(1, 2)
    before, arrays = snapshot(net), copy.deepcopy((x, y))
    own = head is None and METHODS[method].heads[:1] != ("point",)
    model = fit(method, task, head, x, y, net if own else Painter, LONGER.get(method, TRAINING))
    p, path = model.predict(x_new), tmp_path_factory.mktemp("case") / "model"
    model.save(path)
    loaded = eb.load(path, net=net if own else Painter)
    return SimpleNamespace(**locals(), after=snapshot(net))


def numbers(p):
    return np.stack(p.interval(0.8), axis=1) if isinstance(p, eb.Quantiles) else summary(p)


def test_there_are_twice_the_15_pairs_of_lightning_uq_box():
    assert len({pair[:2] for pair in PAIRS}) >= 30


def test_it_learns_almost_as_well_as_the_truth_despite_unknown_pixels(case):
    p, y, signal = case.p, case.y_new, case.signal
    assert p.shape == y.shape
    if case.task == "segmentation":
        assert list(p.classes) == [0, 1]
        best = -stats.norm.logcdf((2 * y - 1) * signal / NOISE).mean()
        assert -p.log_prob(y).mean() < best + 0.15  # Ignoring the image is 0.5 worse.
    else:
        best = eb.evaluate(eb.Normal(5 + signal, NOISE), y, scores=["interval_score"])
        ours = eb.evaluate(p, y, scores=["interval_score"])
        # Ignoring the image is 4.5 times worse.
        assert ours["interval_score"].value < 1.7 * best["interval_score"].value


def test_the_callers_network_data_and_random_state_are_unchanged(case):
    assert case.after == case.before
    assert_array_equal(case.x, case.arrays[0])
    assert_array_equal(case.y, case.arrays[1])


def test_the_saved_model_predicts_the_same_whatever_else_is_in_the_batch(case):
    among_strangers = np.vstack([50 * case.x_new[:2], case.x_new[3::-1]])
    again = case.loaded.predict(among_strangers)[2:]
    assert_allclose(numbers(again), numbers(case.p[3::-1]), atol=2e-4)
    assert case.loaded.predict(case.x_new[:0]).shape == (0, *SIZE)


def test_whole_image_draws_agree_with_the_prediction(case):
    draws, p = next(case.model.draws(case.x_new[:1])), case.p[0]
    assert draws.shape[1:] == SIZE
    if case.task == "segmentation":
        assert (draws == p.label).mean() > 0.85
    else:
        assert np.abs(draws.mean(0) - p.quantile(0.5)).mean() < 0.1


@pytest.mark.parametrize("seed", [0, 6, 8])
def test_one_steep_batch_does_not_throw_sghmc_out_of_the_posterior(seed):
    """With no limit on its speed, these runs diverge or lose over 1 nat a pixel."""
    (x, _, y), (x_new, _, y_new) = (
        data("pixel_regression", 31, seed),
        data("pixel_regression", 40, 99),
    )
    settings = {"net": Painter, "training": TRAINING, "seed": seed, "calibrate": False}
    p = eb.fit(x, with_gaps(y, np.nan), method="sghmc", **settings).predict(x_new)
    assert -p.log_prob(y_new).mean() < stats.norm(scale=NOISE).entropy() + 0.25
    assert np.median(p.epistemic_std) > 0.1 * NOISE  # Nor does it stand still.


@pytest.mark.slow
@pytest.mark.parametrize("method", sorted({pair[0] for pair in PAIRS}))
def test_the_seed_alone_decides_however_unknown_pixels_are_marked(method):
    task = "segmentation" if "segmentation" in METHODS[method].tasks else "pixel_regression"
    x, _, y = data(task, 13, seed=0)
    found = []
    for mark in (-1, 7):
        with torch.random.fork_rng():
            torch.manual_seed(mark + 1)
            settings = {"training": eb.Training(epochs=2), "images": eb.Images(ignore=mark)}
            model = fit(method, task, None, x, with_gaps(y, mark), Painter, **settings)
        found.append(summary(model.predict(x[:2])))
    assert_array_equal(*found)
