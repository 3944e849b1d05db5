import numpy as np
import pytest

from errorbar.data.labels import as_classes

ANIMALS, FOLDERS = ("ant", "bee", "cat"), ("0", "1", "10", "2")


@pytest.mark.parametrize(
    ("y", "classes", "called", "names", "expected"),
    [
        (["cat", "Ant", "emu"], ANIMALS, (), (), ["cat", "ant", "emu"]),
        (["cat", "ANT", "emu", 1], range(3), ANIMALS, (), [2, 0, "emu", 1]),
        (["2", "01", 1.0, "3"], range(3), (), (), [2, 1, 1, "3"]),
        (["True", 0], (False, True), (), (), [True, False]),
        (["cat", None], ANIMALS, (), (), ["cat", None]),
        # A data set's numbers go by their names, even if only some of those are classes.
        ([0, 1], ANIMALS, (), ("bee", "cat"), ["bee", "cat"]),
        ([0, 1, 2], range(3), ANIMALS, ("ant", "cat", "dog"), [0, 2, "dog"]),
        ([0, 1], range(2), ("NEGATIVE", "POSITIVE"), ("positive", "negative"), [1, 0]),
        ([0, 1], range(2), ("NEGATIVE", "POSITIVE"), ("neg", "pos"), [0, 1]),
        # Folders that are named by numbers.
        (["10", "2", "3"], range(4), FOLDERS, (), [2, 3, "3"]),
        ([2, 3], range(11), (), FOLDERS, [2, 3]),
        ([2, 3], FOLDERS, (), FOLDERS, ["10", "2"]),
        ([2, 10], FOLDERS, (), (), ["2", "10"]),
        ([2, 3], FOLDERS, (), (), [2, 3]),
        ([1, 3], range(3), (1, 2, 3), (), [0, 2]),
    ],
)
def test_labels_become_the_classes_that_they_stand_for(y, classes, called, names, expected):
    assert as_classes(np.array(y, dtype=object), classes, called, names).tolist() == expected
