"""The summary, the table and the page of a comparison."""

import base64
import hashlib
import html
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from ood_cases import feature_case
from scipy import stats
from sklearn.metrics import f1_score, roc_auc_score

import errorbar as eb
from errorbar.ood.comparison import Comparison
from errorbar.ood.detectors.names import resolve
from errorbar.ood.results import Trial, _description
from errorbar.reports import detectors

TAG = "_</script><img>$\\x$&"
NETS, SETS = ("a", TAG, "c"), ("far/x", "far/y", "near")
# The outliers' shift for each network. A grid point is always best, and dknn is the best default.
SHIFTS = {
    "msp": (1.0, 0.3, 0.6),
    "energy": (0.5, 1.2, 0.2),
    "dknn": (2.0, 0.8, 2.5),
    "energy + react": (0.1, 1.7, 1.3),
    "energy + react(quantile=0.99)": (4.0, 4.0, 4.0),
    "dknn + fisher": (1.4, 0.1, 0.9),
}
HEADLINE = list(SHIFTS)[:4]
NOISE = np.random.default_rng(0).normal(size=(len(NETS), 5, len(SHIFTS), 200))
SIZES = {"test": (0, 200), "far/x": (1, 150), "far/y": (1.2, 100), "near": (0.5, 50)}


def scores(net, detector, name):
    at, (factor, size) = NETS.index(net), SIZES[name]
    noise = NOISE[at, list(SIZES).index(name), list(SHIFTS).index(detector), :size]
    return noise + factor * SHIFTS[detector][at]


def auroc(net, detector, name):
    both = np.concatenate([scores(net, detector, "test"), scores(net, detector, name)])
    return roc_auc_score(np.arange(len(both)) >= 200, both)


AREAS = {(net, d): [auroc(net, d, name) for name in SETS] for net in NETS for d in SHIFTS}


def by_group(net, detector):
    x, y, near = AREAS[net, detector]
    return np.array([(x + y) / 2, near])


def compared(nets=NETS):
    trials = {
        net: Trial(
            {name: resolve(name) for name in SHIFTS},
            {name: np.array([scores(net, d, name) for d in SHIFTS]) for name in SIZES},
            list(np.sort(NOISE[NETS.index(net), 4])),
            accuracy=(0.9, 0.7, 0.8)[NETS.index(net)],
            features={},
            skipped={f"vim{TAG}": f"It needs {TAG}."},
            caveats={"dknn": [f"Mind {TAG}."]},
        )
        for net in nets
    }
    return Comparison(trials, {TAG: "tnr@95tpr"}, 0.05)


def written(comparison, folder):
    """Return the page, and the axes of its figures by title. Only their rendering is left out."""
    drawn = {}

    def picture(draw, title, caption, size=None):
        drawn[title] = lambda: (draw(ax=(ax := Figure().subplots())), ax)[1]
        return detectors.Picture(title, caption, "data:,")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(detectors, "picture", picture)
        return comparison.report(folder / "r.html").read_text("utf-8"), drawn


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return written(compared(), tmp_path_factory.mktemp("report"))


def ticks(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


@pytest.mark.parametrize(
    ("name", "shaping", "aggregation", "default"),
    [
        ("dknn", None, None, True),
        ("dknn(k=1)", None, None, False),
        ("dknn(layers='a')", None, None, False),
        ("dknn(layers=['a', 'b'])", None, "fisher", False),
        ("dknn + mean", None, "mean", True),
        ("gram", None, "mean", True),
        ("gram + fisher", None, "fisher", True),
        ("gram(layers='a')", None, None, False),
        ("msp + react", "react", None, True),
        ("msp + react(quantile=0.5)", "react", None, False),
        ("gen(gamma=2) + scale", "scale", None, False),
    ],
)
def test_a_variant_is_described(name, shaping, aggregation, default):
    found = _description(resolve(name))
    assert list(found.values())[1:] == [shaping, aggregation, default]


def test_the_summary_ranks_defaults_by_the_mean_of_groups():
    _, *lines = repr(compared(["a"])).splitlines()
    expected = sorted(HEADLINE, key=lambda name: -by_group("a", name).mean())
    assert [line.split("  ")[0] for line in lines[:4]] == expected
    areas = by_group("a", "dknn")
    assert lines[0].split()[1:] == [f"{area:.3f}" for area in (*areas, areas.mean())]
    assert "2 further variants" in lines[5]


def test_the_headline_is_of_defaults_and_the_best_grid_point_is_doubted(tmp_path):
    page, _ = written(compared(["a"]), tmp_path)
    assert f"<h1>dknn leads, with a mean AUROC of {by_group('a', 'dknn').mean():.3f}" in page
    assert re.search(r"is optimistic.*\n.*is energy \+ react\(quantile=0.99\), at", page)


def test_names_stay_text_and_only_our_script_may_run(report):
    page, _ = report
    assert TAG not in page
    assert page.count("</script>") == 2
    assert all(f"{words} {html.escape(TAG)}." in page for words in ("Mind", "It needs"))
    assert not re.search(r'(src|href)="(?!data:)|https?:', page)
    script = re.search("<script>(.*)</script>", page, re.DOTALL)[1]
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assert re.search("script-src '(.*?)'\"", page)[1] == f"sha256-{digest}"


def test_ranks_and_their_correlations(report):
    areas = np.array([[by_group(net, name).mean() for net in NETS] for name in HEADLINE])
    ranks, ax = stats.rankdata(-areas, axis=0), report[1]["Ranks of the detectors"]()
    drawn = ax.collections[-1].get_offsets()
    for row, name in enumerate(ticks(ax)):
        assert_allclose(drawn[drawn[:, 1] == row, 0], ranks[HEADLINE.index(name)])
    image = report[1]["Agreement of the ranks"]().images[0]
    assert_allclose(image.get_array(), stats.spearmanr(areas).statistic, atol=1e-12)


def test_one_network_is_ranked_across_its_sets(tmp_path):
    ax = written(compared(["c"]), tmp_path)[1]["Agreement of the ranks"]()
    expected = stats.spearmanr([AREAS["c", name] for name in HEADLINE]).statistic
    assert_allclose(ax.images[0].get_array(), expected)
    assert ticks(ax) == list(SETS)


@pytest.mark.parametrize(
    ("title", "plain", "added"),
    [("Effect of shaping", "energy", "react"), ("Effect of aggregation", "dknn", "fisher")],
)
def test_changes_are_from_the_same_detector_and_network(report, title, plain, added):
    ax = report[1][title]()
    expected = [by_group(net, f"{plain} + {added}") - by_group(net, plain) for net in NETS]
    drawn = [points.get_offsets()[:, 0] for points in ax.collections[-2:]]
    assert_allclose(drawn, 100 * np.transpose(expected))
    assert ticks(ax) == [added]


def test_accuracy_and_groups_against_auroc(report):
    leader = report[1]["AUROC against accuracy"]().lines[0]
    areas = [by_group(net, "dknn") for net in (TAG, "c", "a")]
    assert_allclose(leader.get_data(), [[0.7, 0.8, 0.9], np.mean(areas, axis=1)])
    leader = report[1]["Outliers: near against far"]().lines[0]
    assert_allclose(leader.get_xydata()[0], np.mean(areas, axis=0)[::-1])


def test_the_histogram_marks_the_leaders_own_threshold(tmp_path):
    ax = written(compared(["a"]), tmp_path)[1]["Scores of dknn"]()
    # Of 200 held-out scores, 5% of 201 allows the tenth highest.
    assert ax.lines[0].get_xdata()[0] == pytest.approx(np.sort(NOISE[0, 4, 2])[-10], rel=1e-5)


class Extreme(eb.ood.Detector):
    name = "extreme"

    power: float = 0

    def score(self, state, rows):
        return 1e130 * rows.features[:, 0] ** self.power


@pytest.mark.parametrize("power", [0, 20], ids=["constant", "huge"])
def test_the_barest_comparison_gets_a_page(power, tmp_path):
    case, settings = feature_case(), {"held_out": 0, "metrics": f1_score}
    sets = {f"{TAG}\0".replace("/", ""): case.far}
    found = eb.ood.compare(
        None, case.x, case.test, sets, detectors=Extreme(power=power), **settings
    )
    assert found.to_frame()[["f1_score", "false_alarms", "detected"]].isna().all(axis=None)
    assert_allclose(np.sort(found.features()["test"], 0), np.sort(case.test, 0), rtol=1e-6)
    page = found.report(tmp_path / "r.html").read_text("utf-8")
    assert all(words in page for words in ("to set a threshold", "Ranks need", "two classifiers"))
    assert "optimistic" not in page.partition("</header>")[0]
    images = re.findall(r'base64,([^"]*)"', page)
    assert len(images) == 3
    for image in images:
        texts = ElementTree.fromstring(base64.b64decode(image)).itertext()
        assert any("_<script" in text and "$\\x$&" in text for text in texts)


def test_logits_alone_have_no_features_to_project(report):
    assert "only logits were given" in report[0]
    with pytest.raises(eb.InputError, match="only logits"):
        compared().features("a")


def test_a_path_that_cannot_be_written_is_refused(tmp_path):
    with pytest.raises(eb.InputError, match="Create that folder"):
        compared().report(tmp_path / "absent" / "r.html")


USER = """<script>
const seen = [];
const look = () => seen.push([...$("variants").tBodies[0].rows].map(
  (row) => [...row.cells].map((cell) => cell.firstChild.textContent)));
const enter = (id, value) => {
  $(id).value = value;
  $(id).dispatchEvent(new Event("input", { bubbles: true }));
};
enter("net", 1); look();
$("defaults").click(); enter("text", "REACT energy"); enter("sets", $("sets").options[1].value);
$("variants").querySelector("[aria-sort] button").click(); look();
enter("sets", ""); $("average").click(); look();
document.body.textContent = JSON.stringify(seen);
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_sorts_and_filters_the_table(report, tmp_path):
    path = tmp_path / "r.html"
    path.write_text(re.sub("<meta http-equiv.*", "", report[0]) + USER, "utf-8")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync", "dump-dom"]
    flags += ["disable-background-networking", "disable-component-update"]
    flags += [f"user-data-dir={tmp_path / 'profile'}"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags), path.as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", page, re.DOTALL)[1]))

    def check(rows, expected):
        assert [row[:3] for row in rows] == [[name, TAG, where] for _, name, where in expected]
        assert_allclose([float(row[3]) for row in rows], [one[0] for one in expected], atol=1e-4)

    every = [(AREAS[TAG, name][i], name, where) for name in SHIFTS for i, where in enumerate(SETS)]
    check(seen[0], sorted((row for row in every if "quantile" not in row[1]), reverse=True))
    check(seen[1], sorted(row for row in every if "react" in row[1] and row[2] != "near"))
    check(seen[2], sorted((by_group(TAG, d).mean(), d, "3 sets") for d in SHIFTS if "react" in d))
    name, _, where, _, *cells, counts = seen[0][0]
    row = compared().to_frame().set_index(["net", "detector", "outliers"]).loc[TAG, name, where]
    keys = ["fpr95_ood_positive", "fpr95_id_positive", "aupr_out", "aupr_in", "false_alarms"]
    assert_allclose(np.array(cells, float), row[[*keys, "detected", TAG]].astype(float), atol=6e-4)
    assert counts == f"{SIZES[where][1]} / 200"
