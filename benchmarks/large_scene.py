"""Write the maps of a made-up GeoTIFF of 10,000 x 10,000 pixels and 4 bands. Linux only.

The network is tiny, since reading, tiling and writing are what is measured. It sees 3 x 3 pixels,
so the maps must equal one pass over a whole strip, wherever tiles and windows meet. Memory is the
peak resident size of a new process, with its libraries. The peer is a plain loop of rasterio and
torch, which writes the label, the probability and the entropy of the same windows.
"""

import re
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import rasterio
import torch
from common import Journal, parser, show
from rasterio.windows import Window
from torch import nn

import errorbar as eb

BANDS, TILE, MEAN, STD = 4, 256, 0.5, 0.25
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)}


def network() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(BANDS, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 2, 1)).eval()


def create(path: Path, side: int, **options):
    layout = {"tiled": True, "compress": "deflate", "zlevel": 1}
    return rasterio.open(path, "w", "GTiff", side, side, **PLACE | layout | options)


def make(path: Path, side: int) -> None:
    """Write noise, with no data in one corner."""
    rng = np.random.default_rng(0)
    with create(path, side, count=BANDS, dtype="uint16", nodata=0) as file:
        for top in range(0, side, TILE):
            rows, columns = np.ogrid[top : min(top + TILE, side), :side]
            values = rng.integers(1, 2**16, (BANDS, len(rows), side), np.uint16)
            values *= rows + columns > side // 10
            file.write(values, window=Window(0, top, side, len(rows)))


@torch.no_grad()
def probabilities(net: nn.Module, values: np.ndarray) -> torch.Tensor:
    return net((torch.from_numpy(np.float32(values[None])) / 65535 - MEAN) / STD)[0].softmax(0)


def by_hand(scene: Path, out: Path) -> None:
    net, kinds = network(), {"label": "uint8", "probability": "float32", "total": "float32"}
    with rasterio.Env(GDAL_CACHEMAX=2**28), rasterio.open(scene) as source, ExitStack() as stack:
        maps = [
            stack.enter_context(create(out / f"{name}.tif", source.width, count=1, dtype=dtype))
            for name, dtype in kinds.items()
        ]
        for _, window in source.block_windows():
            p = probabilities(net, source.read(window=window))
            found = p.max(0).indices.byte(), p[1], torch.special.entr(p).sum(0)
            for file, values in zip(maps, found, strict=True):
                file.write(values.numpy(), 1, window=window)


def with_errorbar(scene: Path, out: Path) -> None:
    rng = np.random.default_rng(0)
    x, y = rng.integers(2**16, size=(10, 32, 32, BANDS), dtype=np.uint16), rng.random((10, 32, 32))
    images = eb.Images(tile=TILE, mean=MEAN, std=STD)
    model = eb.wrap(
        network(), x, y > 0.5, method="single", images=images, calibrate=False, check=False
    )
    eb.files.write_predictions(model, scene, out)


def run(library: str, scene: Path, out: Path) -> dict[str, float]:
    warnings.simplefilter("ignore")
    start = time.process_time()
    (by_hand if library == "plain loop" else with_errorbar)(scene, out)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-9
    return {"gigabytes": peak, "cpu seconds": time.process_time() - start}


def worst_seam(scene: Path, probability: Path) -> float:
    """Compare 600 whole rows, which cross every column of tiles and several rows of them."""
    with rasterio.open(scene) as source, rasterio.open(probability) as written:
        window = Window(0, source.height // 2, source.width, 600)
        whole = probabilities(network(), source.read(window=window))[1].numpy()
        return float(np.abs(written.read(1, window=window) - whole)[1:-1].max())


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--side", type=int, default=10_000)
    given = options.parse_args()
    journal = Journal(given.journal)
    with tempfile.TemporaryDirectory() as folder:
        make(scene := Path(folder) / "scene.tif", given.side)

        def measure(library: str, side: int) -> dict[str, float]:
            with (
                tempfile.TemporaryDirectory() as out,
                ProcessPoolExecutor(1, get_context("spawn")) as pool,
            ):
                found = pool.submit(run, library, scene, Path(out)).result()
                written = next(p for p in Path(out).rglob("*.tif") if "probability" in p.as_posix())
                return found | {"worst seam in millionths": 1e6 * worst_seam(scene, written)}

        for library in ("plain loop", "errorbar"):
            journal.run(measure, library=library, side=given.side)
    show(journal.frame().set_index("library"), ["rasterio"])


if __name__ == "__main__":
    main()
