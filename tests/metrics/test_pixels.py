import itertools
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pixel_cases import labels, numbers
from scipy import special, stats
from sklearn import metrics

import errorbar as eb


def rng():
    return np.random.default_rng(0)


def table(scores):
    return scores.to_frame().to_numpy()


def quantiles(p):
    return eb.Quantiles([0.05, 0.5, 0.95], p.quantile([0.05, 0.5, 0.95]))


@pytest.mark.parametrize(
    ("make", "convert"),
    [
        (numbers, lambda p: p),
        (numbers, quantiles),
        (numbers, lambda p: eb.Samples(p.sample(5, seed=0))),
        (numbers, lambda p: eb.Mixture([p, eb.Laplace(p.mean + 1, 1)])),
        (labels, lambda p: p),
        (labels, lambda p: eb.Bernoulli(p.probs[..., 1].astype(np.float32))),
        (lambda *given: labels(*given, classes=4), lambda p: p),
    ],
)
def test_pixel_scores_are_those_of_the_known_pixels_as_rows(make, convert):
    p, y = make(rng(), (5, 9, 11))
    p, known = convert(p), rng().random(y.shape) < 0.8
    known[3] = False
    scores = eb.evaluate(p, np.ma.array(np.where(known, y, 99), mask=~known))
    rows = eb.evaluate(p[known], y[known])
    shared = scores.keys() & rows.keys()
    assert len(shared) >= 7
    for name in shared:
        assert scores[name].value == pytest.approx(rows[name].value, rel=1e-6), name
    assert (scores.n, *scores.pixels) == (4, known.sum(), (~known).sum(), 1)
    assert f"{(~known).sum()} of unknown truth left out; 1 image with no" in str(scores)
    assert eb.Scores._from_dict(scores.to_dict()).pixels == scores.pixels


def test_overlaps_match_scikit_learn():
    p, y = labels(rng(), (4, 8, 8), classes=4)
    logits = np.concatenate(
        [p._held, np.full((4, 8, 8, 1), -99.0)], -1
    )  # A class that never occurs.
    scores, pair = eb.evaluate(eb.Categorical(logits=logits), y), (y.ravel(), p.label.ravel())
    assert scores["miou"].value == pytest.approx(metrics.jaccard_score(*pair, average="macro"))
    assert scores["dice"].value == pytest.approx(metrics.f1_score(*pair, average="macro"))
    each = [scores[f"iou_{k}"].value for k in range(4)]
    assert_allclose(each, metrics.jaccard_score(*pair, average=None))
    assert "iou_4" not in scores

    kept = [array[pair[0] != 0] for array in pair]
    expected = metrics.jaccard_score(*kept, labels=[1, 2, 3], average="macro")
    assert eb.evaluate(p, y, ignore=0)["miou"].value == pytest.approx(expected)

    p, y = labels(rng(), (4, 8, 8))
    expected = metrics.f1_score(y.ravel(), p.label.ravel())
    assert eb.evaluate(p, y)["dice"].value == pytest.approx(expected)


@pytest.mark.parametrize("factor", [1e-3, 1, 30])
def test_sketches_rank_errors_at_any_scale_of_confidence(factor):
    p, y = labels(rng(), (2, 150, 250), factor=factor, shared=0)
    odds = np.diff(p._held.astype(float)).ravel()
    scores = eb.evaluate(p, y, scores=["error_auroc", "auroc"])
    expected = metrics.roc_auc_score((p.label == y).ravel(), np.abs(odds))
    assert scores["error_auroc"].value == pytest.approx(expected, abs=1 / 256)
    expected = metrics.roc_auc_score(y.ravel(), odds)
    assert scores["auroc"].value == pytest.approx(expected, abs=1 / 256)


def test_pavpu_by_hand():
    # The mean entropy lies between those of 0.99 and 0.6. The last patch is two pixels wide.
    probs = np.repeat([0.99, 0.99, 0.6, 0.6, 0.6, 0.99], 4)[:22] * np.ones((1, 4, 1))
    y = np.repeat([1, 0, 1, 0, 1, 255], 4)[:22] * np.ones((1, 4, 1), dtype=int)
    y[0, :2, 16:20] = 0  # Half right is not accurate.
    y[0, 0, 21] = 1
    # Agreeing: the first, fourth, fifth and last.
    assert eb.evaluate(eb.Bernoulli(probs), y, ignore=255)["pavpu"].value == pytest.approx(4 / 6)


def test_intervals_are_the_jackknife_over_images():
    for each, skewed in ((np.arange(12.0), False), (np.arange(12.0) ** 3, True)):
        y = np.sqrt(2 * each)[:, None, None] * np.ones((6, 6))
        value, low, high = eb.evaluate(eb.Normal(0 * y, 1), y, scores="nll")["nll"]
        student = stats.t.interval(0.95, 11, value, stats.sem(each))
        assert low == pytest.approx(student[0])
        assert high > student[1] + 1 if skewed else high == pytest.approx(student[1])

    p, y = labels(rng(), (12, 8, 8), classes=3)
    names = ["miou", "pavpu", "error_auroc"]
    scores = eb.evaluate(p, y, scores=names)
    without = [eb.evaluate(p[kept], y[kept], scores=names) for kept in ~np.eye(12, dtype=bool)]
    for name in names:
        error = np.sqrt(11 * np.var([part[name].value for part in without]))
        # Wilson's form and the skew move the ends a little.
        width = 2 * stats.t.ppf(0.975, 11) * error
        assert 0.9 < (scores[name].high - scores[name].low) / width < 1.3, name


def test_intervals_hold_the_truth_although_pixels_are_dependent():
    generator, trials = rng(), 100
    found = [eb.evaluate(*numbers(generator, (25, 6, 6)), scores="coverage") for _ in range(trials)]
    held = sum(s["coverage"].low <= 0.9 <= s["coverage"].high for s in found)
    # Counting pixels as independent would hold it about half of the time.
    assert held >= stats.binom.ppf(0.001, trials, 0.95)


@pytest.mark.parametrize("make", [numbers, labels])
def test_streams_tallies_and_units_agree_with_one_call(make):
    (p, y), groups = make(rng(), (6, 7, 9)), list("abbaab")
    whole = eb.evaluate(p, y, groups=groups)
    first, second = itertools.tee([(p[:2], y[:2]), (p[:0], y[:0]), (p[2], y[2]), (p[3:], y[3:])])
    streamed = eb.evaluate((a for a, _ in first), (b for _, b in second), groups=iter(groups))
    assert streamed.to_dict() == whole.to_dict()
    late, early = (eb.Tally().add(p[part], y[part]) for part in (slice(4, 6), slice(4)))
    assert_allclose(table((late + early).scores()), table(whole), rtol=1e-6)
    chosen = np.array(groups) == "a"
    assert_allclose(table(whole.groups["a"]), table(eb.evaluate(p[chosen], y[chosen])))

    # An image cut into strips of two sizes is still one unit.
    strips = [p[:, :4], p[:, 4:]], [y[:, :4], y[:, 4:]]
    assert_allclose(table(eb.evaluate(*strips, units=[*range(6)] * 2)), table(whole), rtol=1e-6)


def test_large_targets_keep_their_precision_and_nan_is_unknown():
    p, y = numbers(rng(), (3, 120, 100, 3))
    y[0, 0] = np.nan
    names, before = ["r2", "rmse", "error_correlation"], y.copy()
    scores = eb.evaluate(eb.Normal(p.mean + 1e9, p.std), y + 1e9, scores=names)
    known = ~np.isnan(y)
    error = (y - p.mean)[known]
    assert scores["r2"].value == pytest.approx(metrics.r2_score(y[known], p.mean[known]))
    expected = stats.pearsonr(np.abs(error), p.std[known])[0]
    assert scores["error_correlation"].value == pytest.approx(expected)
    assert_array_equal(y, before)
    assert "error_correlation" not in eb.evaluate(eb.Normal(p.mean[:, :9], 0.3), y[:, :9])


def test_a_stream_keeps_a_few_kilobytes_of_each_image():
    alive = weakref.WeakSet()

    def stream():
        for _ in range(4):
            assert len(alive) <= 1
            alive.add(p := labels(rng(), (1, 80, 80))[0])
            yield p

    tally = eb.Tally().add(stream(), [labels(rng(), (1, 80, 80))[1]] * 4)
    assert len(pickle.dumps(tally._pixels.images)) < 4 * 8000


def test_one_large_image_is_never_copied_whole():
    logits = rng().standard_normal((1, 200, 400, 19), dtype=np.float32)
    p, y = eb.Categorical(logits=logits), logits.argmin(-1)
    tracemalloc.start()
    label, entropy, _ = p.label, p.entropy, eb.evaluate(p, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * logits.nbytes  # The size of a single float64 copy.
    assert_array_equal(label, logits.argmax(-1))
    assert_allclose(entropy, stats.entropy(special.softmax(logits, -1), axis=-1), rtol=1e-5)


P, Y = labels(rng(), (3, 4, 5))


@pytest.mark.parametrize(("own", "other"), [(1, 255), (255, 1)])
def test_masks_of_two_classes_may_have_1_or_255_for_the_foreground(own, other):
    chance = rng().uniform(size=Y.shape)
    p = eb.Categorical(np.stack([1 - chance, chance], -1), classes=[0, own])
    nll = -np.log(np.where(Y, chance, 1 - chance)).mean()
    assert eb.evaluate(p, np.where(Y, other, 0))["nll"].value == pytest.approx(nll)


@pytest.mark.parametrize(
    ("p", "y", "options", "message"),
    [
        (P, np.where(Y, 9, 0), {}, "In image 0.*9.*pass ignore=9"),
        (eb.Bernoulli(Y / 2), [Y[0] > 0, *np.where(Y[1:], 255, 0)], {}, "image 1.*pass ignore=255"),
        (P, np.where(Y, np.nan, 0), {"ignore": 9}, r"NaN.*pass ignore=\[9, nan\]"),
        ([P, P[:1]], [Y, Y[0].T], {}, r"image 3 has shape \(5, 4\), but its prediction .*\(4, 5\)"),
        (P, Y[:2], {}, "nothing for image 2"),
        ([P[:2]], Y, {}, "y has an entry for image 2"),
        (P, Y, {"groups": [1, 2]}, "groups ends after 2 images"),
        (P, Y, {"ignore": [0, 1]}, "no image has a pixel of known truth"),
        (P, Y, {"scores": "ause"}, "no score 'ause' for pixels"),
        (P, Y, {"scores": "risk"}, "has no mask"),
        ([P[:, 0]], [Y[:, 0]], {}, "A stream needs predictions of pixels"),
        ([P, eb.Normal(Y, 1)], [Y, Y], {}, "Image 3 predicts numbers"),
        (eb.Normal(Y, 1), np.where(Y, np.inf, 0), {}, "image 0 has .* infinite value"),
        (P[:, 0, 0], Y[:, 0, 0], {"ignore": 0}, "is for predictions of pixels"),
    ],
)
def test_bad_input_is_explained(p, y, options, message):
    with pytest.raises(eb.InputError, match=message):
        eb.evaluate(p, y, **options)
