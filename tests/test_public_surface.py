import inspect
import pydoc
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import errorbar as eb

TOOLS = Path(__file__).parents[1] / "tools"


def test_the_public_surface_is_the_pinned_one():
    # In a process of its own, since other tests register methods and patch classes.
    result = subprocess.run([sys.executable, TOOLS / "pin.py"], capture_output=True, text=True)
    if result.returncode:
        pytest.fail(result.stderr, pytrace=False)


def test_broken_promises_are_told_from_additions(monkeypatch):
    monkeypatch.syspath_prepend(TOOLS)
    complaint = import_module("pin").complaint
    pinned = "eb.f: function\neb.f: takes a, by name, default 1\n"
    live = [
        "eb.f: function",
        "eb.f: takes a, by name, default 2",
        "eb.f: takes b, by name, required",
        "eb.g: takes c, by name, required",
    ]
    broken, added = complaint(pinned, "\n".join(live)).split("only additions")
    assert "- eb.f: takes a, by name, default 1" in broken
    assert "+ eb.f: takes b" in broken
    assert "+ eb.g: takes c" in added
    assert added.endswith("python tools/pin.py --write")
    assert complaint(pinned, f"# A comment.\n\n{pinned}") == ""


def test_settings_show_their_fields_before_and_after_first_use():
    class Sized(eb.heads.Normal):
        size: int

    expected = inspect.signature(Sized)
    Sized(size=1)
    assert inspect.signature(Sized) == expected
    assert str(expected).startswith("(*, beta: float = 0.5, scale: Literal['softplus'")
    assert str(expected).endswith(", size: int)")
    shown = pydoc.render_doc(Sized, renderer=pydoc.plaintext)
    assert "beta: float = 0.5" in shown
    assert "unnamed" not in shown
    assert "model_dump" not in shown


def test_a_setting_that_is_taken_by_position_is_shown_so():
    assert str(inspect.signature(eb.ood.Network)).startswith("(net: Any, *, task:")
