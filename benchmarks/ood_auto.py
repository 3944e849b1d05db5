"""Compare "auto", with no example outliers, with every single detector at its default settings.

It also counts the false alarms of thresholds for 5%, on the test images.
"""

import warnings
from pathlib import Path

import pandas as pd
from common import Journal, parser, show
from ood_settings import FIT, NETS, TASKS, task, trained

import errorbar as eb


def measure(net: str, data: str, cache: str | None) -> dict:
    images = task(data)
    network = eb.ood.Network(trained(net, data, cache and Path(cache)), batch_size=50)
    train = tuple(part[:FIT] for part in images.train)
    # ODIN and AdaSCALE take six passes more, which only the small network can afford here.
    settings = {"detectors": "all" if net == "cnn" else None, "grid": False}
    found = eb.ood.compare(
        network, train, images.test, images.outliers, held_out=images.held_out, **settings
    )
    rows = found.to_frame()[["detector", "outliers", "auroc", "false_alarms"]].to_dict("records")
    return {"accuracy": found.accuracy["net"], "rows": rows}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--tasks", choices=TASKS, default="report")
    options.add_argument("--cache", help="A folder for the trained weights.")
    given = options.parse_args()
    warnings.simplefilter("ignore")
    journal = Journal(given.journal)
    for net in NETS:
        for data in TASKS[given.tasks]:
            journal.run(measure, net=net, data=data, cache=given.cache)
    runs = journal.frame().set_index(["net", "data"])
    table = pd.concat({key: pd.DataFrame(rows) for key, rows in runs["rows"].items()})
    table = table.rename_axis(["net", "data", None]).reset_index()
    areas = 100 * table.pivot_table("auroc", ["net", "data", "outliers"], "detector", sort=False)
    singles = areas.drop(columns="auto")
    best = {"auto": areas["auto"], "best": singles.max(axis=1), "by": singles.idxmax(axis=1)}
    print(pd.DataFrame(best).round(1), runs["accuracy"], sep="\n\n", end="\n\n")
    summary = {
        "mean": areas.mean(),
        "most behind": areas.rsub(best["best"], axis=0).max(),
        "settings": areas.count(),
        "false alarms": table.groupby("detector")["false_alarms"].mean(),
    }
    show(pd.DataFrame(summary).sort_values("mean", ascending=False))


if __name__ == "__main__":
    main()
