"""What is saved with the default settings holds no single example."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ood_cases import feature_case
from scipy.spatial.distance import cdist

import errorbar as eb
from errorbar._container import read_file
from errorbar.ood.detectors import clusters
from errorbar.ood.rows import unit

CASE = feature_case(n=300)


def points_in(monitor, path):
    """Return every vector of the features' width in the file, with class means unwhitened."""
    monitor.save(path)
    arrays, width = read_file(path)[1], CASE.x.shape[1]
    for name in [name for name in arrays if name.endswith(".whitener")]:
        own = name.removesuffix("whitener")
        centres = arrays[f"{own}centres"] @ np.linalg.inv(arrays[name])
        arrays[f"{own}centres"] = centres + arrays[f"{own}mean"]
    for name in [name for name in arrays if name.endswith(".bank")]:
        own = name.removesuffix("bank")
        arrays[name] = arrays[name] * arrays.get(f"{own}scale", 1) + arrays.get(f"{own}mean", 0)
    return np.vstack([a.reshape(-1, width) for a in arrays.values() if a.shape[-1:] == (width,)])


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, False),
        ({"outliers": CASE.x[::3] + 0.01}, False),
        ({"outliers": CASE.far}, False),
        ({"detector": "dknn"}, True),
        ({"detector": "mahalanobis"}, True),
    ],
)
@pytest.mark.parametrize("copies", [1, 50])
def test_only_a_named_detector_keeps_an_example(settings, kept, copies, tmp_path):
    # The last example is a class of its own.
    x, y = np.vstack([CASE.x, CASE.far[[0] * copies]]), np.r_[CASE.y % 4, [4] * copies]
    monitor = eb.ood.fit(CASE.head, x, y, held_out=CASE.held, **settings)
    nearest = cdist(unit(points_in(monitor, tmp_path / "monitor")), unit(x)).min()
    assert nearest < 1e-6 if kept else nearest > 0.1


def test_outliers_do_not_choose_a_detector_that_keeps_examples():
    # On a thin curve, only the nearest neighbour tells points that lie just beside it.
    t = np.random.default_rng(0).uniform(0, 2 * np.pi, (3, 600, 1))
    x, held, strange = np.concatenate([np.sin(t * [9, 10]), np.cos(t * [9, 10])], axis=2)
    strange += np.random.default_rng(1).normal(0, 0.05, strange.shape)
    found = eb.ood.compare(None, x, held, strange).to_frame()
    assert found["detector"][found["auroc"].idxmax()].startswith(("dknn", "clusters"))
    assert not eb.ood.fit(None, x, held_out=held, outliers=strange)._fitted.keeps_examples


@pytest.mark.filterwarnings("ignore:.*Unless new examples repeat")
def test_auto_takes_few_distinct_rows_but_not_few_rows():
    x = np.random.default_rng(0).integers(2, size=(400, 2))
    assert eb.ood.fit(None, x, held_out=0.5).flag(np.array([[5, 5]])).all()
    with pytest.raises(eb.InputError, match="Give more examples"):
        eb.ood.fit(None, CASE.x[:2], held_out=CASE.held)


def test_pooled_classes_score_as_if_they_had_one_label():
    y = np.r_[CASE.y[:-12], [5] * 6, [6] * 6]
    pooled, relabelled = (
        eb.ood.fit(None, CASE.x, labels, detector=detector, held_out=0).score(CASE.new)
        for labels, detector in (
            (y, "rmds(ridge='ledoit_wolf', pool_small=True)"),
            (np.minimum(y, 5), "rmds(ridge='ledoit_wolf')"),
        )
    )
    np.testing.assert_allclose(pooled, relabelled, atol=1e-8)


@given(st.integers(10, 200), st.integers(1, 6), st.integers(0, 9))
def test_each_row_is_in_one_cluster_of_10_to_19(size, width, seed):
    z = np.random.default_rng(seed).standard_cauchy((size, width))
    parts = list(clusters._bisected(z))
    assert all(10 <= len(part) < 20 for part in parts)
    np.testing.assert_array_equal(np.sort(np.vstack(parts), axis=0), np.sort(z, axis=0))


def test_the_score_is_the_distance_from_the_nearest_gaussian():
    rng = np.random.default_rng(0)
    groups = unit(np.repeat(np.eye(6)[:3], 15, axis=0) + rng.normal(0, 0.02, (45, 6)))
    new, groups = rng.normal(size=(20, 6)), groups.reshape(3, 15, 6)
    spreads = groups - groups.mean(1, keepdims=True)
    sizes = np.linalg.norm(spreads, axis=2, keepdims=True)
    spreads *= np.minimum(np.median(sizes, axis=1, keepdims=True) / sizes, 1)
    distances = []
    for group, spread in zip(groups, spreads, strict=True):
        values, vectors = np.linalg.eigh(spread.T @ spread / (5 * np.mean(spreads**2)))
        inverse = np.linalg.inv(np.eye(6) + (vectors * values)[:, -3:] @ vectors[:, -3:].T)
        distances.append(cdist(unit(new), group.mean(0)[None], "mahalanobis", VI=inverse))
    monitor = eb.ood.fit(None, np.vstack(groups), detector="clusters", held_out=0)
    np.testing.assert_allclose(monitor.score(new), np.min(distances, axis=0)[:, 0], rtol=1e-4)


@pytest.mark.filterwarnings("ignore::errorbar.ErrorbarWarning")
def test_a_value_seen_once_is_in_nothing_that_is_saved_or_printed(tmp_path):
    rng = np.random.default_rng(0)
    x, once = rng.normal(size=300), np.arange(300) < 50
    table = pd.DataFrame({"x": x, "y": x + 3 * once + rng.normal(0, 0.5, 300)})
    table["contact"] = np.where(once, [f"secret{i}@a.org" for i in range(300)], "desk")
    table["id"] = [f"secret-{i}" for i in range(300)]
    table.loc[0, "y"] = np.nan
    table.to_csv(data := tmp_path / "data.csv", index=False)
    model = eb.fit(data, "y", columns={"categorical": "contact"}, training={"epochs": 40})
    model = model.with_monitor(eb.ood.fit(model, data))
    (out := tmp_path / "out").mkdir()
    model.save(out / "model")
    study = {"data": {"a": {"path": str(data), "target": "y"}}, "methods": ["single"]}
    study = eb.run(study | {"training": {"epochs": 1}, "folds": 2, "seeds": 1}, out=out, workers=1)
    assert "secret" not in f"{model} {study}"
    assert not any(b"secret" in path.read_bytes() for path in out.rglob("*") if path.is_file())

    new = pd.DataFrame({"x": 0.0, "contact": ["secret1@a.org", "new@b.org", "desk"]})
    p = eb.load(out / "model").predict(new)
    # The mean of 49 rows has an error of 0.07.
    np.testing.assert_allclose(p.mean, [3, 3, 0], atol=0.5)
    assert ["unseen category" in flag for flag in p.flags] == [True, True, False]
