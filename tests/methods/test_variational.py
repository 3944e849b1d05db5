import numpy as np
import pytest
import torch
from known_answers import (
    NOISE,
    PRIOR_STD,
    built,
    conjugate,
    linear_net,
    posterior,
    spread,
    tensor,
    training_rows,
    two_branches,
    with_ones,
)
from numpy.testing import assert_allclose
from scipy import optimize, stats
from torch import nn

import errorbar as eb
from errorbar.inference import moments
from errorbar.inference.variational import normal_kl
from errorbar.methods import DVI, VI, Radial, Rank1, VIAlpha, VILatent

LONG = {"epochs": 600, "learning_rate": 0.03}


def fitted_law(model):
    """The means and standard deviations of a linear model's weights, and then of its bias."""
    state = model._predictor.members.state()
    means, stds = (
        torch.cat([state[f"{prefix}net.{name}"].flatten() for name in ("weight", "bias")])
        for prefix in ("", "method.log_std.")
    )
    return means.numpy(), stds.exp().numpy()


def test_the_kl_term_is_torchs():
    mean, log_std = torch.linspace(-2, 3, 12), torch.linspace(-3, 1, 12)
    laws = torch.distributions.Normal(mean, log_std.exp()), torch.distributions.Normal(0, 0.7)
    expected = torch.distributions.kl_divergence(*laws).sum()
    torch.testing.assert_close(normal_kl(mean, log_std, 0.7), expected)


@pytest.mark.slow
@pytest.mark.parametrize("cls", [VI, Radial])
def test_it_finds_the_best_independent_posterior_of_a_linear_model(cls):
    """Its means are exact, and its variances are one over the diagonal of the precision.

    For radial noise that holds for the variance of a weight, which is std^2 over the tensor's size.
    """
    known = conjugate()
    method = cls(prior_std=PRIOR_STD, particles=32, samples=1000)
    model = known.wrap(method, start=np.array([2.0, 1.0, -1.0]), **LONG)
    variances = 1 / np.diag(np.linalg.inv(known.covariance))
    means, stds = fitted_law(model)
    assert_allclose(means, known.mean, atol=0.01)
    assert_allclose(stds**2 / ([2, 2, 1] if cls is Radial else 1), variances, rtol=0.08)
    expected = spread(with_ones(known.new), np.diag(variances))
    assert_allclose(model.predict(known.new).epistemic_std, expected, rtol=0.13)


def test_radial_noise_has_a_normal_length_in_any_dimension():
    noise = built(lambda: Radial.objective.noise(torch.Size([2000, 20, 30]), torch.device("cpu")))
    assert stats.kstest(noise.flatten(1).norm(dim=1), stats.halfnorm.cdf).pvalue > 0.01


@pytest.mark.slow
def test_the_alpha_energy_reaches_the_minimum_of_its_closed_form():
    """For normal laws, E[likelihood^alpha] is itself a normal density.

    The noise is understated, so that alpha matters: the spread grows to make up for it.
    """
    known, noise, alpha = conjugate(), 0.3, 0.7
    design = with_ones(known.x)

    def energy(theta):
        mean, std = theta[:3], np.exp(theta[3:])
        total = np.sqrt(noise**2 / alpha + design**2 @ std**2)
        kl = np.sum((mean**2 + std**2) / (2 * PRIOR_STD**2) - np.log(std))
        return kl - stats.norm.logpdf(known.y, design @ mean, total).sum() / alpha

    best = optimize.minimize(energy, np.r_[known.mean, -2, -2, -2]).x
    method = VIAlpha(alpha=alpha, prior_std=PRIOR_STD, particles=256)
    settings = {"head": eb.heads.Point(noise=noise), "training": eb.Training(**LONG)}
    means, stds = fitted_law(
        eb.wrap(linear_net(known.mean), known.x, known.y, method=method, **settings)
    )
    assert_allclose(means, best[:3], atol=0.02)
    assert_allclose(stds, np.exp(best[3:]), rtol=0.1)
    assert np.exp(best[3:]).max() > 2 * noise / np.sqrt(len(design))  # Which plain VI would give.


class Wrapped(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        out = self.layer(x)
        return (out[0] if isinstance(out, tuple) else out).flatten(1).mean(1)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Linear(4, 3, bias=False), (2, 4)),
        (
            lambda: nn.Conv1d(4, 4, 2, dilation=2, groups=2, padding=1, padding_mode="reflect"),
            (4, 6),
        ),
        (lambda: nn.Conv3d(1, 2, 2, stride=2), (1, 4, 4, 4)),
        (lambda: nn.ConvTranspose2d(4, 2, 3, 2, output_padding=1, groups=2), (4, 3, 3)),
        (lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True, proj_size=2), (5, 3)),
    ],
    ids=["linear", "conv1d", "conv3d", "transposed", "lstm"],
)
@pytest.mark.filterwarnings("ignore:.*(LSTM with projections|too well)")
def test_every_weight_is_random_and_at_no_noise_the_layer_is_the_original(layer, shape):
    net, x = (
        built(lambda: Wrapped(layer())),
        tensor(np.random.default_rng(0).normal(size=(12, *shape))),
    )
    expected = net(x).detach().numpy()
    still = eb.Training(epochs=1, learning_rate=1e-12)
    model = eb.wrap(
        net,
        x,
        expected + 0.1,
        method=VI(kl_weight=1e-14),
        training=still,
        calibrate=False,
        check=False,
    )
    assert_allclose(model.predict(x).mean, expected, atol=1e-5)
    assert set(model._predictor.members.extras) == {
        f"log_std.net.{n}" for n, _ in net.named_parameters()
    }


def to_the_optimum():
    training = eb.Training(early_stopping=False, weight_decay=0, **LONG)
    return {"head": eb.heads.Point(noise=NOISE), "training": training, "calibrate": False}


def seen_by_training(model, known):
    """The design and the targets of the training rows, and the noise, in the model's units."""
    record, rows = model._predictor.record, training_rows(len(known.x))
    x, y = record.inputs.transform(known.x)[rows], record.targets.encode(known.y)[rows, 0]
    return x.astype(float), y.astype(float), NOISE / record.targets.scales[0].scale


def test_dvi_finds_the_best_independent_posterior_of_a_linear_model():
    known = conjugate()
    method = DVI(prior_std=PRIOR_STD, kl_weight=1)
    model = eb.fit(known.x, known.y, net=lambda: nn.Linear(2, 1), method=method, **to_the_optimum())
    x, y, noise = seen_by_training(model, known)
    mean, covariance = posterior(with_ones(x), y, noise)
    weights = model._predictor.members.stack.weights
    assert_allclose(weights["layers.0.mean"].flatten(), mean, atol=0.005)
    expected = np.diag(np.linalg.inv(covariance)) ** -0.5
    assert_allclose(weights["layers.0.log_std"].exp().flatten(), expected, rtol=0.02)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.SiLU, nn.Tanh])
def test_dvi_has_the_moments_of_a_network_with_drawn_weights(activation):
    """With one hidden layer, its units are independent, as the diagonal form assumes."""
    layers = built(lambda: [nn.Linear(3, 6), activation(), nn.Linear(6, 1)])
    chain, x = moments.Moments([("", layer) for layer in layers]), tensor([[0.5, -1.0, 2.0]])
    first, _, last = chain.layers
    first.log_std.data.fill_(-1.5)
    last.log_std.data.fill_(-1.5)
    noise = built(lambda: (torch.randn(200_000, 6, 4), torch.randn(200_000, 7)))
    hidden = layers[1]((first.mean + first.log_std.exp() * noise[0]) @ tensor([0.5, -1, 2, 1]))
    out = (
        (last.mean + last.log_std.exp() * noise[1]) * nn.functional.pad(hidden, (0, 1), value=1)
    ).sum(1)
    assert_allclose(
        chain(x).detach()[0], [out.mean().item(), out.var().item()], rtol=0.02, atol=0.004
    )


@pytest.mark.slow
def test_rank1_reaches_the_minimum_of_its_closed_form():
    """One component and one input: the function is r w s x, with r and s normal about 1."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 1, 1))
    known = conjugate()
    known.x, known.y = x, x[:, 0, 0] + NOISE * rng.normal(size=40)
    method = Rank1(members=1, prior_std=0.2, kl_weight=1, samples=1000)
    net = nn.Sequential(nn.Flatten(), nn.Linear(1, 1, bias=False))
    settings = to_the_optimum()
    settings["training"] = settings["training"].model_copy(update={"epochs": 2000})
    model = eb.fit(x, known.y, net=built(lambda: net), method=method, **settings)
    x, y, noise = seen_by_training(model, known)
    x = x.ravel()

    def moments_of(theta):
        w, means, stds = theta[0], theta[1:3], np.exp(theta[3:])
        return w * means.prod(), w**2 * (np.prod(means**2 + stds**2) - means.prod() ** 2)

    def bound(theta):
        mean, variance = moments_of(theta)
        kl = np.sum(((theta[1:3] - 1) ** 2 + np.exp(2 * theta[3:])) / (2 * 0.2**2) - theta[3:])
        return kl + np.sum((y - mean * x) ** 2 + variance * x**2) / (2 * noise**2)

    variance = moments_of(optimize.minimize(bound, [1, 1, 1, -2, -2]).x)[1]
    expected = np.sqrt(variance) * NOISE / noise
    assert model.predict(np.ones((1, 1, 1))).epistemic_std[0] == pytest.approx(expected, rel=0.15)


@pytest.mark.slow
def test_a_latent_input_finds_two_branches_and_calls_them_aleatoric():
    net = eb.nets.MLP(hidden=(32, 32), periodic=0, sparsity=0)
    method, training = VILatent(samples=4), eb.Training(epochs=40)
    model = eb.fit(*two_branches(), method=method, net=net, training=training)
    x, y = two_branches(rows=300)
    p = model.predict(x)
    # The truth has a loss of -0.27, and the best normal law 1.34.
    assert -p.log_prob(y).mean() < 0.55
    assert p.cdf(x).mean() == pytest.approx(0.3, abs=0.08)
    assert p.epistemic_std.mean() < 0.2 * p.aleatoric_std.mean()
