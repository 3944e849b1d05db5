"""Work out how a text file is encoded."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from errorbar._errors import InputError
from errorbar.data.tables.columns import override

# UTF-32 comes first because its little-endian mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def detect_encoding(path: Path, given: str | None) -> str:
    """Return the name of a codec. A byte-order mark is certain, so it outranks `given`."""
    with path.open("rb") as file:
        start = file.read(4096)
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    if given:
        return given
    even, odd = start[::2].count(0), start[1::2].count(0)
    if abs(even - odd) > len(start) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", start)) > len(start) / 50:
        raise InputError(f"{path} is not a table. Give a CSV, TSV, Parquet or xlsx file.")
    return "utf-8" if _is_utf8(path) else _guess(path)


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            yield piece


def _is_utf8(path: Path) -> bool:
    """Check the whole file, since its only accent may be on the last line."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for piece in _pieces(path):
            decoder.decode(piece)
    except UnicodeDecodeError:
        return False
    return True


def _guess(path: Path) -> str:
    lines = (line for piece in _pieces(path) for line in piece.splitlines() if not line.isascii())
    sample = b"\n".join(islice(lines, 500))
    # Accents stand alone, while other scripts come in runs. Statistics cannot tell the Latin code
    # pages apart from a few accents, so these get the commonest.
    runs = re.findall(rb"[\x80-\xff]+", sample)
    lone = sum(len(run) <= 2 for run in runs) > 0.8 * len(runs)
    if lone and "\ufffd" not in sample.decode("cp1252", "replace"):
        return "cp1252"

    from charset_normalizer import from_bytes

    best = from_bytes(sample).best()
    if best is None:
        raise InputError(
            f"Cannot tell how {path} is encoded. Save it as UTF-8, or name the encoding, as in "
            f"{override('encoding', 'cp1252')}."
        )
    return best.encoding
