"""A regressor and a classifier for scikit-learn's pipelines, searches and scorers."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from errorbar._arrays import Array
from errorbar.data.examples import FEWEST_ROWS
from errorbar.metrics.sample import check_weights
from errorbar.model import Model, fit
from errorbar.model.model import predictor_of
from errorbar.prediction import Continuous, Prediction, centre_of

__all__ = ["Classifier", "Regressor"]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """Arguments are those of `eb.fit`, with `random_state` for its seed. Inputs are numbers.

    Args:
        method, head, net, training, bounds, calibrate: As in `eb.fit`.
        random_state: Its `seed`.

    Attributes:
        model_: After `fit`, the fitted model.
    """

    model_: Model

    def __init__(
        self,
        method: Any = None,
        *,
        head: Any = None,
        net: Any = None,
        training: Any = None,
        bounds: Any = None,
        calibrate: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.method, self.head, self.net = method, head, net
        self.training, self.random_state = training, random_state
        self.bounds, self.calibrate = bounds, calibrate

    def predict_distribution(self, X: Any) -> Prediction:
        """Return the whole prediction, with its intervals or sets and its parts of uncertainty."""
        check_is_fitted(self)
        return self.model_.predict(validate_data(self, X, reset=False))

    def _fit(self, X: Array, y: Any, task: str, groups: Any, weights: Any) -> None:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        choices = self.get_params(deep=False)
        del choices["random_state"]
        self.model_ = fit(X, y, task=task, group=groups, weights=weights, seed=seed, **choices)


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """`eb.fit` for numbers, as a scikit-learn estimator. `model_` is the fitted `eb.Model`."""

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> "Regressor":
        """`groups` and `sample_weight` are the `group` and `weights` of `eb.fit`."""
        X, y = validate_data(
            self, X, y, multi_output=True, y_numeric=True, ensure_min_samples=FEWEST_ROWS
        )
        self._fit(X, y, "regression", groups, sample_weight)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the mean, or for quantiles the median, and if asked the standard deviation."""
        p = self.predict_distribution(X)
        assert isinstance(p, Continuous)
        centre = np.array(centre_of(p))
        return (centre, np.array(p.std)) if return_std else centre

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """`eb.fit` for classes, as a scikit-learn estimator. `model_` is the fitted `eb.Model`."""

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> "Classifier":
        """`groups` and `sample_weight` are the `group` and `weights` of `eb.fit`."""
        X, y = validate_data(self, X, y, ensure_min_samples=FEWEST_ROWS)
        check_classification_targets(y)
        counted = y if sample_weight is None else y[check_weights(sample_weight, len(y)) > 0]
        if len(np.unique(counted)) == 1:
            raise ValueError("y has only 1 class, so there is nothing to learn.")
        self._fit(X, y, "classification", groups, sample_weight)
        # A class whose rows all have no weight is left out.
        self.classes_ = np.array(predictor_of(self.model_).record.classes, dtype=y.dtype)
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each of `classes_`."""
        return np.array(self.predict_distribution(X).probs)  # type: ignore[attr-defined]

    def predict(self, X: Any) -> Array:
        """Return the likeliest class."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]
