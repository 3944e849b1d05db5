"""Tiny random models from transformers, and things to feed them."""

import numpy as np
import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = [f"w{number}" for number in range(30)]
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
LABELS = {0: "SAD", 1: "GLAD", 2: "CROSS"}
LONGEST = 16
_LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
_TEXT = {"vocab_size": 34, "hidden_size": 8, "max_position_embeddings": LONGEST, "pad_token_id": 1}
_SETTINGS = {
    "Bert": _TEXT | _LAYERS,
    "Roberta": _TEXT | _LAYERS | {"max_position_embeddings": LONGEST + 2},
    "FNet": _TEXT | {"num_hidden_layers": 1, "intermediate_size": 12},
    "DistilBert": _TEXT | {"n_layers": 2, "n_heads": 2, "hidden_dim": 12},
    "GPT2": _TEXT
    | {"n_layer": 2, "n_head": 2, "pad_token_id": None, "bos_token_id": 0, "eos_token_id": 2},
    "ViT": _LAYERS | {"hidden_size": 8, "image_size": 16, "patch_size": 4},
    "Dinov2": _LAYERS | {"hidden_size": 8, "image_size": 16, "patch_size": 4},
    "ResNet": {"embedding_size": 4, "hidden_sizes": [6, 8, 10], "depths": [1, 1, 1]},
    "ConvNext": {"num_stages": 3, "hidden_sizes": [6, 8, 10], "depths": [1, 2, 1]},
    "Swin": {"embed_dim": 4, "depths": [2, 3, 2], "num_heads": [1, 1, 1], "window_size": 2},
}


def tiny(family, kind="", **settings):
    """Large first weights make the outputs depend on the inputs."""
    if family == "ResNet":
        settings["layer_type"] = "basic"
    usual = _SETTINGS[family] | {"id2label": LABELS, "initializer_range": 0.5}
    config = getattr(hf, f"{family}Config")(**usual | settings)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return getattr(hf, f"{family}{kind or 'Model'}")(config).eval()


def tokenizer(**settings):
    vocabulary = {word: number for number, word in enumerate(SPECIAL + WORDS)}
    core = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    usual = {"pad_token": "<pad>", "model_input_names": ["input_ids", "attention_mask"]}
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, **usual | settings)


def texts(n, seed=0, most=12):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(1, most))) for _ in range(n)]


def pictures(n, seed=0, size=(20, 27)):
    pixels = np.random.default_rng(seed).integers(256, size=(n, *size, 3), dtype=np.uint8)
    return [Image.fromarray(one) for one in pixels]
