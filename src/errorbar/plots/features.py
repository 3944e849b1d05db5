"""Figures of a network's features."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from errorbar._arrays import Floats, floats, to_numpy
from errorbar._errors import InputError, suggest
from errorbar.plots.style import BLUE, ORANGE, axes, colour_of, legend, short, some_rows


def feature_projection(
    features: Mapping[Any, ArrayLike],
    *,
    dimensions: Literal[2, 3] = 2,
    method: Literal["pca", "tsne"] = "pca",
    most: int = 1000,
    ax: Axes | None = None,
) -> Axes:
    """Project sets of shape `(example, feature)` together, and draw up to `most` points of each.

    Sets that overlap here may still lie apart in the other dimensions. With t-SNE, only
    neighbourhoods mean anything: distances and sizes do not.
    """
    if dimensions not in (2, 3):
        raise InputError(f"dimensions must be 2 or 3, but got {dimensions!r}.")
    if method not in ("pca", "tsne"):
        raise InputError(f"There is no method {method!r}. {suggest(method, ['pca', 'tsne'])}")
    if ax is not None and (ax.name == "3d") != (dimensions == 3):
        raise InputError("Axes with projection='3d' go with dimensions=3, and others with 2.")
    sets = _samples(features, most)
    points, shares = _principal(np.vstack(sets), dimensions if method == "pca" else 50)
    whole = " of the variance" * (dimensions == 2)  # Three such labels would collide.
    titles = [f"Component {i} ({share:.0%}{whole})" for i, share in enumerate(shares, 1)]
    if method == "tsne":
        points, titles = _tsne(points, dimensions), ["t-SNE 1", "t-SNE 2", "t-SNE 3"]
    ax = axes(ax) if dimensions == 2 else ax or _solid_axes()
    parts = np.split(points, np.cumsum([len(part) for part in sets])[:-1])
    for index, (name, part) in enumerate(zip(features, parts, strict=True)):
        style: Any = {"s": 10, "color": colour_of(index), "alpha": 0.6, "linewidths": 0}
        ax.scatter(*part.T, label=short(name), **style)
    ax.set(**{f"{axis}label": t for axis, t in zip("xyz"[:dimensions], titles, strict=False)})
    legend(ax, markerscale=2)
    return ax


def spectrum(monitor: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the training features' variance in each direction, for a "vim" or "residual" monitor.

    Those detectors measure how far an example reaches into the residual directions.
    """
    found = monitor._spectrum() if hasattr(monitor, "_spectrum") else None
    if found is None:
        raise InputError(
            "This plot needs a monitor from eb.ood.fit with detector='vim' or 'residual', on one "
            f"layer, but got {monitor!r:.80}."
        )
    (variances, kept), ax = found, axes(ax)
    numbers, share = np.arange(1, len(variances) + 1), variances[:kept].sum() / variances.sum()
    # Smaller variances are rounding, or zero, which a logarithmic axis cannot show.
    shown = np.maximum(variances, 1e-12 * variances[0])
    label = f"{kept:,} principal ({share:.1%} of the total)"
    ax.plot(numbers[:kept], shown[:kept], ".-", color=BLUE, markersize=4, label=label)
    label = f"{len(variances) - kept:,} residual"
    ax.plot(numbers[kept:], shown[kept:], ".-", color=ORANGE, markersize=4, label=label)
    ax.set(xlabel="Direction", ylabel="Variance about the detector's origin", yscale="log")
    ax.locator_params("x", integer=True)
    legend(ax)
    return ax


def _samples(features: Mapping[Any, ArrayLike], most: int) -> list[Floats]:
    if not isinstance(features, Mapping) or not features:
        raise InputError("features must be sets by name, such as {'test': z, 'far': z_far}.")
    if most < 1:
        raise InputError(f"most must be at least 1, but got {most!r}.")
    sets: list[Floats] = []
    for key, values in features.items():
        name = f"features[{key!r}]"
        array = to_numpy(values, name)
        if array.ndim != 2 or not array.size or (sets and array.shape[1] != sets[0].shape[1]):
            width = sets[0].shape[1] if sets else "feature"
            raise InputError(f"{name} must have shape (example, {width}), not {array.shape}.")
        sets.append(floats(array[some_rows(len(array), most)], name))
    return sets


def _principal(rows: Floats, dimensions: int) -> tuple[Floats, Floats]:
    """Return the coordinates on the leading components, and their shares of the variance."""
    centred = rows - rows.mean(0)
    size = np.abs(centred).max() or 1  # Its square may overflow.
    left, values, _ = np.linalg.svd(centred / size, full_matrices=False)
    lacking, shares = max(dimensions - len(values), 0), values**2 / (values @ values or 1)
    points = np.pad(size * (left * values)[:, :dimensions], [(0, 0), (0, lacking)])
    return points, np.pad(shares[:dimensions], (0, lacking))


def _tsne(points: Floats, dimensions: int) -> Floats:
    from sklearn.manifold import TSNE

    if len(points) < 4 or not points.any():
        raise InputError("t-SNE needs at least 4 examples, not all alike. Use method='pca'.")
    embedding = TSNE(dimensions, perplexity=min(30, (len(points) - 1) / 3), random_state=0)
    return embedding.fit_transform(points / np.abs(points).max())


def _solid_axes() -> Axes:
    from matplotlib import pyplot

    ax: Any = pyplot.figure(layout="constrained").add_subplot(projection="3d")
    ax.set_box_aspect(None, zoom=0.88)  # Or the third label is cut off.
    return ax
