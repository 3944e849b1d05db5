import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run side by side, and their tensors are too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help='Let "auto" mean a CUDA GPU for all work')


def pytest_configure(config):
    if not config.getoption("gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return
    from errorbar.nets import devices

    devices.MOST_SMALL_WEIGHTS = -1
    if devices.choose_device("auto").type != "cuda":
        raise pytest.UsageError("--gpu needs a CUDA GPU, but torch finds none")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not item.config.getoption("gpu"):
        pytest.skip("It needs --gpu")
    if torch := sys.modules.get("torch"):  # No new network may depend on the tests before it.
        torch.manual_seed(0)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imported libraries live to the end, so the garbage collector need not search them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that ERRORBAR_DATA names."""
    folder = os.environ.get("ERRORBAR_DATA")
    if not folder:
        pytest.skip("ERRORBAR_DATA does not name the folder of real data sets")
    return Path(folder)
