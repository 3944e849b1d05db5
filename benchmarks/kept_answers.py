"""Bound the error among the kept answers of flan-t5-small on XQuAD, over repeated splits.

Half the paragraphs choose a threshold, and the others test it. A test half is noisy too, so the
promise itself is checked on paragraphs drawn with replacement, whose true risk is that of all.
With `--journal`, the answers are generated only once.
"""

import json
import re
import string
import warnings

import numpy as np
import pandas as pd
import torch
from common import Journal, data_file, parser, show
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import errorbar as eb

MODEL, RISKS, SPLITS = "google/flan-t5-small", (0.1, 0.15, 0.2, 0.25), 200


def words(answer: str) -> list[str]:
    """As in SQuAD's exact match: no case, punctuation or articles."""
    bare = answer.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()


def answers(journal: Journal) -> pd.DataFrame:
    articles = json.loads(data_file("xquad_en/xquad.en.json").read_text(encoding="utf-8"))["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    net = AutoModelForSeq2SeqLM.from_pretrained(MODEL)

    def answer(paragraph: int) -> dict:
        context, questions = (paragraphs[paragraph][key] for key in ("context", "qas"))
        prompts = [f"{context}\n\nQuestion: {one['question']}\nAnswer:" for one in questions]
        batch = tokenizer(prompts, padding=True, return_tensors="pt")
        out = net.generate(
            **batch, max_new_tokens=24, output_scores=True, return_dict_in_generate=True
        )
        steps = net.compute_transition_scores(out.sequences, out.scores, normalize_logits=True)
        scores = torch.where(out.sequences[:, 1:] == tokenizer.pad_token_id, 0, steps).sum(1)
        texts = tokenizer.batch_decode(out.sequences, skip_special_tokens=True)
        right = [
            any(words(text) == words(truth["text"]) for truth in one["answers"])
            for text, one in zip(texts, questions, strict=True)
        ]
        return {"score": scores.tolist(), "right": right}

    for paragraph in range(len(paragraphs)):
        journal.run(answer, paragraph=paragraph)
    return journal.frame().explode(["score", "right"], ignore_index=True).infer_objects()


def outcome(rows: pd.DataFrame, chosen) -> tuple[float, float]:
    """Return the share kept and the share of those that is wrong. Paragraphs count equally."""
    kept = chosen.keeps(rows.score) / rows.groupby("paragraph").score.transform("size")
    wrong = kept[~rows.right].sum() / kept.sum() if kept.any() else np.nan
    return kept.sum() / rows.paragraph.nunique(), wrong


def trial(rows: pd.DataFrame, risk: float, by_paragraph: bool, seed: int) -> dict:
    rng, each = np.random.default_rng(seed), list(rows.groupby("paragraph").indices.values())

    def choose(paragraphs: np.ndarray):
        some = rows.iloc[np.concatenate([each[i] for i in paragraphs])]
        units = np.arange(len(paragraphs)).repeat([len(each[i]) for i in paragraphs])
        return eb.selective(
            some.score, some.right, risk=risk, units=units if by_paragraph else None
        )

    half = rng.permutation(len(each))[: len(each) // 2]
    kept, wrong = outcome(rows[~rows.paragraph.isin(half)], choose(half))
    true = outcome(rows, choose(rng.integers(len(each), size=len(half))))[1]
    over = {"test half over": wrong > risk, "true risk over": true > risk}
    return {"kept": kept, "none kept": kept == 0, "wrong among kept": wrong} | over


def main() -> None:
    warnings.simplefilter("ignore", eb.ErrorbarWarning)  # To keep nothing is counted.
    rows = answers(Journal(parser(__doc__).parse_args().journal))
    print(f"{rows.right.mean():.1%} of {len(rows):,} answers are right.\n")
    found = {
        (risk, unit): pd.DataFrame(
            [trial(rows, risk, unit == "paragraph", seed) for seed in range(SPLITS)]
        ).mean()
        for risk in RISKS
        for unit in ("paragraph", "answer")
    }
    show(pd.DataFrame(found).T.rename_axis(["risk", "unit"]), ["transformers"])


if __name__ == "__main__":
    main()
