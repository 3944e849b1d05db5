"""Try input that is past each limit, under a cap on memory and time. Print what happened as JSON.

Each case makes its input, and returns the call that must refuse it.
"""

import io
import json
import os
import resource
import struct
import sys
import time
import warnings
import zipfile
import zlib
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
import tifffile
from PIL import Image
from torch import nn

import errorbar as eb
from errorbar import _container
from errorbar.cli.common import read_method
from errorbar.comparisons.candidates import method_entry
from errorbar.data.features import CategoryFeature
from errorbar.data.image_files import read_image, read_npz
from errorbar.data.images.inputs import ImageInputs
from errorbar.data.images.maps import MapReading, pixel_targets
from errorbar.data.inputs import ColumnInputs
from errorbar.data.tables import Column, Columns, Schema, read_table
from errorbar.data.targets import fit_targets
from errorbar.inference.method import METHODS
from errorbar.jobs import records
from errorbar.jobs.store import Folder

SPARE_MEMORY, MOST_SECONDS = 2**30, 120
FILE = Path("file")
X = np.random.default_rng(0).normal(size=(40, 3))


def written(data, use):
    FILE.write_bytes(data if isinstance(data, bytes) else data.encode())
    return lambda: use(FILE)


def table(data):
    return written(data, lambda path: read_table(path, Columns()))


def workbook(rows, dimension="A1:B2"):
    made, changed = io.BytesIO(), io.BytesIO()
    openpyxl.Workbook().save(made)
    space = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    start = f'<worksheet xmlns="{space}"><dimension ref="{dimension}"/><sheetData>'
    with zipfile.ZipFile(made) as old, zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            sheet = f"{start}{rows}</sheetData></worksheet>"
            new.writestr(name, sheet if name.endswith("sheet1.xml") else old.read(name))
    return changed.getvalue()


def row(number, column="A"):
    return f'<row r="{number}"><c r="{column}{number}"><v>{number}</v></c></row>'


def declaring(archive, size):
    """Change the size that a zip archive gives for its last entry."""
    at = archive.rindex(b"PK\x01\x02") + 24
    return archive[:at] + struct.pack("<I", size) + archive[at + 4 :]


def parquet(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, compression="zstd", **options)
    return file.getvalue()


def many_parquet_rows():
    """The footer spells 2**21 in four bytes, which can also spell 2**27 - 1."""
    data = parquet({name: pa.nulls(2**21, pa.int8()) for name in "abc"}, row_group_size=2**21)
    return table(data.replace(b"\x80\x80\x80\x02", b"\xfe\xff\xff\x7f"))


def one_long_text_in_every_row():
    cells = pa.DictionaryArray.from_arrays(np.zeros(50_000, np.int32), ["x" * 500_000])
    return table(parquet({"a": cells}, store_schema=False))


def picture(kind, change):
    Image.MAX_IMAGE_PIXELS = None  # Our limit must hold for those who have lifted Pillow's.
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, kind)
    return written(change(file.getvalue()), read_image)


def png(side):
    def change(data):
        header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
        return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]

    return picture("PNG", change)


def tiff(**tags):
    tifffile.imwrite(FILE, np.zeros((16, 16), np.uint8), tile=(16, 16), compression="zlib")
    with tifffile.TiffFile(FILE, mode="r+") as file:
        for name, value in tags.items():
            file.pages[0].tags[name].overwrite(value, dtype="I")
    return lambda: read_image(FILE)


def circle_of_pages():
    """tifffile itself notices only a circle that closes within 100 pages."""
    tifffile.imwrite(FILE, np.zeros((120, 8, 8), np.uint8), metadata=None)
    with tifffile.TiffFile(FILE) as file:
        first, link = file.pages[0].offset, file.pages.next_page_offset
    data = FILE.read_bytes()
    return written(data[:link] + struct.pack("<I", first) + data[link + 4 :], read_image)


def npy(*shape):
    file = io.BytesIO()
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def npz(size):
    with zipfile.ZipFile("file.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy(size, 1, 1))
        archive.getinfo("x.npy").file_size += size
    return lambda: read_npz("file.npz")


def categories(columns):
    names, cells = list(map(str, range(columns))), np.arange(512).astype(str)[np.arange(512) // 2]
    schema = Schema(columns=tuple(Column(name=name, kind="category") for name in names))
    frame = pd.DataFrame(np.tile(cells.astype(object)[:, None], columns), dtype=object)
    return lambda: ColumnInputs.of_table(schema, frame)


def nested(depth, wrap, core):
    for _ in range(depth):
        core = wrap(core)
    return core


def ensembles(depth):
    return nested(depth, lambda base: {"name": "ensemble", "members": 1, "base": base}, "single")


def study(text, changes=None):
    return written(text, lambda path: eb.run(path, set=changes, dry_run=True))


def model(**options):
    options = {"net": eb.nets.MLP(hidden=(4,)), "method": "single"} | options
    return eb.fit(X, X.sum(1), training=eb.Training(epochs=1), **options)


def edited(made, load, changes):
    """Change values such as "record.net.hidden". Writing the file gives it a new checksum."""
    made.save(FILE)
    content, tensors = _container.read_file(FILE)
    for path, value in changes.items():
        owner, (*steps, last) = content, path.split(".")
        for step in steps:
            owner = owner[step]
        owner[last] = value
    _container.write_file(FILE, content, tensors)
    return lambda: load(FILE)


def edited_model(changes, **options):
    return edited(model(**options), eb.load, {f"record.{k}": v for k, v in changes.items()})


def metadata(text, load):
    return written(safetensors.numpy.save({}, metadata={"errorbar": text}), load)


def long_metadata():
    call = written(struct.pack("<Q", 10**9) + b'{"__metadata__":{"errorbar":"', eb.load)
    os.truncate(FILE, 2 * 10**9)  # Sparse, so it takes no room.
    return call


def wide_monitor():
    monitor = eb.ood.fit(None, X, held_out=X + 0.1, detector="mahalanobis")
    inputs = [["features", [10**10], "float64"]]
    return edited(monitor, eb.ood.load, {"monitor.anatomy.inputs": inputs})


def many_targets():
    made = eb.calibrate(eb.Normal(X, 1), -X)
    return edited(made, eb.Calibrator.load, {"calibrator.sites": [10**12]})


def result(text):
    def read():
        raise eb.InputError(f"It reads as {records.read_result(Folder(Path()), 'key')}.")

    Folder(Path()).write("results/ke/key.json", b'{"format": 1, "result": {"a": %s}}' % text)
    return read


def later(call, *arguments, **options):
    return lambda: lambda: call(*arguments, **options)


def deep_sequential():
    made = model(net=nested(40, nn.Sequential, nn.Linear(3, 2)))
    return lambda: made.save(FILE)


LAUGHS = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))
DATA = "data: {a: {path: a.csv, target: y}}\n"
TEN = list(range(1, 11))
LINEAR = {"layer": "Linear", "arguments": {"in_features": 10**5, "out_features": 10**5}}
RELUS = [[str(n), {"layer": "ReLU", "arguments": {}}] for n in range(10_000)]
OOD = {"data": {str(n): {} for n in range(2000)}, "nets": ["a"] * 2000}
CASES = {
    "wide text": lambda: table("a," * 200_000 + "b\n1,2\n"),
    "wide DataFrame": later(read_table, pd.DataFrame(np.zeros((1, 200_001))), Columns()),
    "long line": lambda: table("a,b\n" + "1," * 10_000_001),
    "long cell": lambda: table("a,b\n1," + "x" * 131_073),
    "short rows": lambda: table("a,b," * 20_000 + "c\n" + "1,2\n" * 100_000),
    "packed workbook": lambda: table(declaring(workbook(row(1)), 4 * 10**9)),
    "far row": lambda: table(workbook(row(1) + row(2) + row(10**10))),
    "far column": lambda: table(workbook(row(1) + "".join(row(n, "XFD") for n in range(2, 1300)))),
    "wide row": lambda: table(workbook("<row>" + "<c><v>1</v></c>" * 200_001 + "</row>")),
    "packed Parquet": many_parquet_rows,
    "Parquet dictionary": one_long_text_in_every_row,
    "levels": later(CategoryFeature.fit, "a", np.arange(1_000_001).astype(object)),
    "encoded": lambda: categories(3907),
    "classes": later(fit_targets, np.arange(200_002) // 2, ["y"], "classification", may_warp=False),
    "mask classes": later(
        pixel_targets, MapReading(task="segmentation"), X, np.arange(70_000) // 2, counts=False
    ),
    "PNG": lambda: png(100_000),
    "hollow PNG": lambda: png(30_000),
    "JPEG": lambda: picture(
        "JPEG", lambda d: d.replace(b"\x08\0\x08\0\x08\x03", b"\x08" + b"\xf0" * 4 + b"\x03")
    ),
    "BMP": lambda: picture("BMP", lambda d: d[:18] + struct.pack("<ii", 10**5, 10**5) + d[26:]),
    "GIF": lambda: picture("GIF", lambda d: d[:6] + b"\xff" * 4 + d[10:]),
    "TIFF": lambda: tiff(ImageWidth=10**5, ImageLength=10**5),
    "TIFF tile": lambda: tiff(TileWidth=2**20, TileLength=2**20),
    "TIFF pages": circle_of_pages,
    "npy": lambda: written(npy(10**5, 10**5), read_image),
    "hollow npy": lambda: written(npy(60_000, 60_000), read_image),
    "npz": lambda: npz(10**11),
    "hollow npz": lambda: npz(10**10),
    "network input": later(ImageInputs, shape=(3, 2**14, 2**14), fitting="tiles"),
    "long settings": later(method_entry, f"ensemble(base={'[' * 10**6})"),
    "deep text": later(method_entry, f"ensemble(members={'-' * 9000}1)"),
    "deep text of bases": later(
        method_entry, nested(9, "ensemble(members=1, base={!r})".format, "swag")
    ),
    "deep settings": later(method_entry, ensembles(8)),
    "very deep settings": later(method_entry, ensembles(5000)),
    "deep flag": lambda: lambda: METHODS.resolve(read_method("tta", ["base=" + "[" * 10**5])),
    "draws": later(method_entry, "ensemble(members=1000, base='swag(samples=1000)')"),
    "steps": later(method_entry, "card(steps=1000000000)"),
    "vast network": later(model, net=eb.nets.MLP(hidden=(10**12,))),
    "overflowing network": later(model, net=eb.nets.MLP(hidden=(10**30,))),
    "long study": lambda: study("#" * 5_000_000),
    "deep study": lambda: study("[" * 10**5),
    "deep --set": lambda: study(DATA, ["methods=" + "[" * 10**5]),
    "aliases": lambda: study(LAUGHS),
    "aliases of a text": lambda: study(f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 10**5}]"),
    "long key": lambda: study(f"? {'x' * 10**6}\n: [{'1, ' * 10**5}]"),
    "array in a study": later(eb.run, {"seeds": np.broadcast_to(0, 10**10)}),
    "vary": lambda: study(
        DATA, {"methods": {"name": "swag", "vary": dict.fromkeys("abcdefghi", TEN)}}
    ),
    "seeds": lambda: study(DATA + "seeds: 1000000000000"),
    "gp": later(eb.fit, np.arange(5001.0), np.arange(5001) / 7, method="gp"),
    "OOD jobs": later(eb.run, {"ood": OOD}),
    "OOD grid": later(eb.run, {"ood": {"grid": True, "detectors": ["dknn"] * 1001}}),
    "long metadata": long_metadata,
    "many values": lambda: metadata("[" + "[]," * 6_000_000 + "0]", eb.Calibrator.load),
    "deep metadata": lambda: metadata("[" * 101 + "]" * 101, eb.instances.Calibrator.load),
    "very deep metadata": lambda: metadata("[" * 10**6, eb.ood.load),
    "saving long metadata": later(_container.write_file, FILE, {"a": '"' * 25_000_000}, {}),
    "saving deep metadata": deep_sequential,
    "wide network": lambda: edited_model({"net.hidden": [10**5, 10**5]}),
    "deep network": lambda: edited_model({"net.hidden": [1] * 10**5}),
    "wide Sequential": lambda: edited_model({"net": LINEAR}),
    "long Sequential": lambda: edited_model({"net": {"layer": "Sequential", "parts": RELUS}}),
    "second network": lambda: edited_model({"method.hidden": [10**9]}, method="epinet"),
    "saved draws": lambda: edited_model({"method": {"name": "mc_dropout", "samples": 10**9}}),
    "saved members": lambda: edited_model(
        {"method": ensembles(1), "facts": {"members": [{}] * 100_001}}
    ),
    "monitor's input": wide_monitor,
    "calibrator's targets": many_targets,
    "deep result": lambda: result(b"[" * 200 + b"]" * 200),
    "long result": lambda: result(b"[" + b"[]," * 6_000_000 + b"0]"),
}


def main():
    warnings.simplefilter("ignore")
    model()  # What fitting imports must not count against the cap.
    most = psutil.Process().memory_info().data + SPARE_MEMORY
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    for name in sys.argv[1:] or CASES:
        FILE.unlink(missing_ok=True)
        call = CASES[name]()
        began, outcome = time.process_time(), "It was accepted."
        try:
            call()
        except Exception as error:
            outcome = f"{type(error).__name__}: {error}"
        print(json.dumps([name, round(time.process_time() - began, 2), outcome]), flush=True)


if __name__ == "__main__":
    main()
