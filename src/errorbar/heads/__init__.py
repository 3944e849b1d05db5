"""Heads: what one network outputs, and the loss that trains it."""

from errorbar.heads.base import Head
from errorbar.heads.classification import Binary, Categorical, Multilabel
from errorbar.heads.counts import NegativeBinomial
from errorbar.heads.evidential import Evidential
from errorbar.heads.multivariate import MultivariateNormal
from errorbar.heads.quantile import Quantile
from errorbar.heads.regression import Laplace, Mixture, Normal, Point, StudentT
from errorbar.heads.star_convex import StarConvex

__all__ = [
    "Binary",
    "Categorical",
    "Evidential",
    "Head",
    "Laplace",
    "Mixture",
    "Multilabel",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Point",
    "Quantile",
    "StarConvex",
    "StudentT",
]
