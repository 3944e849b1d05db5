import re
import weakref

import numpy as np
import pytest
from pixel_cases import labels

import errorbar as eb
from errorbar.reports import examples, prediction

TAG = "<script>$\\x$&.png"


@pytest.fixture
def without_plots(monkeypatch):
    monkeypatch.setattr(prediction, "_answerable", lambda *_: ())


def captions(path):
    return re.findall("<figcaption><strong>(.*?)</strong><p>(.*?)</p>", path.read_text("utf-8"))


def test_a_stream_is_read_once_and_its_worst_image_is_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "_WORST_MAPS", 1)
    p, y = labels(np.random.default_rng(0), (8, 6, 6), shared=0)
    y[5], y[6] = np.where(np.arange(6) < 3, 1 - p.label[5], 255), 255
    alive = []

    def images():
        for _ in range(8):
            assert sum(old() is not None for old in alive) <= 2
            alive.append(weakref.ref(image := np.ones((6, 6))))
            yield image

    names = [TAG if i == 5 else f"{i}.png" for i in range(8)]
    stream, path = (p[i] for i in range(8)), tmp_path / "r.html"
    found = eb.report(stream, iter(y), path, ignore=255, images=images(), names=names)
    assert found == eb.verdict(p, y, ignore=255)
    *_, worst, first = captions(path)
    assert worst == ("&lt;script&gt;$\\x$&amp;.png", "100.0% of its pixels get the wrong label.")
    assert first[0] == "0.png"
    page, scores = path.read_text("utf-8"), eb.evaluate(p, y, ignore=255)
    assert "<script" not in page
    assert "7 images with 234 pixels" in page
    assert all(f"{scores[name].value:.4f}" in page for name in ("dice", "miou", "pavpu"))
    assert f"{scores['iou_1'].value:.1%}" in page


def test_whole_images_are_ranked_by_their_surprise(tmp_path, without_plots):
    images, path = np.zeros((3, 3, 8, 8)), tmp_path / "r.html"
    eb.report(
        eb.Normal([0, 0, 0], [1, 10, 1]), [2, 5, -3], path, images=images, names=["a", "b", "c"]
    )
    assert [name for name, _ in captions(path)] == ["c", "a", "b"]
    assert captions(path)[0][1] == "True value -3; predicted 0; 90% interval -1.6449 to 1.6449."
    p = eb.Categorical([[0.9, 0.1], [0.8, 0.2], [0.3, 0.7]], classes=["cat", "dog"])
    eb.report(p, ["cat", "dog", "dog"], path, images=images)
    assert captions(path)[0] == ("Image 1", "Labelled dog (20.0%); predicted cat (80.0%).")


@pytest.mark.parametrize(
    ("shape", "options", "words"),
    [
        ((2, 4, 5), {"images": np.zeros((2, 5, 4))}, "Entry 0 of images has shape"),
        ((2, 4, 5), {"names": ["a"]}, "names ends after 1 image"),
        ((2,), {"images": np.zeros((3, 4, 4))}, "each of 2 examples, but has 3"),
        ((2,), {"names": ["a"]}, "each of 2 examples, but has 1"),
        ((2,), {"ignore": 255}, "is for predictions of pixels"),
    ],
)
def test_bad_input_is_explained(shape, options, words, tmp_path):
    with pytest.raises(eb.InputError, match=words):
        eb.report(eb.Normal(np.zeros(shape), 1), np.ones(shape), tmp_path / "r.html", **options)
    assert not list(tmp_path.iterdir())
