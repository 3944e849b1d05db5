"""What held-out images teach a model of pixels: its spread, its totals and its sets."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from torch import nn

import errorbar as eb
from errorbar._container import read_file, write_file
from errorbar.data.images.maps import PixelTargets
from errorbar.data.targets import ClassTarget, NumberTargets, Scale
from errorbar.model.predicting.totals import fit_totals, sums_in, sums_of, total_law

pytestmark = pytest.mark.filterwarnings("ignore:.*errors are")

SIDE = 12
SUMS = PixelTargets(
    task="pixel_regression",
    rows=NumberTargets(scales=(Scale(warp=None, shift=0, scale=1, floor=1),), flat=True),
)
AREAS = PixelTargets(task="segmentation", rows=ClassTarget(classes=(0, 1, 2)))


def linear(weights, bias):
    net = nn.Conv2d(1, len(weights), 1)
    net.weight.data, net.bias.data = torch.tensor(weights).view(-1, 1, 1, 1), torch.tensor(bias)
    return nn.Sequential(net)


def normal_images(images, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(images, 1, SIDE, SIDE)).astype(np.float32), rng


def labelled(images, seed, bias=0.0):
    """The log odds of class 1 are twice the pixel, plus `bias`."""
    x, rng = normal_images(images, seed)
    return x, (rng.random(x[:, 0].shape) < special.expit(2 * x[:, 0] + bias)).astype(int)


def noisy(images, seed):
    x, rng = normal_images(images, seed)
    return x, x[:, 0] + rng.normal(size=x[:, 0].shape)


def wrap(nets, make, held_out=40, **settings):
    return eb.wrap(nets, *make(12, 0), held_out=make(held_out, 1), **settings)


def network(method, weights, bias):
    net = linear(weights, bias)
    return [net, linear([1.01 * w for w in weights], bias)] if method == "ensemble" else net


@pytest.mark.parametrize("method", ["single", "ensemble", "laplace", "tta"])
@pytest.mark.parametrize("factor", [0.25, 4])
def test_a_network_that_is_too_sure_or_too_timid_comes_out_calibrated(method, factor):
    """The 5,760 held-out pixels fix a scale within 1%, and a temperature within 3%."""
    net, x = network(method, [1.0, 0.0], [0.0, 2 * float(np.log(factor))]), noisy(4, 2)[0]
    own = {"method": method, "head": eb.heads.Normal(scale="log_variance")}
    assert_allclose(wrap(net, noisy, **own, calibrate=False).predict(x).std, factor, rtol=0.15)
    assert_allclose(wrap(net, noisy, **own).predict(x).std.mean(), 1, rtol=0.05)

    model = wrap(
        network(method, [-1.0 * factor, 1.0 * factor], [0.0, 0.0]), labelled, method=method
    )
    assert_allclose(model.predict(x).probs[..., 1], special.expit(2 * x[:, 0]), atol=0.03)


class Masking(nn.Module):
    """A third class, which is impossible where the pixel is negative."""

    def __init__(self, mask):
        super().__init__()
        self.last, self.mask = linear([-4.0, 4.0, 0.0], [0.0, 0.0, -30.0]), mask

    def forward(self, x):
        return self.last(x).masked_fill((x < 0) & (torch.arange(3) == 2).view(3, 1, 1), self.mask)


@pytest.mark.parametrize("method", ["single", "tta"])
@pytest.mark.parametrize("mask", [-1000.0, -1e9, torch.finfo().min, -torch.inf])
def test_a_masked_class_stays_impossible_and_harms_nothing(method, mask, tmp_path):
    wrap(Masking(mask), labelled, method=method, task="segmentation").save(tmp_path / "m")
    model, (x, y) = eb.load(tmp_path / "m", net=Masking(mask)), labelled(40, 2)
    p = model.predict(x)
    for one in (p, eb.calibrate(p, y, method="temperature")(p)):
        assert_array_equal(one.probs[..., 2] == 0, x[:, 0] < 0)
        assert np.abs(one.probs[..., 1] - special.expit(2 * x[:, 0])).mean() < 0.02
        assert one.mutual_information.max() < 0.05
    assert np.isfinite(model.measure(x[:2]).interval(0.9)).all()


def test_a_pixel_with_no_possible_class_is_refused():
    model = wrap(
        linear([-1e20, -1e20], [0.0, 0.0]), labelled, method="single", calibrate=False, check=False
    )
    with pytest.raises(eb.InputError, match="NaN or infinity"):
        model.predict(np.full((1, 1, SIDE, SIDE), 1e19, np.float32))


def test_sets_cover_a_rare_class_and_hold_no_copy_of_the_probabilities():
    def rare(images, seed):
        return labelled(images, seed, bias=-5)

    model = wrap(linear([-1.0, 1.0], [0.0, -5.0]), rare, 100, method="single")
    x, y = rare(300, 2)
    tracemalloc.start()
    p = model.predict(x)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 1.5 * 12 * y.size  # Two logits and the mutual information, in float32.
    assert p.sets(0.9, by_class=False)[y == 1, 1].mean() < 0.7
    # About 450 rare pixels set the threshold, and 1,400 test it: an error of 0.016.
    assert p.sets(0.9)[y == 1, 1].mean() == pytest.approx(0.9, abs=0.06)
    assert p.sets(0.9)[y == 0, 0].mean() > 0.9
    assert_array_equal(p[3, 2:5].sets(0.9), p.sets(0.9)[3:4, 2:5])
    cooled = eb.calibrate(p, (x[:, 0] > 2.5) * 1, method="temperature")(p)
    assert cooled.sets(0.9)[y == 1, 1].mean() == pytest.approx(0.9, abs=0.06)


def discs(images, seed):
    """Each image has one disc, which is on average a tenth wider than it looks."""
    rng, distance = np.random.default_rng(seed), np.hypot(*np.indices((32, 32)) - 15.5)
    radius = rng.uniform(3, 12, (images, 1, 1))
    truth = distance < radius * rng.normal(1.1, 0.05, radius.shape)
    return (radius - distance)[:, None].astype(np.float32), truth.astype(int)


def test_areas_lose_their_bias_and_cover_small_and_large_objects(tmp_path):
    def with_gaps(images, seed):
        x, y = discs(images, seed)
        y[::2, :, :12] = -1
        return x, y

    net = linear([-1.0, 1.0], [0.0, 0.0])
    with pytest.warns(eb.ErrorbarWarning, match="corrected to those frequencies"):
        wrap(net, with_gaps, 100, method="single", task="segmentation").save(tmp_path / "m")
    x, y = discs(300, 2)
    p, truth = eb.load(tmp_path / "m").measure(x), y.sum((1, 2))
    assert p.names == ("area_0", "area_1")
    lower, centre, upper = p[:, 1].quantile([0.05, 0.5, 0.95])
    assert_allclose(p[:, 0].quantile(0.5), 32**2 - centre, atol=1)
    assert np.median(truth / (x > 0).sum((1, 2, 3))) > 1.15
    assert np.median(truth / centre) == pytest.approx(1, abs=0.04)
    covered, large = (lower <= truth) & (truth <= upper), centre > np.median(centre)
    assert 0.8 < covered.mean() < 0.98  # The errors of 100 and 300 images add to 0.03.
    assert (upper - lower)[large].mean() > 1.3 * (upper - lower)[~large].mean()


@pytest.mark.parametrize("axis", [1, 3])
def test_sums_cover_in_each_channel_although_all_pixels_err_together(axis):
    def bright(images, seed):
        x, rng = normal_images(images, seed)
        level = rng.uniform(1, 10, (images, 1, 1, 1))
        y = (x + level) * np.reshape([1, -2], (2, 1, 1)) * rng.normal(1.2, 0.1, (images, 2, 1, 1))
        return (x + level).astype(np.float32), np.moveaxis(y, 1, axis)

    model = wrap(linear([1.0, -2.0], [0.0, 0.0]), bright, 100, method="single")
    x, y = bright(300, 2)
    lower, upper = model.measure(x).interval(0.9)
    truth = np.moveaxis(y, axis, 1).sum((2, 3))
    assert_allclose(((lower <= truth) & (truth <= upper)).mean(0), 0.9, atol=0.09)


@pytest.mark.parametrize(("units", "copies"), [(1, 1), (2, 1), (4, 1), (13, 1), (4, 8)])
def test_sums_cover_on_average_however_few_the_independent_images(units, copies):
    rng, trials, chances = np.random.default_rng(0), 150, []
    p = eb.Normal(np.full((1, 2, 2), 25.0), 1)
    for _ in range(trials):
        sums = np.tile(sums_of(SUMS, p), (units * copies, 1, 1))
        sums[:, 3, 0] = rng.normal(105, 10, units).repeat(copies)
        state = fit_totals(SUMS, sums, np.arange(units).repeat(copies))
        ends = np.ravel(total_law(state, SUMS, sums_in(SUMS, p)).interval(0.9))
        chances.append(np.diff(special.ndtr((ends - 105) / 10))[0])
    # Taking the errors' own mean and spread as known would give 0, 0.48, 0.70 and 0.85.
    assert 0.9 - 3 * np.std(chances) / trials**0.5 < np.mean(chances) < 0.98


def painted(areas):
    """A sure prediction of 400 pixels, with these areas of the classes 1 and 2."""
    labels = np.repeat([1, 2, 0], [*areas, 400 - sum(areas)]).reshape(1, 20, 20)
    return eb.Categorical(logits=5.0 * np.eye(3)[labels] - 1), np.ma.masked_array(labels)


def test_images_without_a_class_do_not_narrow_its_area_in_those_that_have_it():
    seen = [((100, 0), (100 + error, 0)) for error in (-30, -10, 0, 15, 25)]
    laws = []
    for pairs in (seen, seen + [((0, 0), (0, 0))] * 40):
        sums = np.array([sums_of(AREAS, painted(a)[0], painted(b)[1]) for a, b in pairs])
        state = fit_totals(AREAS, sums, np.arange(len(pairs)))
        laws.append(total_law(state, AREAS, sums_in(AREAS, painted((100, 50))[0])))
    assert_array_equal(*(law[:, 1].interval(0.9) for law in laws))
    assert np.ptp(laws[1][:, 2].interval(0.9)) > 40  # No image had class 2.
    assert not np.any(
        total_law(state, AREAS, sums_in(AREAS, painted((0, 0))[0]))[:, 1:].interval(0.9)
    )


AREA_PAIRS = st.tuples(*[st.sampled_from([0, 1, 50, 200])] * 2)


@settings(max_examples=30)
@given(st.lists(st.tuples(AREA_PAIRS, AREA_PAIRS), min_size=1, max_size=4), AREA_PAIRS)
def test_an_area_lies_within_its_image(pairs, new):
    sums = np.array([sums_of(AREAS, painted(a)[0], painted(b)[1]) for a, b in pairs])
    law = total_law(
        fit_totals(AREAS, sums, np.arange(len(pairs))), AREAS, sums_in(AREAS, painted(new)[0])
    )
    ends = law.quantile([0.001, 0.5, 0.999])
    assert (np.diff(ends, axis=0, prepend=0, append=400) >= 0).all()


@pytest.mark.parametrize("name", ["totals.bias", "sets.starts"])
def test_a_file_that_lacks_part_of_what_was_learnt_is_refused(name, tmp_path):
    wrap(linear([-1.0, 1.0], [0.0, 0.0]), labelled, method="single").save(path := tmp_path / "m")
    content, arrays = read_file(path)
    del arrays[f"learnt.{name}"]
    write_file(path, content, arrays)
    with pytest.raises(eb.InputError, match="do not fit together"):
        eb.load(path)


@pytest.mark.parametrize("head", ["binary", "categorical"])
def test_an_ensembles_pixels_are_the_mean_of_its_tempered_members(head):
    x, rng = normal_images(30, seed=0)
    masks = x[:, 0] + 0.3 * rng.normal(size=x[:, 0].shape) > 0
    net = partial(nn.Conv2d, 1, 1 if head == "binary" else 2, 1)
    model = eb.fit(x, masks, head=head, net=net, training=eb.Training(epochs=10))
    predictor, inputs = model._predictor, model._predictor.record.inputs
    seen = torch.from_numpy((x[0] - np.float32(inputs.mean[0])) / np.float32(inputs.std[0]))
    logits = predictor.members.outputs(seen[None])[:, 0].double().movedim(1, -1)
    logits = torch.cat([0 * logits, logits], -1) if head == "binary" else logits
    temperature = predictor.record.facts["temperature"]
    assert abs(np.log(temperature)) > 0.1
    expected = (logits / temperature).softmax(-1).mean(0)
    assert_allclose(model.predict(x[:1]).probs[0], expected, atol=1e-6)
