"""Comparisons and studies of texts, and of networks with several inputs."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from network_cases import NEW, TRAIN, case_of
from text_cases import reviews, save_language_model

import errorbar as eb
from errorbar.comparisons.candidates import Recipe, net_entry
from errorbar.comparisons.datasets import hints, open_dataset
from errorbar.comparisons.training import choices_for, posed_on

TEXTS, GOOD = reviews()
FEW = {"folds": 2, "seeds": 1, "training": eb.Training(epochs=40)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_language_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def blind(folder, tmp_path_factory):
    """The same model, with a tokenizer that does not know the words of mood."""
    copy = shutil.copytree(folder, tmp_path_factory.mktemp("blind"), dirs_exist_ok=True)
    rules = json.loads((copy / "tokenizer.json").read_text())
    words = rules["model"]["vocab"].items()
    rules["model"]["vocab"] = {word + "x" * (5 <= n < 11): n for word, n in words}
    (copy / "tokenizer.json").write_text(json.dumps(rules))
    return copy


def test_a_baseline_gets_the_texts_and_a_refitted_model_takes_them(folder):
    def by_word(x, y, seed):
        return lambda texts: eb.Categorical(
            [[0.1, 0.9] if "good" in t else [0.6, 0.4] for t in texts]
        )

    y, methods = GOOD.astype(int), ["single", by_word]
    found = eb.compare(TEXTS[TRAIN], y[TRAIN], net=f"hf:{folder}", methods=methods, **FEW)
    expected = np.mean(
        [("good" in text) == good for text, good in zip(TEXTS[TRAIN], GOOD[TRAIN], strict=True)]
    )
    assert found.to_frame().accuracy["by_word"] == pytest.approx(expected)
    assert np.mean(found.refit("single").predict(TEXTS[NEW]).probs.argmax(1) == y[NEW]) > 0.9


def test_each_network_of_a_study_reads_with_its_own_tokenizer(folder, blind, tmp_path):
    table = pd.DataFrame({"review": TEXTS, "mood": np.where(GOOD, "good", "bad")})
    table.loc[3, "mood"] = None
    table[TRAIN].to_csv(tmp_path / "train.csv", index=False)
    table[NEW].to_csv(tmp_path / "test.csv", index=False)
    study = {
        "data": {"reviews": {"path": "train.csv", "test": "test.csv", "target": "mood"}},
        "nets": [f"hf:{folder}", f"hf:{blind}"],
        "methods": ["single"],
        "seeds": 1,
        "training": {"epochs": 40},
    }
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    results = eb.run(tmp_path / "study.yaml", out=tmp_path / "out", workers=1).to_frame()
    accuracy = results.groupby("net").accuracy.mean()
    assert accuracy[f"hf:{folder}"] > 0.9
    assert accuracy[f"hf:{blind}"] < 0.7


def test_tokens_are_not_shared_by_networks_whose_tokenizers_differ(folder, blind):
    nets = [net_entry(f"hf:{one}") for one in (folder, blind)]
    tokens = case_of("distilbert").options["tokenizer"](TEXTS, padding=True, return_tensors="pt")
    dataset = open_dataset(dict(tokens), GOOD, **hints(nets, None))
    own, other = (Recipe(eb.methods.Single(), net.value) for net in nets)
    posed_on(dataset, np.arange(50), own, choices_for(dataset, own, 0))
    with pytest.raises(eb.InputError, match="tokenizers differ"):
        posed_on(dataset, np.arange(50), other, choices_for(dataset, other, 0))


@pytest.mark.parametrize("name", ["distilbert", "two_inputs", "point_clouds"])
def test_the_users_network_gets_its_batches(name):
    case, options = case_of(name), FEW | {"training": eb.Training(epochs=8, freeze=True)}
    x, y = case.data(TRAIN)
    y = y == "negative" if name == "distilbert" else y
    found = eb.compare(
        x, y, net=case.net, methods=["single"], task="classification", **options, **case.options
    )
    assert found.to_frame().accuracy.item() > 0.7


def test_token_labels_are_refused():
    case = case_of("tagger")
    with pytest.raises(eb.InputError, match="token labels cannot be compared"):
        eb.compare(*case.data(TRAIN), net=case.net, **case.options)
