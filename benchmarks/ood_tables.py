"""Count the odd rows of five tables that a default model flags, alone and with a monitor.

The model and the monitor learn from 60% of the rows. Another 20% set a threshold for 5%, and the
rest are the normal rows, of which the odd ones are made.
"""

import warnings

import numpy as np
import pandas as pd
from common import Journal, data_file, parser, show

import errorbar as eb
from errorbar.data.examples import gather, open_examples

# File, target and task.
CASES = {
    "concrete": ("uci/concrete.csv", "strength", "regression"),
    "power": ("uci/power.csv", "output", "regression"),
    "wine": ("tabular/winequality-red.csv", "quality", "regression"),
    "titanic": ("tabular/titanic.csv", "survived", "classification"),
    "ames": ("tabular/AmesHousing.csv", "SalePrice", "regression"),
}
MOST_ROWS, DEVIATIONS = 2000, 6
# As "auto", but it keeps the training rows.
BANK = eb.ood.Combined(detectors=["mahalanobis(ridge='ledoit_wolf')", "dknn(k=1)"])


def mixed(x: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame({name: rng.permutation(x[name]) for name in x})


def far(x: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    numbers = x.select_dtypes("number")
    numbers = numbers.loc[:, numbers.nunique() > 2]
    chosen = rng.integers(numbers.shape[1], size=(len(x), 1)) == np.arange(numbers.shape[1])
    steps = DEVIATIONS * rng.choice([-1, 1], size=(len(x), 1)) * numbers.std().to_numpy()
    return x.assign(**numbers.mask(chosen, numbers.mean().to_numpy() + steps))


def measure(data: str) -> dict[str, float]:
    name, target, task = CASES[data]
    table = gather(
        open_examples(data_file(name), target, eb.Columns()), task=task, group=None, time=None
    )
    rng = np.random.default_rng(0)
    order = rng.permutation(len(table.y))[:MOST_ROWS]
    parts = np.split(order, [len(order) * 3 // 5, len(order) * 4 // 5])
    train, held_out, normal = (table.x.iloc[rows] for rows in parts)
    model = eb.fit(train, table.y[parts[0]], task=task)
    sets = {"normal": normal, "mixed": mixed(normal, rng), "far": far(normal, rng)}
    found = {f"own flags: {k}": np.mean(model.predict(x).flags != "") for k, x in sets.items()}
    last = eb.ood.Network(model, head_layer=-1)
    monitors = {
        "encoded columns": eb.ood.fit(model, train, held_out=held_out),
        "encoded columns, with neighbours": eb.ood.fit(
            model, train, held_out=held_out, detector=BANK
        ),
        "layers": eb.ood.fit(last, train, held_out=held_out),
        "encoded columns, threshold from training rows": eb.ood.fit(model, train),
    }
    for label, monitor in monitors.items():
        readings = {kind: monitor.read(x) for kind, x in sets.items()}
        found |= {f"{label}: {kind}": one.flag().mean() for kind, one in readings.items()}
        for kind in ("mixed", "far"):
            metrics = eb.ood.evaluate(readings["normal"].scores, readings[kind].scores)
            found[f"{label}: {kind}, AUROC"] = metrics["auroc"]
    return found


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=CASES, default=list(CASES))
    given = options.parse_args()
    warnings.simplefilter("ignore")
    journal = Journal(given.journal)
    for data in given.sets:
        journal.run(measure, data=data)
    table = journal.frame().set_index("data").T
    show(table.assign(mean=table.mean(axis=1)))


if __name__ == "__main__":
    main()
