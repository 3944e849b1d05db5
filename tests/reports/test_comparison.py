import math
import re
from dataclasses import replace
from functools import cache, partial
from itertools import permutations

import numpy as np
import pytest
from matplotlib.figure import Figure
from report_cases import Page
from scipy import stats

import errorbar as eb
from errorbar._errors import InputError
from errorbar.comparisons import ranks as friedman
from errorbar.comparisons.candidates import Candidate, Recipe
from errorbar.comparisons.criteria import Criterion
from errorbar.comparisons.datasets import open_dataset
from errorbar.comparisons.ranks import Ranks
from errorbar.comparisons.splits import Run
from errorbar.comparisons.standings import Standings
from errorbar.comparisons.trials import trials_of
from errorbar.comparisons.variance import Variance, sources_of
from errorbar.jobs.execute import Outcome
from errorbar.jobs.user_code import Code
from errorbar.metrics import Score
from errorbar.plots import comparison as charts
from errorbar.reports import comparison, pictures
from errorbar.reports.comparison import write_report
from errorbar.reports.pictures import quietly

LUCK = np.array([-0.2, -0.1, 0, 0.1, 0.2])
JITTER = np.array([0.03, -0.02, 0.01, 0.02, -0.04])
THREE = {"good": 1 + LUCK, "close": 1.01 + LUCK + JITTER, "bad": 2 + LUCK - JITTER}
CURVE = [[10, 10, 10], [1, 5, 9], [1, 4, 8]]
INF = [1, math.inf, 1, 1, 1]


@cache
def dataset():
    return open_dataset(*np.random.default_rng(0).normal(size=(2, 100)), progress=False)


def standings(scores, *, name="data", score="crps", costs=None, curve=CURVE, task="regression"):
    """Make up results. `scores` has each candidate's value in each fold, or an error."""
    data, criterion = replace(dataset(), name=name, task=task), Criterion(score)
    recipe = Recipe(Code.of(print, "made up"))
    runs = [Run(7, fold, 5) for fold in range(len(next(iter(scores.values()))))]
    candidates = [Candidate(label, {}, recipe) for label in scores]
    outcomes = []
    for job in trials_of(data, candidates, runs, criterion):
        if isinstance(value := scores[job.candidate.label][job.fold.fold], str):
            outcomes.append(Outcome(job, error=value))
            continue
        result = {"scores": {score: value, "rmse": 3.0, "mace": "nan"}, "curve": curve}
        result |= {"fit_seconds": (costs or {}).get(job.candidate.label, 0), "predict_seconds": 0}
        result |= {"train_rows": 80, "test_rows": 20, "untested_rows": 0}
        result |= {"guarantee": None, "caveats": [], "resolved": {"head": {"name": "normal"}}}
        record = {"settings": job.settings, "versions": {"errorbar": "0.9"}, "result": result}
        outcomes.append(Outcome(job, record))
    return Standings(data, criterion, outcomes)


def study(losses):
    return [
        standings({f"m{j}": value + LUCK for j, value in enumerate(row)}, name=f"set {i}")
        for i, row in enumerate(losses)
    ]


def drawn(draw, *arguments):
    figure = Figure(figsize=(4.8, 4), layout="constrained")
    draw(*arguments, figure) if draw is charts.ranking else draw(*arguments, ax=figure.subplots())
    return figure.axes


@pytest.fixture
def report(tmp_path):
    path = tmp_path / "report.html"
    return lambda *found, **more: Page(write_report(found, path, ranks=Ranks.of(found), **more))


@pytest.fixture
def without_figures(monkeypatch):
    for module in (pictures, comparison):
        monkeypatch.setattr(module, "render", lambda *_: "")


def test_a_real_comparison_is_reported_in_one_file(tmp_path):
    def guess(x, y, seed, std):
        return lambda new: eb.Normal(np.asarray(new)[:, 0], std)

    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    methods = {"narrow": partial(guess, std=0.1), "right": partial(guess, std=1.0)}
    found = eb.compare(x, x[:, 0] + rng.normal(size=200), methods=methods, seeds=[3, 4])
    page = Page(found.report(tmp_path / "report.html"))
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]
    assert "Use right. It is clearly better than all the others." in page.text
    assert float(page.tables[0][1][1].split()[0]) == pytest.approx(
        found.to_frame()["crps"].iloc[0], abs=1e-4
    )
    assert len(page.figures) == 3
    assert all({"1. right", "2. narrow"} <= {*texts} for texts in page.figures.values())
    fingerprint = found._standings.dataset.fingerprint
    assert f"Data fingerprint {fingerprint} Folds 5 Seeds 3, 4 Jobs 20 done" in page.text
    assert f"numpy {np.__version__}" in page.text
    assert str(id(methods["right"])) not in page.text
    assert not re.search(r"https?:|<script|<link|<details id=\"origins\" open", page.html)


@pytest.mark.usefixtures("without_figures")
def test_the_tables_hold_the_corrected_intervals_and_the_wins(report):
    page = report(standings(THREE, costs={"good": 12}))
    (header, good, close, bad), wins = page.tables
    assert header == ["Candidate", "crps", "Difference", "p", "rmse", "Fit (s)", "Predict (s)"]
    margin = stats.t.ppf(0.975, 4) * LUCK.std(ddof=1) * math.sqrt(1 / 5 + 20 / 80)
    assert good[:4] == ["1. good", f"1.000 {1 - margin:.3f} to {1 + margin:.3f}", "", ""]
    assert good[4:] == ["3.000", "12.000", "0.000"]
    margin = stats.t.ppf(1 - 0.025 / 2, 4) * JITTER.std(ddof=1) * math.sqrt(0.45)  # Two rivals.
    assert bad[2:4] == [f"1.000 {1 - margin:.3f} to {1 + margin:.3f}", "< 0.001"]
    assert close[0] == "2. close"
    assert page.html.count('class="marked"') == 2
    shares = [[cell.partition(" ")[0] for cell in row[1:]] for row in wins[1:]]
    assert shares == [["", "60%", "100%"], ["40%", "", "100%"], ["0%", "0%", ""]]
    assert "Shared method your own made up Shared head normal()" in page.text
    assert "2 candidates tie, and close is the cheapest" in page.text


@pytest.mark.usefixtures("without_figures")
def test_settings_and_versions_that_differ_between_runs_are_all_given(report):
    found = standings({"a": LUCK, "b": LUCK})
    found.outcomes[0].record["result"]["resolved"]["head"] = {"name": "t", "df": 4}
    found.outcomes[0].record["versions"]["errorbar"] = "0.8"
    page = report(found)
    assert "a head t(df=4) or normal() b head normal()" in page.text
    assert "Versions errorbar 0.8 and 0.9" in page.text
    assert "2 candidates tie, and a is the cheapest" in page.text


def test_the_ranking_figure_draws_the_table_and_marks_the_ties():
    found = standings(THREE)
    scores, gaps = drawn(charts.ranking, found)
    points = {line.get_label(): line.get_xydata() for line in scores.lines}
    np.testing.assert_allclose(points["Cannot be told from the best"], [[1, 0], [1.01, 1]])
    np.testing.assert_allclose(points["Clearly worse"], [[2, 2]])
    for ax, ends in ((scores, ["low", "high"]), (gaps, ["difference_low", "difference_high"])):
        bars = [bar[:, 0] for bars in ax.collections for bar in bars.get_segments()]
        np.testing.assert_allclose(bars, found.table[ends])


def test_the_pareto_front_is_what_nothing_dominates():
    costs, losses = np.random.default_rng(0).integers(12, size=(2, 40)).astype(float)
    points = set(zip(costs, losses, strict=True))
    best = [p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)]
    front = charts.pareto_front(costs, losses)
    assert list(zip(costs[front], losses[front], strict=True)) == sorted(best)


@pytest.mark.parametrize(("score", "front"), [("crps", [[0.1, 2], [5, 1]]), ("dice", [[0.1, 2]])])
def test_the_front_follows_the_direction_of_the_score(score, front):
    found = standings(THREE, score=score, costs={"good": 5, "close": 9, "bad": 0.1})
    (ax,) = drawn(charts.cost, found)
    assert ax.get_xscale() == "log"
    np.testing.assert_allclose(ax.lines[-1].get_xydata(), front)


def test_crowded_points_are_told_apart_by_the_legend():
    scores = {f"method {i}": 1 + LUCK + i / 1000 for i in range(11)} | {"far": 2 + LUCK}
    (ax,) = drawn(charts.cost, standings(scores, costs={"far": 100}))
    *points, _ = ax.lines
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == [*(f"{i}. {name}" for i, name in enumerate(scores, 1)), "Pareto front"]
    assert len({(one.get_color(), one.get_marker()) for one in points}) == 12
    assert (points[0].get_fillstyle(), points[-1].get_fillstyle()) == ("full", "none")
    np.testing.assert_allclose(points[-1].get_xydata(), [[100, 2]])


def test_curves_set_the_observed_against_the_promised(report):
    (ax,) = drawn(charts.calibration, {"good": standings(THREE).curve("good")}, True)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[0.1, 0.1], [0.5, 0.4], [0.9, 0.8]])
    page = report(standings({"only": LUCK}, score="nll", task="classification"))
    assert "Confidence in the top label" in page.figures["Reliability diagrams"]
    assert "only is the only candidate." in page.text
    assert page.tables[0][0][:3] == ["Candidate", "nll", "rmse"]


def test_nothing_ranked_leaves_the_failures_and_the_settings(report):
    page = report(standings({"a": ["Out of memory."] * 5, "b": [math.nan] * 5}))
    assert "No candidate could be ranked." in page.text
    assert "a is not ranked. It failed in 5 runs: Out of memory." in page.text
    assert "Jobs 5 done, 5 failed" in page.text
    assert (page.tables, page.figures) == ([], {})


def test_one_run_has_no_intervals(report):
    page = report(standings({"a": [1.0], "b": [2.0]}, curve=[]))
    assert [row[1] for row in page.tables[0][1:]] == ["1.000 no interval", "2.000 no interval"]
    assert page.tables[1][1] == ["1. a", "", "100%"]
    assert "Times under a millisecond are drawn as one." in page.text
    assert len(page.figures) == 2


def test_wild_scores_do_not_squeeze_the_others(report):
    found = standings(THREE | {"wild": 1e9 + LUCK, "infinite": INF})
    page = report(found)
    assert page.tables[0][-1][:3] == ["5. infinite", "∞", "∞"]
    assert "Off the scale, and not drawn: 2 of 5." in page.text
    scores, _ = drawn(charts.ranking, found)
    assert scores.get_xlim()[1] < 3
    assert [line.get_ydata()[0] for line in scores.lines if line.get_marker() == ">"] == [3, 4]


def test_all_scores_may_be_infinite(report):
    page = report(standings({"a": INF, "b": INF[::-1]}, curve=[]))
    assert [row[1] for row in page.tables[0][1:]] == ["∞", "∞"]
    assert list(page.figures) == ["Scores and their differences"]


def test_users_text_stays_text(report):
    labels = ["<script>&lt;", r"$\bad{$ $x$", "_模型 модель", "a\x00b" + "long" * 100]
    scores = {label: index + 1 + LUCK for index, label in enumerate(labels)}
    costs = dict(zip(labels, (1, 2, 3, 4), strict=True))
    page = report(standings(scores, name="<b>$_$", costs=costs), standings({"<i>": ["<u>"]}))
    assert not page.tags & {"script", "b", "i", "u"}
    names = [f"{place}. {label}" for place, label in enumerate(labels, 1)]
    assert [row[0] for row in page.tables[0][1:]] == names
    assert "<b>$_$: 100 rows" in page.text
    for texts in page.figures.values():
        assert {*names[:3]} <= {*texts}
        assert max(map(len, texts)) <= 48


def test_the_legend_of_long_names_fits_in_its_figure():
    curves = {f"{i}. " + "模a"[i % 2] * 60: np.array(CURVE) / 10 for i in range(6)}
    with quietly():
        (ax,) = drawn(charts.calibration, curves, True)
        ax.figure.draw_without_rendering()
        assert ax.get_legend().get_window_extent().x1 <= ax.figure.bbox.x1


@pytest.mark.slow
def test_of_many_candidates_only_the_best_are_shown(report):
    scores = {f"m{i}": 1 + i / 1000 + LUCK[:2] for i in range(5000)}
    page = report(standings(scores, costs={"m4999": 0.5} | dict.fromkeys(list(scores)[:-1], 1)))
    assert sum(len(table) - 1 for table in page.tables[:2]) == 200
    assert "Candidates not shown: 4,800." in page.text
    assert "Only the best 25 of 5,000 are drawn." in page.text
    assert "5000. m4999" in page.figures["Score against training time"]  # It is on the front.
    assert len(page.html) < 600_000


def test_the_sources_of_variance_are_shown(report):
    rng = np.random.default_rng(0)
    sources = sources_of(rng.normal(size=(5, 2, 2)), list(rng.normal(size=(5, 4, 20))))
    ranges = [{"crps": Score(2.0, 2 - reach, 2 + reach)} for reach in (0.5, 0.75, 0.25)]
    variance = Variance("good", "crps", 20, sources, *ranges)
    page = report(standings({"a": ["No."]}), variance=variance)
    assert "Why the crps of good varies" in page.text
    assert [row[2] for row in page.tables[0][1:]] == [f"{s:.0%}" for s in sources["share"]]
    assert [row[1][6:11] for row in page.tables[1][1:]] == ["1.500", "1.250", "1.750"]
    assert "Data order" in page.figures["Sources of variance"]


def test_a_failure_leaves_the_old_report(tmp_path, monkeypatch):
    old = (path := write_report([standings(THREE)], tmp_path / "report.html")).read_text()
    with pytest.raises(InputError, match=r"what \.variance\(\) returns"):
        eb.Comparison(standings(THREE), None).report(path, variance=True)
    monkeypatch.setattr(pictures, "render", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_report([standings(THREE)], path)
    assert [one.read_text() for one in tmp_path.iterdir()] == [old]


def test_ranks_are_among_the_candidates_that_every_set_has():
    ranks = Ranks.of(
        [
            standings({"a": [3.0], "b": [2.0], "c": [2.0], "d": [0.0]}),
            standings({"a": [0.5], "b": [0.7], "c": [0.9], "d": ["No."]}, score="accuracy"),
            standings({"a": ["No."]}, name="broken"),
        ]
    )
    assert ranks.labels == ["c", "b", "a"]
    assert ranks.values.tolist() == [[1.5, 1.5, 3], [1, 2, 3]]
    assert [note.rpartition(": ")[2] for note in ranks.notes] == ["'broken'.", "'d'."]
    assert "needs at least 5 data sets" in ranks.verdict()[1]


@pytest.mark.usefixtures("without_figures")
def test_thirty_sets_get_friedmans_test_first(report):
    losses = np.random.default_rng(0).normal(size=(30, 4)) + np.array([0, 0.1, 2, 4])
    page, expected = report(*study(losses)), stats.rankdata(losses, axis=1)
    assert page.tables[0][0][2:] == [f"set {i}" for i in range(30)]
    for name, mean, *ranks in page.tables[0][1:]:
        assert list(map(float, ranks)) == expected[:, int(name[-1])].tolist()
        assert mean == f"{expected[:, int(name[-1])].mean():.2f}"
    assert f"χ² = {stats.friedmanchisquare(*losses.T).statistic:.2f}, p < 0.001" in page.text
    assert f"are {2.569 * math.sqrt(4 * 5 / (6 * 30)):.2f} apart" in page.text
    assert re.search(r"cannot tell the leader apart from 'm[01]'\.", page.text)
    assert len(page.tables) == 1 + 2 * 30


@pytest.mark.parametrize("differ", [True, False])
def test_the_critical_difference_is_drawn_only_if_the_ranks_differ(differ):
    ranks = Ranks.of(study([(1, 2, 3)] * 6 if differ else permutations((1, 2, 3))))
    (ax,) = drawn(charts.mean_ranks, ranks)
    widths = [band.get_width() for band in ax.patches]
    assert widths == pytest.approx([2.343 * math.sqrt(1 / 3)] * differ, abs=1e-3)
    assert ranks.tied.tolist() == [True, True, not differ]
    assert ("That may be chance" in ranks.verdict()[1]) != differ


@pytest.mark.parametrize("seed", range(5))
def test_friedmans_test_agrees_with_scipy_despite_ties(seed):
    losses = np.random.default_rng(seed).integers(4, size=(12, 3 + seed)).astype(float)
    found = friedman.friedman(friedman.ranks_of(losses))
    assert found[:2] == pytest.approx(tuple(stats.friedmanchisquare(*losses.T)))


def test_critical_differences_are_those_of_demsar():
    published = [1.960, 2.343, 2.569, 2.728, 2.850, 2.949, 3.031, 3.102, 3.164]  # His table 5a.
    for k, q in enumerate(published, 2):
        found = friedman.critical_difference(14, k) / math.sqrt(k * (k + 1) / (6 * 14))
        assert found == pytest.approx(q, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("candidates", [3, 4, 8])
def test_equal_candidates_seldom_differ_on_the_fewest_sets(candidates, monkeypatch):
    monkeypatch.setattr(friedman, "critical_difference", lambda *_: math.nan)  # It is slow.
    shape = 2000, friedman.FEWEST_SETS, candidates
    ranks = stats.rankdata(np.random.default_rng(0).normal(size=shape), axis=2)
    rate = np.mean([friedman.friedman(one).rejects for one in ranks])
    assert 0.01 < rate < 0.05 + 3 * math.sqrt(0.05 * 0.95 / 2000)


def test_ties_are_found_in_any_units_and_prove_nothing():
    losses = np.array([[0.1 + 0.2, 0.3, np.inf, np.nan], [2e-20, 1e-20, -np.inf, 0]])
    assert friedman.ranks_of(losses).tolist() == [[1.5, 1.5, 3.5, 3.5], [4, 3, 1, 2]]
    assert friedman.friedman(np.full((9, 3), 2.0))[:2] == (0, 1)
    assert friedman.friedman(np.tile([1.0, 2, 3], (4, 1))) is None
    assert friedman.friedman(np.tile([1.0, 2], (30, 1))) is None
