"""Bands that hold whole curves, against closed forms and by simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import errorbar as eb


def holds(p, y, level=0.9, **options):
    lower, upper = p.band(level, **options)
    return ((lower <= y) & (y <= upper)).reshape(len(y), -1)


def walks(n, shape, seed):
    """Random walks with heavy tails, and a forecast that knows only their spread."""
    rng, size = np.random.default_rng(seed), int(np.prod(shape))
    y = rng.standard_t(4, size=(n, size)).cumsum(1).reshape(n, *shape)
    std = np.sqrt(np.arange(1, size + 1)).reshape(shape)
    return eb.Normal(np.zeros(y.shape), np.broadcast_to(std, y.shape)), y


def test_independent_sites_get_sidaks_band():
    lower, upper = eb.Normal(np.ones((1, 20)), 2.0).band(0.9)
    # The 90% point of 1,000 draws has a standard error of 0.035 here.
    exact = stats.norm.ppf(0.5 + 0.9 ** (1 / 20) / 2)
    assert (upper - 1) / 2 == pytest.approx(np.full((1, 20), exact), abs=0.14)
    assert lower + upper == pytest.approx(2)


def test_sites_that_move_as_one_get_their_interval():
    p = eb.MultivariateNormal(np.zeros((1, 20)), np.ones((20, 1)), 1e-6)
    assert p.band(0.9)[1] == pytest.approx(p.interval(0.9)[1], abs=0.2)


@given(st.sampled_from([0.5, 0.8, 0.9]), st.sampled_from([0.3, 0.9, 0.96, 1]))
def test_a_higher_level_or_share_gives_a_wider_band(level, share):
    p, y = walks(30, (8, 4), 0)
    q = eb.calibrate(p, y)(p[:1])
    assert (q.band(level, share=share)[1] <= q.band(0.95)[1]).all()


@pytest.mark.parametrize("shape", [(30,), (6, 5), (3, 4, 3)])
@pytest.mark.parametrize("share", [1, 0.8])
def test_conformal_bands_have_exact_coverage(shape, share):
    """Each of 20 examples in turn is the new one, so exactly 18 are held at 90%."""
    (p, y), held = walks(20, shape, 0), 0
    for row in range(20):
        others = np.arange(20) != row
        q = eb.calibrate(p[others], y[others])(p[row])
        held += holds(q, y[[row]], share=share).mean() >= share
    assert held == 18
    assert "A band holds a whole example" in q.guarantee


def test_plain_arrays_by_group_and_from_a_file(tmp_path):
    _, y = walks(800, (12,), 1)
    groups = np.arange(800) % 2
    y, p = y * (1 + 9 * groups[:, None]), eb.Point(np.zeros(y.shape))
    eb.calibrate(p[:400], y[:400], groups=groups[:400]).save(tmp_path / "bands")
    q = eb.Calibrator.load(tmp_path / "bands")(p[400:], groups=groups[400:])
    for group in (0, 1):
        rows = groups[400:] == group
        assert holds(q[rows], y[400:][rows]).all(1).mean() == pytest.approx(0.9, abs=0.1)


def test_too_few_examples_give_an_infinite_band():
    p, y = walks(5, (4, 4), 0)
    with pytest.warns(eb.ErrorbarWarning, match="at least 9 calibration examples"):
        assert np.isinf(eb.calibrate(p, y)(p).band(0.9)).all()


def test_some_of_the_sites_have_no_guarantee_of_a_band():
    p, y = walks(30, (6, 5), 0)
    q = eb.calibrate(p, y)(p)
    assert "band" in q[:3].guarantee
    assert "band" not in q[:, :2].guarantee


def test_one_target_has_its_interval():
    p = eb.Normal([1.0, 2.0], 1.0)
    np.testing.assert_array_equal(p.band(0.8), p.interval(0.8))
    with pytest.raises(eb.InputError, match="share must be above 0"):
        p.band(share=95)
