"""Censored targets, against the uncensored truth on concrete and Kaplan-Meier on gbsg."""

import warnings

import numpy as np
import pandas as pd
from common import LEVEL, Journal, data_file, parser, show
from scipy import stats
from sklearn.model_selection import KFold

import errorbar as eb

CAP, STRONG, FIVE_YEARS = 45, 50, 5 * 365.25


def measure(data: str, told: bool, seed: int) -> dict:
    if data == "concrete":
        table = pd.read_csv(data_file("uci/concrete.csv"))
        x, true = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
        y, censored, limit, truth = true.clip(max=CAP), true > CAP, STRONG, np.mean(true > STRONG)
    else:
        table = pd.read_csv(data_file("r_tables/gbsg.csv"))
        x, y = table.drop(columns=["pid", "rfstime", "status"]), table.rfstime.to_numpy()
        censored, limit, true = table.status.to_numpy() == 0, FIVE_YEARS, None
        curve = stats.ecdf(stats.CensoredData.right_censored(y, censored)).sf
        truth = float(curve.evaluate(limit))

    # Each row is predicted by a default model that was fitted to four other fifths.
    above, covered = np.empty(len(y)), np.full(len(y), np.nan)
    for train, test in KFold(5, shuffle=True, random_state=seed).split(x):
        own = censored[train] if told else None
        model = eb.fit(x.iloc[train], y[train], task="regression", censored=own, seed=seed)
        p = model.predict(x.iloc[test])
        above[test], (lower, upper) = 1 - p.cdf(limit), p.interval(LEVEL)
        if true is not None:
            covered[test] = (lower <= true[test]) & (true[test] <= upper)
    return {"truth": truth, "predicted": above.mean(), "coverage": covered.mean()}


def main() -> None:
    journal = Journal(parser(__doc__).parse_args().journal)
    warnings.simplefilter("ignore", eb.ErrorbarWarning)
    for data in ("concrete", "gbsg"):
        for told in (True, False):
            journal.run(measure, data=data, told=told, seed=0)
    show(journal.frame().drop(columns="seed").set_index(["data", "told"]))


if __name__ == "__main__":
    main()
