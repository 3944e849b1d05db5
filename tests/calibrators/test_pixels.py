import numpy as np
import pytest
from numpy.testing import assert_allclose
from pixel_cases import labels, numbers

import errorbar as eb
from errorbar.calibrators import pixels
from errorbar.calibrators.base import CALIBRATORS

PAIRS = [(name, k) for name, c in CALIBRATORS.classes.items() for k in c.kinds if "pixel" in k]


def rng():
    return np.random.default_rng(0)


def answers(p):
    return np.stack(p.interval(0.8)) if hasattr(p, "interval") else p.probs + p.sets(0.8)


@pytest.mark.parametrize(("name", "kind"), PAIRS)
def test_a_streamed_and_saved_calibrator_suits_any_size(name, kind, tmp_path):
    make = numbers if "numbers" in kind else labels
    (p, y), (new, _) = make(rng(), (12, 6, 5), factor=3), make(rng(), (2, 3, 9), factor=3)
    whole = eb.calibrate(p, y, method=name)
    eb.calibrate((p[i] for i in range(12)), iter(y), method=name).save(tmp_path / "c")
    loaded = eb.Calibrator.load(tmp_path / "c")
    assert_allclose(answers(loaded(new)), answers(whole(new)), rtol=1e-12)
    assert "on 12 images" in repr(loaded)
    assert answers(loaded(new[:0])).size == 0


@pytest.mark.parametrize("name", ["temperature", "vector", "isotonic", "std_scaling"])
def test_few_pixels_are_calibrated_like_rows(name):
    p, y = (numbers if name == "std_scaling" else labels)(rng(), (4, 9, 9), factor=3, shared=0)
    known = rng().random(y.shape) < 0.7
    found = eb.calibrate(p, np.where(known, y, 255), method=name, ignore=255)(p)
    expected = eb.calibrate(p[known], y[known], method=name)(p[known])
    assert_allclose(answers(found[known]), answers(expected), atol=1e-6)


def test_calibrated_labels_keep_their_precision_and_a_possible_disagreement():
    members = rng().normal(size=(3, 2, 200, 200))
    p = eb.Bernoulli.from_members(3 * members)
    p = p._with(_held=p._held.astype(np.float32))
    calibrator = eb.calibrate(
        p, p._held + 0.2 * rng().logistic(size=p.shape) > 0, method="temperature"
    )
    assert calibrator.parameters["temperature"] == pytest.approx(0.2, rel=0.03)
    colder = calibrator(p)
    assert colder._held.dtype == np.float32
    assert (colder.mutual_information <= colder.entropy + 1e-6).all()
    assert colder.mutual_information.sum() / colder.entropy.sum() > 0.7


def test_the_sample_is_fair_to_every_part_of_the_stream(monkeypatch):
    monkeypatch.setattr(pixels, "_MOST_PIXELS", 2000)
    # Only the last tenth of the pixels are wrong, so the squared factor is their share.
    truths = [np.zeros((60, 60))] * 10 + [np.ones((20, 20))] * 10
    stream = [eb.Normal(np.zeros((1, *y.shape)), 1) for y in truths]
    share = eb.calibrate(stream, truths, method="std_scaling").parameters["factor"] ** 2
    assert share == pytest.approx(0.1, abs=4 * np.sqrt(0.09 / 2000))
    assert share * 2000 == pytest.approx(round(share * 2000))


(P, Y), (N, Z) = labels(rng(), (3, 4, 5)), numbers(rng(), (3, 4, 5))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: eb.calibrate(P, Y, method="aps"), "cannot calibrate pixel labels.*'masks'"),
        (lambda: eb.calibrate(N, Z, method="cqr"), "Use 'pixel_intervals', 'std_scaling'"),
        (lambda: eb.calibrate(P[:, 0], Y[:, 0], method="masks"), "cannot calibrate labels"),
        (lambda: eb.calibrate(eb.Point(Z), Z, method="std_scaling"), "Use conformal"),
        (lambda: eb.calibrate(N, Z, weights=[1, 1, 1]), "takes no weights"),
        (lambda: eb.calibrate(N, Z * np.nan), "no pixel has a known truth"),
        (lambda: eb.calibrate(iter([]), []), "no images"),
        (lambda: eb.calibrate(P, Y, groups=["a", None, "b"]), "no label for image 1"),
        (lambda: eb.calibrate(P, Y, method={"name": "masks", "foreground": 7}), r"\[0, 1\].*\[7\]"),
        (lambda: eb.calibrate(N, Z)(N[:, 0]), "is for images"),
        (lambda: eb.calibrate(N[:, 0, 0], Z[:, 0, 0])(N), "is for rows"),
        (lambda: eb.calibrate(N, Z)(P), "with numbers"),
        (lambda: eb.calibrate(eb.calibrate(P, Y)(P), Y), "already conformal"),
    ],
)
def test_bad_input_is_explained(call, words):
    with pytest.raises(eb.InputError, match=words):
        call()
