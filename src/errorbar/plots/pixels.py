"""One image beside its truth, its prediction, the uncertainty and the errors."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, cast, final

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from errorbar._arrays import Array, check_level, to_numpy
from errorbar._errors import InputError
from errorbar.metrics.pixels.images import read_images
from errorbar.metrics.sample import require_prediction
from errorbar.metrics.terms import LabelTerms, NumberTerms
from errorbar.plots.style import BLUE, GREY, ORANGE, legend, make_room_for_legends, short, stretched
from errorbar.prediction import Discrete, Prediction, centre_of

_LONG_SIDE, _MOST_COLOURS = 1024, 4
_UNKNOWN = "#5fd7d7"  # In none of the scales.
# The last two of tab20 are left out, as they are cyan too.
_CLASS_COLOURS = ["#000000", "#ffffff", *(colormaps["tab20"](5 * i % 18) for i in range(18))]


@final
class Panel(NamedTuple):
    """One small picture, in which NaN is unknown.

    Attributes:
        limits: The ends of the scale, for "values" and "uncertainty".
        key: For "codes" and "classes", the name and colour of each.
    """

    title: str
    values: Array
    kind: Literal["photo", "values", "uncertainty", "codes", "classes"]
    limits: tuple[float, float] = (0, 1)
    key: Sequence[tuple[Any, Any]] = ()


def maps(
    p: Prediction,
    y: ArrayLike | None = None,
    *,
    image: ArrayLike | None = None,
    level: float = 0.9,
    ignore: Any = None,
    figure: Figure | None = None,
) -> Figure:
    """Draw one image's prediction and uncertainty, and with `y` its truth and errors.

    Of several channels or slices the middle one is shown, or of a volume's labels the least
    certain. Unknown truth is cyan.

    Args:
        p: For one image, as in `p[3]`.
        image: Shape `(height, width)`, with any bands first or last.
        figure: An empty figure or subfigure to draw on.
    """
    require_prediction(p, "maps")
    if len(p.shape) < 3 or len(p) != 1:
        raise InputError(
            f"maps needs the pixels of one image, shaped (1, height, width), but got {p.shape}. "
            "Of several, pick one, as in p[3]."
        )
    truth = known = None
    if y is not None:
        (one,) = read_images(p, y, ignore)
        truth, known = one.truth, one.known
    backdrop = None if image is None else backdrop_of(image, p, "image")
    found = panels(p, truth, known, backdrop, check_level(level))
    if is_ours := figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=size_of(found), layout="constrained")
    draw_panels(found, figure)
    if is_ours:
        make_room_for_legends(figure)
    return figure


def plane_of(p: Any) -> tuple[Any, ...]:
    """Index one image's two longest axes whole, and the others where `maps` says."""
    sites = p.shape[1:]
    kept = sorted(range(len(sites)), key=sites.__getitem__)[-2:]
    at = [n // 2 for n in sites]
    if isinstance(p, Discrete) and len(sites) == 3:  # An organ may fill only a few slices.
        at = [int(cast(Any, p).entropy[0].sum(tuple(kept)).argmax())] * 3
    return tuple(slice(None) if axis in kept else k for axis, k in enumerate(at))


def backdrop_of(image: Any, p: Any, name: str) -> Array:
    """Return `(height, width)` or `(height, width, band)`, to go under any prediction `p`."""
    values = to_numpy(image, name)
    if values.dtype.kind not in "biuf" or values.ndim < 2 or not values.size:
        raise InputError(
            f"{name} must be an array of pixels, but got {image!r:.60}. Read any file first."
        )
    if p is None:
        size = values.shape[1:] if values.shape[0] < min(values.shape[1:]) else values.shape[:2]
        size = size if values.ndim == 3 else values.shape[:2]
    else:
        sites, plane = p.shape[1:], plane_of(p)
        size = np.broadcast_to(0, sites)[plane].shape
        if values.shape == sites and math.prod(sites) > _MOST_COLOURS * math.prod(size):
            return values[plane]
    if values.ndim == 3 and values.shape[:2] != size and values.shape[1:] == size:
        values = np.moveaxis(values, 0, -1)
    if values.shape[:2] != size or values.ndim > 3:
        raise InputError(
            f"{name} has shape {values.shape}, but needs a height and width of {size}, and at most "
            "one axis of bands."
        )
    return values


def photo(backdrop: Array, side: int, title: str = "Image") -> Panel:
    step = math.ceil(max(backdrop.shape[:2]) / side)
    return Panel(title, stretched(backdrop[::step, ::step]), "photo")


def panels(
    p: Any, truth: Any, known: Any, backdrop: Array | None, level: float, side: int = _LONG_SIDE
) -> list[Panel]:
    """Work on every few pixels of a large image. The result shares no memory with the arguments."""
    plane, step = plane_of(p), math.ceil(max(p.shape[1:]) / side)
    index = tuple(slice(None, None, step) if isinstance(k, slice) else k for k in plane)
    p = p[(slice(None), *index)]
    if truth is not None:
        truth = np.where(known[index], truth[index], np.nan)
    found = (_of_labels if isinstance(p, Discrete) else _of_numbers)(p, truth, level)
    return [*([] if backdrop is None else [photo(backdrop, side)]), *found]


def _of_labels(p: Any, truth: Array | None, level: float) -> Iterator[Panel]:
    label = LabelTerms(p, np.zeros(0), level).label[0]
    mask = None if p.guarantee is None else p.mask(level)[0]
    shown = {"Truth": truth} if truth is not None else {}
    yield from _class_maps(shown | {"Likeliest label": label}, p._classes)
    yield Panel("Entropy", p.entropy[0], "uncertainty", (0, math.log(len(p._classes))))
    if truth is not None and mask is None:
        wrong = np.where(np.isnan(truth), np.nan, label != truth)
        yield Panel("Errors", wrong, "codes", key=[("right", "#000000"), ("wrong", ORANGE)])
    elif mask is not None:
        codes, key = mask.astype(float), [("out", "#000000"), ("in", GREY), ("missed", ORANGE)]
        if truth is not None:
            foreground = p._foreground[np.nan_to_num(truth).astype(np.intp)] & ~np.isnan(truth)
            codes[foreground & ~mask] = 2
        yield Panel(f"{100 * level:g}% mask", codes, "codes", key=key)


def _class_maps(maps: dict[str, Array], classes: Array) -> Iterator[Panel]:
    """With more classes than colours, those that cover least of this image share the last."""
    codes, names, most = np.array(list(maps.values())), list(classes), len(_CLASS_COLOURS)
    if len(classes) > most:
        sizes = np.bincount(codes[codes == codes].astype(np.intp), minlength=len(classes))
        kept = np.sort(np.argsort(-sizes, kind="stable")[: most - 1])
        places = np.where(np.isin(codes, kept), kept.searchsorted(codes), most - 1)
        codes, names = np.where(codes == codes, places, np.nan), [*classes[kept], "other classes"]
    for title, values in zip(maps, codes, strict=True):
        yield Panel(title, values, "classes", key=list(zip(names, _CLASS_COLOURS, strict=False)))


def _of_numbers(p: Any, truth: Array | None, level: float) -> Iterator[Panel]:
    centre = np.array(centre_of(p)[0])
    limits = _range(centre if truth is None else np.stack([centre, truth]))
    terms = NumberTerms(p, centre if truth is None else truth, level)
    if truth is not None:
        yield Panel("Truth", truth, "values", limits)
    yield Panel("Median" if p._obstacle("mean") else "Mean", centre, "values", limits)
    if p._obstacle("interval"):
        if truth is not None:
            error = np.abs(truth - centre)
            yield Panel("Absolute error", error, "uncertainty", (0, _range(error)[1]))
        return
    width = terms.width[0]
    yield Panel(f"Width at {100 * level:g}%", width, "uncertainty", (0, _range(width)[1]))
    if truth is not None:
        lower, upper = (end[0] for end in terms.interval)
        side = np.select([np.isnan(truth), truth < lower, truth > upper], [np.nan, 1, 2], 0)
        key = [("inside", "#000000"), ("below", BLUE), ("above", ORANGE)]
        yield Panel("Truth and interval", side, "codes", key=key)


def _range(values: Array) -> tuple[float, float]:
    if not len(finite := values[np.isfinite(values)]):
        return 0, 1
    low, high = np.percentile(finite, [0.5, 99.5]).tolist()
    return (low, high) if low < high else (float(finite.min()), float(finite.max()) or 1)


def size_of(found: Sequence[Panel]) -> tuple[float, float]:
    """Return a figure's size in inches."""
    height, width = found[0].values.shape[:2]
    return 2.2 * len(found), 2.1 * min(max(height / width, 0.2), 2) + 0.65


def draw_panels(found: Sequence[Panel], figure: Figure) -> None:
    for ax, panel in zip(figure.subplots(1, len(found), squeeze=False)[0], found, strict=True):
        title, values, kind, (low, high), key = panel
        colours = colormaps["inferno" if kind == "uncertainty" else "gray"]
        if key:
            colours, low, high = ListedColormap([c for _, c in key]), -0.5, len(key) - 0.5
        shown = ax.imshow(
            values.clip(low, high) if kind == "uncertainty" else values,  # Infinite is not unknown.
            cmap=colours.with_extremes(bad=_UNKNOWN),
            vmin=low,
            vmax=high,
            interpolation="nearest" if key else "antialiased",
        )
        ax.set(xticks=[], yticks=[])
        ax.set_title(title, fontsize="medium", parse_math=False)
        if kind in ("values", "uncertainty"):
            below = ax.inset_axes((0.1, -0.08, 0.8, 0.04))
            figure.colorbar(shown, cax=below, orientation="horizontal")
            below.tick_params(labelsize="small")
        elif kind == "codes":
            _legend(ax, [panel], loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3)
    if of_classes := [panel for panel in found if panel.kind == "classes"]:
        _legend(figure, of_classes, loc="outside lower left", ncols=2 * len(found))


def _legend(owner: Any, panels: Sequence[Panel], **place: Any) -> None:
    """Name every code that occurs in these panels, which share their key."""
    codes = np.unique([panel.values for panel in panels])
    used = [panels[0].key[int(code)] for code in codes[codes == codes]]
    used += [("unknown", _UNKNOWN)] * bool(np.isnan(codes).any())
    patches = [Patch(facecolor=colour, edgecolor=GREY) for _, colour in used]
    place |= {"fontsize": "small", "handlelength": 0.8, "handletextpad": 0.3, "columnspacing": 0.7}
    legend(owner, patches, [short(name) for name, _ in used], **place)
