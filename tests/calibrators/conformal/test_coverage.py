"""Over repeated calibration sets, each method's coverage follows its finite-sample law."""

import numpy as np
import pytest
from label_cases import imbalanced
from scipy import special, stats

import errorbar as eb
from errorbar import calibrators

TRIALS = 400


def numbers(rng, n):
    """A forecast with the wrong mean, spread and shape."""
    x = rng.uniform(0.5, 2, n)
    return eb.Normal(0.5 * x, np.sqrt(x)), x * rng.gamma(2, size=n)


def labels(rng, n):
    logits = 1.5 * rng.normal(size=(n, 6))
    return eb.Categorical(logits=2 * logits), np.argmax(logits + rng.gumbel(size=(n, 6)), axis=1)


def covered(p, y, level):
    if isinstance(p, eb.Categorical):
        return p.sets(level)[np.arange(len(y)), y]
    lower, upper = p.interval(level)
    return (lower <= y) & (y <= upper)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "draw", "inside"),
    [
        *((name, numbers, 25) for name in ("conformal", "normalised", "cqr", "dcp")),
        (calibrators.DCP(shortest_at=0.8), numbers, 25),
        (calibrators.CQR(two_tailed=True), numbers, 25),
        ("cpd", numbers, 25),
        *((f"{name}(by_class=False)", labels, 25) for name in ("conformal", "aps")),
        (calibrators.RAPS(penalty=0.1, free=1, by_class=False), labels, 25),
    ],
)
def test_coverage_follows_the_beta_law(method, draw, inside):
    # Of the 31 gaps between 30 scores, `inside` are covered. One more is worth 0.032.
    rng = np.random.default_rng(0)
    shares = []
    for _ in range(TRIALS):
        p, y = draw(rng, 330)
        shares.append(
            covered(eb.calibrate(p[:30], y[:30], method=method)(p[30:]), y[30:], 0.8).sum()
        )
    law = stats.betabinom(300, inside, 31 - inside)
    assert np.mean(shares) == pytest.approx(law.mean(), abs=3.5 * law.std() / TRIALS**0.5)
    assert np.std(shares) == pytest.approx(law.std(), rel=0.13)


@pytest.mark.parametrize("draw", [numbers, labels])
def test_each_group_or_class_has_its_own_coverage(draw):
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        p, y = draw(rng, 1500)
        group = p.mean > 0.6 if draw is numbers else y == 0
        rows = np.concatenate([np.flatnonzero(group)[:9], np.flatnonzero(~group)[:300]])
        rest = np.setdiff1d(np.flatnonzero(group), rows)
        if draw is numbers:
            new = eb.calibrate(p[rows], y[rows], groups=group[rows])(p[rest], groups=group[rest])
        else:
            new = eb.calibrate(p[rows], y[rows], method=calibrators.LAC(never_empty=False))(p[rest])
        found.append(covered(new, y[rest], 0.65).mean())
    assert np.mean(found) == pytest.approx(7 / 10, abs=3.5 * stats.beta(7, 3).std() / 200**0.5)


def test_weights_restore_coverage_under_covariate_shift():
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        x, new = rng.normal(size=500), rng.normal(0.7, 1, 300)
        y, y_new = (np.exp(v) * rng.normal(size=len(v)) for v in (x, new))
        weighted = eb.calibrate(eb.Point(0 * x), y, weights=np.exp(0.7 * x))
        plain = eb.calibrate(eb.Point(0 * x), y)
        both = weighted(eb.Point(0 * new), weights=np.exp(0.7 * new)), plain(eb.Point(0 * new))
        found.append([covered(p, y_new, 0.8).mean() for p in both])
    weighted, plain = np.mean(found, axis=0)
    assert 0.792 < weighted < 0.815
    assert plain < 0.7


@pytest.mark.parametrize("level", [0.3, 0.9])
@pytest.mark.parametrize("draw", [numbers, labels])
def test_adaptive_coverage_meets_its_bound_on_any_sequence(draw, level):
    rng = np.random.default_rng(0)
    base = "lac(by_class=False)" if draw is labels else None
    calibrator = eb.calibrate(*draw(rng, 200), method=calibrators.Adaptive(base=base, step=0.05))
    p, y = draw(rng, 3000)
    y = (
        y * np.repeat([1, 20, 0.01], 1000)
        if draw is numbers
        else np.where(np.arange(3000) > 900, 0, y)
    )
    hits = covered(calibrator(p, y=y), y, level)
    steps = np.arange(1, 3001)
    assert (
        np.abs(hits.cumsum() / steps - level) <= (max(level, 1 - level) + 0.05) / (0.05 * steps)
    ).all()


def test_an_adaptive_interval_never_sees_its_own_outcome():
    rng = np.random.default_rng(0)
    calibrator = eb.calibrate(*numbers(rng, 200), method=calibrators.Adaptive(base="cqr", step=0.1))
    p, y = numbers(rng, 50)
    whole, so_far = (calibrator(p, y=v) for v in (y, np.where(np.arange(50) < 30, y, np.nan)))
    np.testing.assert_array_equal(whole[25:31].interval(0.8), so_far[25:31].interval(0.8))
    assert not np.array_equal(whole.interval(0.8), so_far.interval(0.8))


def test_cv_plus_is_its_definition():
    rng = np.random.default_rng(0)
    fold, y, means = np.arange(53) % 4, rng.normal(size=53), rng.normal(size=(4, 7))
    calibrator = eb.calibrate(eb.Point(0 * y), y, method="cv_plus", folds=fold)
    lower, upper = calibrator([eb.Point(m) for m in means]).interval(0.8)
    # floor(0.2 * 54) = 10 and ceil(0.8 * 54) = 44.
    np.testing.assert_allclose(lower, np.sort(means[fold] - abs(y)[:, None], axis=0)[9])
    np.testing.assert_allclose(upper, np.sort(means[fold] + abs(y)[:, None], axis=0)[43])


def test_cv_plus_covers_an_overfitted_model():
    rng, found = np.random.default_rng(0), []
    fold = np.arange(40) % 10
    for _ in range(200):
        x = rng.normal(size=(140, 25))
        y = x[:, 0] + rng.normal(size=140)
        fits = np.array(
            [x @ np.linalg.lstsq(x[:40][fold != k], y[:40][fold != k])[0] for k in range(10)]
        )
        calibrator = eb.calibrate(
            eb.Point(fits[fold, np.arange(40)]), y[:40], method="cv_plus", folds=fold
        )
        found.append(covered(calibrator([eb.Point(f[40:]) for f in fits]), y[40:], 0.9).mean())
    assert 0.88 < np.mean(found) < 0.96


@pytest.mark.parametrize("level", [0.5, 0.8, 0.9, 0.95])
@pytest.mark.parametrize("by_class", [False, True])
def test_cv_plus_with_one_model_is_split_conformal(by_class, level):
    p, y = imbalanced(np.random.default_rng(0), 400, [50, 30, 12, 4, 3, 1, 0.01])
    method, fold = calibrators.CVPlus(by_class=by_class), np.arange(100) % 3
    found = eb.calibrate(p[:100], y[:100], method=method, folds=fold)([p] * 3)
    split = eb.calibrate(p[:100], y[:100], method=calibrators.LAC(by_class=by_class))(p)
    np.testing.assert_array_equal(found.sets(level), split.sets(level))


def misses(rng, n):
    """Each example misses the share of its 5 parts that lie above the setting."""
    parts = special.ndtr(0.8 * rng.normal(size=(n, 1)) + 0.6 * rng.normal(size=(n, 5)))
    return lambda setting: (parts > setting).mean(1)


def test_risk_control_holds_on_average_and_is_nearly_tight():
    rng, grid = np.random.default_rng(0), np.linspace(0.5, 1, 251)
    risks = [1 - eb.control_risk(misses(rng, 40), grid, risk=0.1) for _ in range(TRIALS)]
    assert 0.1 - 2 / 41 < np.mean(risks) < 0.1


def test_risk_control_with_confidence_rarely_fails():
    rng, grid = np.random.default_rng(0), np.linspace(0.5, 1, 101)
    risks = [1 - eb.control_risk(misses(rng, 300), grid, confidence=0.9) for _ in range(200)]
    assert np.mean(np.array(risks) > 0.1) < 0.1
    assert np.mean(risks) > 0.06


@pytest.mark.parametrize(("n", "expected"), [(9, 9), (19, 18), (99, 90), (100, 91)])
def test_risk_control_of_misses_is_split_conformal(n, expected):
    scores = np.arange(1, n + 1)
    assert eb.control_risk(lambda t: scores > t, scores, risk=0.1) == expected


def test_risk_control_explains_what_it_cannot_do():
    with pytest.warns(eb.ErrorbarWarning, match="at least 9 examples"):
        assert eb.control_risk(lambda t: np.zeros(8), [1, 2, 3]) == 3
    with pytest.raises(eb.InputError, match="most cautious setting last"):
        eb.control_risk(lambda t: np.full(99, t / 100), [1, 2, 3])


@pytest.mark.parametrize("setting", ["never_empty", "include_crossing"])
def test_adaptive_refuses_a_base_whose_sets_cannot_shrink_to_nothing(setting):
    with pytest.raises(eb.InputError, match=f"cannot keep its bound with {setting}"):
        calibrators.Adaptive(base=calibrators.APS(by_class=False, **{setting: True}))
