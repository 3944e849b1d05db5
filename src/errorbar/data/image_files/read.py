"""Read a file as a picture, as labels or as measurements. All of it is thread-safe.

Read as a `volume`, its pages are slices and not bands, and every shape has a third axis of sites.
"""

from typing import BinaryIO, NamedTuple, final

import numpy as np
from PIL.Image import Image

from errorbar._errors import warn
from errorbar._files import StrPath
from errorbar.data.image_files import nifti, pillow, tiff
from errorbar.data.image_files.raster import (
    Pixels,
    Raster,
    UnusableError,
    as_volume,
    check_size,
    full_scale,
    looks_like_bands,
    opened,
    plain,
)

COLOUR = 0x1000000
"""Added to 0xRRGGBB in a coloured mask, so that a colour is not taken for a class number."""


@final
class Scene(NamedTuple):
    """A picture, and where it has no data.

    Attributes:
        pixels: Shape `(H, W, C)`. Where a band has no data, it holds the mean of the rest.
        missing: Shape `(H, W)`, true where no band has data. None if there is no such pixel.
        bands: Their names, if they have any.
    """

    pixels: Pixels
    missing: Pixels | None
    bands: tuple[str, ...] = ()


def read_scene(path: StrPath, *, volume: bool = False) -> Scene:
    """Return a picture upright, with transparency laid over black.

    It keeps the file's dtype, unless that has a scale. Depths under 8 bits are stretched to 255.
    """
    with opened(path) as file:
        raster = decode(file, volume=volume)
        warn_if_data(path, file, raster.alpha)
        return picture_of(raster)


def scene_of(image: Image) -> Scene:
    """Return a Pillow image as `read_scene` would its file, but not turned by its EXIF tag."""
    return picture_of(pillow.in_memory(image))


def read_image(path: StrPath) -> Pixels:
    return read_scene(path).pixels


def read_map(path: StrPath, *, volume: bool = False) -> Pixels:
    """Return `(H, W, C)` in float32, with NaN where pixels are missing or fully transparent."""
    with opened(path) as file:
        raster = decode(file, volume=volume)
        warn_if_data(path, file, raster.alpha)
        values, alpha = _shown(raster)
        if raster.missing is not None:
            values = np.where(raster.missing, np.float32("nan"), values)
        values = _scaled(values, raster).astype(np.float32)
        if alpha is not None:
            values[alpha[..., 0] == 0] = np.nan
            if raster.premultiplied:
                values /= alpha / full_scale(alpha.dtype)
        return raster.upright(values)


def read_mask(
    path: StrPath, *, coloured: bool = False, nodata: int = -1, volume: bool = False
) -> Pixels:
    """Return integer labels `(H, W)`: stored values, palette indices, or `COLOUR + 0xRRGGBB`.

    A fully transparent pixel of a drawing is 0, or black.

    Args:
        coloured: Give colour codes even if this file is grey or has a palette.
        nodata: The label of NaN, and of what the file declares to be missing.
    """
    with opened(path) as file:
        raster = decode(file, volume=volume)
        if nifti.is_nifti(path) and (channels := raster.values.shape[-1]) > 1:
            raise UnusableError(
                f"it has {channels} channels, and a mask has one. Save the number of each voxel's "
                "class, as argmax gives it."
            )
        labels, missing = _labels(raster)
        unknown = np.all(missing, -1)
        if coloured and (raster.palette is not None or raster.bits):
            labels = _shown(raster)[0]
        if labels.shape[-1] not in (1, 3):
            raise UnusableError(
                f"it has {labels.shape[-1]} bands, and a mask has one, or three for colours. "
                "Save one band of class numbers."
            )
        if raster.alpha is not None and raster.blends and not raster.alpha.all():
            unknown &= raster.values.any(-1)  # Labelling tools make a black background transparent.
            labels = np.where(raster.alpha == 0, 0, labels)
            if raster.alpha.any() and not (labels.any() or unknown.any()):
                raise UnusableError(
                    "it is black with transparent parts, so its classes are unclear. "
                    "Save the mask as grey values, without transparency."
                )
        labels = np.where(unknown[..., None], 0, labels)
        in_colour = coloured or (labels != labels[..., :1]).any()
        labels = _colour_codes(labels) if in_colour else labels[..., 0]
        if unknown.any():
            labels = np.where(unknown, nodata, labels.astype(np.result_type(labels, np.int8)))
        return raster.upright(labels)


def read_stack(path: StrPath) -> Pixels:
    """Return label images `(N, H, W)` from a TIFF's pages or an .npy file, with 0 for nodata."""
    with opened(path) as file:
        raster = decode(file, stack=True)
        labels, missing = _labels(raster)
        return np.moveaxis(raster.upright(np.where(missing, 0, labels)), -1, 0).copy()


def _magic(file: BinaryIO) -> bytes:
    file.seek(0)
    magic = file.read(4)
    file.seek(0)
    return magic


def sites_in(path: StrPath) -> tuple[int, ...]:
    """Return the shape of a TIFF's pages or of an array from the header. Other files have none."""
    with opened(path) as file:
        if (magic := _magic(file)) == b"\x93NUM":
            return np.load(file.name, mmap_mode="r", allow_pickle=False).shape
        return tuple(n for n in tiff.sites_in(file) if n > 1) if magic in tiff.MAGIC else ()


def decode(file: BinaryIO, *, stack: bool = False, volume: bool = False) -> Raster:
    if nifti.is_nifti(file.name):
        if volume:
            return nifti.decode(file.name)
        raise UnusableError(
            "it is a volume, which only a model of voxels takes. Fit one on scans and their masks, "
            "or save slices as TIFF."
        )
    magic = _magic(file)
    if magic in tiff.MAGIC:
        return tiff.decode(file, stack=stack, volume=volume)
    if magic == b"\x93NUM":
        return _npy(file.name, stack=stack, volume=volume)
    if volume:
        raise UnusableError("it is a flat picture, not a volume. Give NIfTI or a TIFF stack.")
    if stack:
        raise UnusableError("it holds one pass. Give a folder for each pass, or save TIFF stacks.")
    return pillow.decode(file)


def _npy(path: str, *, stack: bool, volume: bool) -> Raster:
    """Take one image, or a `stack` of shape `(N, H, W)` as N bands."""
    mapped = np.load(path, mmap_mode="r", allow_pickle=False)
    if mapped.ndim not in (2, 3) and not volume:
        wanted = "(N, H, W)" if stack else "(H, W) or (H, W, C), one image in each file"
        raise UnusableError(f"its array has shape {mapped.shape}. Save it as {wanted}.")
    check_size(mapped.shape)
    values = plain(np.array(mapped))
    if volume:
        values = as_volume(values)
    elif values.ndim == 3 and (stack or looks_like_bands(*values.shape)):
        values = np.moveaxis(values, 0, -1)
    return Raster(np.atleast_3d(values), bits=1 if mapped.dtype.kind == "b" else None)


def picture_of(raster: Raster, sums: Pixels | None = None) -> Scene:
    """Where a band has no data, put the mean of the rest, so that the marker leaves no trace.

    Args:
        sums: If this is a window, the `known_sums` of the whole.
    """
    values, alpha = _shown(raster)
    values, empty = _scaled(values, raster), None
    if raster.missing is not None and raster.missing.any():
        totals, counts = known_sums(raster) if sums is None else sums
        means, empty = totals / counts.clip(1), np.all(raster.missing, -1)
        means = means if values.dtype.kind == "f" else means.round()
        values = np.where(raster.missing, means.astype(values.dtype), values)
    if raster.blends and not raster.premultiplied and alpha is not None:
        values = _over_black(values, alpha)
    missing = raster.upright(empty) if empty is not None and empty.any() else None
    return Scene(raster.upright(values), missing, raster.bands)


def known_sums(raster: Raster) -> Pixels:
    """Return the sum and the number of the known values in each band of its picture, `(2, C)`."""
    values = _scaled(_shown(raster)[0], raster)
    known = np.broadcast_to(raster.missing is None or ~raster.missing, values.shape)
    sites = tuple(range(values.ndim - 1))
    return np.stack([values.sum(sites, np.float64, where=known), known.sum(sites)])


def _scaled(values: Pixels, raster: Raster) -> Pixels:
    if raster.scaling is None:
        return values
    scale, offset = raster.scaling.astype(np.result_type(values, np.float32))
    with np.errstate(over="ignore"):  # Nodata may be the extreme of the type.
        return values * scale + offset


def _shown(raster: Raster) -> tuple[Pixels, Pixels | None]:
    """Return the values that a viewer would show, and their alpha."""
    values = raster.values
    if raster.palette is not None:
        colours = raster.palette[values[..., 0]]
        return colours[..., :3], colours[..., 3:] if raster.alpha is None else raster.alpha
    white = 2**raster.bits - 1 if raster.bits else full_scale(values.dtype)
    if raster.inverted:
        values = white - values
    if white < 255 and values.dtype == np.uint8:
        values = (values.astype(np.uint16) * 255 // white).astype(np.uint8)
    return values, raster.alpha


def _over_black(values: Pixels, alpha: Pixels) -> Pixels:
    if (alpha == full_scale(alpha.dtype)).all():
        return values
    blended = values * (alpha.astype(np.result_type(alpha, np.float32)) / full_scale(alpha.dtype))
    return (blended if values.dtype.kind == "f" else blended.round()).astype(values.dtype)


def warn_if_data(path: StrPath, file: BinaryIO, alpha: Pixels | None) -> None:
    """GDAL and tifffile both mark a fourth band as alpha unless they are told otherwise."""
    if alpha is None or _magic(file) not in tiff.MAGIC:
        return
    partial = (alpha > 0) & (alpha < full_scale(alpha.dtype))
    if partial.mean() > 0.5 and alpha.min() < alpha.max():
        warn(
            f"{path} marks a band as transparency, so it was removed, but it looks like data. "
            "To keep it, save the file with photometric='minisblack' and planarconfig='contig' "
            "in tifffile, or with -co ALPHA=NO in GDAL."
        )


def _labels(raster: Raster) -> tuple[Pixels, Pixels]:
    """Return whole numbers, and where they are missing."""
    if raster.lossy:
        raise UnusableError(
            "it has JPEG or other lossy compression, which invents labels along every edge. "
            "Export the original labels as PNG or TIFF."
        )
    values = raster.values
    missing = np.isnan(values) | (False if raster.missing is None else raster.missing)
    if values.dtype.kind != "f":
        return values, missing
    wrong = (values != values.round()) | (np.abs(values) > np.float64(2**53))
    values, wrong = np.where(missing & wrong, 0, values), wrong & ~missing
    if wrong.any():
        raise UnusableError(
            f"labels are whole numbers, but it holds {values[wrong][0]:g}. "
            "Save class numbers, and resize masks only by nearest neighbour."
        )
    return values.astype(np.int32 if float(np.abs(values).max()) < 2**31 else np.int64), missing


def _colour_codes(colours: Pixels) -> Pixels:
    if colours.min() < 0 or colours.max() > 255:
        raise UnusableError(
            "a coloured mask needs values from 0 to 255. Save 8-bit colours or class numbers."
        )
    rgb = np.broadcast_to(colours, (*colours.shape[:-1], 3)).astype(np.int32)
    return COLOUR | rgb[..., 0] << 16 | rgb[..., 1] << 8 | rgb[..., 2]
