"""Past a limit, input is refused quickly and in little memory. One child process tries them all."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from errorbar import _limits as limits

REFUSALS = {
    limits.COLUMNS: ["wide text", "wide DataFrame", "wide row"],
    limits.LINE: ["long line"],
    limits.CELL: ["long cell"],
    limits.BLANKS: ["short rows", "far column"],
    limits.SHEET_ROWS: ["far row"],
    "bytes once unpacked, but the limit": [
        *("packed workbook", "packed Parquet", "Parquet dictionary", "npz")
    ],
    limits.LEVELS: ["levels"],
    limits.ENCODED: ["encoded"],
    limits.CLASSES: ["classes"],
    limits.MASK_CLASSES: ["mask classes"],
    limits.PIXELS: ["PNG", "JPEG", "BMP", "GIF", "TIFF", "TIFF tile"],
    limits.PAGES: ["TIFF pages"],
    "damaged or cut short": ["hollow PNG", "npy", "hollow npy"],
    "it does not fit in memory": ["hollow npz"],
    limits.EXAMPLE: ["network input", "monitor's input"],
    limits.SETTINGS_TEXT: ["long settings"],
    "Cannot read the settings": ["deep text"],
    "There is no method": ["deep flag"],
    limits.SETTINGS_DEPTH: ["deep text of bases", "deep settings"],
    limits.GP_ROWS: ["gp"],
    limits.DRAWS: ["draws", "saved draws", "saved members"],
    limits.STEPS: ["steps"],
    "does not fit in memory. Make it narrower": ["vast network", "overflowing network"],
    limits.STUDY_BYTES: ["long study", "aliases of a text"],
    limits.STUDY_DEPTH: ["very deep settings", "deep study", "deep --set"],
    limits.STUDY_VALUES: ["aliases", "array in a study"],
    limits.STUDY_KEY: ["long key"],
    limits.CANDIDATES: ["vary"],
    limits.DETECTORS: ["OOD grid"],
    limits.JOBS: ["seeds", "OOD jobs"],
    limits.METADATA_BYTES: ["long metadata", "saving long metadata"],
    limits.METADATA_VALUES: ["many values"],
    limits.DEPTH: ["deep metadata", "very deep metadata", "saving deep metadata"],
    limits.LAYERS: ["long Sequential"],
    "numbers, but the limit is 250,0": ["wide network", "wide Sequential", "second network"],
    "tensors, but the limit is 10,0": ["deep network"],
    "do not fit together": ["calibrator's targets"],
    "It reads as None": ["deep result", "long result"],
}
MOST_SECONDS = 10  # Of CPU time. The slowest takes about 2.


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces a cap on memory")
def test_each_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    script = Path(__file__).with_name("oversize.py")
    child = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert child.returncode == 0, child.stdout[-500:] + child.stderr[-2000:]
    found = {name: rest for name, *rest in map(json.loads, child.stdout.splitlines())}
    for limit, names in REFUSALS.items():
        words = (
            limit if isinstance(limit, str) else f"{limit.unit}, but the limit is {limit.most:,}."
        )
        for name in names:
            seconds, outcome = found.pop(name)
            assert outcome.startswith("InputError"), (name, outcome)
            assert words in outcome, name
            assert seconds < MOST_SECONDS, name
    assert not found
