"""One suite for all kinds of prediction. A new kind joins by an entry in KINDS."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from errorbar._errors import InputError
from errorbar.prediction import (
    Bernoulli,
    Categorical,
    CensoredNormal,
    Continuous,
    Laplace,
    LogWarp,
    Mixture,
    MultivariateNormal,
    NegativeBinomial,
    Normal,
    Point,
    Quantiles,
    Recalibrated,
    Samples,
    StudentT,
    UnanswerableError,
    Warped,
    affine,
    annotate,
    concatenate,
)
from errorbar.prediction.bounded import Bounded
from errorbar.prediction.copula import CopulaMixture

KINDS = {}
SHAPES = [(6,), (6, 1), (6, 2), (6, 2, 3)]


def kind(make):
    KINDS[make.__name__] = make
    return make


def warps(shape):
    return [LogWarp(0, 9, -1), None, LogWarp(-4, 1, 2)][: shape[-1] if len(shape) > 1 else 1]


@kind
def normal(rng, shape):
    std = rng.uniform(0.3, 1, shape)
    return Normal(rng.normal(size=shape), std, epistemic_std=std / 2)


@kind
def student(rng, shape):
    return StudentT(rng.normal(size=shape), rng.uniform(0.3, 1, shape), rng.uniform(9, 20, shape))


@kind
def ensemble(rng, shape):
    df = rng.uniform(9, 20, shape[1:])
    return Mixture([StudentT(rng.normal(size=shape), 0.7, df) for _ in range(3)])


@kind
def nested(rng, shape):
    def head():
        weights = np.moveaxis(rng.dirichlet([1, 1], shape), -1, 0)
        return Mixture([normal(rng, shape), student(rng, shape)], weights, epistemic=False)

    return Mixture([head(), head()], [0.3, 0.7])


@kind
def evidential(rng, shape):
    share = rng.uniform(size=shape)
    return StudentT(rng.normal(size=shape), 0.7, rng.uniform(9, 20, shape), epistemic_share=share)


@kind
def laplace(rng, shape):
    return Laplace(rng.normal(size=shape), rng.uniform(0.3, 1, shape))


@kind
def laplaces(rng, shape):
    return Mixture([laplace(rng, shape) for _ in range(3)], [0.2, 0.3, 0.5])


@kind
def joint_modes(rng, shape):
    return Mixture([laplace(rng, shape), normal(rng, shape)], epistemic=False, joint=True)


@kind
def multivariate(rng, shape):
    flat = (shape[0], int(np.prod(shape[1:])))
    p = MultivariateNormal(rng.normal(size=flat), rng.normal(0, 0.5, (*flat, 2)), 0.4)
    return p._map(lambda array: array.reshape(*shape, *array.shape[2:]))


@kind
def censored(rng, shape):
    return CensoredNormal(rng.normal(1, 0.5, shape), rng.uniform(0.5, 1, shape), -0.5)


@kind
def recalibrated(rng, shape):
    old = np.broadcast_to([-1.2, 0.1, 0.8, 1.4], (*shape, 4))
    base = Mixture([normal(rng, shape), normal(rng, shape)])
    return Recalibrated(base, old, np.array([-1.5, -0.2, 0.6, 1.5]))


@kind
def bounded(rng, shape):
    return Bounded(ensemble(rng, shape), -0.5, 1.5, 0)


@kind
def copula(rng, shape):
    factor = rng.uniform(-0.6, 0.6, (shape[-1] if len(shape) > 1 else 1, 2))
    return CopulaMixture([normal(rng, shape) for _ in range(3)], factor)


@kind
def samples(rng, shape):
    return Samples(rng.normal(size=(7, *shape)))


@kind
def quantiles(rng, shape):
    return Quantiles([0.05, 0.3, 0.95], np.sort(rng.normal(size=(3, *shape)), axis=0))


@kind
def point(rng, shape):
    return Point(rng.normal(size=shape))


@kind
def mixed_with_atoms(rng, shape):
    return Mixture([point(rng, shape), samples(rng, shape), student(rng, shape)])


@kind
def mixture_of_warped(rng, shape):
    return Mixture([Warped(make(rng, shape), warps(shape)) for make in (student, samples, point)])


for base in normal, ensemble, nested, samples, quantiles, point:
    KINDS[f"warped_{base.__name__}"] = lambda r, s, base=base: Warped(base(r, s), warps(s))

CONTINUOUS = list(KINDS)
FULL = [name for name in CONTINUOUS if not name.endswith(("point", "quantiles"))]


@kind
def counts(rng, shape):
    return NegativeBinomial(rng.uniform(0.5, 9, shape), rng.choice([0, 0.1, 1], shape))


@kind
def mixed_counts(rng, shape):
    return Mixture([counts(rng, shape), counts(rng, shape)], [0.3, 0.7])


FULL += ["counts", "mixed_counts"]  # They have no units to change.


@kind
def categorical(rng, shape):
    return Categorical.from_members(rng.normal(size=(3, *shape, 4)), classes=list("abcd"))


@kind
def bernoulli(rng, shape):
    return Bernoulli.from_members(rng.normal(size=(3, *shape)))


def make(name, shape):
    rng = np.random.default_rng(0)
    p = KINDS[name](rng, shape)
    real = isinstance(p, Continuous) and not p._counts
    return p, rng.normal(size=shape) if real else p.sample(1, seed=0)[0]


def answers(p, y):
    """Everything that `p` can say, as arrays that begin with the targets' shape."""
    questions = {"log_prob": lambda: p.log_prob(y)}
    if isinstance(p, Continuous):
        attributes = ["mean", "std", "aleatoric_std", "epistemic_std"]
        questions |= {
            "cdf": lambda: p.cdf(y),
            "crps": lambda: p.crps(y),
            "upper": lambda: p.interval(0.8)[1],
        }
    else:
        attributes = ["probs", "entropy", "mutual_information"]
    questions |= {name: lambda name=name: getattr(p, name) for name in attributes}
    result = {}
    for name, ask in questions.items():
        try:
            result[name] = ask()
        except UnanswerableError:
            continue
    return result


def assert_same(actual, expected, key=slice(None)):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        rtol = 1e-6 if name == "crps" else 1e-9  # Quadrature picks its nodes for a whole block.
        assert_allclose(actual[name], values[key], rtol=rtol, atol=1e-12, err_msg=name, strict=True)


@pytest.mark.parametrize("shape", SHAPES[1:], ids=str)
@pytest.mark.parametrize("name", KINDS)
def test_a_site_answers_the_same_alone_as_among_others(name, shape):
    p, y = make(name, shape)
    everything = answers(p, y)
    for key in np.s_[[4, -6, 4], -1], np.arange(y.size).reshape(shape) % 5 == 0:
        assert_same(answers(p[key], y[key]), everything, key)


@pytest.mark.parametrize("name", KINDS)
def test_joining_undoes_slicing(name):
    p, y = make(name, (6, 2))
    p = annotate(p, names=["u", "v"], flags=["", "odd", "", "", "", "far"])
    joined = concatenate([p[0], p[1:1], p[1:4], p[np.arange(6) > 3]])
    assert_same(answers(joined, y), answers(p, y))
    pd.testing.assert_frame_equal(joined.to_frame(), p.to_frame())
    assert repr(pickle.loads(pickle.dumps(joined))) == repr(p)
    assert p[:0].to_frame().shape == (0, p.to_frame().shape[1])


@pytest.mark.parametrize("name", KINDS)
def test_a_column_and_a_vector_never_spread_to_a_square(name):
    p, y = make(name, (6, 1))
    expected = answers(p[:, 0], y[:, 0])
    assert_same(answers(p[:, 0], y), expected)
    for question, values in answers(p, y[:, 0]).items():
        if question in ("log_prob", "cdf", "crps"):
            assert_allclose(values, expected[question], strict=True)


@pytest.mark.parametrize("name", [name for name in KINDS if not name.endswith("quantiles")])
def test_bad_targets_are_named(name):
    p, y = make(name, (6, 2))
    score = p.crps if isinstance(p, Continuous) else p.log_prob
    for wrong in y[:, 0], y[0], y.T, y[:5], y[:, :1]:
        with pytest.raises(InputError, match=r"y has shape .* prediction has shape \(6, 2\)"):
            score(wrong)
    y = y.astype(object)
    y[0] = np.nan, None
    with pytest.raises(InputError, match="y has 2 NaN values"):
        score(y)


@pytest.mark.parametrize("name", KINDS)
def test_results_cannot_be_used_to_change_the_prediction(name):
    p, y = make(name, (6,))
    before = {question: values.copy() for question, values in answers(p, y).items()}
    for values in answers(p, y).values():
        if values.flags.writeable:
            values[...] = 0
    frame = p.to_frame()
    frame.iloc[0] = frame.iloc[1]
    assert_same(answers(p, y), before)
    with pytest.raises(AttributeError, match="immutable"):
        p.mean = 0


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_change_of_units_changes_nothing_else(name):
    p, y = make(name, (6, 2))
    shift, scale = np.array([1e9, -3e-9]), np.array([10, 1e-9])
    moved = affine(p, shift, scale)
    assert type(moved) is type(p)
    old, new = answers(p, y), answers(moved, shift + scale * y)
    assert new.keys() == old.keys()
    undo = {
        "mean": lambda x: (x - shift) / scale,
        "upper": lambda x: (x - shift) / scale,
        "cdf": lambda x: x,
        "log_prob": lambda x: x + np.log(scale),
    }
    for question, values in new.items():
        # Floats near 1e9 are 1e-7 apart.
        actual = undo.get(question, lambda x: x / scale)(values)
        assert_allclose(actual, old[question], rtol=1e-6, atol=1e-6, err_msg=question)


@pytest.mark.parametrize("name", FULL)
def test_quantile_is_the_smallest_value_that_reaches_the_level(name):
    p, _ = make(name, (6, 2))
    levels = [1e-9, 0.05, 0.5, 0.7, 1 - 1e-6]
    for level, x in zip(levels, p.quantile(levels), strict=True):
        step = 1e-7 * (1 + np.abs(x))
        assert (p.cdf(x - step) < level).all()
        assert (p.cdf(x + step) >= level).all()
    assert_array_equal(p.cdf(-np.inf), 0)
    assert_allclose(p.cdf(np.inf), 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", FULL)
def test_draws_bear_out_the_moments_cdf_and_crps(name):
    p, y = make(name, (2, 3))
    draws, others = p.sample(40_000, seed=1), p.sample(40_000, seed=2)
    assert_array_equal(p.sample(3, seed=1), p.sample(3, seed=1))
    for terms, expected in [
        (draws, p.mean),
        ((draws - p.mean) ** 2, p.std**2),
        (draws <= y, p.cdf(y)),
        (np.abs(draws - y) - np.abs(draws - others) / 2, p.crps(y)),
    ]:
        # The second term allows for an event too rare to have been drawn.
        tolerance = 4.5 * terms.std(0) / np.sqrt(len(terms)) + 5 / len(terms)
        assert (np.abs(terms.mean(0) - expected) <= tolerance).all()


@pytest.mark.parametrize("name", [name for name in FULL if not name.endswith("samples")])
def test_variance_is_aleatoric_plus_epistemic(name):
    p, _ = make(name, (6, 2))
    assert_allclose(np.hypot(p.aleatoric_std, p.epistemic_std), p.std)


@pytest.mark.parametrize(
    "name",
    ["normal", "ensemble", "nested", "laplaces", "multivariate", "warped_normal", "warped_nested"],
)
def test_density_is_the_slope_of_the_cdf(name):
    p, y = make(name, (6, 2, 3))
    slope = (p.cdf(y + 1e-5) - p.cdf(y - 1e-5)) / 2e-5
    assert_allclose(np.exp(p.log_prob(y)), slope, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("name", FULL)
def test_a_mixture_of_one_equals_its_component(name):
    p, y = make(name, (6,))
    alone, mixed = answers(p, y), answers(Mixture([p]), y)
    for question, values in alone.items():
        assert_allclose(mixed[question], values, rtol=1e-6, err_msg=question)
