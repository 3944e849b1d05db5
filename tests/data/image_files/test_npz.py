import numpy as np
import pytest
from numpy.testing import assert_array_equal

from errorbar._errors import InputError
from errorbar.data.image_files import is_npz, read_npz

X, Y = np.arange(24, dtype=np.uint8).reshape(2, 3, 4), np.array([1, 0])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.npz"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "keys",
    [
        "x y",
        "images labels",
        "images masks",
        "X_train Y_train",
        "arr_0 arr_1",
        "test_images test_labels",
    ],
)
def test_usual_keys(path, save, keys):
    images, targets = keys.split()
    save(path, **{targets: Y, images: np.asfortranarray(X)}, classes=["cat", "dog"])
    x, y = read_npz(path)
    assert_array_equal(x, X)
    assert_array_equal(y, Y)


def test_the_only_array_in_a_foreign_byte_order(path):
    np.savez(path, frames=X.astype(">u2"))
    x, y = read_npz(path)
    assert_array_equal(x, X.astype(np.uint16), strict=True)
    assert y is None


def test_splits(path):
    np.savez(path, x_test=X + 2, x_valid=X + 1, y_valid=Y + 1, x_train=X, y_train=Y)
    assert [read_npz(f"{path}{end}")[0][0, 0, 0] for end in ("", ":val", ":test")] == [0, 1, 2]
    assert read_npz(f"{path}:val")[1].tolist() == [2, 1]
    assert read_npz(f"{path}:test")[1] is None
    with pytest.raises(InputError, match=r"no 'tset' split.*:test or :train or :val"):
        read_npz(f"{path}:tset")


def test_is_npz():
    assert all(map(is_npz, ["a.npz", "A.NPZ:test", r"C:\data\a.npz:val"]))
    assert not any(map(is_npz, ["a.npy", "a.npz/b.png", "a.csv:test"]))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X, "b": Y}, "It holds 'a', 'b'"),
        ({"x": X, "labels": Y, "masks": X}, "unclear which of 'labels', 'masks'"),
        ({"x": X, "y": Y[:1]}, r"'y' has shape \(1,\)"),
        ({"x": np.array([{}, {}])}, "pickled"),
        ({"x_val": X, "x_test": X}, ":test or :val"),
    ],
)
def test_archives_that_are_refused(path, arrays, message):
    np.savez(path, **arrays)
    with pytest.raises(InputError, match=message):
        read_npz(path)


def test_an_archive_cut_short(path):
    np.savez(path, x=X)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"data\.npz: it is damaged"):
        read_npz(path)
