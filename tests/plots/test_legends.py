"""A legend names all that is drawn, lies inside its figure, and covers no data."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import errorbar as eb
from errorbar.plots.style import make_room_for_legends

RNG = np.random.default_rng(0)


def names_in_whole_legends(figure):
    make_room_for_legends(figure)
    figure.draw_without_rendering()
    legends = [*figure.legends, *filter(None, (ax.get_legend() for ax in figure.axes))]
    boxes = [legend.get_window_extent() for legend in legends]
    for box in boxes:
        assert figure.bbox.contains(*box.min)
        assert figure.bbox.contains(*box.max)
        assert box.count_overlaps([*boxes, *(ax.bbox for ax in figure.axes)]) == 1
    return [" ".join(text.get_text().split()) for one in legends for text in one.get_texts()]


@pytest.mark.parametrize("words", [1, 4, 12])
@pytest.mark.parametrize("plot", [eb.plots.ood_histogram, eb.plots.ood_roc])
def test_long_names_of_sets_are_whole(plot, words):
    sets = {f"{i}" + " WIDE" * words: RNG.normal(size=50) for i in range(6)}
    figure = Figure(figsize=(4.8, 3.4), layout="constrained")
    plot(RNG.normal(size=50), sets, ax=figure.subplots())
    assert [name.partition(" (")[0] for name in names_in_whole_legends(figure)][-6:] == list(sets)


@pytest.mark.parametrize("classes", [2, 11, 20, 60])
def test_every_class_of_a_map_is_named_under_a_colour_of_its_own(classes):
    names = np.array([f"a kind of road furniture, number {k}" for k in range(classes)])
    # The later a class, the more it covers.
    y = np.resize(np.repeat(np.arange(classes), np.arange(classes) + 1), (1, 30, 61))
    p = eb.Categorical(logits=5.0 * np.eye(classes)[y], classes=names)
    figure = eb.plots.maps(p, names[y], figure=Figure(figsize=(9, 2), layout="constrained"))
    expected = [*names] if classes <= 20 else [*names[-19:], "other classes"]
    assert names_in_whole_legends(figure) == [*expected, "right"]
    colours = [patch.get_facecolor() for patch in figure.legends[0].get_patches()]
    assert len(set(colours)) == len(expected)
    image = figure.axes[0].images[0]
    drawn = image.to_rgba(image.get_array())[y[0] == classes - 1][0]
    np.testing.assert_allclose(drawn, colours[expected.index(names[-1])])
