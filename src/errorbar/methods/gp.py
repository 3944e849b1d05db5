"""An exact Gaussian process."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Self, final

import numpy as np
import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from errorbar import _limits
from errorbar._errors import InputError
from errorbar.calibrators.held_out.corrections import read_correction
from errorbar.data.folds import Rows, Split
from errorbar.inference.calibration import Corrected, correction_for, held_out_of
from errorbar.inference.deep_kernel import Kernel
from errorbar.inference.gaussian_process import Process, fourier_features, noise_of
from errorbar.inference.method import Fitted, Method, Posterior
from errorbar.inference.posterior import Outputs, Stream
from errorbar.prediction.draws import Draws, NumberDraws, one_after_another
from errorbar.training.loop import Train
from errorbar.training.members import State
from errorbar.training.problem import Problem

_MOST_SAMPLED_ROWS, _MOST_TUNING_ROWS = 100, 1000
_MOST_APART = 4  # More targets than this share their hyperparameters.
_FOLDS, _FUNCTIONS, _COSINES = 5, 8, 1024


@final
class GP(Method):
    """An exact Gaussian process on the encoded inputs (Rasmussen and Williams, 2006).

    Each input has its own length scale. Up to 100 rows the hyperparameters are drawn from their
    posterior, since the likeliest ones overfit so few; beyond that the likeliest are taken.

    Args:
        kernel: GPyTorch's "rbf", "matern12", "matern32", "matern52" or "rq".
        samples: Draws of the hyperparameters.
        features: Keep no training rows, but eight functions for each of those draws, each a sum
            of so many cosines. It needs the "rbf" kernel.
    """

    name = "gp"
    family = "Gaussian processes"
    cost = "no network; grows with the cube of the rows"
    captures = "aleatoric, constant; epistemic by distance between inputs"
    tasks = ("regression",)
    heads = ("point",)
    uses_network = False
    replaces_last_layer = sets_noise = cross_validates = True

    kernel: Kernel = "rbf"
    samples: PositiveInt = 16
    features: int | None = Field(default=None, ge=16, le=2**14)

    @model_validator(mode="after")
    def _has_features(self) -> Self:
        if self.features and self.kernel != "rbf":
            raise InputError("features need the 'rbf' kernel. Leave one of the two out.")
        return self

    def adapt(self, net: nn.Module, x: Tensor) -> nn.Module:
        return nn.Sequential(nn.Identity())

    def fit(self, problem: Problem, train: Train) -> Fitted:
        if problem.weights is not None:
            raise InputError("gp counts all rows alike. For weights, use cv_ensemble or dkl.")
        every = np.arange(len(problem.units.of_row))
        _limits.GP_ROWS.check(len(every), "The table", "Use a method with a network, such as dkl.")
        state = self._condition(problem, every, None)
        theta = state["hyperparameters"]
        facts = {"length_scales": theta[..., 2:].median(0).values.exp().tolist()}
        fitted = Fitted(
            problem.blank.with_extras(**state), facts | {"correction": {"kind": "none"}}
        )
        if not problem.calibrate:
            return fitted

        def without(train: Rows) -> Posterior:
            """So many rows hardly move the hyperparameters, but a few do."""
            kept = theta if len(every) > _MOST_SAMPLED_ROWS or len(train) == len(every) else None
            return self._predictor(self._condition(problem, train, kept))

        folds = min(_FOLDS, len(problem.units))
        splits = problem.units.splits(folds, folds, np.random.default_rng(problem.seed))
        splits = list({split.held_out.tobytes(): split for split in splits}.values())
        splits = [Split(every, problem.set_aside)] if len(problem.set_aside) else splits
        draws = one_after_another([without(s.train)(problem.x[s.held_out]) for s in splits])
        rows = np.concatenate([split.held_out for split in splits])
        correction = correction_for(problem, held_out_of(problem, draws, problem.y[rows], rows))
        return replace(
            fitted,
            facts=facts | {"correction": correction.model_dump(mode="json")},
            held_out=(rows, correction(draws)),
            backtest=lambda i: Corrected(without(np.union1d(*problem.backtests[i])), correction),
        )

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        correction = read_correction(fitted.facts["correction"])
        own = {name: tensor.cpu().double() for name, tensor in fitted.members.extras.items()}
        theta = own["hyperparameters"]

        @cache
        def paths() -> Callable[[Tensor], Tensor]:
            if self.features:
                return partial(_cosines, own)
            process, generator = Process(own["x"], own["y"], self.kernel), torch.Generator()
            number = _FUNCTIONS * self.samples // len(theta)
            return process.paths(theta, _COSINES, number, generator.manual_seed(seed))

        def functions(x: Tensor) -> Iterator[Outputs]:
            parts = ((x.cpu().double() - own["low"]) / own["span"]).split(256)
            values = torch.cat([*map(paths(), parts)], 2).permute(0, 4, 2, 1, 3)
            yield Outputs(fitted.members, values.flatten(3).flatten(0, 1).to(x.device))

        return Corrected(Stream(self._predictor(own), functions), correction)

    def _condition(self, problem: Problem, rows: Rows, theta: Tensor | None) -> State:
        """Return all that prediction needs, in float32."""
        x, y = (data[:].cpu() for data in (problem.x, problem.y))
        low, span = x.amin(0), (x.amax(0) - x.amin(0)).where(x.amax(0) > x.amin(0), 1)
        apart = y.shape[1] <= _MOST_APART or problem.head.noise is not None  # type: ignore[attr-defined]
        x, y = ((x - low) / span)[rows], y[rows].T[..., None] if apart else y[rows][None]
        known = None if problem.head.noise is None else 2 * problem.blueprint.start["log_noise"]  # type: ignore[attr-defined]
        process = Process(x.double(), y.double(), self.kernel, known)
        generator = torch.Generator().manual_seed(problem.seed)
        if theta is None and len(rows) <= _MOST_SAMPLED_ROWS:
            theta = process.sample(self.samples, generator).float()
        elif theta is None:
            some = torch.randperm(len(rows), generator=generator)[:_MOST_TUNING_ROWS]
            theta = process.of_rows(some).maximise().float()
        state = {"low": low, "span": span, "hyperparameters": theta}
        if self.features is None:
            return state | {"x": x, "y": y}
        number = _FUNCTIONS * self.samples // len(theta)
        return state | {
            "weights": process.functions(theta.double(), self.features, number, generator).float()
        }

    def _predictor(self, state: State) -> Posterior:
        own = {name: tensor.cpu().double() for name, tensor in state.items()}
        theta = own["hyperparameters"]

        def of_functions(x: Tensor) -> tuple[Tensor, Tensor]:
            values = _cosines(own, x)
            return values.mean(4), values.std(4, correction=0)

        moments = (
            of_functions
            if self.features
            else Process(own["x"], own["y"], self.kernel).conditioned(theta)
        )

        def draws(x: Tensor) -> Draws:
            parts = ((x.cpu().double() - own["low"]) / own["span"]).split(256)
            mean, std = (torch.cat(each, 2) for each in zip(*map(moments, parts), strict=True))
            loc, scale, epistemic = (
                part.expand_as(mean).movedim(1, 2).flatten(2)[..., None].numpy()
                for part in (mean, noise_of(theta), std)
            )
            return NumberDraws(loc, scale, np.broadcast_to(1.0, loc.shape), epistemic=epistemic)

        return draws


def _cosines(state: State, x: Tensor) -> Tensor:
    features = fourier_features(state["hyperparameters"], x, state["weights"].shape[2])
    return torch.einsum("dgnf,dgftk->dgntk", features, state["weights"])
