"""The targets of star-convex polygons, against geometry."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import errorbar as eb
from errorbar.data.images.rows import flipping
from errorbar.instances.matching import match_known
from errorbar.instances.star_maps import star_maps

ROW, COLUMN = np.indices((48, 64))
PAIR = np.where(np.hypot(ROW - 24, COLUMN - 20) < 12.3, 7, 0)
PAIR[(np.hypot(ROW - 24, COLUMN - 38) < 9) & (PAIR == 0)] = 300


def test_a_disc_has_the_rays_and_the_cone_of_geometry():
    maps, inside = star_maps(PAIR, 32), PAIR == 7
    down, right = ROW[inside, None] - 24, COLUMN[inside, None] - 20
    angle = np.arange(32) * 2 * np.pi / 32
    along = down * np.sin(angle) + right * np.cos(angle)
    exact = np.sqrt(along**2 + 12.3**2 - down**2 - right**2) - along
    # Steps of a pixel err by up to half of one, and by more where a ray grazes the edge.
    assert np.abs(maps[inside, 1:] - exact).mean() < 0.5
    assert abs((maps[inside, 1:] - exact).mean()) < 0.3
    cone = 1 - np.hypot(down, right)[:, 0] / 12.3
    np.testing.assert_allclose(maps[inside, 0], cone, atol=1 / 12)
    assert maps[PAIR == 300, 0].max() == 1
    assert not maps[PAIR == 0].any()


def test_clustering_the_targets_gives_back_objects_that_touch():
    maps = np.stack([star_maps(PAIR, 32)] * 2)
    found = eb.instances.cluster_radial(maps[..., 0], maps[..., 1:], grid=1)
    matched = eb.instances.match(found, PAIR, iou=0.9)
    assert sorted(matched.true_id) == [7, 300]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    arrays(np.uint8, (4, 4), elements=st.integers(0, 2)),
    st.lists(st.sampled_from(["flip", "vertical_flip", "rotate"]), min_size=1, unique=True),
    st.sampled_from([4, 12, 32]),
)
def test_augmentation_gives_the_targets_of_the_augmented_mask(blocks, flips, rays):
    labels = np.kron(blocks, np.ones((3, 3), int))
    x = torch.from_numpy(labels).expand(1, 12, 1, -1, -1).clone()
    y = torch.from_numpy(star_maps(labels, rays)).expand(1, 12, -1, -1, -1).clone()
    ((x, y),) = flipping(lambda _: iter([(x, y)]), flips, rays=True)([torch.arange(12)[None]])
    for mask, maps in zip(x[0, :, 0].numpy(), y[0], strict=True):
        np.testing.assert_array_equal(maps, star_maps(mask, rays))


def test_the_loss_is_stardists():
    rng = np.random.default_rng(0)
    out, y = rng.normal(size=(2, 5, 9)), rng.random((2, 5, 9)) * [1, *[20] * 8]
    prob, rays, true = 1 / (1 + np.exp(-out[..., 0])), 8 + 8 * out[..., 1:], y[..., 0]
    entropy = -true * np.log(prob) - (1 - true) * np.log(1 - prob)
    expected = entropy + 0.2 * true * np.abs(rays - y[..., 1:]).mean(-1)
    loss = eb.heads.StarConvex(rays=8).nll(torch.tensor(out), {}, torch.tensor(y))
    assert loss.numpy() == pytest.approx(expected)


def test_an_instance_on_unknown_pixels_is_neither_right_nor_wrong():
    found = eb.instances.cluster([PAIR, PAIR])
    assert match_known(found, np.ma.array(PAIR, mask=PAIR == 300)).true_id.tolist() == [7]
    assert match_known(found, np.ma.array(PAIR * (PAIR == 7))).true_id.tolist() == [7, 0]
