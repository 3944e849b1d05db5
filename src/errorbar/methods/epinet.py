"""The epinet."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import final

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from errorbar.heads.base import log_normal_cdf, normal_points
from errorbar.inference import second_network as second
from errorbar.inference.method import Fitted, Method, Posterior
from errorbar.inference.pixel_features import split_last
from errorbar.inference.posterior import Outputs, Stream
from errorbar.inference.tuning import JUDGED_PIXELS, SHRINKING, first_harmless, mean_loss
from errorbar.nets.seeding import seeded
from errorbar.training.loop import Train
from errorbar.training.members import Members, State, prefixed, section
from errorbar.training.objective import Objective
from errorbar.training.pixels import as_maps, some_known
from errorbar.training.problem import Problem
from errorbar.training.validation import Validation

_INDICES = 8  # In each step of training.
_POINTS = 32  # In prediction.
_MOST_UNIT = 3.0


@final
class Epinet(Method):
    """A small network with a random index z, added to a trained one (Osband et al., 2023).

    It adds (learnt(features, z) + prior(features, z))' z, where the prior network is random and
    fixed. Training teaches the first to cancel the second where there are data. Each index also
    reweights the rows, as a bootstrap does, so that some spread remains where they are few.

    Args:
        index: The size of z.
        hidden: The widths of both small networks.
        prior_scale: The prior's spread, in units of the noise, or of up to 3 for logits.
    """

    name = "epinet"
    family = "Others"
    cost = "1 training and a small one; 1 pass, and a small one for each draw"
    captures = "aleatoric; epistemic in the features"
    needs_likelihood = True
    wraps = True

    index: PositiveInt = 8
    hidden: tuple[PositiveInt, ...] = (32, 32)
    prior_scale: NonNegativeFloat = 1.0

    def fit(self, problem: Problem, train: Train) -> Fitted:
        if problem.dense:
            split_last(problem.blank, self.name)  # It may refuse, so ask before the training.
        base = train.network(problem)
        features, out, own = second.training_rows(base, problem)
        seen, y = torch.from_numpy(own.split.train[:1024]), own.y[:].to(out.device)
        information = base.head.information(out[seen][None], dict(base.constants), y[seen][None])[0]
        unit = information.diagonal(dim1=1, dim2=2).mean(0).rsqrt()
        if problem.task != "regression":
            unit = unit.clamp(max=_MOST_UNIT)
        members = base.with_extras(unit=unit, **second.standardiser(features[seen]))

        with seeded(problem.seed + 1, problem.device):
            start = self._network(members)
            signatures = normalize(torch.randn(len(out), self.index)).to(out)
        packed = torch.cat([_standard(members, features), out, signatures], dim=1)
        fit = _Bootstrap(base.constants, unit, self.index, own.rows)
        weights = train(second.second_problem(own, packed, y), fit, start=start).stack.weights
        members = members.with_extras(epinet=weights)

        x, y = problem.held_out_data()
        features, out = second.features_and_outputs(members, x)
        if problem.dense:
            rows, y = some_known(y, JUDGED_PIXELS)
            features, out = features[rows], out[rows]
        added = torch.cat(list(self._added(members, features, _POINTS)))
        scale = first_harmless(SHRINKING, lambda scale: mean_loss(base.law(out + scale * added), y))
        return Fitted(members, {"scale": scale}, base=base)

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        members, scale = fitted.members, fitted.facts["scale"]

        def outputs(x: Tensor, together: int) -> Iterator[Tensor]:
            features, out = second.features_and_outputs(members, x)
            return (out + scale * added for added in self._added(members, features, together))

        def functions(x: Tensor) -> Iterator[Outputs]:
            for out in outputs(x, 1):
                dense = members.stack.network.memo["dense"]
                yield Outputs(members, as_maps(out, x) if dense else out)

        return Stream(lambda x: members.law(next(outputs(x, _POINTS))), functions)

    def _network(self, members: Members) -> Members:
        inputs, outputs = len(members.extras["centre"]) + self.index, len(members.extras["unit"])
        net = _Pair(inputs, self.hidden, outputs * self.index, self.prior_scale)
        return second.as_members(net, inputs, members)

    def _added(self, members: Members, features: Tensor, together: int) -> Iterator[Tensor]:
        """Yield what a fixed set of indices adds to the outputs, for so many at a time."""
        with seeded(0, members.device):
            epinet = self._network(members).updated(
                prefixed(section(members.extras, "epinet"), "net")
            )
        parts = _standard(members, features).split(2**13 // together)
        for z in normal_points(self.index, _POINTS).to(features).split(together):
            yield members.extras["unit"] * torch.cat([_added(epinet, p, z) for p in parts], dim=1)


@final
class _Pair(nn.Module):
    def __init__(self, inputs: int, hidden: tuple[int, ...], outputs: int, scale: float) -> None:
        super().__init__()
        self.learnt = _mlp(inputs, hidden, outputs, gain=0.0)
        self.prior = _mlp(inputs, hidden, outputs, gain=scale).requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        return self.learnt(x) + self.prior(x)


def _mlp(inputs: int, hidden: tuple[int, ...], outputs: int, gain: float) -> nn.Sequential:
    """Return a network whose outputs have about the spread `gain`, for standard inputs."""
    layers: list[nn.Module] = []
    for width in (*hidden, outputs):
        layer = nn.Linear(inputs, width)
        nn.init.normal_(layer.weight, std=(2 / inputs if layers else 1 / inputs) ** 0.5)
        nn.init.zeros_(layer.bias)
        layers, inputs = [*layers, layer, nn.ReLU()], width
    layer.weight.data *= gain
    return nn.Sequential(*layers[:-1])


def _standard(members: Members, features: Tensor) -> Tensor:
    return (features - members.extras["centre"]) / members.extras["spread"]


def _added(epinet: Members, features: Tensor, z: Tensor) -> Tensor:
    """Return `(index, example, output)`."""
    n, size = len(features), z.shape[1]
    joined = torch.cat([features.expand(len(z), -1, -1), z[:, None].expand(-1, n, -1)], dim=-1)
    out = (
        epinet.stack(joined.flatten(0, 1)[None])[0]
        .unflatten(0, (len(z), n))
        .unflatten(-1, (-1, size))
    )
    return (out * z[:, None, None]).sum(-1) * size**-0.5


@final
@dataclass(frozen=True)
class _Bootstrap(Objective):
    """Inputs are the features, the trained network's outputs and each row's unit signature c."""

    constants: State
    unit: Tensor
    size: int
    rows: int

    length = 0.5
    stops_early = False  # Held-out rows would stop it before the bootstrap has had its effect.

    def loss(self, members: Members, x: Tensor, y: Tensor) -> Tensor:
        features, out, signatures = x[0].tensor_split(
            [-self.size - len(self.unit), -self.size], dim=1
        )
        z = torch.randn(_INDICES, self.size, device=x.device)
        out = out + self.unit.to(out.device) * _added(members, features, z)
        constants = {name: value.to(out.device) for name, value in self.constants.items()}
        nll = Members(members.stack, members.head, constants).nll(out, y)
        # c'z is standard normal, so these weights are exponential, as in the Bayesian bootstrap.
        return (-log_normal_cdf((z @ signatures.T).float()) * nll).mean()

    def held_out_loss(self, members: Members, validation: Validation) -> Tensor:
        x, y = validation.data(members, 1024)
        return self.loss(members, x[None], y)[None]

    def finish(self, members: Members, validation: Validation) -> Members:
        return members
