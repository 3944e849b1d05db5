"""Scores for any prediction, each with an error bar of its own."""

from errorbar.metrics._evaluate import Tally, evaluate
from errorbar.metrics._paired import Difference, paired_test
from errorbar.metrics._scores import Score, Scores
from errorbar.metrics._slices import Slice, worst_slice

__all__ = [
    "Difference",
    "Score",
    "Scores",
    "Slice",
    "Tally",
    "evaluate",
    "paired_test",
    "worst_slice",
]
