"""Write predicted fields as arrays."""

import os
from collections import Counter
from typing import Any

import numpy as np

from errorbar._errors import InputError, argument, count
from errorbar._files import marked, replacing, require_writable
from errorbar.data.tables import Columns
from errorbar.files.summary import Summary, path_text, warn_of_flags

_FIELDS = marked("predicted fields", r"\APK.{28}band_lower\.npy")


def write_fields(model: Any, data: Any, out: Any, level: float, columns: Columns) -> Summary:
    if not (isinstance(out, str | os.PathLike) and os.fspath(out).lower().endswith(".npz")):
        raise InputError(f"Fields are written as arrays. Give an .npz file as {argument('out')}.")
    require_writable(out, _FIELDS, data)
    p = model.predict(data, columns=columns)
    arrays = dict(zip(("band_lower", "band_upper"), p.band(level), strict=True))
    arrays |= p._columns(level) | {"flag": p.flags.astype(str)}
    with replacing(out, _FIELDS) as path, path.open("wb") as file:
        np.savez(file, **arrays)
    facts = {"out": path_text(out), "rows": len(p), "level": level}
    facts["flagged"] = warn_of_flags(Counter(p.flags), "row", "the array flag")
    return Summary([f"Wrote {count(len(p), 'field')} to {out}."], facts)
