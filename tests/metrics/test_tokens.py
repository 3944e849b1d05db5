"""Tokens are the sites of a text, as pixels are those of an image."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from pixel_cases import labels
from sklearn import metrics

import errorbar as eb
from errorbar.prediction import annotate, concatenate

TAGS = np.array(["B", "I", "O"])


def texts(seed, n=60, longest=12, factor=1.0):
    """Return logits, and labels with -100 at the start and after the end of each text."""
    rng = np.random.default_rng(seed)
    p, y = labels(rng, (n, longest), 3, factor)
    y[:, 0] = y[np.arange(longest) >= rng.integers(2, longest + 1, (n, 1))] = -100
    return p._held, y


def unpadded(y):
    return [row[: np.flatnonzero(row >= 0)[-1] + 1].tolist() for row in y]


def named(y):
    return [[str(TAGS[k]) if k >= 0 else k for k in row] for row in unpadded(y)]


LOGITS, Y = texts(0)
P = eb.Categorical(logits=LOGITS, classes=TAGS)
FORMS = {
    "tensor": lambda: (P, torch.tensor(Y)),
    "masked": lambda: (P, np.ma.array(Y.clip(0), mask=Y < 0)),
    "numbers": lambda: (P, unpadded(Y)),
    "names": lambda: (P, named(Y)),
    "array of names": lambda: (P, np.where(Y < 0, "-100", TAGS[Y.clip(0)])),
    "column": lambda: (P, pd.Series(named(Y))),
    "generator": lambda: (P, iter(named(Y))),
    "more padding": lambda: (P[:, np.arange(20) % 12], Y),
    "batches": lambda: ((P[i : i + 7] for i in range(0, 60, 7)), np.split(Y, range(7, 60, 7))),
    "ragged batches": lambda: ([P[:9], P[9:]], [named(Y[:9]), named(Y[9:])]),
    "each text": lambda: ([P[i, : len(row)] for i, row in enumerate(named(Y))], named(Y)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_labels_gives_the_same(form):
    scores, expected = eb.evaluate(*FORMS[form]()), eb.evaluate(P, Y)
    assert np.array(list(scores.values())) == pytest.approx(np.array(list(expected.values())))
    assert eb.verdict(*FORMS[form]()) == eb.verdict(P, Y)
    for method in ("temperature", "conformal"):
        found, wanted = (eb.calibrate(*x, method=method)(P) for x in (FORMS[form](), (P, Y)))
        assert found.probs == pytest.approx(wanted.probs)
        assert np.array_equal(found.sets(0.8), wanted.sets(0.8))


def test_scores_pool_the_known_tokens_and_count_texts():
    scores, known = eb.evaluate(P, Y), Y >= 0
    y, probs = Y[known], P.probs[known]
    assert scores["nll"].value == pytest.approx(metrics.log_loss(y, probs))
    for name, peer in (("dice", metrics.f1_score), ("recall", metrics.recall_score)):
        assert scores[name].value == pytest.approx(peer(y, probs.argmax(1), average="macro"))
    assert scores["average_precision"].value == pytest.approx(
        metrics.average_precision_score(y, probs)
    )
    assert (scores.n, scores.pixels.scored, dict(scores.targets)) == (60, known.sum(), {})
    assert f"60 texts with {known.sum()} tokens" in str(scores)
    assert str(eb.Scores._from_dict(scores.to_dict())) == str(scores)
    images = eb.evaluate(eb.Categorical(logits=LOGITS[:, None]), Y[:, None])
    assert all(score == images[x] for x, score in scores.items() if x != "average_precision")


def test_full_labels_are_separate_targets_unless_the_prediction_says_otherwise():
    p, y = eb.Categorical(logits=LOGITS), Y.clip(0)
    assert len(eb.evaluate(p, y.tolist()).targets) == 12
    separate = eb.calibrate(p, p.sample(1, seed=0)[0], method="temperature")
    assert len(separate.parameters) == 12
    with pytest.raises(ValueError, match="tokens=True"):
        separate(p[:, :5])
    tokens = eb.Categorical(logits=LOGITS, tokens=True)
    assert eb.evaluate(tokens, y).pixels.scored == y.size
    assert eb.evaluate(tokens, y, ignore=0).pixels.scored == np.count_nonzero(y)
    assert eb.Tally().add(p, Y).add(p, y).scores().n == 120


def test_minus_100_may_be_a_class_and_is_an_error_for_named_targets():
    p = eb.Categorical(logits=LOGITS, classes=[-100, 1, 2])
    assert len(eb.evaluate(p, np.where(Y > 0, Y, -100)).targets) == 12
    with pytest.raises(ValueError, match="does not know: -100"):
        eb.evaluate(annotate(eb.Categorical(logits=LOGITS), names=list("abcdefghijkl")), Y)


@pytest.mark.parametrize(
    ("p", "y", "message"),
    [
        (P[:, :11], Y, "y for text 0 has shape .* each predicted token"),
        (P, Y[:59], "y ends after 59 texts"),
        (P, np.where(Y == 2, 3, Y), "In text .* does not know: 3.* marks tokens"),
        (P[:2], [["B"], ["X", "O"]], "In text 1, .*'X'"),
        (P, np.full(Y.shape, -100), "no text has a token"),
        (eb.Categorical(logits=LOGITS, classes=["2", "1", "0"]), Y, "does not know"),
        ([P, P], [Y.clip(0)] * 2, "single image a first axis .* tokens=True"),
    ],
)
def test_faults_are_named(p, y, message):
    with pytest.raises(ValueError, match=message):
        eb.evaluate(p, y)


@pytest.mark.parametrize("method", ["temperature", "vector", "isotonic", "conformal"])
def test_a_saved_calibrator_suits_any_padded_length(method, tmp_path):
    calibrator = eb.calibrate(P, Y, method=method)
    calibrator.save(tmp_path / "c")
    whole, loaded = calibrator(P), eb.Calibrator.load(tmp_path / "c")
    joined = concatenate([loaded(P[:20, :5]), loaded(P[20:])])
    assert joined.probs[:, :5] == pytest.approx(whole.probs[:, :5])
    assert np.array_equal(joined.sets(0.8)[:, :5], whole.sets(0.8)[:, :5])
    said = f"{loaded} {whole.guarantee} {eb.verdict(whole, Y)} {eb.evaluate(whole, Y.clip(0))}"
    assert "on 60 texts" in said
    assert not re.search("image|pixel", said.replace("images_with", ""))


def test_the_mask_is_of_entities_wherever_o_stands():
    assert "foreground ('B', 'I')" in eb.calibrate(P, Y)(P).guarantee
    with pytest.raises(ValueError, match="padding"):
        eb.calibrate(P, Y, method=eb.calibrators.Masks(adaptive=True))


def test_sets_cover_each_class_in_new_texts():
    logits, y = texts(1, 3000, 20, factor=3)
    p, covered = eb.Categorical(logits=logits + np.array([0, -4, 0])), []
    for seed in range(2, 42):
        own, truth = texts(seed, 60, 20, factor=3)
        sets = eb.calibrate(eb.Categorical(logits=own + np.array([0, -4, 0])), truth)(p).sets(0.8)
        rare = y == 1
        covered.append(
            np.mean((sets[..., 1] & rare).sum(1)[rare.any(1)] / rare.sum(1)[rare.any(1)])
        )
    assert p.sets(0.8)[y == 1, 1].mean() < 0.7
    # Each calibration set's coverage has a standard deviation near 0.05, and 40 are averaged.
    assert np.mean(covered) == pytest.approx(0.81, abs=0.03)


def test_a_paired_test_counts_texts():
    other, known = eb.Categorical(logits=LOGITS / 2, classes=TAGS), Y >= 0
    found = eb.paired_test(P, other, named(Y))
    rows = P[known], other[known], TAGS[Y[known]]
    assert found == eb.paired_test(*rows, units=known.nonzero()[0]) != eb.paired_test(*rows)
    assert found.value == pytest.approx(
        eb.evaluate(P, Y)["nll"].value - eb.evaluate(other, Y)["nll"].value
    )


def test_the_report_speaks_of_texts_and_names_the_worst(tmp_path):
    p, names = eb.calibrate(P, Y)(P), [f"<b>sentence {i}" for i in range(60)]
    assert eb.report(p, Y, tmp_path / "r.html", names=names) == eb.verdict(p, Y)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    words = re.sub(r"<style.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL)
    assert words.count("&lt;b&gt;sentence") == 8
    assert "Share of tokens" in words
    assert not re.search("(?i)image|pixel", words)
