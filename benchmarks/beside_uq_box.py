"""Run five methods in errorbar and in Lightning UQ Box on concrete, from data to test prediction.

Both get a ReLU network of 2 x 50 units, the same epochs and batch size, and equal draws. The peer
gets tensor slices, fused Adam and no validation, logger or checkpoints. It trains on nine rows in
ten, as errorbar does, and its learning rate is the better of two on the tenth. That search is not
timed. errorbar runs every epoch unless its own early stopping ends it.
"""

import os
import time
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from common import Journal, parser, show, uci_split
from ensemble_speed import Batches, trainer
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import errorbar as eb

BATCH, DROPOUT = 64, 0.05
RATES = (0.003, 0.01)
OURS = {
    "mve": {"method": "single", "head": "normal"},
    "dropout": {"method": "mc_dropout", "head": "normal"},
    "laplace": {"method": "laplace", "head": "point"},
    "swag": {"method": "swag", "head": "normal"},
    "dkl": {"method": "dkl"},
}


def network(inputs: int, outputs: int, dropout: float = 0.0) -> nn.Sequential:
    layers = [
        nn.Linear(inputs, 50),
        nn.ReLU(),
        nn.Linear(50, 50),
        nn.ReLU(),
        nn.Linear(50, outputs),
    ]
    if dropout:
        layers[2:2], layers[5:5] = [nn.Dropout(dropout)], [nn.Dropout(dropout)]
    return nn.Sequential(*layers)


def errorbar(
    method: str, x: Tensor, y: Tensor, new: Tensor, epochs: int, seed: int
) -> eb.Prediction:
    def net(inputs: int, outputs: int) -> nn.Module:
        return network(inputs, outputs, DROPOUT * (method == "dropout"))

    training = eb.Training(epochs=epochs, batch_size=BATCH, device="cpu")
    model = eb.fit(x, y, net=net, training=training, seed=seed, calibrate=False, **OURS[method])
    return model.predict(new)


def uq_box(
    method: str, x: Tensor, y: Tensor, new: Tensor, epochs: int, rate: float
) -> eb.Prediction:
    from laplace import Laplace
    from lightning_uq_box import uq_methods as box

    adam, inputs, burn_in = partial(torch.optim.Adam, lr=rate, fused=True), x.shape[1], epochs // 10
    batches = Batches(x, y[:, None], BATCH, lambda x, y: {"input": x, "target": y})
    seen = TensorDataset(x[: int(0.9 * len(x))], y[: int(0.9 * len(x)), None])
    data = SimpleNamespace(
        train_dataloader=lambda: DataLoader(seen, batch_size=len(seen)),
        on_after_batch_transfer=lambda batch, dataloader_idx: batch,
    )
    if method == "dropout":
        net = network(inputs, 2, DROPOUT)
        model = box.MCDropoutRegression(net, 50, box.NLL(), burn_in, optimizer=adam)
    elif method == "laplace":
        model = box.DeterministicRegression(network(inputs, 1), nn.MSELoss(), optimizer=adam)
    elif method == "dkl":
        model = box.DKLRegression(network(inputs, 1)[:-1], n_inducing_points=64, optimizer=adam)
    else:
        model = box.MVERegression(network(inputs, 2), burn_in, optimizer=adam)

    first = trainer(epochs)
    if method == "dkl":
        first.fit(model, datamodule=_module(batches, seen))
    else:
        first.fit(model, batches)
    if method == "laplace":
        fitted = Laplace(model.model, "regression", "last_layer", "full")
        model = box.LaplaceRegression(fitted, tune_sigma_noise=True, tuning_lr=0.1)
        model.trainer = SimpleNamespace(datamodule=data)
        model.on_test_start()
    elif method == "swag":
        every = max(epochs // 4 * len(batches) // 20, 1)
        model = box.SWAGRegression(model.model, 20, every, 30, rate / 10, box.NLL())
        trainer(max(epochs // 4, 1)).fit(model, batches)
    found = model.eval().predict_step(new)
    return eb.Normal(found["pred"].detach().flatten(), found["pred_uct"].detach().flatten())


def _module(batches: Batches, seen: TensorDataset):
    """Its DKL reads a data module's data set to place the inducing points."""
    from lightning import LightningDataModule

    class Module(LightningDataModule):
        def train_dataloader(self):
            batches.dataset = [{"input": x, "target": y} for x, y in seen]
            return batches

    return Module()


def measure(method: str, library: str, epochs: int, split: int) -> dict[str, float]:
    train, test = uci_split("concrete", split)
    train = np.random.default_rng(split).permutation(train)
    centre, unit = train.mean(0), train.std(0)
    train, test = (torch.tensor((part - centre) / unit).float() for part in (train, test))
    x, y, last = train[:, :-1], train[:, -1], int(0.9 * len(train))

    def peer_loss(rate: float) -> float:
        try:
            return -uq_box(method, x, y, x[last:], epochs, rate).log_prob(y[last:]).mean()
        except eb.InputError:  # It diverged.
            return np.inf

    torch.manual_seed(split)
    if library == "errorbar":
        run = partial(errorbar, seed=split)
        run(method, x, y, x[:9], 1)  # Imports and first calls are not timed.
    else:
        run = partial(uq_box, rate=min(RATES, key=peer_loss))
    start = time.perf_counter()
    p = run(method, x, y, test[:, :-1], epochs)
    seconds = time.perf_counter() - start
    return {
        "nll": float(np.log(unit[-1]) - p.log_prob(test[:, -1]).mean()),
        "rmse": float(unit[-1] * np.sqrt(np.mean((p.mean - test[:, -1].numpy()) ** 2))),
        "seconds": seconds,
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--methods", nargs="+", choices=OURS, default=list(OURS))
    options.add_argument("--epochs", type=int, default=100)
    options.add_argument("--splits", type=int, default=5)
    given = options.parse_args()
    warnings.simplefilter("ignore")
    os.environ["TQDM_DISABLE"] = "1"
    journal = Journal(given.journal)
    for split in range(given.splits):
        for method in given.methods:
            for library in ("errorbar", "uq_box"):
                journal.run(
                    measure, method=method, library=library, epochs=given.epochs, split=split
                )
    table = journal.frame().pivot_table(["nll", "rmse", "seconds"], "method", "library", sort=False)
    table["ratio"] = table["seconds", "uq_box"] / table["seconds", "errorbar"]
    show(table, ["lightning", "lightning-uq-box", "laplace-torch", "gpytorch"])


if __name__ == "__main__":
    main()
