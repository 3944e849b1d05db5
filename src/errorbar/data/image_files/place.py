"""Where an image lies on Earth. Only an image that says so needs rasterio."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import numpy as np
from tifffile import TiffFile

from errorbar._arrays import Floats
from errorbar._errors import InputError, MissingExtraError, import_extra, warn
from errorbar._files import StrPath
from errorbar.data.image_files.raster import opened
from errorbar.data.image_files.tiff import MAGIC
from errorbar.data.image_files.tiff_damage import muted

Window = tuple[slice, ...]
"""A rectangle of an image, with a start and a stop for each axis."""

# Other drivers, such as VRT, follow references to other files and to the network.
_DRIVERS = dict.fromkeys(MAGIC, "GTiff") | {b"\x89PNG": "PNG", b"\xff\xd8": "JPEG", b"BM": "BMP"}
_DRIVERS |= {b"GIF": "GIF", b"RIFF": "WEBP"}
_TAGS = (33550, 33922, 34264, 34735, 50844)  # Scale, tie points, matrix, keys and RPCs.
_MOST_SHIFT = 0.25  # Pixels.
_CACHE = 2**28  # Bytes. GDAL would take a twentieth of the machine's memory.


def rasterio() -> Any:
    return import_extra("rasterio", extra="geo", purpose="Keeping an image's georeference")


@contextmanager
def gdal() -> Iterator[Any]:
    """Yield rasterio, with a small cache."""
    with rasterio().Env(GDAL_CACHEMAX=_CACHE):
        yield rasterio()


@final
@dataclass(frozen=True)
class Place:
    """A georeference, in the words of `rasterio.open`. Any part may be None."""

    crs: Any = None
    transform: Any = None
    gcps: Any = None
    rpcs: Any = None

    @property
    def area_unit(self) -> str:
        if self.transform is None:
            return "pixel"
        unit = "map unit" if self.crs is None else self.crs.units_factor[0]
        return f"square {'metre' if self._in_degrees else unit}"

    def areas(self, window: Window) -> Floats:
        """Return the area of each pixel of a window."""
        return self.area_at(*np.ogrid[window])

    def area_at(self, rows: Any, columns: Any) -> Floats:
        """Return the areas of these pixels. For degrees, they are those on the ellipsoid."""
        t, shape = self.transform, np.broadcast_shapes(rows.shape, columns.shape)
        area = 1.0 if t is None else abs(t.determinant)
        if t is not None and self._in_degrees:
            found: Any = re.search(r'SPHEROID\["[^"]*",([^,]+),([^,\]]+)', self.crs.to_wkt())
            radius, inverse_flattening = map(float, found.groups())
            eccentricity = 1 - (1 - 1 / (inverse_flattening or np.inf)) ** 2  # Squared.
            radians = self.crs.units_factor[1]
            latitude = radians * (t.d * (columns + 0.5) + t.e * (rows + 0.5) + t.f)
            bulge = (1 - eccentricity) / (1 - eccentricity * np.sin(latitude) ** 2) ** 2
            area = area * (radians * radius) ** 2 * np.abs(np.cos(latitude)) * bulge
        return np.broadcast_to(area, shape)

    def geometries(self, shapes: list[Any]) -> list[Any]:
        """Move GeoJSON's multipolygons from pixels to the longitudes and latitudes of WGS 84.

        With no CRS that leads there, they get the map's own coordinates.
        """
        matrix = np.reshape(self.transform, (3, 3))[:2]
        order = int(np.sign(self.transform.determinant))  # Outer rings stay anticlockwise.

        def moved(ring: Any) -> Any:
            return (ring[::order] @ matrix[:, :2].T + matrix[:, 2]).tolist()

        shapes = [
            one | {"coordinates": [[*map(moved, rings)] for rings in one["coordinates"]]}
            for one in shapes
        ]
        if not (shapes and self.crs and (self.crs.is_projected or self.crs.is_geographic)):
            return shapes
        from rasterio.warp import transform_geom

        return transform_geom(self.crs, "OGC:CRS84", shapes)

    @property
    def _in_degrees(self) -> bool:
        return bool(self.crs and self.crs.is_geographic)


def place_of(path: StrPath) -> Place | None:
    """Return the georeference in a file's tags, its world file or its .aux.xml, if it has one."""
    path = Path(path).expanduser().absolute()
    driver, tags, sidecar = _clues(path)
    if not (tags or sidecar):
        return None
    with gdal() as library, opened(path), warnings.catch_warnings():
        warnings.simplefilter("ignore", library.errors.NotGeoreferencedWarning)
        with library.open(path, driver=driver) as found:
            transform = None if found.transform.is_identity else found.transform
            gcps, crs = found.gcps if transform is None else (None, None)
            place = Place(found.crs or crs, transform, gcps or None, found.rpcs)
    return place if any(part is not None for part in vars(place).values()) else None


def place_within(crs: Any, rectangle: tuple[float, ...], size: tuple[int, ...]) -> Place:
    """Return the place of an image with north up, given its left, bottom, right and top."""
    (left, bottom, right, top), library = rectangle, rasterio()
    transform = library.Affine((right - left) / size[1], 0, left, 0, (bottom - top) / size[0], top)
    return Place(library.CRS.from_user_input(crs), transform)


def require_one_grid(image: Path, target: Path, size: tuple[int, ...]) -> None:
    """Refuse a target that says that it lies elsewhere than its image, which has the same size."""
    if not any((clues := _clues(target))[1:]) or not any((own := _clues(image))[1:]):
        return
    if own == clues and not own[2]:
        return
    try:
        places: Any = place_of(image), place_of(target)
    except MissingExtraError as error:
        warn(f"Targets are taken to lie on the grids of their images, unchecked. {error}")
        return
    if not all(place and place.transform for place in places):
        return
    (ours, theirs), corners = (
        places,
        np.array([[0, size[1]] * 2, [0, 0, size[0], size[0]], [1] * 4]),
    )
    points = np.reshape(theirs.transform, (3, 3)) @ corners
    if all(p.crs and (p.crs.is_projected or p.crs.is_geographic) for p in places):
        from rasterio.warp import transform

        with opened(target):  # One CRS has many spellings, so only coordinates can tell.
            points[:2] = transform(theirs.crs, ours.crs, *points[:2])
    shift = np.abs(np.reshape(~ours.transform, (3, 3)) @ points - corners)
    if not shift.max() <= _MOST_SHIFT:
        raise InputError(
            f"{target} lies on another grid than {image}: its corners are up to {shift.max():,.1f} "
            "pixels away. Check that they belong together, and resample it to the image's grid, "
            "as with rio warp --like."
        )


def _clues(path: Path) -> tuple[str | None, list[Any], bool]:
    """Return GDAL's driver, the tags that place a file, and whether a file beside it does."""
    with opened(path := path.expanduser()) as file:
        magic, tags = file.read(4), []
        driver = next((name for start, name in _DRIVERS.items() if magic.startswith(start)), None)
        if driver == "GTiff":
            with muted(), TiffFile(path, _multifile=False) as tiff:
                own = tiff.pages.first.tags
                tags = [np.ravel(own[code].value).tolist() for code in _TAGS if code in own]
        return driver, tags, driver is not None and _has_sidecar(path)


def _has_sidecar(path: Path) -> bool:
    own, notes = path.suffix[1:], Path(f"{path}.aux.xml")  # QGIS keeps statistics there too.
    if notes.is_file() and re.search(rb"<(SRS|GeoTransform|GCPList)|\"RPC\"", notes.read_bytes()):
        return True
    ends = f".{own[:1]}{own[-1:]}w", f".{own}w", ".wld", ".tab", ".rpb", "_rpc.txt"
    return any(path.with_name(path.stem + e).exists() for end in ends for e in (end, end.upper()))
