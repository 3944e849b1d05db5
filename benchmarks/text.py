"""Fit on sentences of SST-2, beside logistic regression on the same embeddings."""

import time

import numpy as np
import pandas as pd
import torch
from common import LEVEL, Journal, data_file, parser, show
from sklearn.linear_model import LogisticRegressionCV

import errorbar as eb

TRAINING_TEXTS = 1000
MODEL = eb.nets.HuggingFaceText().model
WAYS = {
    "default": {},
    "lora=8, laplace": {"net": eb.nets.HuggingFaceText(lora=8), "method": "laplace"},
    "tune=True": {"net": eb.nets.HuggingFaceText(tune=True)},
}


def sst2(part: str) -> pd.DataFrame:
    path = data_file(f"sst2/{part}.tsv")
    return pd.read_csv(path, sep="\t", names=["sentence", "label"], quoting=3)


@torch.inference_mode()
def embeddings(texts: pd.Series) -> np.ndarray:
    from transformers import AutoModel, AutoTokenizer

    net, tokenizer = AutoModel.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    order, means = np.argsort(texts.str.len().to_numpy()), []
    for rows in np.array_split(order, len(texts) // 32):
        batch = tokenizer(texts.iloc[rows].tolist(), padding=True, return_tensors="pt")
        mask = batch["attention_mask"][..., None]
        means.append((net(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))
    return torch.cat(means).numpy()[order.argsort()]


def measure(way: str) -> dict:
    train, test = sst2("train").sample(TRAINING_TEXTS, random_state=0), sst2("test")
    start = time.process_time()
    if way == "logistic regression":
        peer = LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
        peer.fit(embeddings(train.sentence), train.label)
        fitted = time.process_time()
        p = eb.Categorical(peer.predict_proba(embeddings(test.sentence)))
    elif way == "a column of a table":
        model = eb.fit(train, "label", columns=eb.Columns(text="sentence"))
        fitted, p = time.process_time(), model.predict(test)
    else:
        model = eb.fit(train.sentence.tolist(), train.label.to_numpy(), **WAYS[way])
        fitted, p = time.process_time(), model.predict(test.sentence.tolist())
    costs = {"seconds to fit": fitted - start, "seconds to predict": time.process_time() - fitted}
    y, names = test.label.to_numpy(), ["accuracy", "nll", "coverage", "set_size"]
    scores = eb.evaluate(p, y, scores=names, level=LEVEL)
    # A random third of the test set calibrates conformal sets, and the rest tests them.
    aside, rest = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 3])
    conformal = eb.calibrate(p[aside], y[aside])(p[rest])
    after = eb.evaluate(conformal, y[rest], scores=names[2:], level=LEVEL)
    sets = {f"conformal {name}": float(after[name]) for name in names[2:]}
    return {name: float(scores[name]) for name in names} | sets | costs


def main() -> None:
    journal = Journal(parser(__doc__).parse_args().journal)
    embeddings(sst2("dev").sentence[:32])  # No timing is to include imports or a download.
    for way in ["logistic regression", "a column of a table", *WAYS]:
        journal.run(measure, way=way)
    show(journal.frame().set_index("way"), ["transformers", "peft", "scikit-learn"])


if __name__ == "__main__":
    main()
