import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from errorbar._errors import InputError
from errorbar.prediction import (
    Categorical,
    Mixture,
    Normal,
    Point,
    Samples,
    StudentT,
    annotate,
    concatenate,
)

MEAN = np.arange(6.0).reshape(3, 2)
P = annotate(Normal(MEAN, [1, 2]), names=["heat", "cool"], flags=["", "far", "new"])


def test_the_callers_arrays_are_neither_shared_nor_frozen():
    mean, classes, flags = np.zeros(2), np.array([4, 5]), np.array(["", "far"], dtype=object)
    p, c = annotate(Normal(mean, 1), flags=flags), Categorical([[1, 0]], classes=classes)
    mean[:], classes[:], flags[:] = 9, 9, "changed"
    assert (list(p.mean), list(c.classes), list(p.flags)) == ([0, 0], [4, 5], ["", "far"])


def test_tensors_and_series_are_accepted():
    torch = pytest.importorskip("torch")
    mean = torch.tensor([1.0, 2.0], requires_grad=True)
    p = Normal(mean.bfloat16(), pd.Series([3, 4], dtype="Int64"))
    assert_array_equal([p.mean, p.std], np.array([[1.0, 2], [3, 4]]), strict=True)
    assert_array_equal(Samples([mean, 3 * mean]).mean, [2, 4])


def test_names_and_flags_follow_the_index():
    assert (list(P[::-1].flags), list(P[-1].flags)) == (["new", "far", ""], ["new"])
    assert list(P[MEAN > 2].flags) == ["far", "new", "new"]
    assert (P[:, 1].names, P[..., ::-1].names) == (("cool",), ("cool", "heat"))
    assert_array_equal(P[1:, "cool"].mean, [3, 5])
    assert_array_equal(P[:, ["cool", "heat"]].std, [[2, 1]] * 3)
    assert [row.shape for row in P] == [(1, 2)] * 3
    assert repr(P) == "Normal(shape=(3, 2), names=['heat', 'cool'], flagged=2)"


@pytest.mark.parametrize("key", [3, [0, -4], 0.5, None, (0, 0, 0), [True, False], ([0], [1])])
def test_a_bad_index_raises(key):
    with pytest.raises(IndexError):
        P[key]


def test_the_frame_has_a_group_of_columns_per_target_and_the_flag_last():
    plain = ["mean", "std", "lower", "upper", "aleatoric_std", "epistemic_std"]
    frame = P.to_frame(level=0.5)
    assert list(frame) == [f"{name}_{key}" for name in P.names for key in plain] + ["flag"]
    assert_allclose(frame["cool_upper"], MEAN[:, 1] + 2 * 0.67448975)
    assert list(P[:, :1].to_frame()) == [*plain, "flag"]
    assert list(Normal([0], 1).to_frame()) == plain


def test_columns_of_y_are_matched_by_name():
    y = pd.DataFrame({"id": list("abc"), "cool": MEAN[:, 1], "heat": MEAN[:, 0]})
    assert_array_equal(P.cdf(y), 0.5)
    with pytest.raises(InputError, match=r"no column 'heat'\. Did you mean 'heats'"):
        P.cdf(y.rename(columns={"heat": "heats"}))


def test_shared_parameters_stay_shared():
    loc = np.zeros((50_000, 2))
    p = Mixture([StudentT(loc, 1, np.tile([3, 4], (len(loc), 1)))] * 2)
    rows = np.arange(len(loc))
    tracemalloc.start()
    joined = concatenate([p, p[rows]])
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1.1 * 4 * loc.nbytes  # Only the two components' centres, twice over.
    assert_allclose(joined[-1].std, np.sqrt([[3, 2]]))


def test_parts_keep_their_own_shared_values_and_missing_flags_are_blank():
    joined = concatenate([Normal([0, 0], 1), annotate(Normal([0], 2), flags=["far"])])
    assert (list(joined.std), list(joined.flags)) == ([1, 1, 2], ["", "", "far"])


def test_an_image_larger_than_a_block_keeps_its_layout():
    mean = np.random.default_rng(0).normal(size=(2, 70, 90))
    assert_array_equal(Normal(mean, 1).quantile(0.5), mean)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: concatenate([]), "no predictions"),
        (lambda: concatenate([Point([0]), Normal([0], 1)]), "one kind"),
        (lambda: concatenate([P, P[:, ::-1]]), "targets differ"),
        (lambda: concatenate([Mixture([P]), Mixture([P, P])]), "equally many components"),
        (lambda: concatenate([Samples([[0]]), Samples([[0], [1]])]), "cannot be joined"),
        (
            lambda: concatenate([Categorical([[1, 0]], classes=c) for c in ([0, 1], [1, 0])]),
            "differ in 'classes'",
        ),
        (lambda: annotate(P, names=["one"]), "one distinct name per target"),
        (lambda: annotate(P, flags=[""]), "3 strings"),
        (lambda: P[:, "col"], "Did you mean 'cool'"),
        (lambda: np.asarray(P), "not an array"),
        (lambda: Point(np.zeros((2, 3, 4))).to_frame(), "one row per example"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_predictions_and_scores_load_nothing_heavy():
    code = (
        "import sys, errorbar.metrics;"
        "sys.exit(', '.join({'torch', 'matplotlib', 'pandas'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
