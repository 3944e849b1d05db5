"""GeoTIFFs as GDAL writes them."""

import rasterio

PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)}


def write_geotiff(path, bands, *, scales=None, offsets=None, palette=None, **options):
    path.parent.mkdir(exist_ok=True)
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    with rasterio.open(path, "w", "GTiff", dtype=bands.dtype, **shape | PLACE | options) as file:
        if scales:
            file.scales = scales
        if offsets:
            file.offsets = offsets
        if palette:
            file.write_colormap(1, palette)
        file.write(bands)
    return path
