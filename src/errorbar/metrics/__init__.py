"""Scores for any prediction, each with an error bar of its own."""

from errorbar.metrics._evaluate import evaluate
from errorbar.metrics._scores import Score, Scores

__all__ = ["Score", "Scores", "evaluate"]
