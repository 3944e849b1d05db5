"""Compare the variance of the outputs with laplace-torch's, for the same network and settings."""

import warnings
from unittest import mock

import pandas as pd
import torch
from common import parser, show
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import errorbar as eb

PRIOR, NOISE = 2.0, 0.5
FORMS = {"diagonal": "diag", "kronecker": "kron", "full": "full"}
NETS = {
    "mlp": lambda: [nn.Flatten(), nn.Linear(36, 12), nn.Tanh(), nn.Linear(12, 8), nn.ReLU()],
    "cnn": lambda: [nn.Conv2d(1, 3, 3, 2, 1), nn.Tanh(), nn.Flatten(), nn.Linear(27, 8), nn.ReLU()],
}


def measure(kind: str, task: str, modules: str, curvature: str) -> float:
    from laplace import Laplace

    torch.manual_seed(0)
    net = nn.Sequential(*NETS[kind](), nn.Linear(8, 3))
    x, new = torch.randn(200, 1, 6, 6), 2 * torch.randn(50, 1, 6, 6)
    numbers = task == "regression"
    y = torch.randn(200, 3) if numbers else torch.randint(3, (200,))

    head = eb.heads.Point(noise=NOISE) if numbers else eb.heads.Categorical()
    method = eb.methods.Laplace(modules=modules, curvature=curvature, prior_std=PRIOR**-0.5)
    model = eb.wrap(net, x, y, method=method, head=head, calibrate=False)
    # The covariance of the logits is not public, so catch it on its way to the head.
    with mock.patch.object(
        type(head), "marginal", autospec=True, side_effect=type(head).marginal
    ) as spy:
        model.predict(new)
    ours = spy.call_args.args[2].diagonal(dim1=1, dim2=2)

    subset, noise = "all" if modules == "all" else "last_layer", NOISE if numbers else 1.0
    peer = Laplace(
        net.double(), task, subset, FORMS[curvature], prior_precision=PRIOR, sigma_noise=noise
    )
    peer.fit(DataLoader(TensorDataset(x.double(), y.double() if numbers else y), batch_size=64))
    theirs = peer._glm_predictive_distribution(new.double())[1].diagonal(dim1=1, dim2=2)
    return (ours / theirs - 1).abs().max().item()


def main() -> None:
    parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    levels = [NETS, ["regression", "classification"], ["last", "all"], FORMS]
    cases = pd.MultiIndex.from_product(levels, names=["net", "task", "modules", "curvature"])
    errors = pd.Series([measure(*case) for case in cases], cases)
    print("The largest relative difference, over 50 inputs and 3 outputs:")
    show(errors.unstack(), ["laplace-torch"])


if __name__ == "__main__":
    main()
