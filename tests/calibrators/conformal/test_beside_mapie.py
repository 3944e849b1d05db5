import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from mapie.metrics import classification, regression
from mapie.regression import CrossConformalRegressor, SplitConformalRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict

import errorbar as eb

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 3))
Y = X[:, 0] + RNG.normal(size=600)
FIT, CAL, TEST = slice(200), slice(200, 399), slice(399, None)


def test_split_intervals_and_their_scores():
    model = LinearRegression().fit(X[FIT], Y[FIT])
    theirs = (
        SplitConformalRegressor(model, 0.9)
        .conformalize(X[CAL], Y[CAL])
        .predict_interval(X[TEST])[1]
    )
    p = eb.calibrate(eb.Point(model.predict(X[CAL])), Y[CAL])(eb.Point(model.predict(X[TEST])))
    assert_allclose(p.interval(0.9), theirs[..., 0].T, rtol=1e-9)
    scores = eb.evaluate(p, Y[TEST])
    expected = {
        "coverage": regression.regression_coverage_score(Y[TEST], theirs)[0],
        "width": regression.regression_mean_width_score(theirs)[0],
        "interval_score": regression.regression_mwi_score(Y[TEST], theirs, 0.9),
    }
    assert {name: scores[name].value for name in expected} == pytest.approx(expected, rel=1e-9)


def test_cv_plus():
    x, y, folds = X[FIT], Y[FIT], KFold(5)
    theirs = CrossConformalRegressor(LinearRegression(), 0.9, cv=folds).fit_conformalize(x, y)
    held_out = eb.Point(cross_val_predict(LinearRegression(), x, y, cv=folds))
    each = [
        eb.Point(LinearRegression().fit(x[rows], y[rows]).predict(X[TEST]))
        for rows, _ in folds.split(x)
    ]
    p = eb.calibrate(held_out, y, method="cv_plus", folds=np.arange(200) // 40)(each)
    assert_allclose(p.interval(0.9), theirs.predict_interval(X[TEST])[1][..., 0].T, rtol=1e-9)


def test_sets_and_their_scores():
    labels = np.digitize(Y, [-1, 0, 1])
    model = LogisticRegression().fit(X[FIT], labels[FIT])
    past, new = (eb.Categorical(model.predict_proba(X[rows])) for rows in (CAL, TEST))
    theirs = (
        SplitConformalClassifier(model, 0.9)
        .conformalize(X[CAL], labels[CAL])
        .predict_set(X[TEST])[1]
    )
    p = eb.calibrate(past, labels[CAL], method=eb.calibrators.LAC(by_class=False))(new)
    assert_array_equal(p.sets(0.9), theirs[..., 0])
    scores = eb.evaluate(p, labels[TEST], level=0.9)
    assert (
        scores["coverage"].value
        == classification.classification_coverage_score(labels[TEST], theirs)[0]
    )
    assert scores["set_size"].value == pytest.approx(
        classification.classification_mean_width_score(theirs)[0]
    )
