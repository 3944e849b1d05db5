import numpy as np
import pandas as pd
import pytest
from contract_cases import data
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import errorbar as eb

SMALL = {
    "net": eb.nets.MLP(hidden=(16,), periodic=0, sparsity=0),
    "training": eb.Training(epochs=10, learning_rate=0.05),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::errorbar._errors.ErrorbarWarning")
@parametrize_with_checks(
    [eb.sklearn.Regressor(**SMALL), eb.sklearn.Classifier(**SMALL)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "Weights are not counts of repeats"
    },
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_a_pipeline_gives_each_category_its_mean_and_noise():
    rng = np.random.default_rng(0)
    kind = rng.integers(2, size=1000)
    table, y = pd.DataFrame({"kind": np.array(["a", "b"])[kind]}), rng.normal(10 * kind, 1 + kind)
    regressor = eb.sklearn.Regressor("laplace", head="normal", **SMALL)
    pipeline = make_pipeline(OneHotEncoder(sparse_output=False), regressor).fit(table, y)
    mean, std = pipeline.predict(pd.DataFrame({"kind": ["a", "b"]}), return_std=True)
    np.testing.assert_allclose(mean, [0, 10], atol=0.35)
    np.testing.assert_allclose(std, [1, 2], rtol=0.15)


def test_a_search_prefers_the_training_that_learns():
    x, y = data("classification", 200)
    options = [eb.Training(epochs=1, learning_rate=1e-6), SMALL["training"]]
    classifier = eb.sklearn.Classifier("single", net=SMALL["net"])
    search = GridSearchCV(classifier, {"training": options}, scoring="neg_log_loss", cv=2)
    search.fit(x, np.array(["low", "middle", "high"])[y])
    assert search.best_params_["training"] == options[1]
    assert list(search.predict([[-2, 2, 0], [2, -2, 0]])) == ["low", "high"]
