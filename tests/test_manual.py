"""The README and the tutorials run as they are written, and what they claim is so."""

import math
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from errorbar.cli import main

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("default::errorbar.ErrorbarWarning")]


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    """Run a page. Return its variables, and as `said` what each block or command printed."""
    monkeypatch.chdir(tmp_path)

    def follow(page):
        names, said = {}, []
        for language, code in BLOCK.findall((ROOT / page).read_text(encoding="utf-8")):
            if language == "python":
                exec(compile(code, page, "exec"), names)
                said.append("".join(capsys.readouterr()))
            elif language == "yaml":  # Its first line is a comment that names the file.
                Path(code.split()[1]).write_text(code, encoding="utf-8")
            elif language == "sh":
                for line in re.findall(r"^errorbar (.*)", code.replace("\\\n", " "), re.MULTILINE):
                    status = main(shlex.split(line, comments=True))
                    said.append("".join(capsys.readouterr()))
                    assert status == 0, f"errorbar {line}\n{said[-1]}"
        return SimpleNamespace(**names, said=said)

    return follow


def test_the_readme(follow):
    page = follow("README.md")
    truth = page.test["target"]
    # Three standard errors of 142 rows.
    assert ((page.lower <= truth) & (truth <= page.upper)).mean() == pytest.approx(0.9, abs=0.075)
    assert pd.read_csv("predictions.csv").lower.to_numpy() == pytest.approx(page.lower, abs=1)
    assert f"all {page.said[-1].count('Cost:')}," in (ROOT / "README.md").read_text(
        encoding="utf-8"
    )


def test_the_table_tutorial(follow):
    page = follow("docs/tutorials/table.md")
    first, second, scored = page.said[1], page.said[2], page.said[5]
    assert re.search(
        r"Listing ID +left out.*area +number, in sqm.*--missing -999", first, re.DOTALL
    )
    assert "Warning" not in second
    rows = page.predictions
    assert rows.lower[0] < 60 * 22 * math.exp(-10 / 400) < rows.upper[0]
    assert rows.flag.notna().tolist() == [False, False, True]
    assert rows.epistemic_std[2] > 10 * rows.epistemic_std[0]
    assert scored.startswith("The intervals hold up")
    assert "of one 'building' do not count as independent" in scored


def test_the_trained_network_tutorial(follow):
    pytest.importorskip("timm")
    try:
        pytest.importorskip("huggingface_hub").hf_hub_download(
            "timm/resnet18.a1_in1k", "model.safetensors"
        )
    except Exception as error:  # Each version of the client has its own errors.
        pytest.skip(f"The weights of timm/resnet18.a1_in1k cannot be downloaded: {error!r:.100}")
    page = follow("docs/tutorials/trained-network.md")
    assert page.q.entropy.mean() > 2 * page.p.entropy.mean()
    # Each bound is three standard errors away, counting those of calibration and of the test.
    assert page.covered > 0.96
    assert page.false_alarms < 0.125
    assert page.caught > 0.5


def test_the_audit_tutorial(follow):
    page = follow("docs/tutorials/audit.md")
    assert "too narrow" in page.before.headline
    assert page.after.status == "calibrated"
    truth = page.y[page.test]
    assert ((page.lower <= truth) & (truth <= page.upper)).mean() == pytest.approx(0.9, abs=0.035)
    assert "fail where load >" in page.hidden.headline
    assert page.gain.high < 0
    assert pd.read_csv("fixed.csv").lower.to_numpy() == pytest.approx(page.lower)


def test_the_segmentation_tutorial(follow):
    page = follow("docs/tutorials/segmentation.md")
    assert float(re.search(r"error_auroc +(\S+)", page.said[1])[1]) > 0.8
    for folder in ("label", "probability", "aleatoric", "epistemic", "draws"):
        assert len(list(Path("maps", folder).glob("*.tif"))) == 24
    assert page.right["mean"][True] > page.right["mean"][False] + 0.2
    assert Path("found/calibrator.errorbar").exists()
    assert Path("found/missed.csv").exists()


def test_the_study_tutorial(follow):
    page = follow("docs/tutorials/study.md")
    assert "12 jobs: 12 done, 0 reused" in page.said[2]
    assert "18 jobs: 6 done, 12 reused" in page.said[3]
    assert page.study.counts["reused"] == len(page.results) == 12
