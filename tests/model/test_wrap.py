import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from known_answers import built, linear_net, tensor
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import errorbar as eb

RNG = np.random.default_rng(0)
X = RNG.normal(50, 10, size=(400, 2))
WEIGHTS = np.array([3000.0, -1000.0, 5e4])
Y = X @ WEIGHTS[:2] + WEIGHTS[2] + 2000 * RNG.normal(size=400)


@pytest.mark.parametrize(
    "method", ["single", "laplace", "swag", "vi", "sghmc", "epinet", "card", "tta"]
)
def test_a_regression_keeps_its_own_units(method):
    net, training = linear_net(WEIGHTS).requires_grad_(False), eb.Training(epochs=20)
    p = eb.wrap(net, X, Y, method=method, training=training).predict(X[:50])
    assert np.abs(p.mean - net(tensor(X[:50]))[:, 0].numpy()).mean() < 600
    assert np.median(p.std) == pytest.approx(2000, rel=0.15)


def test_the_noise_comes_from_held_out_rows_if_there_are_any():
    net, exact = linear_net(WEIGHTS), X @ WEIGHTS[:2] + WEIGHTS[2] + RNG.normal(size=400)
    assert "Nothing was held out" in str(eb.wrap(net, X, exact))
    loader = DataLoader(TensorDataset(tensor(X), tensor(Y)), batch_size=64, shuffle=True)
    for held_out in ((X, Y), loader):
        p = eb.wrap(net, X, exact, held_out=held_out).predict(X[:3])
        assert_allclose(p.aleatoric_std, 2000, rtol=0.1)


@pytest.mark.parametrize(
    ("outputs", "y", "classes"),
    [
        (5, [1, 3], range(5)),
        (1, [0, 1], [0, 1]),
        (2, ["b", "a"], "ab"),
        (3, [10, 30, 20], [10, 20, 30]),
    ],
)
def test_class_i_is_output_i(outputs, y, classes):
    net, x = built(lambda: nn.Linear(2, outputs)), X[:30] / 50
    settings = {"method": "single", "task": "classification", "calibrate": False}
    p = eb.wrap(net, x, np.resize(y, 30), check=False, **settings).predict(x)
    logits = net(tensor(x)).detach()
    assert list(p.classes) == list(classes)
    assert_allclose(
        p.probs[:, -outputs:], logits.sigmoid() if outputs == 1 else logits.softmax(1), atol=1e-6
    )


def test_a_scale_that_is_read_the_wrong_way_is_a_warning():
    net = nn.Linear(2, 2)
    net.weight.data = tensor([WEIGHTS[:2], [0, 0]])
    net.bias.data = tensor([WEIGHTS[2], np.log(2000**2)])
    with pytest.warns(eb.ErrorbarWarning, match="scale='log_variance'"):
        eb.wrap(net, X, Y, method="single", head="normal")
    p = eb.wrap(net, X, Y, method="single", head=eb.heads.Normal(scale="log_variance")).predict(
        X[:2]
    )
    assert_allclose(p.std, 2000, rtol=0.1)


def activated(activation):
    return built(lambda: nn.Sequential(nn.Linear(2, 4), activation, nn.Linear(4, 1)))


@pytest.mark.parametrize(
    ("net", "settings", "words"),
    [
        (nn.Linear(2, 1), {"method": "vbll"}, "has to train the network itself.* 'laplace'"),
        (nn.Linear(2, 1), {"method": "ensemble"}, "list of two or more"),
        ([nn.Linear(2, 1)] * 2, {"method": "laplace"}, "cannot wrap 2 networks"),
        ([activated(nn.ReLU()), activated(nn.Tanh())], {}, "compute in different ways"),
        (nn.Linear(2, 2), {}, "needs 1 output.* head='normal'"),
        (nn.Linear(2, 1), {"x": pd.DataFrame(X).where(X > 40)}, "is missing on"),
        (nn.Linear(2, 4), {"y": np.resize(["a", "b"], 400)}, "in their order, as classes="),
        (nn.Linear(2, 1), {"held_out": (X[:, :1], Y)}, "Make them alike"),
        (lambda: nn.Linear(2, 1), {}, "must be a trained torch.nn.Module"),
    ],
)
def test_what_cannot_work_is_explained(net, settings, words):
    with pytest.raises(eb.InputError, match=words):
        eb.wrap(net, **{"x": X, "y": Y} | settings)


def test_a_wrapped_model_is_calibrated_saved_and_pickled(tmp_path):
    model = eb.wrap(nn.Sequential(linear_net(WEIGHTS)), X[:200], Y[:200]).calibrate(
        X[200:], Y[200:]
    )
    model.save(tmp_path / "m")
    with torch.inference_mode():
        expected = model.predict(X[:5]).interval(0.8)
    for copy in (eb.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(X[:5]).interval(0.8), expected)
        assert copy.diagnostics == model.diagnostics


@pytest.mark.slow
def test_a_network_that_memorised_its_rows_still_covers_new_ones():
    rng = np.random.default_rng(1)
    x = tensor(rng.normal(size=(1200, 8)))
    y = x[:, 0] + tensor(rng.normal(size=1200))
    net = built(lambda: nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 1)))
    optimiser = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(150):
        optimiser.zero_grad()
        nn.functional.mse_loss(net(x[:200])[:, 0], y[:200]).backward()
        optimiser.step()
    honest, raw = (
        eb.evaluate(eb.wrap(net, x[:200], y[:200], **how).predict(x[200:]), y[200:])["coverage"]
        for how in ({"method": "single"}, {"method": "single", "calibrate": False})
    )
    assert raw.value < 0.5
    assert honest.value == pytest.approx(0.9, abs=0.06)


def test_a_network_too_large_to_train_again_needs_rows_that_are_new_to_it():
    net = nn.Sequential(nn.Linear(2, 300_000), nn.ReLU(), nn.Linear(300_000, 1))
    with pytest.raises(eb.InputError, match=r"1,200,001 weights may have memorised.*held_out="):
        eb.wrap(net, X[:20], Y[:20], check=False)


def test_training_rows_are_refused_as_held_out():
    with pytest.raises(eb.InputError, match="About 50% of held_out is also among the training"):
        eb.wrap(linear_net(WEIGHTS), X[:300], Y[:300], held_out=(X[200:], Y[200:]))


def test_calibrating_on_the_rows_that_were_held_out_is_noticed():
    model = eb.wrap(linear_net(WEIGHTS), X[:200], Y[:200], held_out=(X[200:], Y[200:]))
    with pytest.warns(eb.ErrorbarWarning, match="trained or tuned"):
        model.calibrate(X[200:], Y[200:])


def test_targets_that_float32_cannot_tell_apart_are_refused():
    with pytest.raises(eb.InputError, match="so far from zero"):
        eb.wrap(nn.Linear(2, 1).double(), X, 1e9 + X[:, 0])


class Awkward(nn.Module):
    """A padding mask, a squeeze, weight norm on the last layer, and a positive output."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1
        )
        self.mix, self.out = nn.Linear(4, 3), nn.utils.parametrizations.weight_norm(nn.Linear(3, 1))

    def forward(self, x):
        padding = torch.arange(3).expand(len(x), 3) == 2
        pooled = self.encoder(x, src_key_padding_mask=padding)[:, :1].squeeze()
        return nn.functional.softplus(self.out(self.mix(pooled)))


@pytest.mark.parametrize("modules", ["last", "mix"])
def test_an_awkward_network_gets_the_variance_of_its_jacobian(modules):
    net, x = built(Awkward).eval(), tensor(np.random.default_rng(0).normal(size=(11, 3, 4)))
    weights = list((net.out if modules == "last" else net.mix).parameters())
    out = net(x)[:, 0]
    rows = [torch.autograd.grad(one, weights, retain_graph=True) for one in out]
    jacobian = np.array([torch.cat([part.flatten() for part in row]) for row in rows], dtype=float)
    covariance = np.linalg.inv(jacobian.T @ jacobian + np.eye(jacobian.shape[1]))
    method, head = eb.methods.Laplace(modules=modules, prior_std=1), eb.heads.Point(noise=1)
    p = eb.wrap(nn.DataParallel(net), x, out.detach(), method=method, head=head).predict(x)
    assert_allclose(p.epistemic_std**2, np.diag(jacobian @ covariance @ jacobian.T), rtol=1e-3)


def test_threads_get_the_same_prediction():
    net = built(
        lambda: nn.Sequential(nn.Linear(2, 8), nn.Dropout(), nn.LayerNorm(8), nn.Linear(8, 2))
    )
    method = eb.methods.Laplace(modules="all", prior_std=0.01)
    model = eb.wrap(net, X / 50, X[:, 0] > 50, method=method, check=False)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: model.predict(X[:9] / 50).probs, range(24)))
    assert_array_equal(found, [model.predict(X[:9] / 50).probs] * 24)


def test_a_timm_model_prepares_image_files_as_timm_does(tmp_path):
    timm = pytest.importorskip("timm")
    from PIL import Image

    torch.manual_seed(0)
    net, rng = timm.create_model("test_resnet", num_classes=3).eval(), np.random.default_rng(0)
    files = [tmp_path / f"{index}.png" for index in range(24)]
    for file in files:  # Smooth, and wider than high, so that squeezing is not cropping.
        Image.fromarray(rng.integers(256, size=(3, 6, 3), dtype=np.uint8)).resize((400, 200)).save(
            file
        )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    with torch.no_grad():
        x = torch.stack([transform(Image.open(file)) for file in files])
        net.fc.weight /= net(x).std(0).mean()
        net.fc.bias -= net(x).mean(0)
        expected = net(x).softmax(1).numpy()
    model = eb.wrap(net, files, expected.argmax(1), method="single", calibrate=False)
    assert "pretrained_cfg" in str(model)
    assert model.predict(files).probs == pytest.approx(expected, abs=0.03)


def wrapped_on_names(names, of_outputs):
    """Wrap a network that is always right, and whose output i is `names[of_outputs[i]]`."""
    net, outputs = nn.Linear(len(names), len(names), bias=False), np.arange(120) % len(names)
    net.weight.data = 6 * torch.eye(len(names))
    x = np.eye(len(names))[outputs] + 0.05 * np.random.default_rng(0).normal(size=(120, len(names)))
    y = np.array(names)[of_outputs][outputs]
    return eb.wrap(net, x, y, method="single", calibrate=False).predict(x).label, y


@pytest.mark.parametrize("order", [np.arange(12), np.argsort(np.arange(12).astype(str))])
def test_names_that_are_numbers_take_the_order_of_the_network(order):
    assert_array_equal(*wrapped_on_names(np.arange(12).astype(str), order))


def test_labels_that_the_network_has_in_another_order_are_refused():
    assert_array_equal(*wrapped_on_names(["high", "low", "medium"], [0, 1, 2]))
    with pytest.raises(eb.InputError, match=r"100.0% if.*'low', 'medium', 'high'"):
        wrapped_on_names(["high", "low", "medium"], [1, 2, 0])
