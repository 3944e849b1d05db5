"""Turn a map of labels or numbers into a small picture that any viewer shows."""

from typing import Any, Literal, final

import numpy as np
from PIL import Image, PngImagePlugin

from errorbar._files import IMAGE, SIGNATURE, StrPath, replacing
from errorbar.data.image_files.raster import Pixels

_LONG_SIDE = 2048
_MISSING = (0, 255, 255)  # Cyan is in neither the grey scale nor the colour map.
_IGNORED = (128, 128, 128)


def write_preview(
    path: StrPath,
    array: Pixels,
    *,
    kind: Literal["labels", "values", "uncertainty"],
    limits: tuple[float, float] | None = None,
    missing: Pixels | None = None,
) -> None:
    """Write `(H, W)` or `(H, W, C)` as an 8-bit PNG of at most 2048 pixels a side. NaN is cyan.

    Args:
        kind: "labels" gives each integer a fixed colour, with 0 black and negatives grey.
            "values" is RGB for three bands, or else the first band in grey. "uncertainty" shows the
            first band from black through red to yellow.
        limits: The values at the two ends of the scale. By default these are the 1st and 99th
            percentiles, but "uncertainty" starts at 0.
        missing: Shape `(H, W)`. These pixels are cyan too.
    """
    values = np.atleast_3d(array)
    values = _shrunk(values if kind == "values" and values.shape[-1] == 3 else values[..., :1])
    gaps = np.isnan(values).any(-1) | (False if missing is None else _shrunk(missing))
    if kind == "labels":
        picture = _label_colours(values[..., 0])
    else:
        low, high = limits or _limits(values[~gaps], from_zero=kind == "uncertainty")
        shares = (values.astype(np.float64) - low) / (high - low or 1)
        picture = (255 * np.nan_to_num(shares.clip(0, 1))).round().astype(np.uint8)
    if kind == "uncertainty":
        from matplotlib import colormaps

        picture = colormaps["inferno"](picture[..., 0], bytes=True)[..., :3]
    if gaps.any():
        picture = np.where(gaps[..., None], np.array(_MISSING, np.uint8), picture)
    (info := PngImagePlugin.PngInfo()).add_text("Software", SIGNATURE)
    image = Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture)
    with replacing(path, IMAGE) as temporary:
        image.save(temporary, "PNG", compress_level=1, pnginfo=info)


@final
class Thumbnail:
    """Gathers, window by window, the pixels of a map that its preview shows."""

    def __init__(self, size: tuple[int, ...]) -> None:
        self._kept = _nearest(size)
        self.values: Any = None

    def add(self, window: tuple[slice, ...], values: Pixels) -> None:
        if self.values is None:
            self.values = np.empty((*map(len, self._kept), *values.shape[2:]), values.dtype)
        pairs = [*zip(self._kept, window, strict=True)]
        into = [slice(*kept.searchsorted([part.start, part.stop])) for kept, part in pairs]
        own = (kept[run] - part.start for (kept, part), run in zip(pairs, into, strict=True))
        self.values[*into] = values[np.ix_(*own)]


def _shrunk(values: Pixels) -> Pixels:
    small = max(values.shape[:2]) <= _LONG_SIDE
    return values if small else values[np.ix_(*_nearest(values.shape[:2]))]


def _nearest(size: tuple[int, ...]) -> list[Pixels]:
    """Take the nearest pixels, since averaging would invent labels and spread NaN."""
    scale = min(_LONG_SIDE / max(size), 1)
    sizes = [(side, max(1, round(side * scale))) for side in size]
    return [(2 * np.arange(new) + 1) * old // (2 * new) for old, new in sizes]


def _limits(values: Pixels, *, from_zero: bool) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    if not finite.size:
        return 0, 1
    low, high = np.percentile(finite, [1, 99])
    if high <= (0 if from_zero else low):  # All that there is to see lies in the tails.
        low, high = finite.min(), finite.max()
    return (0, max(high, 0)) if from_zero else (low, high)


def _label_colours(labels: Pixels) -> Pixels:
    present, index = np.unique(labels, return_inverse=True)
    # Steps of 1/g, 1/g² and 1/g³, where g⁴ = g + 1, spread any run of labels evenly over a cube.
    cube = (present[:, None] * 1.2207440846057596 ** -np.arange(1.0, 4)) % 1
    colours = (48 + 208 * cube).astype(np.uint8)
    colours[present == 0] = 0
    colours[present < 0] = _IGNORED
    return colours[index.reshape(labels.shape)]
