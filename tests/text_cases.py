"""A tiny language model in a folder, and reviews whose mood it has learnt."""

import numpy as np
import pytest
import torch
from network_cases import BAD, GOOD, case_of, sentences


def save_language_model(folder):
    case = case_of("distilbert")
    case.net.save_pretrained(folder)
    case.options["tokenizer"].save_pretrained(folder)
    return folder


def reviews(seed=1):
    """Return 600 texts, and whether each is good."""
    words, chosen = sentences(BAD + GOOD, np.random.default_rng(seed))
    return [" ".join(one) for one in words], chosen >= len(BAD)


def mean_states(folder, texts):
    """Embed each text alone, with transformers."""
    hf = pytest.importorskip("transformers")
    model, read = hf.AutoModel.from_pretrained(folder), hf.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        return torch.cat([model(**read(one, return_tensors="pt"))[0].mean(1) for one in texts])
