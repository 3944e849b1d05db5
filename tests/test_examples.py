import runpy
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::errorbar.ErrorbarWarning")]


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(name, *arguments):
        picture = tmp_path / "out.png"
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments), "--out", str(picture)])
        runpy.run_path(Path(__file__).parents[1] / "examples" / name, run_name="__main__")
        assert picture.read_bytes().startswith(b"\x89PNG")
        return capsys.readouterr().out.splitlines()

    return run


def test_the_study_of_conditional_calibration_runs(run):
    lines = run("conditional_calibration.py", "--repeats", 2, "--epochs", 10)
    errors = {line[:24].strip(): float(line[24:].split()[2]) for line in lines[1:]}
    assert errors["truth"] == 0
    assert errors["mean-variance raw"] < 0.1 < 0.3 < errors["point raw"]


def test_coherent_trajectories_hold_their_mean_more_often(run, real_data):
    lines = run("co2_trajectories.py", real_data / "mauna_loa_co2" / "co2.csv", "--epochs", 20)
    coherent, independent = (int(line.split("holds ")[1].split("%")[0]) for line in lines[1:])
    assert coherent > independent + 20


def test_the_first_picture_draws(run):
    run("first_picture.py", "--epochs", 2)


def test_the_gallery_draws(run):
    run("method_gallery.py", "--methods", "single", "laplace", "--epochs", 2)


def test_the_counting_study_learns_and_its_intervals_cover(run, real_data):
    data = real_data / "nuclei_counts" / "nuclei_counts.npz"
    small = ("--size", 32, "--epochs", 5, "--group", "source")
    lines = run("image_to_number.py", data, "--methods", "quantile", *small)
    found = [float(cell) for cell in lines[1].split()[1:]]
    assert found[0] < 0.8 * float(lines[-1].split()[-1].rstrip("."))
    assert 0.89 < found[-1] < 0.96  # Empty tiles lie on the lower end, so their scores tie.


def test_the_denoising_study_keeps_its_bound(run, real_data):
    lines = run("denoising.py", real_data / "polyu_denoising", "--crop", 32, "--epochs", 1)
    assert 2 < float(lines[-1].split("miss ")[1].split("%")[0]) < 11
