"""Time the training of one deep ensemble in errorbar, two peers and a plain PyTorch loop.

All train ten ReLU networks of 2 x 50 units with a normal head, on as many rows of concrete, for the
same epochs and batch size. The peers get tensor slices in place of a DataLoader, fused Adam, and no
validation, logger, checkpoints or progress bar. errorbar's time is all of `fit`.
"""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from common import Journal, data_file, parser, show
from torch import Tensor, nn

import errorbar as eb

MEMBERS = 10
RATE = 0.01
ADAM = partial(torch.optim.Adam, lr=RATE, fused=True)
Predict = Callable[[Tensor], Tensor]


@dataclass
class Batches:
    """Shuffled batches of nine rows in ten, which is what each member of errorbar trains on."""

    x: Tensor
    y: Tensor
    size: int
    pack: Callable[[Tensor, Tensor], object] = lambda x, y: (x, y)

    def __len__(self) -> int:
        return -(-int(0.9 * len(self.x)) // self.size)

    def __iter__(self) -> Iterator:
        for rows in torch.randperm(int(0.9 * len(self.x))).split(self.size):
            yield self.pack(self.x[rows], self.y[rows])


def network(inputs: int, outputs: int = 2) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 50), nn.ReLU(), nn.Linear(50, 50), nn.ReLU(), nn.Linear(50, outputs)
    )


def mean_of(nets: list[nn.Module]) -> Predict:
    return lambda x: torch.stack([net(x)[:, 0] for net in nets]).mean(0)


def trainer(epochs: int):
    from lightning import Trainer

    logging.disable(logging.WARNING)
    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    return Trainer(
        max_epochs=epochs, accelerator="cpu", limit_val_batches=0, **dict.fromkeys(quiet, False)
    )


def errorbar(x: Tensor, y: Tensor, epochs: int, batch: int) -> Predict:
    training = eb.Training(
        epochs=epochs, batch_size=batch, learning_rate=RATE, early_stopping=False, device="cpu"
    )
    method = eb.methods.Ensemble(members=MEMBERS)
    model = eb.fit(
        x, y, method=method, head="normal", net=network, training=training, calibrate=False
    )
    return lambda x: torch.tensor(model.predict(x).mean)


def uq_box(x: Tensor, y: Tensor, epochs: int, batch: int) -> Predict:
    from lightning_uq_box.uq_methods import MVERegression

    nets = [network(x.shape[1]) for _ in range(MEMBERS)]
    batches = Batches(x, y[:, None], batch, lambda x, y: {"input": x, "target": y})
    for net in nets:
        trainer(epochs).fit(MVERegression(net, burnin_epochs=0, optimizer=ADAM), batches)
    return mean_of(nets)


def torch_uncertainty(x: Tensor, y: Tensor, epochs: int, batch: int) -> Predict:
    from torch_uncertainty.losses import DistributionNLLLoss
    from torch_uncertainty.methods import deep_ensembles
    from torch_uncertainty.models.mlp import mlp
    from torch_uncertainty.routines import RegressionRoutine
    from torch_uncertainty.transforms import RepeatTarget

    core = mlp(x.shape[1], 1, [50, 50], dist_family="normal")
    model = deep_ensembles(core, MEMBERS, task="regression", probabilistic=True)
    routine = RegressionRoutine(
        model,
        output_dim=1,
        loss=DistributionNLLLoss(),
        dist_family="normal",
        is_ensemble=True,
        optim_recipe=ADAM(model.parameters()),
        format_batch_fn=RepeatTarget(MEMBERS),
    )
    trainer(epochs).fit(routine, Batches(x, y, batch))
    return lambda x: model.eval()(x)["loc"].view(MEMBERS, -1).mean(0)


def plain_loop(x: Tensor, y: Tensor, epochs: int, batch: int) -> Predict:
    nets = [network(x.shape[1]) for _ in range(MEMBERS)]
    for net in nets:
        optimiser = ADAM(net.parameters())
        for _ in range(epochs):
            for inputs, targets in Batches(x, y, batch):
                mean, log_variance = net(inputs).unbind(1)
                optimiser.zero_grad()
                (log_variance + (targets - mean).square() / log_variance.exp()).mean().backward()
                optimiser.step()
    return mean_of(nets)


LIBRARIES = {train.__name__: train for train in (errorbar, uq_box, torch_uncertainty, plain_loop)}


def measure(library: str, epochs: int, batch: int, repeat: int) -> dict[str, float]:
    table = pd.read_csv(data_file("uci/concrete.csv")).sample(frac=1, random_state=repeat)
    scaled = torch.tensor(((table - table.mean()) / table.std()).to_numpy(np.float32))
    train, test = scaled[103:], scaled[:103]
    torch.manual_seed(repeat)
    fit = partial(LIBRARIES[library], train[:, :-1], train[:, -1], batch=batch)
    fit(epochs=1)  # Imports and first calls are not timed.
    start = time.perf_counter()
    predict = fit(epochs=epochs)
    seconds = time.perf_counter() - start
    error = (predict(test[:, :-1]) - test[:, -1]).square().mean().sqrt().item()
    return {"seconds": seconds, "rmse": error * table.iloc[:, -1].std()}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--epochs", type=int, default=100)
    options.add_argument("--batch", type=int, default=64)
    options.add_argument("--repeats", type=int, default=3)
    given = options.parse_args()
    warnings.simplefilter("ignore")
    journal = Journal(given.journal)
    for repeat in range(given.repeats):
        for library in LIBRARIES:
            journal.run(
                measure, library=library, epochs=given.epochs, batch=given.batch, repeat=repeat
            )
    table = journal.frame().groupby("library", sort=False)[["seconds", "rmse"]].median()
    table["ratio"] = table["seconds"] / table["seconds"]["errorbar"]
    show(table, ["lightning", "lightning-uq-box", "torch-uncertainty"])


if __name__ == "__main__":
    main()
