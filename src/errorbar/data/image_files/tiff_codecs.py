"""Decompress TIFF pages, with Pillow's libtiff where tifffile would need imagecodecs.

Pillow knows few layouts of samples, and cuts some to 8 bits. So it is shown the compressed
bytes under a new header, which calls them 8-bit grey, and the samples are put together here.
"""

import io
import struct
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import TiffImageFile
from tifffile import COMPRESSION, PREDICTOR, TiffFileError, TiffFrame, TiffPage, TiffPageSeries

from errorbar.data.image_files.raster import Pixels, UnusableError

JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)

_DEPTHS = (1, 2, 4, 8, 10, 12, 14, 16, 32, 64)
_FAX = (2, 3, 4)  # Their names differ between releases of tifffile.
_GENERAL = (COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.ZSTD)
_DEFLATE = (COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE)
_WIDTH, _LENGTH, _BITS, _COMPRESSION, _PHOTOMETRIC, _FILL_ORDER = 256, 257, 258, 259, 262, 266
_STRIP_OFFSETS, _SAMPLES, _STRIP_ROWS, _STRIP_SIZES, _FAX_OPTIONS = 273, 277, 278, 279, 292
_TILE_WIDTH, _TILE_LENGTH, _TILE_OFFSETS, _TILE_SIZES = 322, 323, 324, 325
_JPEG_TABLES, _SUBSAMPLING = 347, 530

_Tags = dict[int, int | Sequence[int] | bytes]


def decode_series(series: TiffPageSeries) -> Pixels:
    """Return the samples as stored, shaped `series.shape`."""
    pages = [page for page in series if page is not None]
    if len(pages) < len(series):
        raise UnusableError("some of its pages are lost or in other files. Save it as one file.")
    try:
        return series.asarray(maxworkers=1)
    except TiffFileError:
        raise
    # A missing codec shows as any of these, and Pillow reports true damage again.
    except (ValueError, ImportError, NotImplementedError):
        return np.stack([_decode_page(page) for page in pages]).reshape(series.shape)


def _decode_page(page: TiffPage | TiffFrame) -> Pixels:
    key = page.keyframe
    assert key is not None
    if obstacle := _obstacle(key, page.databytecounts):
        raise UnusableError(
            f"it has {obstacle}, which cannot be decoded here. Save it as a plain TIFF with "
            "Deflate or LZW compression, or try again after: pip install imagecodecs"
        )
    planes = key.shaped[0]
    file, segments = page.parent.filehandle, []
    for offset, size in zip(page.dataoffsets, page.databytecounts, strict=True):
        file.seek(offset)
        segments.append(file.read(size))
    each = len(segments) // planes
    return np.stack(
        [_decode_plane(key, segments[i * each : (i + 1) * each]) for i in range(planes)]
    )


def _obstacle(page: TiffPage, sizes: Sequence[int]) -> str | None:
    *_, samples = page.shaped
    if page.compression not in (*_GENERAL, *_DEFLATE, *_FAX, COMPRESSION.LZMA, COMPRESSION.JPEG):
        return f"compression {getattr(page.compression, 'name', page.compression)}"
    if page.dtype is None or page.bitspersample not in _DEPTHS:
        return f"samples of {page.bitspersample} bits"
    if page.compression in JPEG:
        if page.bitspersample != 8 or samples not in (1, 3, 4):
            return f"JPEG compression of {samples} bands at {page.bitspersample} bits"
    elif page.is_subsampled:
        return "subsampled colour"
    if page.imagedepth > 1 or not all(sizes):
        return "empty or three-dimensional tiles"
    return None


def _decode_plane(page: TiffPage, segments: list[bytes]) -> Pixels:
    """Return `(H, W, samples)` from the strips or tiles of one plane."""
    *_, height, width, samples = page.shaped
    span = page.tilewidth or width
    across = -(-width // span)
    tags: _Tags = {_LENGTH: height, _COMPRESSION: page.compression, _PHOTOMETRIC: 1, _BITS: 8}
    tags[_FILL_ORDER] = page.fillorder
    if page.compression in JPEG:
        tags |= {_SAMPLES: samples, _BITS: [page.bitspersample] * samples}
        tags[_PHOTOMETRIC] = page.photometric if samples > 1 else 1
        tags |= {_JPEG_TABLES: page.jpegtables or b"", _SUBSAMPLING: page.subsampling or ()}
    elif page.compression in _FAX:
        tags |= {_BITS: 1, _FAX_OPTIONS: page.tags.valueof(_FAX_OPTIONS, 0)}
    else:
        row_bytes = -(-span * samples * page.bitspersample // 8)
        rows = _libtiff(page, tags, segments, span=row_bytes, width=across * row_bytes)
        values = _samples(page, rows.reshape(height * across, row_bytes), span, samples)
        return values.reshape(height, across * span, samples)[:, :width]
    return _libtiff(page, tags, segments, span=span, width=width).reshape(height, width, samples)


def _samples(page: TiffPage, rows: Pixels, span: int, samples: int) -> Pixels:
    """Turn rows of bytes into `(row, span, samples)`, undoing the predictor."""
    dtype, bits, shape = np.dtype(page.dtype), page.bitspersample, (len(rows), span, samples)
    if bits % 8:
        digits = np.unpackbits(rows, axis=1, count=span * samples * bits).reshape(*shape, bits)
        return (digits @ (1 << np.arange(bits, dtype=np.uint16)[::-1])).astype(dtype)
    if page.predictor == PREDICTOR.FLOATINGPOINT:
        # A row holds the highest byte of every sample, then the next, all as differences.
        summed = rows.reshape(len(rows), -1, samples).cumsum(axis=1, dtype=np.uint8)
        joined = summed.reshape(len(rows), dtype.itemsize, -1).swapaxes(1, 2).copy()
        return joined.view(dtype.newbyteorder(">")).reshape(shape).astype(dtype)
    words = rows.view(f"{page.parent.byteorder}u{dtype.itemsize}").reshape(shape)
    native = words.dtype.newbyteorder("=")
    if page.predictor == PREDICTOR.HORIZONTAL:
        return words.cumsum(axis=1, dtype=native).view(dtype)
    if page.predictor != PREDICTOR.NONE:
        raise ValueError(f"predictor {page.predictor} is unknown")
    return words.astype(native).view(dtype)


def _libtiff(page: TiffPage, tags: _Tags, segments: list[bytes], span: int, width: int) -> Pixels:
    sizes = [len(segment) for segment in segments]
    offsets = list(accumulate(sizes[:-1], initial=8))
    if page.is_tiled:
        layout: _Tags = {_TILE_WIDTH: span, _TILE_LENGTH: page.tilelength}
        layout |= {_TILE_OFFSETS: offsets, _TILE_SIZES: sizes}
    else:
        layout = {_STRIP_ROWS: page.rowsperstrip, _STRIP_OFFSETS: offsets, _STRIP_SIZES: sizes}
    image = TiffImageFile(io.BytesIO(_tiff({**tags, **layout, _WIDTH: width}, b"".join(segments))))
    # Pillow applies its own limit on size only when it has to allocate the pixels itself.
    image.im = Image.new(image.mode, image.size).im
    try:
        return np.asarray(image)
    except OSError as error:
        if page.compression != COMPRESSION.ZSTD:
            raise
        raise UnusableError(
            "it is damaged, or this build of Pillow lacks Zstandard. Upgrade Pillow, or copy "
            "the file again."
        ) from error


def _tiff(tags: _Tags, data: bytes) -> bytes:
    """Lay out a file: the header, `data`, the long values of tags, and the directory."""
    body, entries = bytearray(data), []
    for code, value in sorted(tags.items()):
        if isinstance(value, bytes):
            kind, length, packed = 7, len(value), value
        else:
            numbers = np.array(value, "<u4")
            kind, length, packed = 4, numbers.size, numbers.tobytes()
        if len(packed) > 4:
            body += packed
            packed = struct.pack("<I", 8 + len(body) - len(packed))
        if length:
            entries.append(struct.pack("<HHI4s", code, kind, length, packed))
    header = struct.pack("<4sI", b"II*\0", 8 + len(body))
    return b"".join([header, body, struct.pack("<H", len(entries)), *entries, bytes(4)])
