from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from compare_cases import fixed, line
from scipy import stats
from torch import nn

import errorbar as eb
from errorbar.jobs.job import JobContext
from errorbar.nets.seeding import other_generators

X, Y = line(600)
QUICK = eb.Training(epochs=3)
barely_trained = pytest.mark.filterwarnings("ignore::errorbar.ErrorbarWarning")


def test_of_tied_candidates_the_cheapest_is_recommended(tmp_path):
    methods = {"true": fixed(), "near": fixed(1.01), "nearly": fixed(0.99), "wide": fixed(3)}
    timed = eb.compare(X, Y, methods=methods)
    (leader, second, last), outcomes = timed.tied, timed._standings.outcomes

    def costing(seconds, kept=outcomes):
        for job, record, _ in kept:
            record["result"]["fit_seconds"] = seconds.get(job.candidate.label, 0)
        return eb.Comparison(replace(timed._standings, outcomes=kept), None)

    found = costing({leader: 3, second: 2.5, last: 2})  # The cheapest of all is not tied.
    assert (found.recommended, found.tied) == (last, [leader, second, last])
    for text in (" ".join(str(found).split()), found.report(tmp_path / "r.html").read_text()):
        assert "3 candidates tie" in text
        assert f"Use {last}, the cheapest of them, which trains in 2.0 s." in text
        assert f"{leader} leads" not in text
    assert costing({leader: 3, second: 2.01, last: 2}).recommended == second
    lone = costing({leader: 3, second: 2.5, last: 2}, outcomes[:4])
    assert "wide" in lone.tied
    assert lone.recommended == lone.to_frame().index[0]


def test_at_equal_cost_a_calibrator_that_only_ties_is_not_recommended():
    found = eb.compare(X, Y, methods={"a": fixed(1.1)}, calibrators=["std_scaling", "none"])
    for one in found._standings.outcomes:
        one.record["result"]["fit_seconds"] = 1
    found = eb.Comparison(replace(found._standings), None)
    assert (found.tied, found.recommended) == (["a + std_scaling", "a"], "a")


def test_the_truth_wins_and_only_its_equals_are_tied():
    methods = {"wide": fixed(3), "true": fixed(), "twin": fixed(), "off": fixed(shift=1)}
    found = eb.compare(X, Y, methods=methods)
    table, error = found.to_frame(), Y - X.sum(1)
    assert (found.score, found.recommended, found.tied) == ("crps", "true", ["true", "twin"])
    assert list(table.index) == ["true", "twin", "wide", "off"]
    assert table["nll"]["wide"] == pytest.approx(-stats.norm.logpdf(error, 0, 3).mean())
    assert table["coverage"]["true"] == pytest.approx(np.mean(abs(error) < stats.norm.ppf(0.95)))
    assert table["low"]["true"] < 1 / np.sqrt(np.pi) < table["high"]["true"]
    assert list(table["difference_low"] > 0) == list(~table["tied"])
    assert found.difference("true", "wide").wins.value == 1
    assert "cannot tell true, which scored best, apart from twin." in " ".join(str(found).split())
    runs = found.results
    assert (len(runs), {*runs["test_rows"]}, {*runs["status"]}) == (40, {120}, {"done"})
    promised, observed, _ = found._standings.curve("wide")
    truth = 2 * stats.norm.cdf(3 * stats.norm.ppf((1 + promised) / 2)) - 1
    np.testing.assert_allclose(observed, truth, atol=0.05)


def test_all_get_the_same_rows_and_seeds_and_none_sees_a_test_row():
    seen = {"a": [], "b": []}

    def spy(name):
        def train(x, y, seed):
            def predict(new):
                seen[name].append((seed, {*x[:, 0]}, {*new[:, 0]}))
                return eb.Normal(new.sum(1), 1)

            return predict

        return train

    eb.compare(X, Y, methods={k: spy(k) for k in seen}, calibrators=["none", "cqr"], seeds=[0, 4])
    assert seen["a"] == seen["b"]
    assert len({seed for seed, *_ in seen["a"]}) == 10
    for (_, whole, test), (_, fit, aside), (_, _, again) in zip(
        *[iter(seen["a"])] * 3, strict=True
    ):
        assert (test, whole, len(aside)) == (again, fit | aside, 96)
        assert not whole & test
        assert not fit & aside


@pytest.mark.slow
def test_a_method_is_rarely_called_different_from_itself():
    def noisy(x, y, seed, salt):
        shift = np.random.default_rng([seed, salt]).normal(0, 0.3)
        return lambda new: eb.Normal(new.sum(1) + shift, 1)

    different = 0
    for trial in range(40):
        pair = {str(s): lambda *a, s=s: noisy(*a, salt=s) for s in (2 * trial, 2 * trial + 1)}
        different += len(eb.compare(*line(60, trial), methods=pair, seeds=1).tied) == 1
    assert different <= 2


def test_a_baseline_is_seeded_and_leaves_the_callers_generator_alone():
    def lazy(x, y, seed):
        return fixed(np.random.lognormal(0, 3))(x, y, seed)  # noqa: NPY002

    before = other_generators()
    table = eb.compare(X, Y, methods={"a": lazy, "b": lambda *given: lazy(*given)}).to_frame()
    assert table["difference"].tolist() == [0, 0]
    assert other_generators() == before
    assert table["low"].tolist() == [0, 0]  # So skewed a score would have a negative lower end.


def test_a_calibrator_mends_what_it_can_and_changes_the_default_score():
    found = eb.compare(X, Y, methods={"m": fixed(0.3)}, calibrators=["none", "conformal"])
    assert (found.score, found.tied) == ("interval_score", ["m + conformal"])
    assert found.to_frame()["coverage"]["m + conformal"] == pytest.approx(0.9, abs=0.03)


def test_the_users_utility_can_reverse_a_ranking():
    """Stock is cheap and a shortage dear, so a forecast that is too high does less harm."""
    methods = {"high": fixed(shift=0.8), "low": fixed(shift=-0.7)}
    assert eb.compare(X, Y, methods=methods).recommended == "low"

    def profit(stock, demand):
        return -np.maximum(0.05 * (stock - demand), 0.95 * (demand - stock))

    found = eb.compare(
        X, Y, methods=methods, utility=profit, actions=np.linspace(-8, 8, 17), seeds=1
    )
    assert (found.score, found.recommended) == ("utility", "high")
    decision = eb.decide(eb.Normal(X.sum(1) + 0.8, 1), profit, np.linspace(-8, 8, 17))
    assert found.to_frame()["utility"]["high"] == pytest.approx(decision.realised(Y).mean())


def test_a_candidate_that_fails_anywhere_is_not_ranked_on_the_rest():
    def shaky(x, y, seed):
        return fixed(1 + 0 // (seed - 3))(x, y, seed)

    def point(x, y, seed):
        return lambda new: eb.Point(new.sum(1))

    with pytest.warns(eb.ErrorbarWarning) as caught:
        found = eb.compare(X, Y, methods=[shaky, point, fixed(2)], score="nll")
    assert [str(one.message) for one in caught] == found.notes
    assert "shaky is not ranked. It failed in 1 run: ZeroDivisionError" in found.notes[0]
    assert found.notes[1] == "point is not ranked. Its predictions have no nll."
    with pytest.raises(eb.ErrorbarError, match=r"Every candidate failed.*must return a function"):
        eb.compare(X, Y, methods=[lambda x, y, seed: None])


def test_a_budget_ranks_on_the_runs_that_all_have_finished(monkeypatch):
    calls = []

    def counted(x, y, seed):
        calls.append(seed)
        return fixed()(x, y, seed)

    monkeypatch.setattr(JobContext, "is_late", property(lambda _: len(calls) >= 4))
    found = eb.compare(X, Y, methods={"a": counted, "b": fixed()}, budget=1000)
    assert found.notes == ["Only 3 of 10 runs were finished by all."]
    assert found.difference("a", "b").value == 0
    with pytest.raises(eb.ErrorbarError, match="Nothing finished in time"):
        eb.compare(X, Y, methods=[fixed()], budget=1000)


def test_a_class_that_cannot_be_learnt_is_reported():
    labels = np.where(Y > 0, "up", "down").astype(object)
    labels[5] = "odd"
    found = eb.compare(X, labels, methods="single", folds=2, training=QUICK)
    assert found.notes[0].startswith("2 test cases over all runs went unscored")
    assert found.results["test_rows"].sum() == 2 * 599


@pytest.mark.slow
@barely_trained
def test_the_refitted_model_is_the_one_that_fit_gives(tmp_path):
    table = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 0, "u", "v"), "y": Y})
    table.to_csv(path := tmp_path / "table.csv", index=False)
    settings = {"methods": "laplace", "calibrators": ["none", "cqr"], "folds": 2, "seeds": 1}
    found = eb.compare(path, "y", training=QUICK, **settings)
    expected = eb.fit(path, "y", method="laplace", training=QUICK, seed=3).predict(path)
    assert (found.refit("laplace", seed=3).predict(path).std == expected.std).all()
    found.refit("laplace + cqr").save(tmp_path / "model")
    assert eb.load(tmp_path / "model").predict(table).guarantee


@pytest.mark.slow
@barely_trained
def test_variance_finds_no_effect_of_a_start_that_never_changes():
    labels, net = Y > 0, nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))
    settings = {"methods": "single", "training": QUICK, "folds": 2, "seeds": 1}
    fixed_start = eb.compare(X, labels, net=net, **settings).variance(folds=4)
    assert fixed_start.sources["std"][["initialisation", "both together"]].max() < 1e-9
    assert fixed_start.sources["std"]["data order"] > 1e-5
    value, low, high = fixed_start.one_run["accuracy"]
    assert (high - low) / 2 == pytest.approx(1.959964 * np.sqrt(value * (1 - value) / 150))

    # With all rows in one batch, their order can change only the rounding.
    settings["training"] = eb.Training(epochs=3, batch_size=1000)
    one_batch = eb.compare(X, labels, **settings).variance(folds=4).sources["std"]
    assert one_batch[["data order", "both together"]].max() < 1e-3 * one_batch["initialisation"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"methods": ["laplac"]}, "Did you mean 'laplace'"),
        ({"methods": ["ensemble(member=3)"]}, "Did you mean 'members'"),
        ({"methods": ["swag", "swag"]}, "'swag' twice"),
        ({"methods": []}, "methods is empty"),
        ({"methods": "laplace", "head": "quantile"}, "not a likelihood"),
        ({"calibrators": "temperature"}, "cannot calibrate numbers"),
        ({"calibrators": ["none", "temperature"]}, "cannot calibrate numbers"),
        ({"calibrators": "cv_plus"}, "cannot be compared"),
        ({"net": nn.Linear(2, 7)}, "needs 2 outputs"),
        ({"score": "coverage"}, "useless model"),
        ({"score": "crsp"}, "Did you mean 'crps'"),
        ({"score": "utility"}, "give utility too"),
        ({"utility": np.eye(2)}, "one class for each example"),
        ({"folds": 1}, "from 2"),
        ({"folds": 2.5}, "from 2"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": [1, 1]}, "seeds must be"),
        ({"group": np.arange(600) % 4, "folds": 5}, "use folds=4"),
        ({"group": np.arange(600) % 3}, "would train on 2 groups"),
        ({"budget": -1}, "positive number"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(settings, words, monkeypatch):
    monkeypatch.delattr(JobContext, "once")
    with pytest.raises(eb.InputError, match=words):
        eb.compare(X, Y, **settings)


def test_a_utility_table_is_matched_to_the_classes_by_name(monkeypatch):
    labels = np.where(X[:, 0] > 1, "sick", "well")

    def oracle(x, y, seed):
        return lambda new: eb.Categorical(np.eye(2)[1 * (new[:, 0] <= 1)], classes=["sick", "well"])

    table = pd.DataFrame({"well": [0, 1], "sick": [5, -9]}, index=["treat", "wait"])
    found = eb.compare(X, labels, methods=oracle, utility=table, seeds=1)
    assert found.to_frame()["utility"].item() == pytest.approx(1 + 4 * np.mean(labels == "sick"))
    monkeypatch.delattr(JobContext, "once")
    with pytest.raises(eb.InputError, match="each of 2 classes"):
        eb.compare(X, labels, utility=np.eye(3))


@barely_trained
def test_notes_name_the_columns_and_the_methods_that_were_left_out():
    table = pd.DataFrame({"id": np.arange(600), "a": X[:, 0], "y": Y})
    found = eb.compare(
        table, "y", head="quantile", folds=2, seeds=1, training=eb.Training(epochs=1)
    )
    assert found.notes[0] == "Left out 'id' as IDs or free text."
    assert found.notes[1].startswith("laplace was not tried.")


def test_a_note_says_when_groups_let_training_see_the_future():
    time, options = np.arange(600), {"methods": fixed(), "seeds": 1}
    (note,) = eb.compare(X, Y, group=time % 20, time=time, **options).notes
    assert "overlap in time" in note
    assert not eb.compare(X, Y, group=time // 30, time=time, **options).notes


@pytest.mark.parametrize(("scale", "notes"), [(9, 0), (11, 1)])
def test_a_note_says_when_one_target_decides_the_ranking(scale, notes):
    def blank(x, y, seed):
        return lambda new: eb.Normal(np.zeros((len(new), 2)), 1)

    assert len(eb.compare(X, np.c_[Y, scale * Y], methods=blank, seeds=1).notes) == notes


@barely_trained
def test_variance_takes_as_many_folds_as_the_groups_allow(monkeypatch):
    options = {"methods": "single", "training": eb.Training(epochs=1), "folds": 2, "seeds": 1}
    found = eb.compare(X, Y, group=np.arange(600) % 7, **options)
    assert found.variance().runs == 3 * 4
    monkeypatch.delattr(JobContext, "once")
    for wrong, words in [({"folds": 5}, "leave folds out"), ({"seeds": 2.5}, "whole number")]:
        with pytest.raises(eb.InputError, match=words):
            found.variance(**wrong)
