"""What the benchmarks share: their options, the data folder, a journal of results, and tables."""

import argparse
import json
import os
import platform
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

LEVEL = 0.9


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument(
        "--journal",
        type=Path,
        help="Append each result to this file, and skip the cases that it already holds.",
    )
    return options


def data_file(name: str) -> Path:
    path = Path(os.environ.get("ERRORBAR_DATA", "data")) / name
    if not path.exists():
        sys.exit(
            f"{path} is missing. Set ERRORBAR_DATA to a folder as in docs/benchmarks/index.md."
        )
    return path


def uci_split(name: str, split: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and test rows of a standard split. The target is the last column."""
    table = pd.read_csv(data_file(f"uci/{name}.csv")).to_numpy(dtype=float)
    line = data_file(f"uci/{name}.test_rows.txt").read_text().splitlines()[split]
    test_rows = np.array(line.split(), dtype=int)
    return np.delete(table, test_rows, axis=0), table[test_rows]


class Journal:
    """Results by case, so that a long run can be interrupted."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        lines = path.read_text().splitlines() if path and path.exists() else []
        self._earlier = [json.loads(line) for line in lines]
        self._rows: list[dict] = []

    def run(self, measure: Callable[..., dict], **case: object) -> None:
        row = next((row for row in self._earlier if case.items() <= row.items()), None)
        if row is None:
            row = case | measure(**case)
            print(json.dumps(row), file=sys.stderr)
            if self._path:
                with self._path.open("a") as file:
                    print(json.dumps(row), file=file)
        self._rows.append(row)

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows)


def show(table: pd.DataFrame, packages: Sequence[str] = ()) -> None:
    """Print a result with what is needed to repeat it."""
    print(table.to_string(float_format="{:.4g}".format))
    names = ["errorbar", "torch", *packages]
    threads = os.environ.get("OMP_NUM_THREADS", "unset")
    print(f"\n{_processor()}, {os.cpu_count()} cores, OMP_NUM_THREADS {threads}")
    print(f"Python {platform.python_version()},", ", ".join(f"{n} {version(n)}" for n in names))


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor()
