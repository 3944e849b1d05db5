import copy
import re

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers as hf
from ood_hub_cases import LONGEST, pictures, texts, tiny, tokenizer
from torch import nn

import errorbar as eb
from errorbar._errors import ErrorbarWarning

TRAIN, NEW, TOKENIZER = texts(40), texts(9, 1), tokenizer()
CLASSIFIER = "ForSequenceClassification"
BERT, VIT = tiny("Bert", CLASSIFIER), tiny("ViT", "ForImageClassification")
STD = (0.2, 0.3, 0.4)
PROCESSOR = hf.ViTImageProcessor(
    size={"height": 16, "width": 16}, image_mean=(0.4, 0.5, 0.6), image_std=STD
)


def fitted(net, x=TRAIN, y=None, *, detector="mls", preprocess=TOKENIZER):
    network = eb.ood.Network(net, preprocess=preprocess)
    return eb.ood.fit(network, x, y, detector=detector, held_out=0)


@torch.no_grad()
def alone(net, batch, part=lambda output: output.logits[0]):
    """Run each text with no padding."""
    sides = (text if isinstance(text, tuple) else [text] for text in batch)
    ids = (TOKENIZER(*side, return_tensors="pt")["input_ids"] for side in sides)
    return np.array([part(net(one, output_hidden_states=True)) for one in ids])


def nearest(train, new):
    train, new = (z / np.linalg.norm(z, axis=1, keepdims=True) for z in (train, new))
    return np.linalg.norm(new[:, None] - train, axis=2).min(1)


@pytest.mark.parametrize("family", ["Bert", "DistilBert", "Roberta", "GPT2", "FNet"])
def test_a_text_gets_the_logits_that_it_would_get_alone(family):
    net, own = tiny(family, CLASSIFIER), tokenizer(padding_side="left", pad_token=None)
    before = copy.deepcopy(net.config)
    monitor = fitted(net, detector="vim", preprocess=own)  # ViM needs the head.
    np.testing.assert_allclose(monitor.read(NEW).logits, alone(net, NEW), atol=1e-4)
    assert (net.config, own.pad_token, own.padding_side) == (before, None, "left")


def test_a_decoder_passes_over_its_own_padding_token_as_transformers_does():
    net = tiny("GPT2", CLASSIFIER, pad_token_id=2)  # The token that ends each text.
    np.testing.assert_allclose(fitted(net).read(NEW).logits, alone(net, NEW), atol=1e-4)


def test_tokens_may_come_ragged_or_padded_on_either_side():
    monitor, expected = fitted(BERT), alone(BERT, NEW)
    forms = [
        TOKENIZER(NEW),
        {"input_ids": TOKENIZER(NEW)["input_ids"], "text": NEW, "idx": range(len(NEW))},
        TOKENIZER(NEW, padding="max_length", max_length=LONGEST, return_tensors="pt"),
        tokenizer(padding_side="left")(NEW, padding=True, return_tensors="np"),
        [dict(TOKENIZER(text), label=0) for text in NEW],
        np.array(NEW),
        iter(NEW),
        torch.utils.data.DataLoader([(text, 1) for text in NEW], batch_size=2),
    ]
    for form in forms:
        np.testing.assert_allclose(monitor.read(form).logits, expected, atol=1e-4)


def test_pairs_of_texts_are_joined():
    first, second = texts(6, 2, most=6), texts(6, 3, most=6)
    pairs = list(zip(first, second, strict=True))
    for form in (pairs, {"premise": first, "hypothesis": second}, ((first, second), [0] * 6)):
        np.testing.assert_allclose(fitted(BERT).read(form).logits, alone(BERT, pairs), atol=1e-4)


@pytest.mark.parametrize("family", ["Bert", "Roberta"])
def test_a_long_text_is_cut_with_a_warning(family):
    net, words = tiny(family, CLASSIFIER), " ".join(NEW).split()
    monitor, fitting = fitted(net), [" ".join(words[: LONGEST - 2])]
    with pytest.warns(ErrorbarWarning, match=f"longer than the {LONGEST} tokens"):
        found = monitor.read([" ".join(words)]).logits
    np.testing.assert_allclose(found, alone(net, fitting), atol=1e-4)
    np.testing.assert_allclose(monitor.read(fitting).logits, found)


def test_inner_layers_and_bare_encoders_average_the_real_tokens():
    def mean(layer):
        return lambda output: output.hidden_states[layer][0].mean(0)

    masked = tiny("Bert", "ForMaskedLM")
    for net, layers, index in ((BERT, "bert.encoder.layer.0", 1), (masked, None, 2)):
        monitor = fitted(net, detector=eb.ood.DKNN(k=1, **{"layers": layers} if layers else {}))
        expected = nearest(alone(net, TRAIN, mean(index)), alone(net, NEW, mean(index)))
        np.testing.assert_allclose(monitor.score(NEW), expected, atol=1e-4)


@pytest.mark.parametrize("family", ["Dinov2", "ViT"])
def test_a_bare_image_encoder_gives_its_class_token(family):
    net, train, new = tiny(family), pictures(12), pictures(4, 1)
    with torch.no_grad():
        z = [net(**PROCESSOR(x, return_tensors="pt"))[0][:, 0].numpy() for x in (train, new)]
    monitor = fitted(net, train, detector="dknn(k=1)", preprocess=PROCESSOR)
    np.testing.assert_allclose(monitor.score(new), nearest(*z), atol=1e-4)


def test_labels_may_be_the_names_of_the_models_classes():
    found = fitted(BERT).read((NEW[:3], ["cross", "sad", "cross"]))
    assert found.labels.tolist() == [2, 0, 2]
    with pytest.raises(eb.InputError, match="the label 'bored'"):
        fitted(BERT, NEW[:3], ["SAD", "GLAD", "bored"])


def test_odin_steps_in_pixels_of_the_processor():
    x = PROCESSOR(pictures(6), return_tensors="pt")["pixel_values"].double().requires_grad_()
    net = copy.deepcopy(VIT).double()
    slope = torch.autograd.grad(net(x).logits.log_softmax(1).amax(1).sum(), x)[0]
    moved = x + 0.01 * slope.sign() / torch.tensor(STD)[:, None, None]
    expected = -net(moved).logits.softmax(1).amax(1).logit().detach()
    monitor = fitted(
        net, pictures(6), detector="odin(epsilon=0.01, temperature=1)", preprocess=PROCESSOR
    )
    for form in (pictures(6), np.array(pictures(6)), x.detach(), {"pixel_values": x.detach()}):
        np.testing.assert_allclose(monitor.score(form), expected, atol=1e-4)


def test_a_model_finds_its_own_tokenizer_and_may_be_named(tmp_path):
    folder, expected = tmp_path / "model", alone(BERT, NEW)
    BERT.save_pretrained(folder)
    with pytest.raises(eb.InputError, match="no tokenizer was found"):
        eb.ood.fit(f"hf:{folder}", TRAIN)
    TOKENIZER.save_pretrained(folder)
    loaded, state = type(BERT).from_pretrained(folder), torch.get_rng_state()
    for net in (
        loaded,
        hf.TextClassificationPipeline(model=BERT, tokenizer=TOKENIZER, device="cpu"),
    ):
        eb.ood.fit(net, TRAIN, detector="mls").save(tmp_path / "monitor")
        monitor = eb.ood.load(tmp_path / "monitor", f"hf:{folder}")
        np.testing.assert_allclose(monitor.read(NEW).logits, expected, atol=1e-4)
    assert torch.equal(state, torch.get_rng_state())


def test_a_model_finds_its_own_image_processor(tmp_path):
    for part in (VIT, PROCESSOR):
        part.save_pretrained(tmp_path)
    expected = VIT(**PROCESSOR(pictures(5), return_tensors="pt")).logits.detach()
    monitor = eb.ood.fit(f"hf:{tmp_path}", pictures(10), detector="mls")
    np.testing.assert_allclose(monitor.read(pictures(5)).logits, expected, atol=1e-4)


def test_pickled_or_partial_weights_and_foreign_code_are_refused(tmp_path):
    BERT.config.architectures = [type(BERT).__name__]
    BERT.config.save_pretrained(tmp_path)
    torch.save(BERT.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(eb.InputError, match="safetensors"):
        eb.ood.fit(f"hf:{tmp_path}", TRAIN)
    weights = {name: w for name, w in BERT.state_dict().items() if name != "classifier.weight"}
    BERT.save_pretrained(tmp_path, state_dict=weights)
    with pytest.raises(eb.InputError, match=r"no weights for 'classifier\.weight'"):
        eb.ood.fit(f"hf:{tmp_path}", TRAIN)
    (tmp_path / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoModel": "a.B"}}')
    with pytest.raises(eb.InputError, match="needs code from outside"):
        eb.ood.fit(f"hf:{tmp_path}", TRAIN)
    with pytest.raises(eb.InputError, match="'timm:' or 'hf:'"):
        eb.ood.fit("resnet18", TRAIN)


def test_a_tokenizer_serves_a_users_own_module():
    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = BERT

        def forward(self, input_ids, attention_mask):
            return self.inner(input_ids, attention_mask).logits

    np.testing.assert_allclose(fitted(Own()).read(NEW).logits, alone(BERT, NEW), atol=1e-4)


@pytest.mark.parametrize(
    ("x", "message"),
    [(["w1", None], "None among its texts"), ("w1 w2", "put it in a list"), ({"a": [1]}, "needs")],
)
def test_unusable_texts_are_refused(x, message):
    with pytest.raises(eb.InputError, match=message):
        fitted(BERT).score(x)


@pytest.mark.parametrize(
    ("family", "side", "stages", "widths"),
    [
        ("ViT", 16, r"layers?\.\d", [8, 8]),
        ("ResNet", 64, r"stages\.\d", [6, 8, 10]),
        ("ConvNext", 64, r"stages\.\d", [6, 8, 10]),  # The second is 8 by 8 by 8.
        ("Swin", 32, r"encoder\.layers\.\d", [8, 16, 16]),
    ],
)
def test_the_stages_are_whole_blocks_with_their_channels(family, side, stages, widths):
    net = tiny(family, "ForImageClassification", image_size=side)
    x = np.random.default_rng(0).normal(size=(4, 3, side, side)).astype(np.float32)
    anatomy = eb.ood.fit(net, x, detector="react", held_out=0)._reader.anatomy
    chosen = [layer for layer in anatomy.layers if layer.name in anatomy.stages]
    assert all(re.search(f"{stages}$", layer.name) for layer in chosen)
    assert [layer.width for layer in chosen] == widths
    assert {layer.channels for layer in chosen} == {"first" if "stages" in stages else "last"}


def test_a_multi_label_model_is_not_read_as_a_softmax():
    net = tiny("Bert", CLASSIFIER, problem_type="multi_label_classification")
    with pytest.raises(eb.InputError, match="a classifier's logits"):
        fitted(net, detector="msp")
    train, new = (
        alone(net, x, lambda out: net.bert.pooler(out.hidden_states[-1])[0]) for x in (TRAIN, NEW)
    )
    found = fitted(net, detector="dknn(k=1)").score(NEW)
    np.testing.assert_allclose(found, nearest(train, new), atol=1e-4)


def test_t5_gives_the_mean_of_its_encoders_tokens():
    torch.manual_seed(0)
    config = hf.T5Config(vocab_size=34, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    net = hf.T5ForConditionalGeneration(config).eval()
    train, new = (alone(net.encoder, x, lambda out: out[0][0].mean(0)) for x in (TRAIN, NEW))
    found = fitted(net, detector="dknn(k=1)").score(NEW)
    np.testing.assert_allclose(found, nearest(train, new), atol=1e-4)


@torch.no_grad()
def test_clip_gives_its_embedding_of_images_or_of_texts():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2}
    text = sizes | {"vocab_size": 34, "bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 1}
    vision = sizes | {"image_size": 16, "patch_size": 4}
    net = hf.CLIPModel(hf.CLIPConfig(text_config=text, vision_config=vision)).eval()
    images = pictures(len(TRAIN)), pictures(len(NEW), 1)
    outputs = [
        net(**TOKENIZER(x, padding=True, return_tensors="pt"), **PROCESSOR(p, return_tensors="pt"))
        for x, p in zip((TRAIN, NEW), images, strict=True)
    ]
    for key, (train, new), step in (
        ("text_embeds", (TRAIN, NEW), TOKENIZER),
        ("image_embeds", images, PROCESSOR),
    ):
        found = fitted(net, train, detector="dknn(k=1)", preprocess=step).score(new)
        truth = nearest(*(o[key].numpy() for o in outputs))
        np.testing.assert_allclose(found[truth > 0], truth[truth > 0], atol=1e-4)
        assert (found[truth == 0] < 1e-3).all()  # The root of float32's rounding.


def test_offloaded_weights_are_read():
    net = pytest.importorskip("accelerate").cpu_offload(copy.deepcopy(BERT), torch.device("cpu"))
    found = fitted(net, detector="vim").read(NEW).logits
    np.testing.assert_allclose(found, alone(BERT, NEW), atol=1e-4)


@pytest.mark.parametrize("cached", [False, True])
def test_the_tokenizer_comes_from_the_models_subfolder_and_revision(cached, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    root = tmp_path / "models--owner--model" / "snapshots" / ("1" * 40)
    other = tokenizer()
    other.add_tokens(["w1 w2"])
    for part, folder in ((BERT, root / "tuned"), (TOKENIZER, root / "tuned"), (other, root)):
        part.save_pretrained(folder)
    where = {"subfolder": "tuned"} | ({"revision": root.name} if cached else {})
    net = type(BERT).from_pretrained("owner/model" if cached else root, **where)
    new = [*NEW, "w1 w2"]
    found = eb.ood.fit(net, TRAIN, detector="mls").read(new).logits
    np.testing.assert_allclose(found, alone(BERT, new), atol=1e-4)
    BERT.save_pretrained(root)
    with pytest.raises(eb.InputError, match="prepare its inputs differently"):
        eb.ood.fit(net, TRAIN, detector="mls")
