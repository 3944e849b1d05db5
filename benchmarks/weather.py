"""Calibrate Innsbruck's ensemble forecasts on the years to 2010, and score the later ones."""

import pandas as pd
from common import LEVEL, data_file, parser, show

import errorbar as eb

METHODS = {
    "temp": {"emos": "emos", "crps_net": "crps_net"},
    "rain": {"emos": "emos", "censored emos": eb.calibrators.EMOS(censored_at=0)},
}


def main() -> None:
    parser(__doc__).parse_args()
    rows = {}
    for target, methods in METHODS.items():
        table = pd.read_csv(data_file(f"ensemble_weather/innsbruck_{target}.csv"))
        p, y = eb.Samples(table.filter(like="fc.").T), table[target].to_numpy()
        past = (table["date"] < "2011").to_numpy()
        found = {"raw": p[~past]}
        for name, method in methods.items():
            found[name] = eb.calibrate(p[past], y[past], method=method)(p[~past])
        for name, later in found.items():
            scores = eb.evaluate(later, y[~past], level=LEVEL, scores=["crps", "coverage"])
            rows[target, name] = {"n": scores.n} | {k: v.value for k, v in scores.items()}
    show(pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
