"""Torch's global switches, and the choice of a device. None of this needs a GPU."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from contract_cases import QUICK, barely_trained, data, quick_model, summary
from image_cases import spots
from torch import nn

import errorbar as eb
from errorbar.nets import devices

pytestmark = barely_trained

SWITCHES = """
import torch
from errorbar.nets.torch_state import deterministic, turn, without_cudnn
from torch.backends import cuda, cudnn

def state():
    found = [cudnn.enabled, cudnn.benchmark, torch.get_deterministic_debug_mode()]
    for read in torch.get_float32_matmul_precision, lambda: cudnn.allow_tf32:
        try:
            found.append(read())
        except RuntimeError:
            found.append("unreadable")
    return found + [owner.fp32_precision == "tf32" for owner in (cudnn.conv, cuda.matmul)]

for choice in (
    "pass",
    "cudnn.benchmark = True; torch.set_float32_matmul_precision('medium')",
    "torch.set_float32_matmul_precision('highest'); torch.backends.fp32_precision = 'tf32'",
    "cudnn.conv.fp32_precision = 'ieee'; cuda.matmul.fp32_precision = 'tf32'",
    "cudnn.conv.fp32_precision = 'tf32'; cudnn.rnn.fp32_precision = 'ieee'",
):
    exec(choice)
    before, gpu = state(), torch.device("cuda")
    with turn(gpu), deterministic(gpu), without_cudnn():
        during = state()
    assert during[:3] + during[5:] == [False, False, 1, False, False], (choice, during)
    assert choice != "pass" or during[3:5] == ["highest", False]
    assert state() == before, (choice, before, state())
"""


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="It came with torch 2.9")
def test_tf32_is_off_however_the_user_switched_it_on_and_is_given_back():
    subprocess.run([sys.executable, "-c", SWITCHES], check=True)


def test_the_callers_autocast_does_not_reach_a_prediction():
    model, x = quick_model("laplace", "regression"), data("regression", 20, seed=1)[0]
    with torch.autocast(model._predictor.members.device.type, torch.bfloat16):
        found = summary(model.predict(x))
    np.testing.assert_array_equal(found, summary(model.predict(x)))


@pytest.mark.parametrize(
    ("rows", "settings", "wanted"),
    [
        (1000, {}, False),
        (5000, {}, True),
        (5000, {"method": "single"}, False),
        (100, {"method": "single", "net": eb.nets.MLP(hidden=(512, 512))}, True),
        (100, {"method": "single", "net": lambda: nn.LazyLinear(2)}, False),
        (30, {"method": "gp"}, False),
    ],
)
def test_auto_looks_for_a_gpu_only_if_the_work_is_large(monkeypatch, rows, settings, wanted):
    looked = []
    monkeypatch.setattr(devices, "MOST_SMALL_WEIGHTS", 2**17)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(looked.append(True)))
    eb.fit(*data("regression", rows), training=QUICK, **settings)
    assert bool(looked) == wanted


def test_a_saved_model_of_images_asks_for_a_gpu_and_one_of_a_table_does_not(monkeypatch, tmp_path):
    looked, images = [], spots(12)[0]
    eb.fit(images, np.arange(12) % 2, method="single", training=QUICK).save(tmp_path / "images")
    quick_model("single", "regression").save(tmp_path / "table")
    monkeypatch.setattr(devices, "MOST_SMALL_WEIGHTS", 2**17)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(looked.append(True)))
    eb.load(tmp_path / "table")
    assert not looked
    eb.load(tmp_path / "images")
    assert looked
