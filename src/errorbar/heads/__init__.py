"""Heads: what one network outputs, and the loss that trains it."""

from errorbar.heads.classification import Binary, Categorical, Multilabel
from errorbar.heads.regression import Mixture, Normal, Point, StudentT

__all__ = ["Binary", "Categorical", "Mixture", "Multilabel", "Normal", "Point", "StudentT"]
