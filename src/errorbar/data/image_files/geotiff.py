"""What GDAL says of a TIFF's samples: which are nodata, and their scale and offset."""

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from dataclasses import replace
from typing import TypeVar
from xml.etree import ElementTree

import numpy as np
from tifffile import TiffPage

from errorbar.data.image_files.raster import Pixels, Raster

T = TypeVar("T")
_AS_STORED = ContextVar("as_stored", default=False)


def as_stored(read: Callable[..., T], *arguments: object) -> T:
    """Call a function that reads files, with no regard to their scale and offset."""
    (context := copy_context()).run(_AS_STORED.set, True)
    return context.run(read, *arguments)


def fill_sparse_with_nodata(page: TiffPage) -> None:
    """GDAL may leave out empty tiles. tifffile would fill them with 0 for some markers."""
    nodata, dtype = _marker(page), page.dtype
    if nodata is None or dtype is None or dtype.kind not in "iuf":
        return
    if dtype.kind == "f":
        page.nodata = np.nan
    elif np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max:
        page.nodata = int(nodata)


def nodata_of(page: TiffPage, values: Pixels) -> Pixels | None:
    """Return where each band of `values` has no data. On a map, NaN needs no tag to say so."""
    if (nodata := _marker(page)) is None:
        return np.isnan(values) if page.is_geotiff and values.dtype.kind == "f" else None
    if values.dtype.kind != "f":
        return values == nodata
    lowest = float(np.finfo(values.dtype).min)
    # The usual marker is the extreme of the type, often written with too few digits.
    if abs(abs(nodata / lowest) - 1) < 1e-5:
        marked = np.sign(nodata) * values.astype(np.float64) > -lowest * (1 - 1e-5)
    else:
        with np.errstate(over="ignore"):
            marked = values == values.dtype.type(nodata)
    return marked | np.isnan(values)


def _marker(page: TiffPage) -> float | None:
    text = page.tags.valueof("GDAL_NODATA")
    return float(text.replace(",", ".")) if text else None


def band_names(page: TiffPage) -> tuple[str, ...]:
    """Return what GDAL calls the description of each band that has one, in their order."""
    items = ElementTree.fromstring(page.tags.valueof("GDAL_METADATA") or "<none/>")
    names = {int(i.get("sample", 0)): i.text for i in items if i.get("role") == "description"}
    return tuple(name for _, name in sorted(names.items()) if name)


def with_scaling(page: TiffPage, raster: Raster) -> Raster:
    """Add each band's scale and offset, if any band has them."""
    found = {"scale": np.ones(page.samplesperpixel), "offset": np.zeros(page.samplesperpixel)}
    for item in ElementTree.fromstring(page.tags.valueof("GDAL_METADATA") or "<none/>"):
        if (role := item.get("role")) in found:
            found[role][int(item.attrib["sample"])] = float(item.text or "")
    if _AS_STORED.get() or ((found["scale"] == 1).all() and not found["offset"].any()):
        return raster
    scaling = np.stack(list(found.values()))
    return replace(raster, scaling=np.broadcast_to(scaling, (2, raster.values.shape[-1])))
