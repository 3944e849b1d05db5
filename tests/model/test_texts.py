"""Fitting on texts with a language model: frozen, tuned, or through adapters."""

import copy
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from network_cases import HELD_OUT, NEW, TRAIN, case_of, word_pieces
from text_cases import mean_states, reviews, save_language_model
from torch.testing import assert_close

import errorbar as eb
from errorbar.model.fitting.network_inputs import or_default
from errorbar.model.model import predictor_of
from errorbar.nets import HuggingFaceText
from errorbar.training import loop

hf = pytest.importorskip("transformers")
TEXTS, GOOD = reviews()
BRIEF = eb.Training(epochs=2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_language_model(tmp_path_factory.mktemp("model"))


def weights_of(model):
    return predictor_of(model).members.stack.weights


def test_a_frozen_model_is_a_last_layer_on_the_mean_of_its_states(folder):
    model = eb.fit(TEXTS[TRAIN], GOOD[TRAIN], net=f"hf:{folder}", method="single", calibrate=False)
    weights, states = weights_of(model), mean_states(folder, TEXTS[NEW])
    expected = (states @ weights["last.weight"][0].T + weights["last.bias"][0]).softmax(1)
    np.testing.assert_allclose(model.predict(TEXTS[NEW]).probs, expected, atol=1e-5)
    assert np.mean(expected.argmax(1).numpy() == GOOD[NEW]) > 0.9


@pytest.mark.parametrize(
    ("settings", "trained"), [({}, "last"), ({"lora": 2}, "last|lora"), ({"tune": True}, "")]
)
def test_only_what_trains_is_kept_for_each_member_and_the_file_is_enough(
    folder, tmp_path, settings, trained
):
    pytest.importorskip("peft")
    net = HuggingFaceText(model=shutil.copytree(folder, tmp_path / "own"), **settings)
    method = eb.methods.CVEnsemble(rotate=False, repeats=2)
    model = eb.fit(TEXTS[:80], GOOD[:80], net=net, method=method, training=BRIEF)
    names = pd.Series([name for name in weights_of(model) if not name.endswith("_ids")])
    assert [len(weights_of(model)[name]) for name in names] == [*1 + names.str.contains(trained)]
    model.save(tmp_path / "model")
    shutil.rmtree(tmp_path / "own")
    again = eb.load(tmp_path / "model")
    np.testing.assert_allclose(again.predict(TEXTS[NEW]).probs, model.predict(TEXTS[NEW]).probs)


def test_pairs_numbers_tables_and_tokens(folder):
    options = {"net": f"hf:{folder}", "training": eb.Training(epochs=60)}
    y = 3.0 * GOOD + np.random.default_rng(0).normal(0, 0.3, len(GOOD))
    pairs = [(text, "it was") for text in TEXTS]
    p = eb.fit(pairs[TRAIN], y[TRAIN], **options).predict(pairs[NEW])
    assert np.std(p.mean - y[NEW]) < 0.7 * y.std()
    table = pd.DataFrame({"review": TEXTS, "y": y})
    of_table = eb.fit(table[TRAIN], "y", **options).predict(table[NEW])
    assert np.std(of_table.mean - y[NEW]) < 0.7 * y.std()
    words = [text.split() for text in TEXTS]
    tags = [
        ["mood" if w.rstrip("s") in ("good", "great", "fine") else "O" for w in x] for x in words
    ]
    p = eb.fit(words[TRAIN], tags[TRAIN], **options).predict([["it", "was", "good"]])
    assert p.shape == (1, 3)
    assert p.probs[0, :, [*p.classes].index("mood")].argmax() == 2


@pytest.mark.parametrize(
    ("x", "chosen"),
    [
        (["a good film", "so bad"], True),
        (pd.Series(["很好看", "不好"]), True),
        ([("a film", "was good"), ("it was", "so bad")], True),
        (["1.5", "2 000"], False),
        ([["red", 1.0], ["dark blue", 2.0]], False),
        (["my cat.png", "my dog.png"], False),
        ("my table.csv", False),
    ],
)
def test_only_sentences_get_a_language_model_by_default(x, chosen):
    assert or_default(None, x, [0, 1], None) == (HuggingFaceText() if chosen else None)


def test_numbers_are_refused(folder):
    with pytest.raises(eb.InputError, match="takes texts"):
        eb.fit(np.random.default_rng(0).normal(size=(40, 3)), GOOD[:40], net=f"hf:{folder}")


def with_adapters(net, **settings):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(
        task_type="SEQ_CLS", r=2, target_modules=["q_lin", "v_lin"], **settings
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return peft.get_peft_model(copy.deepcopy(net), config)


@pytest.mark.parametrize(("adapted", "rate"), [(False, 1e-4), (True, 1e-3)])
def test_a_large_language_model_of_the_users_is_tuned_gently(monkeypatch, adapted, rate):
    config = hf.DistilBertConfig(vocab_size=270_000, dim=16, hidden_dim=16, n_layers=1, n_heads=2)
    net, plans = hf.DistilBertForSequenceClassification(config), []

    def note(problem, members, splits, objective, schedule):
        plans.append(schedule)
        raise InterruptedError

    def untrained(problem, number=1):
        plans.append(number)
        return problem.blueprint.members(1)

    monkeypatch.setattr(loop, "Stage", note)
    monkeypatch.setattr(loop.Problem, "untrained", untrained)
    with pytest.raises(InterruptedError):
        eb.fit(TEXTS, GOOD, net=with_adapters(net) if adapted else net, tokenizer=word_pieces())
    members, plan = plans
    assert (members, plan.steps, plan.batch_size, plan.peak_rate) == (3, 200, 16, rate)


def test_laplace_covers_the_adapters_as_dense_algebra_does(tmp_path):
    case, prior = case_of("distilbert"), 0.5
    net, read = with_adapters(case.net, init_lora_weights=False).eval(), case.options["tokenizer"]
    covered = ("lora_", ".classifier.modules_to_save")
    weights = [p for name, p in net.named_parameters() if any(part in name for part in covered)]

    def linearised(text):
        out = net(**read(text, return_tensors="pt")).logits[0]
        rows = [torch.autograd.grad(one, weights, retain_graph=True) for one in out]
        return out.detach(), torch.stack([torch.cat([g.flatten() for g in row]) for row in rows])

    precision = torch.eye(sum(p.numel() for p in weights)).double() / prior**2
    for out, jacobian in map(linearised, case.x(slice(60))):
        p = out.softmax(0)
        precision += (jacobian.T @ (p.diag() - p.outer(p)) @ jacobian).double()
    jacobians = torch.stack([linearised(text)[1] for text in case.x(NEW)[:8]]).double()
    expected = jacobians @ precision.inverse() @ jacobians.mT

    options = {"held_out": case.pair(HELD_OUT), "calibrate": False, **case.options}
    method = eb.methods.Laplace(prior_std=prior)
    model = eb.wrap(net.requires_grad_(False), *case.data(slice(60)), method=method, **options)
    model.save(tmp_path / "model")
    head, found = type(predictor_of(model).members.head), []
    with pytest.MonkeyPatch.context() as patch:
        again, usual = eb.load(tmp_path / "model"), head.marginal
        patch.setattr(head, "marginal", lambda *a: found.append(a[2]) or usual(*a))
        again.predict(case.x(NEW)[:8])
    assert_close(torch.cat(found).double(), expected, rtol=2e-3, atol=1e-5)


def test_wrapped_members_share_the_base_under_their_adapters():
    case = case_of("distilbert")
    nets = [with_adapters(case.net, init_lora_weights=fresh) for fresh in (True, False)]
    model = eb.wrap(nets, *case.data(TRAIN), held_out=case.pair(HELD_OUT), **case.options)
    own = {name for name, value in weights_of(model).items() if len(value) > 1}
    assert own
    assert all("lora_" in name or "modules_to_save" in name for name in own)


@pytest.mark.parametrize("names", [("premise", "hypothesis"), ("query", "passage")])
def test_two_columns_of_a_table_are_a_pair(folder, tmp_path, names):
    pairs = [(one, other.split()[0]) for one, other in zip(TEXTS, TEXTS[::-1], strict=True)]
    table = pd.DataFrame(pairs, columns=names).assign(good=GOOD)
    columns = None if "premise" in names else eb.Columns(text=names)
    own = {"net": f"hf:{folder}", "method": "single", "training": BRIEF}
    eb.fit(table[TRAIN], "good", columns=columns, **own).save(tmp_path / "m.errorbar")
    found = eb.load(tmp_path / "m.errorbar").predict(table[NEW].iloc[:, ::-1])
    expected = eb.fit(pairs[TRAIN], GOOD[TRAIN], **own).predict(pairs[NEW])
    np.testing.assert_allclose(found.probs, expected.probs, atol=1e-5)
