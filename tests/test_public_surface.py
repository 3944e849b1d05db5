import inspect
import pydoc
import re
from importlib import import_module
from pathlib import Path

import pytest

import errorbar as eb

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def check():
    pytest.importorskip("griffe")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "tools")
        return import_module("check_api")


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("def worst_slice(", "def other(", "worst_slice: Public object was removed"),
        ("snapshots=", "other=", "SWAG.__init__(snapshots): Parameter was removed"),
        ("headline:", "other:", "Verdict.headline: Public object was removed"),
        ("image_column=", "other=", "errorbar_fit(image_column): Parameter was removed"),
        ("test_masks=", "other=", "study_data_NAME(test_masks): Parameter was removed"),
        ("level=0.9", "level=0.8", "verdict(level): Parameter default was changed"),
        (
            "def verdict(p, y,",
            "def verdict(p, y, z,",
            "verdict(z): Parameter was added",
        ),
    ],
)
def test_a_broken_promise_is_named(check, old, new, complaint):
    released = check.RELEASE.read_text(encoding="utf-8")
    assert complaint in "\n".join(check.breakages(released, released.replace(old, new)))


def test_additions_break_nothing(check):
    released = check.RELEASE.read_text(encoding="utf-8")
    today = released.replace("*, ", "*, added=None, ") + "def added(x): ..."
    assert check.breakages(released, today) == []


def test_the_reference_has_a_place_for_each_top_level_name():
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/reference/*.md"))
    listed = ", ".join(re.findall(r"members: \[(.*)\]", pages)).split(", ")
    modules = re.findall(r"::: errorbar\.(\w+)", pages)
    assert {*listed, *modules, "__version__"} - {"types"} == {*eb.__all__}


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
