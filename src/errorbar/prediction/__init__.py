"""The family of predictive distributions: immutable, in NumPy and in the user's units."""

from errorbar.prediction.base import Prediction as Prediction
from errorbar.prediction.base import UnanswerableError as UnanswerableError
from errorbar.prediction.base import annotate as annotate
from errorbar.prediction.base import concatenate as concatenate
from errorbar.prediction.base import side_by_side as side_by_side
from errorbar.prediction.censored import CensoredNormal as CensoredNormal
from errorbar.prediction.classes import Bernoulli as Bernoulli
from errorbar.prediction.classes import Categorical as Categorical
from errorbar.prediction.classes import Discrete as Discrete
from errorbar.prediction.continuous import Continuous as Continuous
from errorbar.prediction.continuous import affine as affine
from errorbar.prediction.continuous import centre_of as centre_of
from errorbar.prediction.counts import NegativeBinomial as NegativeBinomial
from errorbar.prediction.empirical import Point as Point
from errorbar.prediction.empirical import Quantiles as Quantiles
from errorbar.prediction.empirical import Samples as Samples
from errorbar.prediction.log_warp import LogWarp as LogWarp
from errorbar.prediction.mixture import Mixture as Mixture
from errorbar.prediction.multivariate import MultivariateNormal as MultivariateNormal
from errorbar.prediction.parametric import Laplace as Laplace
from errorbar.prediction.parametric import Normal as Normal
from errorbar.prediction.parametric import StudentT as StudentT
from errorbar.prediction.recalibrated import Recalibrated as Recalibrated
from errorbar.prediction.warped import Warped as Warped
