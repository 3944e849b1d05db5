"""A table's texts, embedded beside its other columns."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from text_cases import mean_states, reviews, save_language_model

import errorbar as eb
from errorbar.cli import main
from errorbar.model.model import predictor_of
from errorbar.nets.pretrained.embedder import Embedder

TEXTS, GOOD = reviews()
RNG = np.random.default_rng(0)
PRICE, GAPS = RNG.normal(size=len(GOOD)), RNG.random(len(GOOD)) < 0.1
TABLE = pd.DataFrame({"review": np.where(GAPS, None, TEXTS), "price": PRICE})
TABLE["rating"] = np.where(GAPS, 0, 2 * GOOD - 1.0) + PRICE + RNG.normal(0, 0.3, len(GOOD))
BRIEF = eb.Training(epochs=2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_language_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def model(folder):
    return eb.fit(TABLE[:300], "rating", columns=eb.Columns(text="review", encoder=folder))


def test_embeddings_are_the_mean_states_of_each_text_alone(folder):
    texts, embed = [*TEXTS[:40], TEXTS[0]], Embedder.named(str(folder))
    np.testing.assert_allclose(embed(texts), mean_states(folder, texts), atol=1e-5)


def test_texts_and_numbers_both_count_and_new_rows_are_not_flagged(model):
    p, y = model.predict(TABLE[300:]), TABLE.rating[300:]
    assert np.std(p.mean - y) < 0.6  # Without either column it is about 1.
    assert 0.83 < float(eb.evaluate(p, y)["coverage"]) < 0.97  # Four standard errors.
    assert not any(p.flags)


def test_a_useless_text_of_many_dimensions_does_not_drown_the_numbers(monkeypatch):
    rng = np.random.default_rng(0)
    noise, x = rng.normal(size=(900, 384)).astype(np.float32), rng.normal(size=(900, 2))
    monkeypatch.setattr(Embedder, "named", lambda _: lambda texts: noise[[*map(int, texts)]])
    table = pd.DataFrame(x, columns=["a", "b"]).assign(note=range(900))
    y = x.prod(1) + rng.normal(0, 0.3, 900)
    model = eb.fit(table[:400], y[:400], columns=eb.Columns(text="note"), method="single")
    assert np.std(model.predict(table[400:]).mean - y[400:]) < 0.5  # That of y is 1.04.


def test_the_file_is_enough_and_holds_no_text(folder, tmp_path):
    own = shutil.copytree(folder, tmp_path / "own")
    table = TABLE.assign(title=TEXTS[::-1]).drop(columns="price")
    columns = eb.Columns(text=["review", "title"], encoder=own)
    model = eb.fit(table[:100], "rating", columns=columns, training=BRIEF)
    model.save(tmp_path / "model")
    shutil.rmtree(own)
    for data in ((tmp_path / "model").read_bytes(), pickle.dumps(model)):
        assert not any(text.encode() in data for text in TEXTS)
    again, new = eb.load(tmp_path / "model"), table[300:]
    np.testing.assert_allclose(again.predict(new).mean, model.predict(new).mean, atol=1e-5)
    assert again.predict(new.assign(title=None)).flags[0].startswith("missing title")
    assert len(again.predict(new[:0])) == 0


def test_training_rows_are_recognised_whatever_their_last_digits(model, monkeypatch):
    (text,) = predictor_of(model).record.inputs.texts
    monkeypatch.setattr(text, "_embed", lambda texts, embed=text._embed: embed(texts) + 1e-5)
    assert model.predict(TABLE[:300])._seen[:, 0].all()
    assert not model.predict(TABLE[300:])._seen[:, 0].any()


def test_free_text_that_is_left_out_points_to_the_setting():
    with pytest.warns(UserWarning, match="text="):
        eb.fit(TABLE[:100], "rating", training=BRIEF)
    with pytest.raises(eb.InputError, match="text='NAME'"):
        eb.fit(TABLE[["review", "rating"]], "rating")


def test_the_command_fits_on_a_lone_column_of_texts(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"review": TEXTS, "good": GOOD})[:200].to_csv("reviews.csv", index=False)
    flags = ["--text", "review", "--encoder", str(folder), "--method", "single"]
    assert main(["fit", "reviews.csv", "--target", "good", "--out", "model", *flags]) == 0
    p = eb.load("model").predict(pd.DataFrame({"review": TEXTS[200:]}))
    assert np.mean(p.probs.argmax(1) == GOOD[200:]) > 0.9
