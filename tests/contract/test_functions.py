"""Every method whose draws are functions gives them, with gradients and the model's own spread."""

import numpy as np
import pytest
import torch
from contract_cases import barely_trained, data, every_method, quick_model

import errorbar as eb

pytestmark = barely_trained
NO_FUNCTIONS = {"card", "dvi", "vi_latent", "zigzag"}


def central_differences(f, x, step=1e-6):
    """Shape (draw, example, column)."""
    return torch.stack(
        [(f(x + h) - f(x - h)) / (2 * step) for h in step * torch.eye(3).double()], 2
    )


@every_method("regression")
def test_draws_of_numbers(method):
    model, x = quick_model(method, "regression"), torch.tensor(data("regression", 40, seed=1)[0])
    if method in NO_FUNCTIONS:
        with pytest.raises(eb.InputError, match="not functions"):
            model.to_torch()
        return
    f, p = model.to_torch(), model.predict(x)
    draws = f(x.requires_grad_())
    assert (draws.shape, draws.dtype) == ((f.draws, 40), torch.float64)
    torch.testing.assert_close(f(x[7:9].flip(0)), draws[:, [8, 7]], rtol=0, atol=1e-10)
    torch.testing.assert_close(model.to_torch()(x.float()), draws.float(), rtol=0, atol=1e-4)
    (slope,) = torch.autograd.grad(draws[-1].sum(), x)
    with torch.no_grad():
        torch.testing.assert_close(slope, central_differences(f, x)[-1], rtol=1e-4, atol=1e-6)
    values, spread = draws.detach().numpy(), np.sqrt(np.mean(p.epistemic_std**2))
    assert np.sqrt(np.mean((values.mean(0) - p.mean) ** 2)) < 0.8 * spread + 1e-4
    assert np.sqrt(values.var(0).mean()) == pytest.approx(spread, rel=0.3, abs=1e-6)


@every_method("classification")
def test_draws_of_classes(method):
    if method in NO_FUNCTIONS:
        return
    model, x = quick_model(method, "classification"), torch.tensor(data("regression", 20)[0])
    draws = model.to_torch()(x.requires_grad_())
    assert draws.shape[1:] == (20, 3)
    assert np.abs(draws.detach().mean(0).numpy() - model.predict(x).probs).mean() < 0.06
    assert torch.autograd.grad(draws[..., 0].sum(), x)[0].abs().max() > 0
