"""Time reading a CSV of numbers, up to the typed columns that `fit` uses, beside pandas."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import Journal, parser, show

from errorbar.data.tables import Columns, infer_schema, read_table

FORMATS = {"17 digits": "%.17g", "6 digits": "%.6g"}
REPEATS = 3


def ours(path: Path) -> pd.DataFrame:
    return infer_schema(read_table(path, Columns()), Columns(), exclude=())[1]


def measure(rows: int, columns: int, numbers: str) -> dict:
    values = np.random.default_rng(0).normal(size=(rows, columns))
    header = ",".join(f"x{j}" for j in range(columns))
    seconds: dict[str, list[float]] = {"errorbar": [], "pandas": []}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "numbers.csv"
        np.savetxt(path, values, FORMATS[numbers], ",", header=header, comments="")
        for _ in range(REPEATS):
            for name, read in (("errorbar", ours), ("pandas", pd.read_csv)):
                start = time.process_time()
                frame = read(path)
                seconds[name].append(time.process_time() - start)
                np.testing.assert_allclose(frame, values, rtol=1e-5)
    medians = {f"{name} s": float(np.median(times)) for name, times in seconds.items()}
    return medians | {"ratio": medians["errorbar s"] / medians["pandas s"]}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=1_000_000)
    options.add_argument("--columns", type=int, default=20)
    given = options.parse_args()
    journal = Journal(given.journal)
    for numbers in FORMATS:
        journal.run(measure, rows=given.rows, columns=given.columns, numbers=numbers)
    show(journal.frame(), ["pandas"])


if __name__ == "__main__":
    main()
