"""Bands for Darcy flow beside neuraloperator's UQNO (Ma et al., 2024), at the same promise."""

import copy
import math
import time
from functools import cache

import numpy as np
import torch
from common import LEVEL, Journal, parser, show
from fields import examples, held, split_rows
from neuralop import H1Loss
from neuralop.losses.data_losses import PointwiseQuantileLoss
from neuralop.models import FNO, UQNO

import errorbar as eb

SHARES, EPOCHS, SPLITS = (0.9, 1.0), 60, 4


def operator() -> FNO:
    """That of neuraloperator's example on these data."""
    return FNO((16, 16), 1, 1, hidden_channels=32, projection_channel_ratio=2)


def train(net: FNO, loss, x: torch.Tensor, y: torch.Tensor, checked: int = 0) -> FNO:
    """Keep the weights that do best on the last `checked` examples, if there are any."""
    optimiser = torch.optim.AdamW(net.parameters(), 8e-3, weight_decay=1e-4)
    schedule, best = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS), (np.inf, net)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(x) - checked).split(32):
            optimiser.zero_grad()
            loss(net(x[rows]), y[rows]).backward()
            optimiser.step()
        schedule.step()
        with torch.no_grad():
            if checked and (found := loss(net(x[-checked:]), y[-checked:]).item()) < best[0]:
                best = found, copy.deepcopy(net)
    return best[1]


def factor(ratios: np.ndarray, share: float, *, own_rule: bool) -> float:
    """UQNO's own rule allows for sites that are sampled. The other is plain split conformal."""
    (n, sites), level = ratios.shape, LEVEL
    if own_rule:
        least = math.sqrt(-math.log(1 - LEVEL) / 2 / sites)
        slack = least + (1 - share - least) / 3
        share, level = share + slack, level + math.exp(-2 * sites * slack**2)
    each = np.sort(ratios)[:, math.ceil(share * sites) - 1]
    return np.sort(each)[math.ceil(level * (n + 1)) - 1]


def scored(name: str, mean: np.ndarray, bands: dict, y: np.ndarray, split: int, seconds: float):
    """Return errors and widths in the data's own units."""
    _, _, unit, *_, new = parts(split)
    sizes = np.linalg.norm(examples("darcy")[1][new], axis=(1, 2))
    errors = unit * np.linalg.norm((mean - y)[:, 0], axis=(1, 2)) / sizes
    found = {"relative error": errors.mean(), "seconds": seconds}
    for share, ends in bands.items():
        found[f"held, share {share}"] = (held(ends, y).mean(1) >= share).mean()
        found[f"width, share {share}"] = unit * (ends[1] - ends[0]).mean()
    return {f"{name}: {key}": float(value) for key, value in found.items()}


def parts(split: int) -> tuple:
    """UQNO's own script divides its examples 5 to 2 to 1. Its networks get standard units."""
    x, y = (array[:, None] for array in examples("darcy"))
    own, new = split_rows(len(x), split)
    rows = np.split(own, [len(own) * 5 // 8, len(own) * 7 // 8])
    unit = y[rows[0]].std()
    return 2 * x - 1, (y - y[rows[0]].mean()) / unit, unit, *rows, new


@cache
def solution_operator(split: int) -> tuple[FNO, float]:
    x, y, _, first, *_ = parts(split)
    torch.manual_seed(split)
    start = time.process_time()
    net = train(operator(), H1Loss(d=2), torch.from_numpy(x[first]), torch.from_numpy(y[first]))
    return net, time.process_time() - start


def peer(split: int) -> dict:
    x, y, _, _, second, spare, new = parts(split)
    base, seconds = solution_operator(split)
    torch.manual_seed(split)
    start, inputs = time.process_time(), torch.from_numpy(x)
    with torch.no_grad():
        errors = torch.from_numpy(y[second]) - base(inputs[second])
    data = inputs[second], errors / errors.std(), len(second) // 5
    uqno = UQNO(base, train(copy.deepcopy(base), PointwiseQuantileLoss(1 - SHARES[0]), *data))
    seconds += time.process_time() - start
    with torch.no_grad():
        mean, reach = (part.numpy() for part in uqno(inputs))
    ratios, found = np.abs((y - mean) / reach)[spare].reshape(len(spare), -1), {}
    sides = np.multiply.outer([-1, 1], np.abs(reach[new]))
    for name, shares in {"UQNO": SHARES[:1], "UQNO, exact rank": SHARES}.items():
        bands = {s: mean[new] + sides * factor(ratios, s, own_rule=name == "UQNO") for s in shares}
        found |= scored(name, mean[new], bands, y[new], split, seconds)
    return found


def ours(split: int, wrapping: bool) -> dict:
    x, y, _, first, second, spare, new = parts(split)
    base, seconds = solution_operator(split) if wrapping else (None, 0.0)
    start = time.process_time()
    if wrapping:
        model = eb.wrap(base, x[first], y[first], held_out=(x[second], y[second]))
    else:
        model = eb.fit(x[np.r_[first, second]], y[np.r_[first, second]])
    model = model.calibrate(x[spare], y[spare])
    seconds += time.process_time() - start
    p = model.predict(x[new])
    bands = {share: np.array(p.band(LEVEL, share=share)) for share in SHARES}
    return scored("eb.wrap" if wrapping else "eb.fit", p.mean, bands, y[new], split, seconds)


def measure(library: str, split: int) -> dict:
    return peer(split) if library == "UQNO" else ours(split, library == "wrap")


def main() -> None:
    journal = Journal(parser(__doc__).parse_args().journal)
    torch.optim.AdamW([torch.zeros(1)])  # Its first use imports the compiler.
    for split in range(SPLITS):
        for library in ("UQNO", "wrap", "fit"):
            journal.run(measure, library=library, split=split)
    means = journal.frame().drop(columns=["library", "split"]).mean()
    means.index = means.index.str.split(": ", expand=True)
    show(means.unstack(), ["neuraloperator"])


if __name__ == "__main__":
    main()
