import base64
import html
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import errorbar as eb
from errorbar.metrics.definitions import for_labels, for_numbers
from errorbar.metrics.pixels.scores import LABELS, NUMBERS
from errorbar.reports.meanings import SECTIONS

RNG = np.random.default_rng(0)
MEAN, Y = RNG.normal(size=(2, 200))
TAG = "<script>$\\x$&"


def images(page):
    return [base64.b64decode(data) for data in re.findall(r'base64,([^"]*)"', page)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("p", "y", "figures"),
    [
        (eb.Normal(MEAN, 0.5), Y, 6),
        (eb.Samples(RNG.normal(size=(5, 200))), Y, 6),
        (eb.Quantiles([0.05, 0.95], [MEAN - 1, MEAN + 1]), Y, 3),
        (eb.Point(MEAN), Y, 1),
        (eb.calibrate(eb.Point(MEAN), Y)(eb.Point(MEAN)), Y, 4),
        (eb.Categorical(logits=np.c_[MEAN, Y], classes=["a", TAG]), ["a", TAG] * 100, 3),
        (eb.Normal(np.c_[MEAN, MEAN], 1), np.c_[Y, Y], 12),
    ],
    ids=["normal", "draws", "interval", "point", "conformal", "labels", "two targets"],
)
def test_every_kind_gets_a_page_in_which_names_stay_text(p, y, figures, tmp_path):
    verdict = eb.report(p, y, tmp_path / "r.html", groups=[TAG, "b"] * 100, title=TAG)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert page.index(verdict.headline) < page.index("<table")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert not re.search(r'(src|href)="(?!data:)|\bnan\b', re.sub(r"base64,[^\"]*", "", page))
    assert len(images(page)) == figures
    for image in images(page):
        assert not any(node.tag.endswith("script") for node in ElementTree.fromstring(image).iter())


def test_the_page_shows_the_scores_and_is_the_same_each_time(tmp_path):
    for name in "ab":
        eb.report(eb.Normal(MEAN, 1), Y, tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert f"{np.sqrt(np.mean((MEAN - Y) ** 2)):.3f}" in (tmp_path / "a").read_text("utf-8")


def test_every_score_of_one_target_is_explained():
    explained = {name for meanings in SECTIONS.values() for name in meanings}
    assert explained == {*for_numbers(1), *for_labels(1), *NUMBERS, *LABELS} - {"energy_score"}


def test_each_class_has_its_count_coverage_and_set_size(tmp_path):
    probs = np.repeat([[0.95, 0.05], [0.6, 0.4]], [90, 10], axis=0)
    y = np.repeat(["no", TAG, "no", TAG], [84, 6, 6, 4])
    eb.report(eb.Categorical(probs, classes=["no", TAG]), y, tmp_path / "r.html")
    table = (tmp_path / "r.html").read_text("utf-8").split("<tbody>")[1].split("</tbody>")[0]
    low, high = stats.binomtest(4, 10).proportion_ci(method="wilson")
    assert " ".join(re.sub("<[^>]*>", " ", table).split()) == (
        f"no 90 100.0% 95.9% to 100.0% 1.07 {html.escape(TAG)} 10 Low: 40.0% {low:.1%} to "
        f"{high:.1%} 1.40"
    )
