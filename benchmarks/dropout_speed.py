"""Time 50 dropout draws on ResNet-18 with dropout before its head, beside Lightning UQ Box."""

import time
import warnings
from collections.abc import Callable
from unittest import mock

import numpy as np
import pandas as pd
import torch
from common import parser, show
from torch import nn

import errorbar as eb

DRAWS, CLASSES = 50, 10


def median_time(run: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def main() -> None:
    from lightning_uq_box.uq_methods import MCDropoutClassification
    from torchvision.models import resnet18

    options = parser(__doc__)
    options.add_argument("--images", type=int, default=8)
    options.add_argument("--size", type=int, default=224)
    given = options.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    net = resnet18()
    net.fc = nn.Sequential(nn.Dropout(0.5), nn.Linear(512, CLASSES))
    x = torch.randn(max(given.images, CLASSES), 3, given.size, given.size)

    model = eb.wrap(
        net.eval(), x, np.arange(len(x)) % CLASSES, method="mc_dropout", calibrate=False
    )
    x = x[: given.images]
    ours = model.predict(x).probs
    with mock.patch("errorbar.nets.stack.Stack.after_start", lambda self, x: (self, x)):
        whole_passes = model.predict(x).probs

    peer = MCDropoutClassification(net, DRAWS, nn.CrossEntropyLoss()).eval()
    seconds = {
        "errorbar": median_time(lambda: model.predict(x), 5),
        "uq_box": median_time(lambda: peer.predict_step(x), 3),
    }
    table = pd.DataFrame({"seconds": seconds})
    show(table.assign(ratio=table / seconds["errorbar"]), ["lightning-uq-box", "torchvision"])
    difference = np.abs(ours - whole_passes).max()
    print(f"Largest difference from {DRAWS} whole passes with the same masks: {difference:.1g}")


if __name__ == "__main__":
    main()
