"""Cross-validate the default model and scikit-learn's gradient boosting on six messy tables.

Both get the same rows, and the same columns as errorbar reads them. Boosting runs with three
settings. The ratio credits it with the best on each file, which flatters it a little.
"""

import math
import time
from functools import cache

import numpy as np
import pandas as pd
from common import LEVEL, Journal, data_file, interval_scores, parser, show
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, train_test_split

import errorbar as eb
from errorbar.data.examples import gather

FOLDS = 5
# File, target, task and marks for missing values.
CASES = {
    "air": ("AirQualityUCI.csv", "CO(GT)", "regression", ("-200",)),
    "ames": ("AmesHousing.csv", "SalePrice", "regression", ()),
    "mpg": ("auto-mpg.csv", "mpg", "regression", ()),
    "penguins": ("penguins_raw.csv", "Species", "classification", ()),
    "penguin-mass": ("penguins_raw.csv", "Body Mass (g)", "regression", ()),
    "titanic": ("titanic.csv", "survived", "classification", ()),
    "wine": ("winequality-red.csv", "quality", "regression", ()),
}
_STOPPED = {"learning_rate": 0.05, "max_iter": 2000, "early_stopping": True, "n_iter_no_change": 30}
BOOSTING = {
    "default": {},
    "stopped": _STOPPED,
    "shallow": _STOPPED | {"max_depth": 3, "min_samples_leaf": 10},
}


@cache
def read(data: str) -> tuple[pd.DataFrame, np.ndarray, str]:
    name, target, task, missing = CASES[data]
    path, columns = data_file(f"tabular/{name}"), eb.Columns(missing=missing)
    examples = gather(path, target, columns=columns, task=task, group=None, time=None)
    x = examples.x.reset_index(drop=True)
    return x.astype(dict.fromkeys(x.columns[x.dtypes == "O"], "category")), examples.y, task


def conformalised_quantiles(
    x: pd.DataFrame, y: np.ndarray, x_test: pd.DataFrame, settings: dict
) -> tuple[np.ndarray, np.ndarray]:
    """Conformalised quantile regression, calibrated on a fifth of the rows."""
    x_fit, x_check, y_fit, y_check = train_test_split(x, y, test_size=0.2, random_state=0)
    lower, upper = (
        HistGradientBoostingRegressor(loss="quantile", quantile=q, random_state=0, **settings).fit(
            x_fit, y_fit
        )
        for q in ((1 - LEVEL) / 2, (1 + LEVEL) / 2)
    )
    misses = np.maximum(lower.predict(x_check) - y_check, y_check - upper.predict(x_check))
    margin = np.sort(misses)[math.ceil(LEVEL * (len(misses) + 1)) - 1]
    return lower.predict(x_test) - margin, upper.predict(x_test) + margin


def measure(data: str, model: str, fold: int) -> dict[str, float]:
    x, y, task = read(data)
    train, test = list(KFold(FOLDS, shuffle=True, random_state=0).split(x))[fold]
    x, y, x_test, y_test = x.iloc[train], y[train], x.iloc[test], y[test]
    start = time.perf_counter()
    if model == "errorbar":
        p = eb.fit(x, y, task=task, seed=fold).predict(x_test)
        answer = p.interval(LEVEL) if task == "regression" else p.probs
    elif task == "regression":
        answer = conformalised_quantiles(x, y, x_test, BOOSTING[model])
    else:
        booster = HistGradientBoostingClassifier(random_state=0, **BOOSTING[model])
        answer = booster.fit(x, y).predict_proba(x_test)
    cost = {"seconds": time.perf_counter() - start}
    if task == "regression":
        scores = interval_scores(*answer, y_test)
        return {"score": scores["interval_score"], "coverage": scores["coverage"]} | cost
    return {"score": log_loss(y_test, answer, labels=np.unique(y)), "coverage": math.nan} | cost


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=CASES, default=list(CASES))
    given = options.parse_args()
    journal = Journal(given.journal)
    for data in given.sets:
        for model in ("errorbar", *BOOSTING):
            for fold in range(FOLDS):
                journal.run(measure, data=data, model=model, fold=fold)
    means = journal.frame().drop(columns="fold").groupby(["data", "model"], sort=False).mean()
    table = means["score"].unstack(sort=False)
    table["ratio_to_best"] = table["errorbar"] / table[list(BOOSTING)].min(axis=1)
    show(table.join(means["coverage"].xs("errorbar", level="model")), ["scikit-learn"])


if __name__ == "__main__":
    main()
