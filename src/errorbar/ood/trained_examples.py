"""Keep the examples that a network has trained on away from the threshold."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import softmax

from errorbar.metrics.sample import overlap_of
from errorbar.ood.detectors.plans import Joint, Plan, Single
from errorbar.ood.extractors.arrays import Precomputed
from errorbar.ood.hold_out import hold_out
from errorbar.ood.reading.anatomy import ENCODED, Anatomy, Site
from errorbar.ood.reading.reader import Reader
from errorbar.ood.rows import KEYS, LABELS, SEEN, Rows

_ENOUGH = 60


def hold_out_unseen(blocks: Iterator[Rows], share: float, rest: Callable[[Rows], None]) -> Rows:
    """As `hold_out`, but take only rows that were not trained on, if there are enough."""
    total = 0

    def favoured(rows: Rows) -> Rows:
        nonlocal total
        total += len(rows)
        if SEEN not in rows._columns:
            return rows
        factor = np.where(rows._columns[SEEN][:, 0] == 0, share, 1)
        return Rows(rows._columns | {KEYS: rows._columns[KEYS] * factor}, rows._origin)

    held = hold_out(map(favoured, blocks), share, rest)
    if SEEN not in held._columns or not len(held):
        return held
    unseen, wanted = held._columns[SEEN][:, 0] == 0, round(share * total)
    by_chance = held._columns[KEYS] / np.where(unseen, share, 1)
    order = by_chance.argsort()
    kept = order[by_chance[order] < share]
    # New rows may equal training rows by chance, and then the threshold must have such rows too.
    if trained_share(held._take(kept)) and unseen.sum() >= min(_ENOUGH, 0.9 * wanted):
        kept = np.flatnonzero(unseen)[:wanted]
    others = Rows(held._columns | {KEYS: by_chance}, held._origin)
    rest(others._take(np.setdiff1d(order, kept)))
    return held._take(kept)


def trained_share(rows: Rows) -> float:
    """Return the share that were trained on, or 0 if chance explains it or none are known."""
    if SEEN not in rows._columns:
        return 0.0
    seen = rows._columns[SEEN][:, :2]
    return float(np.nanmean(seen[:, 0])) if overlap_of([seen]) else 0.0


def known_to_be_new(rows: Rows, reader: Reader) -> bool:
    """Tell whether the network has not trained on them, beyond any that it recognises."""
    if SEEN in rows._columns:
        return bool(rows._columns[SEEN][:, 2].all())
    if isinstance(reader.extractor, Precomputed):
        # A head, logits or labels are signs that a network was trained for these data.
        return not (reader.classes or reader.last_layer or LABELS in rows._columns)
    return reader.extractor.published and not _seems_learnt(rows)


def _seems_learnt(held: Rows) -> bool:
    """Tell whether a classifier is right about nearly all, or with no labels nearly sure."""
    right = (
        rows.predicted == rows.labels if LABELS in held._columns else softmax(rows.logits, 1).max(1)
        for rows in held._blocks()
    )
    return bool(held._origin.classes and sum(map(np.sum, right)) > 0.95 * len(held))


def reads_weights(plan: Plan, anatomy: Anatomy) -> bool:
    """Tell whether its scores depend on what the network has learnt."""
    if isinstance(plan, Joint):
        return any(reads_weights(part, anatomy) for part in plan.parts)
    if not isinstance(plan, Single):
        return True
    site = Site(plan.tap.layer) if plan.tap.layer else anatomy.features
    return site != Site(ENCODED) or plan.detector._uses() != ("features",)
