"""Wrap a text classifier and a tagger from Hugging Face, and a network whose data are a stream."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import torch
from common import LEVEL, Journal, data_file, parser, show
from scipy import optimize, special

import errorbar as eb

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TAGGER = "dslim/bert-base-NER"
# The tagger was trained on news, with other kinds of entity.
KINDS = {"person": "PER", "location": "LOC", "corporation": "ORG", "group": "ORG"}


def sst2(part: str) -> tuple[list[str], np.ndarray]:
    table = pd.read_csv(data_file(f"sst2/{part}.tsv"), sep="\t", header=None, quoting=3)
    return table[0].tolist(), table[1].to_numpy()


def nll(logits: np.ndarray, y: np.ndarray) -> float:
    return float(-special.log_softmax(logits, axis=1)[np.arange(len(y)), y].mean())


def classifier() -> dict:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    net = AutoModelForSequenceClassification.from_pretrained(CLASSIFIER)
    tokenizer = AutoTokenizer.from_pretrained(CLASSIFIER)
    (texts, labels), held_out, (new, truth) = map(sst2, ["train", "dev", "test"])

    @torch.inference_mode()
    def bare(texts: list[str]) -> np.ndarray:
        """Batches of like lengths have the least padding."""
        order = np.argsort([len(ids) for ids in tokenizer(texts)["input_ids"]])
        parts = ([texts[i] for i in rows] for rows in np.array_split(order, len(texts) // 32))
        out = [net(**tokenizer(part, padding=True, return_tensors="pt")).logits for part in parts]
        return torch.cat(out).numpy()[order.argsort()]

    start = time.process_time()
    model = eb.wrap(net, texts[:2000], labels[:2000], held_out=held_out)
    wrapped = time.process_time()
    p = model.predict(new)
    sets, predicted = p.sets(LEVEL), time.process_time()
    logits = bare(new)
    passed, own = time.process_time(), bare(held_out[0])
    temperature = optimize.minimize_scalar(lambda t: nll(own / t, held_out[1]), bounds=(0.1, 10)).x
    return {
        "NLL": nll(np.log(p.probs), truth),
        "NLL, temperature alone": nll(logits / temperature, truth),
        "NLL, raw": nll(logits, truth),
        "coverage": float(sets[np.arange(len(truth)), truth].mean()),
        "seconds to wrap": wrapped - start,
        "seconds to predict": predicted - wrapped,
        "seconds of a bare pass": passed - predicted,
    }


def tagger(split: int) -> dict:
    from transformers import AutoModelForTokenClassification

    blocks = data_file("wnut17/dev.conll").read_text(encoding="utf-8").strip().split("\n\n")
    texts = [[line.split("\t") for line in block.splitlines()] for block in blocks]

    def part(rows: np.ndarray) -> tuple[list, list]:
        words = [[word for word, _ in texts[row]] for row in rows]
        tags = [[tag for _, tag in texts[row]] for row in rows]
        return words, [
            [t if t == "O" else t[:2] + KINDS.get(t[2:], "MISC") for t in o] for o in tags
        ]

    order = np.random.default_rng(split).permutation(len(texts))
    own, held_out, (new, truth) = map(part, np.split(order, [200, 600]))
    net = AutoModelForTokenClassification.from_pretrained(TAGGER)
    p = eb.wrap(net, *own, held_out=held_out).predict(new)
    real = np.arange(p.shape[1]) < np.array([*map(len, truth)])[:, None]
    y = np.array([list(p.classes).index(tag) for tags in truth for tag in tags])
    entity, found = np.asarray(p.classes)[y] != "O", {}
    for name, sets in (("", p.sets(LEVEL)), (", by_class=False", p.sets(LEVEL, by_class=False))):
        covered = sets[real][np.arange(len(y)), y]
        found[f"entities covered{name}"] = float(covered[entity].mean())
        found[f"others covered{name}"] = float(covered[~entity].mean())
        found[f"set size{name}"] = float(sets[real].sum(1).mean())
    return found


class Stream(torch.utils.data.IterableDataset):
    """Batches of one megabyte, whose labels a network draws."""

    def __init__(self, net: torch.nn.Module, megabytes: int, seed: int) -> None:
        self.net, self.megabytes, self.seed = net, megabytes, seed

    def __iter__(self):
        generator = torch.Generator().manual_seed(self.seed)
        for _ in range(self.megabytes):
            x = torch.randn(250, 1000, generator=generator)
            yield (
                x,
                (10 * self.net(x).detach()).softmax(1).multinomial(1, generator=generator)[:, 0],
            )


def _peak(megabytes: int) -> float:
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(1000, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    x, held_out = (
        torch.utils.data.DataLoader(Stream(net, size, seed), batch_size=None)
        for seed, size in enumerate([megabytes, 4])
    )
    eb.wrap(net, x, held_out=held_out)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def stream(megabytes: int) -> dict:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return {"peak MB": pool.submit(_peak, megabytes).result()}


def main() -> None:
    journal = Journal(parser(__doc__).parse_args().journal)
    for megabytes in (400, 4000):
        journal.run(lambda case, size: stream(size), case="stream", size=megabytes)
    journal.run(lambda case: classifier(), case="classifier")
    for split in range(5):
        journal.run(lambda case, split: tagger(split), case="tagger", split=split)
    for _, rows in journal.frame().groupby("case"):
        show(rows.dropna(axis=1).T, ["transformers"])


if __name__ == "__main__":
    main()
