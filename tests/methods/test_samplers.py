import numpy as np
import pytest
import torch
from known_answers import NOISE, PRIOR_STD, built, conjugate, linear_net, spread, with_ones
from numpy.testing import assert_allclose
from scipy import signal
from torch import nn

import errorbar as eb
from errorbar.inference import hamiltonian
from errorbar.inference.chains import effective_size, r_hat
from errorbar.methods import HMC, SGHMC, SGLD, Subspace, subspace

AWAY = np.array([0.0, 0.0, 0.0])


def assert_is_the_posterior(p, known, draws, temperature=1.0):
    """Allow four standard errors of this many independent draws."""
    doubt = known.doubt * temperature**0.5
    assert (np.abs(p.mean - known.centre) < 4 * doubt / draws**0.5).all()
    assert_allclose(p.epistemic_std, doubt, rtol=4 / (2 * draws) ** 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(("cls", "temperature"), [(SGLD, 1), (SGHMC, 1), (SGHMC, 0.25)])
def test_chains_on_batches_draw_from_the_conjugate_posterior(cls, temperature):
    known = conjugate()
    method = cls(prior_std=PRIOR_STD, temperature=temperature, chains=200, cycles=2, samples=800)
    model = known.wrap(method, start=0.8 * known.mean, epochs=300, batch_size=20)
    assert_is_the_posterior(model.predict(known.new), known, 600, temperature)


def test_hmc_draws_from_the_conjugate_posterior_and_says_so():
    known = conjugate()
    method = HMC(prior_std=PRIOR_STD, chains=16, warmup=60, iterations=60, leapfrog=5, samples=960)
    model = known.wrap(method, start=AWAY)
    assert_is_the_posterior(model.predict(known.new), known, 700)
    found = model.diagnostics
    assert found["r_hat"] < 1.05
    assert found["effective_samples"] > 300
    assert found["divergences"] == 0
    assert 0.7 < found["acceptance"] < 0.98


def test_hmc_infers_an_unknown_noise():
    known = conjugate(rows=400)
    method = HMC(warmup=40, iterations=40, leapfrog=5)
    p = eb.wrap(
        linear_net(AWAY), known.x, known.y, method=method, calibrate=False, check=False
    ).predict(known.new)
    assert_allclose(p.aleatoric_std, NOISE, rtol=0.1)


def test_metropolis_corrects_a_coarse_step_and_a_wild_one_diverges():
    """With steps of 1.5, leapfrog alone would give a standard normal the variance 2.3."""

    def run(size):
        points = torch.randn(4000, 1)
        potential = lambda points: (0.5 * points.square().sum(1).double(), points)  # noqa: E731
        step = hamiltonian.Step(points, *potential(points), None, None)
        for _ in range(10):
            step = hamiltonian.transition(
                potential, step, torch.ones(1), torch.full((4000,), size), 5
            )
        return step

    assert built(lambda: run(1.5)).points.var() == pytest.approx(1, abs=0.09)
    assert built(lambda: run(4.0)).diverged.float().mean() > 0.99


@pytest.mark.filterwarnings("ignore:.*too well")
def test_chains_that_have_not_mixed_are_a_warning():
    known, net = (
        conjugate(),
        built(lambda: nn.Sequential(nn.Linear(2, 30), nn.Tanh(), nn.Linear(30, 1))),
    )
    with pytest.warns(eb.ErrorbarWarning, match=r"not mixed \(R-hat"):
        eb.wrap(
            net, known.x, known.y, method=HMC(warmup=10, iterations=8, leapfrog=1), calibrate=False
        )


@pytest.mark.parametrize("memory", [0.0, 0.8, -0.3])
def test_the_effective_size_is_that_of_an_autoregression(memory):
    noise = np.random.default_rng(0).normal(size=(4000, 4, 8))
    draws = signal.lfilter([1], [1, -memory], noise, axis=0)
    expected = 16_000 * (1 - memory) / (1 + memory)
    assert effective_size(draws).mean() == pytest.approx(expected, rel=0.08)
    assert r_hat(draws).max() < 1.01


def test_r_hat_sees_a_shifted_chain_a_wider_one_and_drift():
    draws = np.random.default_rng(0).normal(size=(2000, 4, 3))
    draws[:, 0, 0] += 1
    draws[:, 0, 1] *= 3
    draws[1000:, :, 2] += 1
    # Among eight halves, two or four have a mean of 1, so the means' variance is 0.21 or 0.29.
    assert_allclose(r_hat(draws)[[0, 2]], np.sqrt([1.214, 1.286]), atol=0.015)
    assert r_hat(draws)[1] > 1.1


def test_the_directions_are_principal_components():
    rng = np.random.default_rng(0)
    deviations = rng.normal(size=(12, 30)) * np.geomspace(5, 0.1, 30)
    deviations -= deviations.mean(0)
    found = subspace.principal_directions(torch.from_numpy(deviations), 3).numpy()
    values, vectors = np.linalg.eigh(np.cov(deviations.T))
    assert_allclose(found.T @ found, vectors[:, -3:] * values[-3:] @ vectors[:, -3:].T, atol=1e-9)


@pytest.mark.slow
def test_subspace_draws_from_the_tempered_posterior_of_its_subspace():
    known = conjugate()
    method = Subspace(rank=2, temperature=2, prior_std=3, learning_rate=0.05, samples=600)
    model = known.wrap(method, epochs=100, batch_size=4)
    state = model._predictor.members.state()
    centre, directions = (
        torch.cat([state[f"{prefix}net.weight"][:, 0], state[f"{prefix}net.bias"]], dim=1).numpy()
        for prefix in ("", "method.directions.")
    )
    design, new = with_ones(known.x) @ directions.T, with_ones(known.new) @ directions.T
    covariance = np.linalg.inv(np.eye(2) + design.T @ design / (2 * NOISE**2))
    mean = covariance @ design.T @ (known.y - with_ones(known.x) @ centre[0]) / (2 * NOISE**2)
    known.centre, known.doubt = (
        with_ones(known.new) @ centre[0] + new @ mean,
        spread(new, covariance),
    )
    assert (known.doubt < 0.7 * spread(new, np.eye(2))).any()  # The likelihood matters.
    assert_is_the_posterior(model.predict(known.new), known, 300)
