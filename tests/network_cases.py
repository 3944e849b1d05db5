"""Networks as people write them, each with its data and with its own answers for them."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader

TRAIN, HELD_OUT, NEW, MORE = slice(0, 240), slice(240, 360), slice(360, 480), slice(480, 600)
ROWS = 600
GOOD, BAD = ["good", "great", "fine"], ["bad", "awful", "poor"]
NAMES, PLACES = ["ada", "bo"], ["rome", "oslo"]
FILLERS = ["the", "a", "film", "was", "in", "and", "so", "it"]
TAGS = ["O", "PER", "LOC"]


class Case(NamedTuple):
    """`data(rows)` gives x and y, and `logits(rows)` what the network says of them."""

    net: nn.Module
    data: Callable
    logits: Callable
    options: dict = {}  # noqa: RUF012
    stock: bool = False

    def x(self, rows):
        return self.data(rows)[0]

    def pair(self, rows):
        x, y = self.data(rows)
        return x if y is None else (x, y)


def trained(net, loss, steps=60, rate=0.02):
    optimiser = torch.optim.Adam(net.parameters(), rate)
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
    return net.eval()


def noisy(labels, share=0.1):
    flipped = torch.rand(len(labels)) < share
    return torch.where(flipped, torch.randint(int(labels.max()) + 1, labels.shape), labels)


def word_pieces():
    """A tokenizer in which a word that ends in "s" is two tokens."""
    hf, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "##s", *GOOD, *BAD, *NAMES, *PLACES, *FILLERS]
    numbers = {word: number for number, word in enumerate(words)}
    core = tokenizers.Tokenizer(tokenizers.models.WordPiece(numbers, unk_token="[UNK]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    core.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    inputs = ["input_ids", "attention_mask"]
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="[PAD]", unk_token="[UNK]", model_input_names=inputs
    )


def sentences(special, rng):
    """Return lists of words, in which one is from `special`, and which one that is."""
    chosen = rng.integers(len(special), size=ROWS)
    words = [[*rng.choice(FILLERS, rng.integers(3, 8)), special[index]] for index in chosen]
    return [
        [str(word) + "s" * (rng.random() < 0.2) for word in rng.permutation(w)] for w in words
    ], chosen


def _text_settings(tokenizer, labels):
    names = dict(enumerate(labels))
    return {"vocab_size": len(tokenizer), "id2label": names, "max_position_embeddings": 24}


def distilbert():
    hf, tokenizer = pytest.importorskip("transformers"), word_pieces()
    words, chosen = sentences(BAD + GOOD, np.random.default_rng(0))
    texts, y = [" ".join(one) for one in words], noisy(torch.tensor(chosen < 3).long())
    sizes = {"dim": 16, "hidden_dim": 16, "n_layers": 1, "n_heads": 2}
    # The network's order is not the alphabet's.
    config = hf.DistilBertConfig(**sizes, **_text_settings(tokenizer, ["POSITIVE", "NEGATIVE"]))
    net, names = hf.DistilBertForSequenceClassification(config), np.array(["positive", "negative"])

    def logits(rows):
        return net(**tokenizer(texts[rows], padding=True, return_tensors="pt")).logits

    trained(net, lambda: F.cross_entropy(logits(TRAIN), y[TRAIN]), rate=0.01)
    return Case(net, lambda r: (texts[r], names[y[r]]), logits, {"tokenizer": tokenizer}, True)


def tagger():
    hf, tokenizer = pytest.importorskip("transformers"), word_pieces()
    words, _ = sentences(NAMES + PLACES, np.random.default_rng(0))
    known = dict.fromkeys(NAMES, 1) | dict.fromkeys(PLACES, 2)
    y = [torch.tensor([known.get(word.rstrip("s"), 0) for word in one]) for one in words]
    y = noisy(torch.cat(y), 0.05).split([*map(len, y)])
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = hf.BertConfig(**sizes, num_hidden_layers=1, **_text_settings(tokenizer, TAGS))
    net = hf.BertForTokenClassification(config)

    def logits(rows):
        """Those of each word's first token, for all the texts in a row."""
        batch = tokenizer(words[rows], is_split_into_words=True, padding=True, return_tensors="pt")
        firsts = [
            (text, batch.word_to_tokens(text, word).start)
            for text, one in enumerate(words[rows])
            for word in range(len(one))
        ]
        return net(**batch).logits[tuple(torch.tensor(firsts).T)]

    trained(net, lambda: F.cross_entropy(logits(TRAIN), torch.cat(y[TRAIN])), 25, 0.01)
    tags = [[TAGS[tag] for tag in one] for one in y]
    return Case(net, lambda r: (words[r], tags[r]), logits, {"tokenizer": tokenizer}, True)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm, self.out = nn.Embedding(12, 6), nn.LSTM(6, 8), nn.Linear(8, 2)

    def forward(self, tokens, lengths):
        packed = pack_padded_sequence(self.embed(tokens), lengths.cpu(), True, False)
        return self.out(self.lstm(packed)[1][0][-1])


def with_lengths(batch):
    tokens, labels = zip(*batch, strict=True)
    return pad_sequence(tokens, True), torch.tensor([*map(len, tokens)]), torch.stack(labels)


def lstm():
    tokens = [torch.randint(1, 12, (int(length),)) for length in torch.randint(4, 14, (ROWS,))]
    y = noisy(torch.stack([one[-1] > 5 for one in tokens]).long())
    examples, net = [*zip(tokens, y, strict=True)], Recurrent()

    def logits(rows):
        return net(*with_lengths(examples[rows])[:2])

    trained(net, lambda: F.cross_entropy(logits(TRAIN), y[TRAIN]), 30)
    return Case(
        net, lambda r: (DataLoader(examples[r], 16, True, collate_fn=with_lengths), None), logits
    )


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.see = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
        self.mix = nn.Sequential(nn.Linear(5, 12), nn.Tanh(), nn.Dropout(0.1), nn.Linear(12, 3))

    def forward(self, image, table):
        return self.mix(torch.cat([self.see(image).flatten(1), table], 1))


def rows_of_three_classes():
    x = torch.randn(ROWS, 3)
    return x, noisy(x.argmax(1))


def two_inputs():
    (table, y), images, net = rows_of_three_classes(), torch.randn(ROWS, 1, 5, 5), TwoInputs()

    def logits(rows):
        return net(images[rows], table[rows])

    trained(net, lambda: F.cross_entropy(logits(TRAIN), y[TRAIN]))
    return Case(net, lambda r: ((images[r], table[r]), y[r]), logits)


class TwoHeads(nn.Module):
    """The head that is wanted is neither the first to be returned nor the last to run."""

    def __init__(self):
        super().__init__()
        self.body, self.kind, self.size = nn.Linear(3, 12), nn.Linear(12, 3), nn.Linear(12, 3)

    def forward(self, x):
        hidden = self.body(x).tanh()
        kind = self.kind(hidden).softmax(1)
        return {"size": self.size(hidden), "kind": kind}


def two_heads():
    (x, y), net = rows_of_three_classes(), TwoHeads()

    def logits(rows):
        return net(x[rows])["kind"].log()

    trained(net, lambda: F.nll_loss(logits(TRAIN), y[TRAIN]))
    return Case(net, lambda r: (x[r], y[r]), logits, {"output": "kind"})


class PointNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.each = nn.Sequential(nn.Linear(3, 12), nn.ReLU(), nn.Linear(12, 8), nn.ReLU())
        self.out = nn.Linear(8, 3)

    def forward(self, points, mask):
        return self.out((self.each(points) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def with_masks(batch):
    clouds, labels = zip(*batch, strict=True)
    masks = [torch.ones(len(cloud), dtype=torch.bool) for cloud in clouds]
    points, mask = pad_sequence(clouds, True, 9.0), pad_sequence(masks, True)
    return {"points": points, "mask": mask, "labels": torch.stack(labels)}


def point_clouds():
    (centres, y), net = rows_of_three_classes(), PointNet()
    clouds = [centre + 0.3 * torch.randn(int(torch.randint(3, 30, ())), 3) for centre in centres]
    examples = [*zip(clouds, y, strict=True)]

    def logits(rows):
        batch = with_masks(examples[rows])
        return net(batch["points"], batch["mask"])

    trained(net, lambda: F.cross_entropy(logits(TRAIN), y[TRAIN]))
    return Case(net, lambda r: (DataLoader(examples[r], 16, collate_fn=with_masks), None), logits)


def lightning_module():
    lightning = pytest.importorskip("lightning")

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(3, 12), nn.Tanh(), nn.Linear(12, 3))

        def forward(self, batch):
            return self.layers(batch["x"] - batch["offset"])

    (x, y), offset, net = rows_of_three_classes(), torch.randn(ROWS, 3), Classifier()
    examples = [{"x": a + b, "offset": b, "y": c} for a, b, c in zip(x, offset, y, strict=True)]

    def logits(rows):
        return net({"x": x[rows] + offset[rows], "offset": offset[rows]})

    trained(net, lambda: F.cross_entropy(logits(TRAIN), y[TRAIN]))
    return Case(net, lambda rows: (DataLoader(examples[rows], 32), None), logits)


_MAKERS = distilbert, tagger, lstm, two_inputs, two_heads, point_clouds, lightning_module
CASES = {make.__name__: make for make in _MAKERS}


@cache
def case_of(name):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return CASES[name]()


def probs_of(p, case, rows):
    """Those of a prediction, without a text's padding."""
    if len(p.shape) == 1:
        return p.probs
    return np.concatenate(
        [one[: len(words)] for one, words in zip(p.probs, case.x(rows), strict=True)]
    )
