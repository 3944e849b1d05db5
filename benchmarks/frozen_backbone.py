"""Train a normal head on a frozen, pretrained ResNet-18, in errorbar and in Lightning UQ Box.

Both count nuclei for the same epochs and batch size, on nine training images in ten. The peer gets
images that are already resized, normalised and in memory with channels last, fused Adam, and no
validation, logger or checkpoints. errorbar's time is all of `fit`, from the raw bytes on.
"""

import os
import time
import warnings
from functools import partial

import numpy as np
import timm
import torch
from common import Journal, data_file, parser, show
from ensemble_speed import Batches, trainer
from torch.nn.functional import interpolate

import errorbar as eb

BATCH, RATE, WEIGHTS = 32, 0.01, "resnet18.a1_in1k"


def errorbar(x: np.ndarray, y: np.ndarray, new: np.ndarray, epochs: int, size: int) -> tuple:
    training = eb.Training(
        epochs=epochs, batch_size=BATCH, freeze=True, early_stopping=False, device="cpu"
    )
    settings = {"method": "single", "head": "normal", "task": "regression", "training": training}
    start = time.perf_counter()
    model = eb.fit(
        x, y, net=f"timm:{WEIGHTS}", images=eb.Images(size=size), calibrate=False, **settings
    )
    return time.perf_counter() - start, model.predict(new)


def uq_box(x: np.ndarray, y: np.ndarray, new: np.ndarray, epochs: int, size: int) -> tuple:
    from lightning_uq_box.uq_methods import MVERegression

    net = timm.create_model(WEIGHTS, pretrained=True, num_classes=2)
    mean, std = (torch.tensor(net.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))

    def prepared(images: np.ndarray) -> torch.Tensor:
        large = interpolate(torch.from_numpy(images)[:, None] / 255, size, mode="bicubic")
        return ((large - mean) / std).contiguous(memory_format=torch.channels_last)

    order, adam = np.random.default_rng(0).permutation(len(x)), torch.optim.Adam
    target = torch.tensor((y[order] - y.mean()) / y.std()).float()[:, None]
    batches = Batches(prepared(x[order]), target, BATCH, lambda x, y: {"input": x, "target": y})
    net = net.to(memory_format=torch.channels_last)
    model = MVERegression(
        net, 2, freeze_backbone=True, optimizer=partial(adam, lr=RATE, fused=True)
    )
    start = time.perf_counter()
    trainer(epochs).fit(model, batches)
    seconds, found = time.perf_counter() - start, model.eval().predict_step(prepared(new))
    centre, spread = (found[key].detach().flatten().numpy() for key in ("pred", "pred_uct"))
    return seconds, eb.Normal(y.mean() + y.std() * centre, y.std() * spread)


def measure(library: str, epochs: int, size: int) -> dict[str, float]:
    data = np.load(data_file("nuclei_counts/nuclei_counts.npz"))
    x, y, run = data["x_train"], data["y_train"], {"errorbar": errorbar, "uq_box": uq_box}[library]
    torch.manual_seed(0)
    run(x[::20], y[::20], x[:2], 1, size)  # Imports, the download and first calls are not timed.
    seconds, p = run(x, y, data["x_test"], epochs, size)
    scores = eb.evaluate(p, data["y_test"], scores=["rmse", "nll"])
    return {"seconds": seconds} | {name: score.value for name, score in scores.items()}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--epochs", type=int, default=20)
    options.add_argument("--size", type=int, default=128)
    given = options.parse_args()
    warnings.simplefilter("ignore")
    os.environ["TQDM_DISABLE"] = "1"
    journal = Journal(given.journal)
    for library in ("errorbar", "uq_box"):
        journal.run(measure, library=library, epochs=given.epochs, size=given.size)
    table = journal.frame().set_index("library")
    table["ratio"] = table["seconds"] / table.loc["errorbar", "seconds"]
    show(table, ["lightning-uq-box", "timm"])


if __name__ == "__main__":
    main()
