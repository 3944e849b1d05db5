"""The Laplace approximation."""

import math
from collections.abc import Iterable, Iterator
from typing import Literal, final

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.func import jvp

from errorbar._errors import InputError
from errorbar.data.lazy import Data
from errorbar.heads import Point
from errorbar.heads.base import precise
from errorbar.inference.curvature import Curvature, Form
from errorbar.inference.evidence import Evidence
from errorbar.inference.jacobians import Jacobian, Linearisation
from errorbar.inference.method import Fitted, Method, Posterior
from errorbar.inference.pixel_features import split_last, thinning, training_features
from errorbar.inference.posterior import Outputs, Stream
from errorbar.inference.tuning import first_harmless, loss_of
from errorbar.inference.weights import WeightDraws, size_of
from errorbar.nets.devices import require_memory
from errorbar.nets.surgery.selection import Modules, adapters_in
from errorbar.prediction.draws import Draws
from errorbar.training.loop import Train
from errorbar.training.members import Members, State, section
from errorbar.training.pixels import is_dense
from errorbar.training.problem import Problem

_MOST_FULL_WEIGHTS, _MOST_FULL_PRODUCTS = 2048, 1e11
_MOST_JOINT_OUTPUTS = 64
_TIGHTENING = (1, 3, 10, 30, 100, 1e3, 1e4, 1e6)


@final
class Laplace(Method):
    """A normal distribution about the trained weights, from the loss's curvature (MacKay, 1992).

    The curvature is the generalised Gauss-Newton matrix, plus the prior's precision.

    Args:
        modules: The weights that are uncertain. By default "last", and any LoRA "adapters" (Yang
            et al., 2024), except for pixels and tokens.
        curvature: With "kronecker", weights outside linear and convolutional layers get the
            diagonal. "auto" is "full" where that is cheap, and otherwise "kronecker".
        predictive: "linearised" carries the distribution through the network's Jacobian (Immer et
            al., 2021), and "sampled" runs the network on `samples` draws of the weights. Pixels are
            always sampled.
        prior_std: That of each weight. By default it maximises the evidence, and is then lowered
            for as long as the spread harms the likelihood of held-out rows.
        samples: Draws of the weights, where prediction is by draws.
    """

    name = "laplace"
    family = "After training"
    cost = "1 training and 1 pass over the data; 1 pass for the last layer"
    captures = "aleatoric; epistemic around one optimum"
    needs_likelihood = True
    wraps = streams = True
    sets_noise = True

    modules: Modules | None = None
    curvature: Literal["auto", "diagonal", "kronecker", "full"] = "auto"
    predictive: Literal["linearised", "sampled"] = "linearised"
    prior_std: PositiveFloat | None = None
    samples: PositiveInt = 50

    def fit(self, problem: Problem, train: Train) -> Fitted:
        adapted = not problem.dense and adapters_in(problem.blank.stack.network.template)
        names = problem.blank.select(self.modules or ["last", *["adapters"] * bool(adapted)])
        form = self._form(problem, size_of(problem.blank, names))
        if problem.dense and not set(names) <= {*split_last(problem.blank, self.name)[2].values()}:
            raise InputError(
                "For pixels, laplace covers the last layer only. Leave modules out, or use swag."
            )
        base = train.network(problem)
        curvature, evidence = (_of_pixels if problem.dense else _of_rows)(
            base, names, form, problem
        )

        # With no new rows to tell the noise, the evidence must.
        unknown = isinstance(base.head, Point) and base.head.noise is None
        free_noise = unknown and not problem.holds_out
        given = None if self.prior_std is None else self.prior_std**-2
        prior, sharpening = evidence.maximise(given, free_noise=free_noise)
        noise = {}
        if free_noise:
            noise["head.log_noise"] = base.constants["log_noise"] - 0.5 * math.log(sharpening)

        def having(prior: float, members: Members) -> Members:
            precision = curvature.affine(sharpening, prior).state().items()
            members = members.with_extras(precision={k: v.to(base.device) for k, v in precision})
            return members.updated(noise)

        if given is None:
            x, y = problem.held_out_data(512)
            rest, x = base.after_start(x, names)

            def loss(prior: float) -> float:
                return loss_of(self.posterior(Fitted(having(prior, rest)), problem.seed), x, y)

            prior = first_harmless([prior * factor for factor in _TIGHTENING], loss)
        facts = {"prior_std": prior**-0.5, "log_evidence": evidence(prior, sharpening)}
        return Fitted(having(prior, base), {"curvature": form, **facts}, base=base)

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        members = fitted.members
        precision = Curvature.from_state(section(members.extras, "precision"))
        names, state = list(precision.values), members.state()

        def draw(_: int) -> State:
            return {k: state[k] + v.view_as(state[k]) for k, v in precision.draw().items()}

        def linearised(x: Tensor) -> Draws:
            rest, x = members.after_start(x, names)
            linear, means, spreads = Linearisation(rest, names), [], []
            for (part,) in linear.batches(x, whole=precision.vectors is not None):
                mean, jacobians = linear(part)
                whole = mean.shape[1] <= _MOST_JOINT_OUTPUTS
                covariance = precision.covariance(jacobians, whole=whole)
                means.append(mean)
                spreads.append(covariance if whole else covariance.sqrt())
            return members.marginal(torch.cat(means), torch.cat(spreads))

        # The last layer is linear already, and draws of it keep an image's pixels together.
        sampled = WeightDraws(members, draw, self.samples, seed)
        mode = {name: state[name] for name in names}

        def tangents(x: Tensor) -> Iterator[Outputs]:
            for index in range(self.samples):
                step = {name: value - mode[name] for name, value in sampled.one(index).items()}
                with torch.set_grad_enabled(x.requires_grad):
                    out, change, *_ = jvp(
                        lambda w: members.updated(w).stack(x[None]), (mode,), (step,)
                    )
                yield Outputs(members, out + change)

        def functions(x: Tensor) -> Iterator[Outputs]:
            last = self.modules is None or {*names} <= {*members.select(["last"])}
            return sampled.each(x) if last or is_dense(members.outputs(x[:1])) else tangents(x)

        return sampled if self.predictive == "sampled" else Stream(linearised, functions)

    def _form(self, problem: Problem, weights: int) -> Form:
        if self.curvature == "auto":
            rows = max(problem.observations / thinning(problem), problem.streamed)
            products = rows * problem.blueprint.factory.outputs * weights**2
            cheap = weights <= _MOST_FULL_WEIGHTS and products <= _MOST_FULL_PRODUCTS
            return "full" if cheap else "kronecker"
        if self.curvature == "full":
            what = f"The full curvature of {weights:,} weights"
            instead = "Use curvature='kronecker', or modules='last'."
            # The matrix, its eigenvectors and their workspace, all in float64.
            require_memory(8 * weights**2, problem.device, what, instead)
        return self.curvature


def _of_rows(
    members: Members, names: list[str], form: Form, problem: Problem
) -> tuple[Curvature, Evidence]:
    data = [problem.all_training_data()] if problem.again is None else problem.again()
    parts = ((*members.after_start(x, names), y) for x, y in data)
    return _scaled(members, problem, *_measure(parts, names, form))


def _of_pixels(
    members: Members, names: list[str], form: Form, problem: Problem
) -> tuple[Curvature, Evidence]:
    body, last, whole_name = split_last(members, "laplace")
    own = [name for name in whole_name if whole_name[name] in names]
    parts = ((last, x, y) for x, y in training_features(body, problem))
    curvature, loss, rows = _measure(parts, own, form)
    return _scaled(members, problem, curvature.renamed(whole_name), loss, rows)


def _scaled(
    members: Members, problem: Problem, curvature: Curvature, loss: float, rows: int
) -> tuple[Curvature, Evidence]:
    """Let the rows that were measured stand for all, if they are a sample."""
    every = problem.observations * max(problem.streamed / problem.rows, 1)
    targets = math.prod(problem.y.shape[3 if problem.dense else 1 :])
    curvature = curvature.affine(every / rows, 0)
    return curvature, Evidence(members, curvature, loss * every / rows, round(every * targets))


def _measure(
    parts: Iterable[tuple[Members, Data, Data]], names: list[str], form: Form
) -> tuple[Curvature, float, int]:
    """Make the one pass over the data. Also return minus their log likelihood, and their number."""
    loss: Tensor | float = 0.0
    rows = 0

    def terms() -> Iterator[tuple[dict[str, Jacobian], Tensor]]:
        nonlocal loss, rows
        for members, inputs, targets in parts:
            linear, constants = Linearisation(members, names), dict(members.constants)
            for x, y in linear.batches(inputs, targets, whole=form == "full"):
                (out, jacobians), y = linear(x), y[None]
                loss, rows = loss + precise(members.nll(out[None], y)).sum(), rows + len(x)
                yield jacobians, members.head.information(out[None], constants, y)[0]

    return Curvature.of(terms(), form), float(loss), rows
