"""What only a CUDA GPU can show. The truth is the CPU's answer."""

from functools import partial

import numpy as np
import pytest
import torch
from contract_cases import (
    METHODS,
    QUICK,
    barely_trained,
    data,
    every_name,
    quick_model,
    small,
    summary,
)
from image_cases import CNN, UNET, spots
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import errorbar as eb
from errorbar.data.lazy import Lazy

pytestmark = [pytest.mark.gpu, barely_trained]

IMAGES, MASKS, COUNTS = spots(40)
KINDS = {
    "table": lambda: (*data("regression", 100), {"net": eb.nets.MLP(dropout=0.1)}),
    "classes": lambda: (IMAGES, COUNTS > 2, {"net": CNN, "images": eb.Images(augment="flip")}),
    "pixels": lambda: (IMAGES, MASKS, {"net": UNET, "images": eb.Images(tile=8)}),
}


def on_cpu(model, tmp_path, **settings):
    assert model._predictor.members.device.type == "cuda"
    model.save(tmp_path / "model")
    return eb.load(tmp_path / "model", device="cpu", **settings)


def weights_of(model):
    return torch.cat(
        [v.flatten().double().cpu() for v in model._predictor.members.state().values()]
    ).numpy()


@every_name
def test_a_model_predicts_the_same_on_the_cpu(method, tmp_path):
    model, x = quick_model(method, "regression"), data("regression", 20, seed=1)[0]
    model.save(tmp_path / "model")
    gpu, cpu = (eb.load(tmp_path / "model", device=one).predict(x) for one in ("cuda", "cpu"))
    assert_allclose(summary(gpu), summary(cpu), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("method", [m for m, c in METHODS.items() if "segmentation" in c.tasks])
def test_a_model_of_pixels_predicts_the_same_on_the_cpu(method, tmp_path):
    net = UNET.model_copy(update={"dropout": 0.2})
    model = eb.fit(IMAGES, MASKS, method=small(method), net=net, training=QUICK)
    x = spots(2, size=(40, 52), seed=1)[0]
    gpu, cpu = model.predict(x), on_cpu(model, tmp_path).predict(x)
    assert_allclose(summary(gpu), summary(cpu), atol=1e-4)


def test_a_deep_network_and_its_monitor_open_on_the_cpu(tmp_path):
    pytest.importorskip("timm")
    x, _, counts = spots(150, size=(64, 64))
    net = eb.nets.Timm(model="resnet50", pretrained=False, arguments={"zero_init_last": False})
    model = eb.fit(x, counts > 2, method="single", net=net, training=QUICK)
    model = model.with_monitor(eb.ood.fit(model, x[:50], held_out=spots(40, (64, 64), 1)[0]))
    loaded = on_cpu(model, tmp_path)
    assert_allclose(loaded.predict(x[:8]).probs, model.predict(x[:8]).probs, atol=1e-4)
    assert_allclose(loaded.monitor.score(x[:8]), model.monitor.score(x[:8]), rtol=1e-2)


@pytest.mark.parametrize("kind", KINDS)
def test_the_seed_alone_decides_the_weights(kind):
    x, y, settings = KINDS[kind]()
    first, second = (eb.fit(x, y, training=QUICK, **settings) for _ in range(2))
    assert_array_equal(weights_of(first), weights_of(second))


@pytest.mark.parametrize("kind", ["classes", "pixels"])
def test_images_that_do_not_fit_on_the_gpu_train_the_same_model(kind, monkeypatch):
    x, y, settings = KINDS[kind]()
    kept = eb.fit(x, y, method="single", training=QUICK, **settings)
    monkeypatch.setattr(Lazy, "loaded", lambda self, device: self)
    streamed = eb.fit(x, y, method="single", training=QUICK, **settings)
    assert_array_equal(weights_of(streamed), weights_of(kept))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.last = nn.LSTM(3, 8, batch_first=True), nn.Linear(8, 2)

    def forward(self, x):
        return self.last(self.cell(x)[0][:, -1])


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="It came with torch 2.9")
def test_a_recurrent_network_is_differentiated_whatever_the_users_precision(tmp_path, request):
    conv, matmul = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    for owner, value in (conv, "ieee"), (matmul, "tf32"):
        request.addfinalizer(partial(setattr, owner, "fp32_precision", owner.fp32_precision))
        owner.fp32_precision = value
    x = np.random.default_rng(0).normal(size=(60, 5, 3)).astype(np.float32)
    method = eb.methods.Laplace(modules="all")
    model = eb.fit(x, x[:, -1, 0] > 0, method=method, net=Recurrent, training=QUICK)
    expected = on_cpu(model, tmp_path, net=Recurrent).predict(x[:5]).probs
    assert_allclose(model.predict(x[:5]).probs, expected, atol=1e-5)
    monitor = eb.ood.fit(Recurrent().cuda(), x[:30], detector="odin", held_out=x[30:])
    assert np.isfinite(monitor.score(x)).all()


@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-mixed"])
def test_lightning_trains_a_sampler_in_each_precision(precision):
    lightning = pytest.importorskip("lightning")
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(devices=1, precision=precision, **quiet)
    x, y = data("regression", 300)
    model = eb.lightning.fit(trainer, x, y, method=small("swag"), training=eb.Training(epochs=20))
    assert np.corrcoef(model.predict(x).mean, y)[0, 1] > 0.9
