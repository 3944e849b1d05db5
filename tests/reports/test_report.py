import base64
import html
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from report_cases import Page, class_table
from scipy import stats
from sklearn.metrics import average_precision_score, jaccard_score, precision_score, recall_score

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
    low, high = stats.binomtest(4, 10).proportion_ci(method="wilson")
    no, tag = class_table(tmp_path / "r.html").values()
    assert (no["Examples"], no["Coverage"], no["Set size"]) == (
        "90",
        "100.0% 95.9% to 100.0%",
        "1.07",
    )
    assert (tag["Class"], tag["Examples"], tag["Set size"]) == (TAG, "10", "1.40")
    assert tag["Coverage"] == f"Low: 40.0% {low:.1%} to {high:.1%}"
    # It gave 5% to 90 examples, of which 6 were true, and 40% to 10, of which 4 were.
    assert tag["Calibration error"].startswith(f"{abs(0.05 * 90 - 6) / 100:.1%} up to")


def worst(path):
    pairs = re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", path.read_text("utf-8"), re.DOTALL)
    return [tuple(map(html.unescape, pair)) for pair in pairs]


def test_the_worst_examples_are_shown_by_their_texts(tmp_path):
    texts = ["fine", TAG, "long " * 1000, *(f"text {i}" for i in range(17))]
    probs = pd.DataFrame([[0.6, 0.4], [0.994, 0.006], [0.9, 0.1], *[[0.2, 0.8]] * 17], index=texts)
    p, path = eb.Categorical(probs, classes=["car", "ship"]), tmp_path / "r.html"
    eb.report(p, ["ship"] * 20, path)
    first, second, third, *rest = worst(path)
    assert first == (TAG, "Labelled ship (0.6%); predicted car (99.4%).")
    assert (second[0], third[0]) == ("long " * 60 + "…", "fine")
    assert rest == [(f"text {i}", "Labelled and predicted ship (80.0%).") for i in range(5)]
    assert "script" not in Page(path).tags


@pytest.mark.parametrize(
    ("index", "names", "expected"),
    [
        (None, None, "Row 2"),
        ([7, 5, 90], None, "Row 90"),
        (pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]), None, "b / 1"),
        ([7, 5, 90], ["a.png", "b.png", "c.png"], "c.png"),
    ],
)
def test_the_worst_row_has_its_name_or_index_or_position(index, names, expected, tmp_path):
    y = [1.0, 20.0, -3.0] if index is None else pd.Series([1.0, 20.0, -3.0], index)
    eb.report(eb.Normal([0, 0, 0], [1, 10, 1]), y, tmp_path / "r.html", names=names)
    caption = "True value -3; predicted 0; 90% interval -1.6449 to 1.6449."
    assert worst(tmp_path / "r.html")[0] == (expected, caption)


def test_rows_of_a_file_keep_their_numbers_when_some_are_left_out(tmp_path):
    y = np.r_[np.nan, np.nan, Y[:20], 50, Y[20:40]]
    pd.DataFrame({"mu": 0, "sd": 1, "y": y}).to_csv(table := tmp_path / "t.csv", index=False)
    columns = eb.files.PredictionColumns(mean="mu", std="sd")
    eb.files.evaluate(columns, table, target="y", report=tmp_path / "r.html")
    assert worst(tmp_path / "r.html")[0][0] == "Row 22"


def test_a_column_of_a_file_gives_the_texts_of_its_worst_rows(tmp_path):
    y, texts = np.r_[np.nan, Y[:20], 50], [*(f"text {i}" for i in range(21)), f'{TAG}, "a"\nb']
    frame = pd.DataFrame({"mu": 0, "sd": 1, "y": y, "review": texts})
    frame.to_csv(table := tmp_path / "t.csv", index=False)
    columns, path = eb.files.PredictionColumns(mean="mu", std="sd"), tmp_path / "r.html"
    eb.files.evaluate(columns, table, target="y", report=path, names="review")
    assert [name for name, _ in worst(path)[:2]] == [texts[-1], f"text {abs(Y[:20]).argmax() + 1}"]
    assert "script" not in Page(path).tags


def test_each_class_of_pixels_has_its_precision_and_recall(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=(12, 6, 6))
    p = eb.Categorical(logits=rng.normal(size=(12, 6, 6, 3)) + np.eye(3)[y] + [1, 0, 0])
    eb.report(p, y, tmp_path / "r.html")
    truths = {"Precision": precision_score, "Recall": recall_score, "IoU": jaccard_score}
    for k, row in enumerate(class_table(tmp_path / "r.html").values()):
        for name, score in truths.items():
            assert row[name].startswith(f"{score(y.ravel(), p.label.ravel(), average=None)[k]:.1%}")
        assert row["Share of pixels"] == f"{np.mean(y == k):.2%}"
        assert row["Mean probability"] == f"{p.probs[..., k].mean():.2%}"


def test_each_class_has_its_precision_recall_and_average_precision(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=90)
    p = eb.Categorical(logits=rng.normal(size=(90, 3)) + np.eye(3)[y] + [1, 0, 0])
    eb.report(p, y, tmp_path / "r.html")
    truths = {
        "Precision": precision_score(y, p.label, average=None),
        "Recall": recall_score(y, p.label, average=None),
        "Average precision": average_precision_score(np.eye(3)[y], p.probs, average=None),
    }
    rows = class_table(tmp_path / "r.html")
    for name, values in truths.items():
        assert [row[name].split()[0] for row in rows.values()] == [f"{x:.1%}" for x in values]


def test_of_many_classes_the_least_covered_are_listed(tmp_path):
    y = np.repeat(np.arange(60), 5)
    logits = 9.0 * np.eye(60)[np.where(y == 57, 0, y)]
    eb.report(eb.Categorical(logits=logits), y, tmp_path / "r.html")
    rows = class_table(tmp_path / "r.html")
    assert (len(rows), next(iter(rows))) == (50, "57")
    assert rows["57"]["Coverage"].startswith("Low: 0.0%")
    assert "Classes not shown: 10." in Page(tmp_path / "r.html").text


def test_a_report_of_tokens_counts_texts_and_shows_their_wrong_tokens(tmp_path):
    y = np.random.default_rng(0).integers(3, size=(30, 4))
    probs = 0.1 + 0.7 * np.eye(3)[y]
    y[7], probs[7] = [0, 1, 2, -100], [[0.8, 0.1, 0.1], [0.02, 0.08, 0.9], *[[0.1, 0.1, 0.8]] * 2]
    p, path = eb.Categorical(probs, classes=["LOC", "PER", "O"]), tmp_path / "r.html"
    caption = "Wrong labels: 1 of 3 tokens. {}: labelled PER (8.0%); predicted O (90.0%)."
    eb.report(p, y, path)
    assert worst(path)[0] == ("Text 7", caption.format("Token 1"))
    eb.report(p, y, path, names=[["In", TAG, "we", "trust"]] * 30)
    assert worst(path)[0] == (f"In {TAG} we trust", caption.format(f"“{TAG}”"))
    page, known = Page(path), y != -100
    assert "30 texts with 119 tokens" in page.text
    assert not re.search("pixel|image", page.text.partition("Predictions ·")[2], re.IGNORECASE)
    recall = recall_score(y[known], probs.argmax(2)[known], average=None)[1]
    assert class_table(path)["PER"]["Recall"].startswith(f"{recall:.1%}")
