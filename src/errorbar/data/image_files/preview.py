"""Turn a map of labels or numbers into a small picture that any viewer shows."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from errorbar._files import StrPath
from errorbar.data.image_files.raster import Pixels
from errorbar.data.image_files.write import as_bands, write_png

_LONG_SIDE = 2048
_MISSING = (0, 255, 255)  # Cyan is in neither the grey scale nor the colour map.
_IGNORED = (128, 128, 128)


def write_preview(
    path: StrPath,
    array: ArrayLike,
    *,
    kind: Literal["labels", "values", "uncertainty"],
    limits: tuple[float, float] | None = None,
) -> None:
    """Write `(H, W)` or `(H, W, C)` as an 8-bit PNG of at most 2048 pixels a side. NaN is cyan.

    Args:
        kind: "labels" gives each integer a fixed colour, with 0 black and negatives grey.
            "values" is RGB for three bands, or else the first band in grey. "uncertainty" shows the
            first band from black through red to yellow.
        limits: The values at the two ends of the scale. By default these are the 1st and 99th
            percentiles, but "uncertainty" starts at 0.
    """
    if kind not in ("labels", "values", "uncertainty"):
        raise ValueError(f"A preview shows 'labels', 'values' or 'uncertainty', but got {kind!r}.")
    values = as_bands(array)
    values = _shrunk(values if kind == "values" and values.shape[-1] == 3 else values[..., :1])
    if kind == "labels":
        write_png(path, _label_colours(values[..., 0]))
        return
    values = values.astype(np.float64)
    missing = np.isnan(values).any(axis=-1, keepdims=True)
    low, high = _limits(values, from_zero=kind == "uncertainty") if limits is None else limits
    if not -np.inf < low <= high < np.inf:
        raise ValueError(f"The limits must be finite with the lower one first, but got {limits}.")
    shares = np.nan_to_num(((values - low) / (high - low or 1)).clip(0, 1))
    picture = (255 * shares).round().astype(np.uint8)
    if kind == "uncertainty":
        from matplotlib import colormaps

        picture = colormaps["inferno"](picture[..., 0], bytes=True)[..., :3]
    if missing.any():
        picture = np.where(missing, np.array(_MISSING, np.uint8), picture)
    write_png(path, picture)


def _shrunk(values: Pixels) -> Pixels:
    """Take the nearest pixels, since averaging would invent labels and spread NaN."""
    scale = _LONG_SIDE / max(values.shape[:2])
    if scale >= 1:
        return values
    sizes = [(side, max(1, round(side * scale))) for side in values.shape[:2]]
    return values[np.ix_(*((2 * np.arange(new) + 1) * old // (2 * new) for old, new in sizes))]


def _limits(values: Pixels, *, from_zero: bool) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    if not finite.size:
        return 0, 1
    low, high = np.percentile(finite, [1, 99])
    if high <= (0 if from_zero else low):  # All that there is to see lies in the tails.
        low, high = finite.min(), finite.max()
    return (0, max(high, 0)) if from_zero else (low, high)


def _label_colours(labels: Pixels) -> Pixels:
    if labels.dtype.kind not in "biu":
        raise ValueError(f"Labels are integers, but got {labels.dtype}.")
    present, index = np.unique(labels, return_inverse=True)
    # Steps of 1/g, 1/g² and 1/g³, where g⁴ = g + 1, spread any run of labels evenly over a cube.
    cube = (present[:, None] * 1.2207440846057596 ** -np.arange(1.0, 4)) % 1
    colours = (48 + 208 * cube).astype(np.uint8)
    colours[present == 0] = 0
    colours[present < 0] = _IGNORED
    return colours[index.reshape(labels.shape)]
