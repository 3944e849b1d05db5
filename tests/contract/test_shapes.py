"""Results have the shape of the targets, and any amount of clean data is accepted."""

import numpy as np
import pytest
from contract_cases import QUICK, data, every_method, every_pair, quick_model, stateful_net, summary

import errorbar as eb


@every_method("regression")
@pytest.mark.parametrize("site", [(), (1,), (2,), (3,)], ids=str)
def test_every_result_has_the_shape_of_the_targets(method, site):
    x, _ = data("regression", 40)
    y = np.random.default_rng(0).normal(size=(40, *site))
    model = eb.fit(x, y, method=method, training=QUICK)
    for rows in (7, 1, 0):
        p, truth = model.predict(x[:rows]), y[:rows]
        results = [p.mean, p.std, p.aleatoric_std, p.epistemic_std, *p.interval(0.9)]
        results += [p.quantile(0.3), p.cdf(truth), p.log_prob(truth), p.sample(4, seed=0)[0]]
        assert {result.shape for result in results} == {(rows, *site)}


@every_pair
@pytest.mark.parametrize("rows", [10, 17, 33])
def test_any_number_of_rows_trains_with_batch_norm(method, task, rows):
    x, y = data(task, rows)
    training = eb.Training(epochs=2, batch_size=8)
    model = eb.fit(x, y, method=method, task=task, net=stateful_net(task), training=training)
    assert model.predict(x[:1]).shape == (1, *y.shape[1:])
    assert summary(model.predict(x)).std(axis=0).max() > 0


@every_pair
@pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (np.inf, "infinite")])
def test_a_value_that_is_not_finite_is_named_and_counted(method, task, bad, word):
    x, y = data(task, 40)
    bad_x, bad_y = x.copy(), y.astype(float)
    bad_x[[3, 9], 1], bad_y.flat[[0, 4, 5]] = bad, bad
    with pytest.raises(eb.InputError, match=f"x has 2 {word} values"):
        eb.fit(bad_x, y, method=method, task=task)
    with pytest.raises(eb.InputError, match=f"y has 3 {word} values"):
        eb.fit(x, bad_y, method=method, task=task)
    with pytest.raises(eb.InputError, match=f"x has 2 {word} values"):
        quick_model(method, task).predict(bad_x)
