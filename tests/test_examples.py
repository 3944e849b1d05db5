import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_study_of_conditional_calibration_runs(tmp_path):
    script = Path(__file__).parents[1] / "examples" / "conditional_calibration.py"
    command = [sys.executable, script, "--repeats", "2", "--out", tmp_path / "picf.png"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    errors = {line[:24].strip(): float(line[24:].split()[2]) for line in lines[1:]}
    assert errors["truth"] == 0
    assert errors["mean-variance raw"] < 0.05 < 0.3 < errors["point raw"]
