"""pandas objects that hold the same rows in different orders are never matched by position."""

import numpy as np
import pandas as pd
import pytest

import errorbar as eb

RNG = np.random.default_rng(0)
T = pd.DataFrame(RNG.uniform(0.1, 0.9, (100, 3)), RNG.permutation(100) + 7, ["a", "b", "c"])
T["site"] = RNG.integers(2, size=100)
SHUFFLED, Y = T.sample(frac=1, random_state=0), T.c.to_numpy()
P, BARE = eb.Normal(T.a, T.b), eb.Normal(T.a.to_numpy(), 1)
REORDERED = "same index as .*, in another order"

KINDS = {
    "normal": lambda t: eb.Normal(T.a, t.b),
    "epistemic": lambda t: eb.Normal(T.a, 1, epistemic_std=t.b),
    "targets": lambda t: eb.Normal(T[["a", "b"]], t[["a", "b"]]),
    "laplace": lambda t: eb.Laplace(T.a, t.b),
    "student": lambda t: eb.StudentT(T.a, 1, 3 + t.b),
    "counts": lambda t: eb.NegativeBinomial(T.a, t.b),
    "joint": lambda t: eb.MultivariateNormal(T[["a", "b"]], np.ones((2, 1)), t[["a", "b"]]),
    "samples": lambda t: eb.Samples([T.a, t.b]),
    "quantiles": lambda t: eb.Quantiles([0.05, 0.95], [T.a, t.b + 1]),
    "mixture": lambda t: eb.Mixture([eb.Normal(T.a, 1), eb.Normal(t.b, 1)]),
    "members": lambda t: eb.Bernoulli.from_members([T.a, t.b]),
    "class members": lambda t: eb.Categorical.from_members([T[["a", "b"]], t[["a", "b"]]]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_parts_of_a_prediction_agree_and_give_it_their_index(kind):
    assert KINDS[kind](T).to_frame().index.equals(T.index)
    with pytest.raises(eb.InputError, match=REORDERED):
        KINDS[kind](SHUFFLED)


@pytest.mark.parametrize(
    "p",
    [
        eb.Point(T.a),
        eb.Samples(T[["a", "b"]].T),
        eb.Quantiles([0.05, 0.95], (T[["a", "b"]] + np.array([0, 1])).T),
        eb.Bernoulli(T.a),
        eb.Categorical(pd.concat([T.a, 1 - T.a], axis=1)),
    ],
)
def test_the_truth_must_be_in_the_order_of_what_the_prediction_was_made_of(p):
    assert eb.evaluate(p, T.site) == eb.evaluate(p, T.site.to_numpy())
    with pytest.raises(eb.InputError, match=REORDERED):
        eb.evaluate(p, SHUFFLED.site)


def test_values_for_each_target_must_be_in_the_order_of_the_columns():
    mean = T[["a", "b"]]
    assert eb.Normal(mean, mean.std()).to_frame().index.equals(T.index)
    for std in (mean.std()[::-1], T[["b", "a"]]):
        with pytest.raises(eb.InputError, match=REORDERED):
            eb.Normal(mean, std)


@pytest.mark.parametrize(("p", "y"), [(P, Y), (BARE, T.c)], ids=["prediction", "truth"])
@pytest.mark.parametrize(
    ("call", "name"),
    [
        (eb.evaluate, "groups"),
        (eb.evaluate, "units"),
        (lambda *py, **given: eb.evaluate(*py, skip_missing=True, **given), "groups"),
        (eb.verdict, "groups"),
        (eb.verdict, "units"),
        (eb.verdict, "features"),
        (lambda *py, **given: eb.report(*py, "report.html", **given), "units"),
        (eb.worst_slice, "features"),
        (eb.selective, "groups"),
        (lambda p, y, **given: eb.paired_test(p, BARE, y, **given), "units"),
        (eb.calibrate, "groups"),
        (eb.calibrate, "weights"),
        (lambda *py, **given: eb.calibrate(*py, method="cv_plus", **given), "folds"),
    ],
)
def test_every_argument_for_each_row_follows_one_rule(p, y, call, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(eb.InputError, match=f"^{name} has the same index as"):
        call(p, y, **{name: SHUFFLED.site + 1})


def test_calibrators_and_paired_tests_follow_it_too():
    calibrator = eb.calibrate(P, T.c, groups=T.site)
    assert calibrator(P, groups=T.site).to_frame().index.equals(T.index)
    with pytest.raises(eb.InputError, match=REORDERED):
        calibrator(P, groups=SHUFFLED.site)
    with pytest.raises(eb.InputError, match=REORDERED):
        eb.paired_test(P, eb.Normal(SHUFFLED.a, 1), Y)


def test_an_unrelated_index_is_matched_by_position():
    nested = eb.Normal(T.set_index("site", append=True).a, 1)
    for p in (nested, eb.Normal(T.a.reset_index(drop=True), 1)):
        assert eb.evaluate(p, T.c) == eb.evaluate(BARE, Y)
