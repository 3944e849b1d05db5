"""The family of predictive distributions: immutable, in NumPy and in the user's units."""

from errorbar.prediction.base import (
    Prediction,
    UnanswerableError,
    annotate,
    concatenate,
    side_by_side,
)
from errorbar.prediction.censored import CensoredNormal
from errorbar.prediction.classes import Bernoulli, Categorical, Discrete
from errorbar.prediction.continuous import Continuous, affine, centre_of
from errorbar.prediction.counts import NegativeBinomial
from errorbar.prediction.empirical import Point, Quantiles, Samples
from errorbar.prediction.log_warp import LogWarp
from errorbar.prediction.mixture import Mixture
from errorbar.prediction.multivariate import MultivariateNormal
from errorbar.prediction.parametric import Laplace, Normal, StudentT
from errorbar.prediction.recalibrated import Recalibrated
from errorbar.prediction.warped import Warped

__all__ = [
    "Bernoulli",
    "Categorical",
    "CensoredNormal",
    "Continuous",
    "Discrete",
    "Laplace",
    "LogWarp",
    "Mixture",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Point",
    "Prediction",
    "Quantiles",
    "Recalibrated",
    "Samples",
    "StudentT",
    "UnanswerableError",
    "Warped",
    "affine",
    "annotate",
    "centre_of",
    "concatenate",
    "side_by_side",
]
