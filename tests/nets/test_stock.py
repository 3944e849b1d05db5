"""A model as its library built it is rebuilt from JSON, and any other is not."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from ood_hub_cases import tiny
from torch import nn
from torch.testing import assert_close

import errorbar as eb
from errorbar.nets.pretrained.stock import describe, rebuild

TOKENS = torch.arange(3, 13).view(2, 5)
PIXELS = torch.linspace(-1, 1, 2 * 3 * 16 * 16).view(2, 3, 16, 16)
CLASSIFIER = "ForSequenceClassification"


def with_lora(net, **settings):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=2, lora_alpha=6, init_lora_weights=False, **settings)
    return peft.get_peft_model(net, config)


def from_timm(name, **settings):
    pytest.importorskip("timm", minversion="1.0.32", reason="It does not remember the settings")
    return timm.create_model(name, **settings)


def with_own_last_layer():
    net = from_timm("test_resnet", drop_rate=0.3)
    net.fc = nn.Linear(net.fc.in_features, 4)
    return net


def swin():
    sizes = {"embed_dim": 4, "depths": [1], "num_heads": [1], "window_size": 2, "image_size": 16}
    return hf.Swinv2ForImageClassification(hf.Swinv2Config(pretrained_window_sizes=[6], **sizes))


STOCK = {
    "DistilBert": lambda: tiny("DistilBert", CLASSIFIER),
    "tagger": lambda: tiny("Bert", "ForTokenClassification"),
    "tied": lambda: tiny("GPT2", "LMHeadModel"),
    "LoRA": lambda: with_lora(tiny("Bert", CLASSIFIER), task_type="SEQ_CLS"),
    "ViT": lambda: tiny("ViT", "ForImageClassification"),
    "SwinV2": swin,
    "timm": lambda: from_timm("test_vit", img_size=16, depth=1, num_classes=3),
    "timm with a new last layer": with_own_last_layer,
    "timm with LoRA": lambda: with_lora(with_own_last_layer(), target_modules=["conv2"]),
}


@pytest.mark.parametrize("name", STOCK)
def test_the_rebuilt_model_computes_the_same_from_the_same_weights(name):
    torch.manual_seed(0)
    net = STOCK[name]().eval()
    x = TOKENS if getattr(net, "main_input_name", "") == "input_ids" else PIXELS
    expected, state = net(x), torch.get_rng_state()
    spec = json.loads(json.dumps(describe(net)))
    assert torch.equal(state, torch.get_rng_state())
    again = rebuild(spec).eval()
    again.load_state_dict(net.state_dict())
    assert_close(getattr(again(x), "logits", again(x)), getattr(expected, "logits", expected))
    if hasattr(net, "config"):
        assert again.config.id2label == net.config.id2label


def test_a_model_that_was_saved_and_loaded_is_stock(tmp_path):
    tiny("Bert", CLASSIFIER).save_pretrained(tmp_path)
    net = hf.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    net(TOKENS, output_hidden_states=True)
    assert describe(net)["transformers"] == "BertForSequenceClassification"
    assert str(tmp_path) not in json.dumps(describe(net))


class Own(hf.BertForSequenceClassification):
    pass


@pytest.mark.parametrize(
    "alter",
    [
        lambda net: setattr(net, "__class__", Own),
        lambda net: setattr(net, "classifier", nn.Linear(8, 5)),
        lambda net: setattr(net.bert.pooler, "activation", nn.ReLU()),
        lambda net: setattr(net.dropout, "p", 0.7),
        lambda net: setattr(net.classifier, "forward", lambda x: x),
        lambda net: net.bert.encoder.layer.pop(1),
        lambda net: net.classifier.register_forward_hook(lambda layer, x, out: 2 * out),
    ],
)
def test_an_altered_model_is_not_described(alter):
    alter(net := tiny("Bert", CLASSIFIER))
    assert describe(net) is None


@pytest.mark.parametrize(
    "spec",
    [
        {"timm": "hf-hub:owner/model", "arguments": {}},
        {"timm": "test_vit", "arguments": {"checkpoint_path": "weights.pt"}},
        {"transformers": "pipeline", "config": {"model_type": "bert"}},
        {"transformers": "OwnModel", "config": {"model_type": "own"}},
        {"transformers": "DetrModel", "config": {"model_type": "detr"}},
        {"transformers": "RwkvModel", "config": {"model_type": "rwkv"}},
        {"transformers": "TimmBackbone", "config": {"model_type": "timm_backbone"}},
    ],
)
def test_a_description_cannot_ask_for_code_or_files(spec):
    with pytest.raises(eb.InputError, match=r"net=|pass it|is a timm model"):
        rebuild(spec)


def test_a_description_cannot_name_a_module_for_peft_to_import():
    spec = describe(STOCK["LoRA"]())
    spec["lora"] |= {"megatron_config": {"a": 1}, "megatron_core": "own"}
    assert rebuild(spec).peft_config["default"].megatron_config is None


def volumes():
    layers = [nn.Conv3d(1, 2, 2), nn.MaxPool3d(2), nn.Dropout3d(), nn.AdaptiveAvgPool3d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(2, 3))


@pytest.mark.parametrize(
    ("build", "shape"),
    [(STOCK["timm"], (3, 16, 16)), (STOCK["ViT"], (3, 16, 16)), (volumes, (1, 5, 5, 5))],
)
def test_a_wrapped_model_opens_with_no_net(build, shape, tmp_path):
    torch.manual_seed(0)
    net, x = build().eval(), torch.randn(12, *shape)
    y = getattr(net(x), "logits", net(x)).argmax(1).numpy()
    y[:3] = range(3)
    model = eb.wrap([net, net], x, y, task="classification", calibrate=False)
    model.save(tmp_path / "model")
    np.testing.assert_allclose(eb.load(tmp_path / "model").predict(x).probs, model.predict(x).probs)
