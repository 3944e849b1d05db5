import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from errorbar.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refusal(self):
        assert self.status != 0
        assert self.err.startswith("Error: ")
        assert self.err.count("\n") == 1
        return self.err


@pytest.fixture
def run(capsys):
    def run(*words):
        return Outcome(main([str(word) for word in words]), *capsys.readouterr())

    return run


def _beams(rows, seed):
    """Strength is twice the cement, plus 5 for steel, plus standard normal noise."""
    rng = np.random.default_rng(seed)
    cement, steel = rng.uniform(0, 10, rows).round(3), rng.random(rows) < 0.5
    return pd.DataFrame(
        {
            "id": np.arange(rows) + 1,
            "cement": cement,
            "frame": np.where(steel, "steel", "wood"),
            "strength": (2 * cement + 5 * steel + rng.normal(size=rows)).round(3),
        }
    )


@pytest.fixture
def beams():
    return _beams(1000, seed=1)


@pytest.fixture
def save(tmp_path):
    def save(table, name="data.csv", **options):
        table.to_csv(tmp_path / name, index=False, **options)
        return tmp_path / name

    return save


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    _beams(400, seed=0).to_csv(folder / "train.csv", index=False)
    words = ["fit", folder / "train.csv", "--target", "strength", "--out", folder / "m.errorbar"]
    assert main([*map(str, words), "--epochs", "60"]) == 0
    return folder / "m.errorbar"
