"""Clusters are compared with hand-worked cases, and with sets of pixels and exact fractions."""

from collections import Counter
from fractions import Fraction
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path
from numpy.testing import assert_allclose, assert_array_equal

import errorbar as eb
from errorbar.instances import cluster, match
from errorbar.instances.outlines import is_hole

pytestmark = pytest.mark.filterwarnings("ignore:A mask has several separate parts")
SEEDS = st.integers(0, 2**32)


def strips(*rows):
    """Draw label images one pixel high."""
    return np.array([[[0 if c == "." else int(c) for c in row]] for row in rows])


def noisy(rng, n):
    """Small copies of one image, in which ties and ambiguous overlaps are common."""
    base = rng.integers(5, size=(2, 3)).repeat(2, 0).repeat(2, 1)
    shape = (n, *base.shape)
    return np.where(rng.random(shape) < rng.uniform(0, 0.6), rng.integers(6, size=shape), base)


def objects(image):
    ids = dict.fromkeys(image[image > 0].tolist())
    return {i: set(map(tuple, np.argwhere(image == i).tolist())) for i in ids}


def pixel_set(found, index, which="median"):
    return set(zip(*(axis.tolist() for axis in found.pixels(index, which)), strict=True))


def iou(a, b):
    return Fraction(len(a & b), len(a | b))


def all_pairs(passes, threshold):
    clusters = []
    for image in passes:
        new, used = dict(enumerate(objects(image).values())), set()
        pairs = sorted(
            (-sum(iou(shape, member) for member in members) / len(members), i, k)
            for i, shape in new.items()
            for k, members in enumerate(clusters)
        )
        for loss, i, k in pairs:
            if -loss >= threshold and i in new and k not in used:
                clusters[k].append(new.pop(i))
                used.add(k)
        clusters += [[shape] for shape in new.values()]
    return clusters


@given(SEEDS, st.integers(2, 6), st.sampled_from(["0.1", "0.3", "0.5", "0.75", "1"]))
def test_clusters_equal_those_from_all_pairs(seed, n, threshold):
    passes, expected = noisy(np.random.default_rng(seed), n), []
    for members in all_pairs(passes, Fraction(threshold)):
        votes = Counter(pixel for member in members for pixel in member)
        median = {pixel for pixel, v in votes.items() if 2 * v >= len(members)}
        spatial = float(sum(iou(member, median) for member in members) / len(members))
        numbers = [len(members) / n, spatial, len(median), np.std(list(map(len, members)))]
        numbers += np.mean(list(votes.elements()), 0).tolist()
        shapes = [sorted(shape) for shape in (set.intersection(*members), median, votes)]
        expected.append((shapes, np.round(numbers, 9).tolist()))

    found = cluster(passes, iou=float(threshold))
    table = found.to_frame()[["fractional", "spatial", "area", "area_std", "row", "column"]]
    actual = [
        ([sorted(pixel_set(found, i, which)) for which in ("inner", "median", "outer")], numbers)
        for i, numbers in enumerate(table.to_numpy().round(9).tolist())
    ]
    assert sorted(actual) == sorted(expected)
    assert found.counts.tolist() == [len(objects(image)) for image in passes]


def test_the_same_mask_in_three_of_four_passes():
    found = cluster(strips(".11.", ".77.", "....", ".22."))
    assert (found.spatial, found.fractional, found.hybrid) == (1, 0.75, 0.75)
    assert found.labels.tolist() == [[0, 1, 1, 0]]


def test_a_rare_merger_is_listed_but_left_out_of_the_consensus():
    found = cluster(strips("11.22", "11111", "22.11"))
    assert_allclose(found.fractional, [2 / 3, 2 / 3, 1 / 3])
    assert found.labels.tolist() == [[1, 1, 0, 2, 2]]
    assert found.to_labels(found.hybrid > 0).tolist() == [[1, 1, 3, 2, 2]]
    assert not cluster(strips("11.22", "11111")).labels.any()  # A tie is no majority.


def test_empty_images_give_no_instances():
    found = cluster(np.zeros((3, 4, 5), dtype=np.uint8))
    assert (len(found), len(found.to_frame()), found.counts.tolist()) == (0, 0, [0, 0, 0])
    assert_array_equal(found.labels, np.zeros((4, 5)))
    assert match(found, np.eye(4, 5, dtype=bool)).missed.tolist() == [1, 2, 3, 4]


def test_ids_and_containers_do_not_matter_and_the_input_is_untouched():
    rng = np.random.default_rng(0)
    passes, buffer = noisy(rng, 5), np.zeros((4, 6), dtype=np.uint64)
    passes.flags.writeable = False

    def renamed():  # Neighbouring ids this large are equal as floats. One buffer serves each pass.
        for image in passes:
            buffer[:] = np.insert(2**63 + rng.permutation(5).astype(np.uint64), 0, 0)[image]
            yield buffer

    for other in (renamed(), passes.astype(np.float32), np.asfortranarray(passes), passes.tolist()):
        pd.testing.assert_frame_equal(cluster(other).to_frame(), cluster(passes).to_frame())


def test_boolean_masks_are_split_and_integer_ones_get_a_warning():
    assert cluster([np.eye(3, dtype=bool)] * 2).labels.diagonal().tolist() == [1, 2, 3]
    with pytest.warns(eb.ErrorbarWarning, match="pass it as booleans"):
        assert len(cluster([255 * np.eye(3, dtype=int)] * 2)) == 1


def test_order_matters_only_in_a_chain():
    clear = strips("1111..22", ".111.222", "1111....", "111...22")
    for order in permutations(clear):
        pd.testing.assert_frame_equal(cluster(order).to_frame(), cluster(clear).to_frame())
    # The middle has an IoU of 3/5 with each end, and the ends 1/3: a mean of 7/15 is too low.
    left, middle, right = strips("1111..", ".1111.", "..1111")
    assert cluster([left, middle, right]).centroid[:, 1].tolist() == [2, 3.5]
    assert cluster([right, middle, left]).centroid[:, 1].tolist() == [3, 1.5]


def test_an_outline_runs_along_the_edges_of_pixels():
    (ring,) = cluster(strips(".11.", ".11.")).outline(0)
    assert ring.tolist() == [[-0.5, 2.5], [0.5, 2.5], [0.5, 0.5], [-0.5, 0.5], [-0.5, 2.5]]


@given(SEEDS)
def test_outlines_are_simple_and_enclose_exactly_the_shape(seed):
    mask = np.random.default_rng(seed).random((7, 8)) < 0.7
    depth = np.zeros(mask.size)
    for ring in cluster([mask.astype(int)] * 2).outline(0):
        assert len(np.unique(ring, axis=0)) == len(ring) - 1
        inside = Path(ring).contains_points(list(np.ndindex(mask.shape)))
        depth += np.where(is_hole(ring), -1, 1) * inside
    assert_array_equal(depth, mask.ravel())


def test_the_more_certain_of_two_instances_takes_the_true_object():
    found = cluster(strips("111.....2", "111.....2", ".1111...."))
    result = match(found, strips(".7777.4..")[0], iou=0.4)
    assert (result.true_id.tolist(), result.missed.tolist()) == ([7, 0, 0], [4])
    assert_allclose(result.iou, [0.4, 0, 1])


@given(SEEDS, st.sampled_from(["0.2", "0.5"]))
def test_matches_equal_those_from_all_pairs(seed, threshold):
    truth, *passes = noisy(np.random.default_rng(seed), 4)
    found, free, expected = cluster(passes), objects(truth), []
    for shape in (pixel_set(found, i) for i in range(len(found))):
        scores = {i: iou(shape, true) for i, true in free.items()}
        able = [i for i, score in scores.items() if score >= Fraction(threshold)]
        expected.append(max(able, key=scores.get, default=0))
        free.pop(expected[-1], None)
    result = match(found, truth, iou=float(threshold))
    assert (result.true_id.tolist(), result.missed.tolist()) == (expected, sorted(free))


TWO = strips("11.", ".11")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cluster(TWO[0]), r"\(passes, height, width\)"),
        (lambda: cluster(TWO[:1]), "at least 2 passes, but got 1"),
        (lambda: cluster([]), "at least 2 passes, but got 0"),
        (lambda: cluster([TWO[0], TWO[1].T]), r"Pass 2 has shape \(3, 1\)"),
        (lambda: cluster(TWO / 2), "threshold a probability map"),
        (lambda: cluster(TWO * np.nan), "NaN"),
        (lambda: cluster(-TWO), "2 negative ids"),
        (lambda: cluster(TWO, iou=50), "at most 1"),
        (lambda: cluster(TWO).to_labels([1, 0]), "a boolean for each of 2"),
        (lambda: cluster(TWO).pixels(2), "the id less 1"),
        (lambda: cluster(TWO).outline(0, "outter"), "Did you mean 'outer'"),
        (lambda: match(cluster(TWO), TWO[0].T), "mask of the same image"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(eb.InputError, match=message):
        call()
