"""Measure the peak memory of dropout on 19-class images of 1024 x 2048 pixels. Linux only.

Each case runs in a new process, and its memory is read every 2 ms while it predicts. All get the
same small network, since the draws and not the network are what is measured. errorbar reads the
label, the entropy and the mutual information of each image, and then lets the image go.
"""

import ctypes
import gc
import re
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from threading import Event, Thread

import numpy as np
import torch
from common import Journal, parser, show
from torch import nn

import errorbar as eb

CLASSES, SIZE = 19, (1024, 2048)
CASES = [("forward", 1, 1), ("errorbar", 10, 1), ("errorbar", 30, 1), ("errorbar", 60, 1)]
CASES += [("errorbar", 3, 2), ("errorbar", 3, 8), ("uq_box", 10, 1)]


def gigabytes() -> float:
    """Leave out the libraries' own pages, which the system may drop at any time."""
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-9


def predictor(library: str, draws: int):
    net = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Dropout2d(0.2), nn.Conv2d(16, CLASSES, 1)
    )
    if library == "forward":
        return lambda images: net.eval()(next(images))
    if library == "uq_box":
        from lightning_uq_box.uq_methods import MCDropoutSegmentation

        net[2] = nn.Dropout(0.2)  # It finds no other kind.
        peer = MCDropoutSegmentation(net, draws, nn.CrossEntropyLoss()).eval()
        return lambda images: peer.predict_step(next(images))
    x, y = torch.randn(10, 3, 32, 32), torch.randint(CLASSES, (10, 32, 32))
    method = eb.methods.MCDropout(samples=draws)
    settings = {"task": "segmentation", "images": eb.Images(tile=512), "calibrate": False}
    model = eb.wrap(net, x, y, method=method, **settings)

    def read(p: eb.Categorical) -> tuple:
        return p.label.max(), p.entropy.mean(), p.mutual_information.mean()

    return lambda images: list(map(read, model.predict_batches(images)))


def peak(library: str, draws: int, images: int) -> dict[str, float]:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    predict = predictor(library, draws)
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)  # Or freed memory would be reused unseen.
    seen, done = [gigabytes()], Event()

    def watch() -> None:
        while not done.wait(0.002):
            seen.append(gigabytes())

    Thread(target=watch, daemon=True).start()
    start = time.thread_time()
    with torch.no_grad():
        predict(torch.randn(1, 3, *SIZE) for _ in range(images))
    done.set()
    return {"gigabytes": max(seen) - seen[0], "cpu seconds": time.thread_time() - start}


def measure(**case) -> dict[str, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(peak, **case).result()


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--no-peer", action="store_true")
    given = options.parse_args()
    journal = Journal(given.journal)
    for library, draws, images in CASES[: -1 if given.no_peer else None]:
        journal.run(measure, library=library, draws=draws, images=images)
    table = journal.frame()
    table["beyond one pass"] = np.maximum(table["gigabytes"] - table["gigabytes"][0], 0)
    show(table.set_index("library"), [] if given.no_peer else ["lightning-uq-box"])


if __name__ == "__main__":
    main()
