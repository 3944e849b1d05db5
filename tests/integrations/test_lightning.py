import logging
import subprocess
import sys

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from contract_cases import WITH_NETWORKS, barely_trained, data, small, stateful_net, summary
from image_cases import UNET, spots
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from numpy.testing import assert_allclose
from torch.utils.data import DataLoader, Dataset, TensorDataset

import errorbar as eb

pytestmark = barely_trained
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}
TRAINING = eb.Training(epochs=3, batch_size=16)
X, Y = data("regression", 60)


def trainer(**settings):
    return lightning.Trainer(**QUIET | settings)


def assert_same_weights(first, second, atol=0.0):
    first, second = first._predictor.members.state(), second._predictor.members.state()
    assert first.keys() == second.keys()
    for name, value in first.items():
        assert_allclose(second[name], value, rtol=0, atol=atol, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("method", WITH_NETWORKS)
def test_both_engines_give_the_same_weights(method):
    settings = {"method": small(method), "net": stateful_net("regression"), "training": TRAINING}
    pair = X, Y
    if "regression" not in settings["method"].tasks:
        pair, settings = spots(16)[:2], settings | {"net": UNET, "task": "segmentation"}
    assert_same_weights(eb.fit(*pair, **settings), eb.lightning.fit(trainer(), *pair, **settings))


def test_accumulated_batches_are_one_batch():
    settings = {"method": "vi", "head": "point", "training": eb.Training(epochs=3, batch_size=17)}
    accumulated = eb.lightning.fit(trainer(accumulate_grad_batches=3), X, Y, **settings)
    assert_same_weights(eb.fit(X, Y, **settings), accumulated, atol=1e-3)


TWO_PROCESSES = f"""
import sys, lightning, numpy, torch, errorbar as eb

def main(folder, strategy):
    x, y = numpy.load(f"{{folder}}/x.npy"), numpy.load(f"{{folder}}/y.npy")
    trainer = lightning.Trainer(devices=2, strategy=strategy, **{QUIET})
    method = eb.methods.Ensemble(members=2, base=eb.methods.VI(samples=4))
    training = eb.Training(epochs=3, batch_size=17)
    model = eb.lightning.fit(trainer, x, y, method=method, head="point", training=training)
    model.save(f"{{folder}}/rank{{trainer.global_rank}}")

if __name__ == "__main__":
    main(*sys.argv[1:])
"""


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", "ddp_fork"])
def test_two_processes_give_the_weights_of_one(strategy, tmp_path):
    """Four stages, an odd batch, and a KL term that must use the size of the whole data set."""
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", Y)
    (tmp_path / "train.py").write_text(TWO_PROCESSES)
    command = [sys.executable, tmp_path / "train.py", tmp_path, strategy]
    subprocess.run(command, check=True, timeout=300, cwd=tmp_path)
    method = eb.methods.Ensemble(members=2, base=eb.methods.VI(samples=4))
    alone = eb.fit(X, Y, method=method, head="point", training=eb.Training(epochs=3, batch_size=17))
    for rank in range(2 if strategy == "ddp" else 1):
        assert_same_weights(alone, eb.load(tmp_path / f"rank{rank}"), atol=1e-3)


@pytest.mark.parametrize("epoch", [1, 4])
def test_a_run_resumes_from_a_checkpoint_of_either_stage(epoch, tmp_path):
    settings = {"method": small("sghmc"), "net": stateful_net("regression"), "training": TRAINING}
    keeping = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    whole = eb.lightning.fit(
        trainer(enable_checkpointing=True, callbacks=keeping), X, Y, **settings
    )
    again = trainer()
    resumed = eb.lightning.fit(again, X, Y, ckpt_path=tmp_path / f"epoch={epoch}.ckpt", **settings)
    assert_same_weights(whole, resumed)


class Noisy(Dataset):
    """Gives a new copy of an example each time, and counts them."""

    def __init__(self):
        self.reads = 0

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        self.reads += 1
        return torch.tensor(X[row]) + 0.01 * torch.randn(3), Y[row]


class Data(lightning.LightningDataModule):
    def setup(self, stage):
        self.examples = Noisy()
        self.new = [torch.tensor(part) for part in data("regression", 30, seed=1)]

    def train_dataloader(self):
        return DataLoader(self.examples, batch_size=20, shuffle=True)

    def val_dataloader(self):
        return DataLoader(TensorDataset(*self.new), batch_size=20)


def test_a_data_module_is_augmented_each_epoch_and_its_validation_loss_is_logged(tmp_path):
    module, logger = Data(), CSVLogger(tmp_path)
    settings = {"method": "single", "head": "normal", "net": eb.nets.MLP(hidden=(8,))}
    settings["calibrate"] = False
    model = eb.lightning.fit(
        trainer(max_epochs=10, logger=logger, log_every_n_steps=1), module, **settings
    )
    assert module.examples.reads >= 11 * len(X)
    log = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    assert log.train_loss.count() == 10 * 3
    loss = -model.predict(module.new[0]).log_prob(module.new[1]).mean()
    loss -= np.log(model._predictor.record.targets.scales[0].scale)
    assert log.val_loss.dropna().iloc[-1] == pytest.approx(loss, abs=1e-4)


def test_a_callback_stops_each_stage_on_its_own():
    stopping = EarlyStopping("val_loss", min_delta=1e9, patience=2)
    own = trainer(max_epochs=50, callbacks=stopping)
    eb.lightning.fit(own, X, Y, method=small("vi"), training=eb.Training(batch_size=27))
    assert own.global_step == 2 * 3 * 2  # Stages, epochs and steps in an epoch.


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ensemble", "dkl", "vi", "sngp", "dvi", "epinet"])
def test_mixed_precision_is_used_and_still_learns(method):
    x, y = data("regression", 300)
    settings = {"method": small(method), "net": eb.nets.MLP(hidden=(16,), periodic=0)}
    settings["training"] = eb.Training(epochs=4, learning_rate=0.05)
    full = eb.fit(x, y, **settings).predict(x[:50])
    mixed = eb.lightning.fit(trainer(precision="bf16-mixed"), x, y, **settings).predict(x[:50])
    assert 1e-5 < np.abs(summary(mixed) - summary(full)).mean() < 0.1


def test_steps_that_loss_scaling_skips_do_not_cut_the_draws_short():
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**30)
    half = lightning.pytorch.plugins.MixedPrecision("16-mixed", "cpu", scaler)
    model = eb.lightning.fit(trainer(plugins=half), X, Y, method=small("swag"), training=TRAINING)
    assert scaler.get_scale() < 2**20  # It was halved at each step that overflowed.
    assert np.isfinite(summary(model.predict(X))).all()


def test_what_would_go_wrong_in_silence_is_refused():
    class Normalising(Data):
        def on_after_batch_transfer(self, batch, index):
            return batch

    with pytest.raises(eb.InputError, match="changes batches in on_after_batch_transfer"):
        eb.lightning.fit(trainer(), Normalising())
    used = trainer(max_steps=2)
    eb.lightning.fit(used, X, Y, method="single")
    assert used.global_step == 2
    with pytest.raises(eb.InputError, match="has trained before"):
        eb.lightning.fit(used, X, Y)


@pytest.mark.parametrize("method", ["sgld", "swag"])
def test_a_callback_does_not_cut_the_draws_short(method):
    """The first stage has one epoch, so only the second could be stopped."""
    net, stopping = stateful_net("regression"), EarlyStopping("val_loss", min_delta=1e9, patience=1)
    settings = {
        "method": small(method),
        "net": net,
        "training": eb.Training(epochs=1, batch_size=27),
    }
    own = trainer(callbacks=stopping)
    assert_same_weights(eb.fit(X, Y, **settings), eb.lightning.fit(own, X, Y, **settings))


def test_the_gradients_of_a_chain_are_not_clipped():
    still = eb.Training(epochs=3, learning_rate=1e-30, weight_decay=0)  # Only the chain moves.
    settings = {"method": small("sgld"), "head": "normal", "training": still}
    clipped = eb.lightning.fit(trainer(gradient_clip_val=1e-3), X, Y, **settings)
    assert_same_weights(eb.fit(X, Y, **settings), clipped, atol=1e-6)
