"""Methods that put a probabilistic model on a network's features, in place of its last layer."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cache
from typing import ClassVar, NamedTuple, final

import torch
from torch import Tensor, nn

from errorbar.heads import Point
from errorbar.heads.base import normal_points
from errorbar.inference.method import PLAIN_HEADS, Fitted, Method, Posterior
from errorbar.inference.posterior import Outputs, Stream
from errorbar.inference.tuning import JUDGED_PIXELS
from errorbar.nets.surgery.last_layer import without_last_layer
from errorbar.prediction.draws import Draws
from errorbar.training.members import Members
from errorbar.training.objective import Objective
from errorbar.training.pixels import as_maps, is_dense, known_rows, output_rows
from errorbar.training.validation import Validation

_PIXELS_IN_A_STEP = 2048
_FUNCTIONS = 32


@final
class Expansion(NamedTuple):
    """Each output is `mean + basis @ root @ z`, with its own standard normal vector z.

    Attributes:
        mean: Shape `(example, output)`.
        basis: Shape `(example, size)`.
        root: Shape `(output, size, size)`, or None while there is no spread.
    """

    mean: Tensor
    basis: Tensor
    root: Tensor | None


class OnFeatures(Method):
    """The network gives features, and the extras turn them into a Gaussian over outputs."""

    heads: ClassVar[tuple[str, ...]] = PLAIN_HEADS
    replaces_last_layer = True

    def adapt(self, net: nn.Module, x: Tensor) -> nn.Module:
        return without_last_layer(net, x, self.name)

    @abstractmethod
    def expand(self, members: Members, features: Tensor) -> Expansion: ...

    def moments(self, members: Members, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance of each output, `(example, output)`."""
        mean, basis, root = self.expand(members, features)
        return mean, torch.zeros_like(mean) if root is None else variances(basis, root)

    def predict(self, members: Members, features: Tensor) -> Draws:
        parts = [self.moments(members, part) for part in features.split(4096)]
        mean, variance = map(torch.cat, zip(*parts, strict=True))
        return members.marginal(mean, variance.sqrt())

    def posterior(self, fitted: Fitted, seed: int) -> Posterior:
        members = fitted.members

        def functions(x: Tensor) -> Iterator[Outputs]:
            """Draw whole functions, so that the pixels of one draw belong together."""
            features = output_rows(maps := members.outputs(x))[0]
            means, bases, roots = zip(
                *(self.expand(members, part) for part in features.split(2**14)), strict=True
            )
            mean, root = torch.cat(means), roots[0]
            points = normal_points(root.shape[:2].numel(), _FUNCTIONS).to(root)
            for z in points.view(_FUNCTIONS, *root.shape[:2], 1):
                weights = (root @ z)[..., 0].T
                out = mean + torch.cat([basis @ weights for basis in bases])
                yield Outputs(members, as_maps(out[None], x) if is_dense(maps) else out[None])

        return Stream(lambda x: self.predict(members, members.outputs(x)[0]), functions)


class FeatureObjective(Objective):
    """Held-out rows judge the mean alone, since the method sets the spread after training."""

    method: OnFeatures

    def moments(self, members: Members, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return those of a batch's rows, or of some of its pixels, and their targets."""
        features, y = known_rows(members.stack(x, training=True), y, _PIXELS_IN_A_STEP)
        return *self.method.moments(members, features[0]), y

    def held_out_loss(self, members: Members, validation: Validation) -> Tensor:
        x, y = validation.data(members, 2048)
        features, y = some_features(members, x, y[0], JUDGED_PIXELS)
        mean = self.method.expand(members, features).mean[None]
        if isinstance(members.head, Point):
            return 0.5 * (mean - y).square().mean(1).clamp(min=1e-12).log().sum(1)
        return members.nll(mean, y[None]).mean(1)

    def finish(self, members: Members, validation: Validation) -> Members:
        return members


def some_features(members: Members, x: Tensor, y: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Return the features and targets of these rows, or of at most so many of their pixels."""
    features, y = known_rows(members.outputs(x), y[None], most)
    return features[0], y[0]


def regress(gram: Tensor, moment: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return the posterior of a linear model whose weights have a standard normal prior.

    Args:
        gram: The sum of the outer products of the features, `(feature, feature)` for each output.
        moment: The sum of targets times features, `(output, feature)`.
        noise: The standard deviation of each output.

    Returns:
        The means `(output, feature)`, and triangular roots R of the covariances R R'.
    """
    variance = noise.cpu().double().square()[:, None]
    identity = torch.eye(gram.shape[-1], dtype=torch.float64)
    # The Cholesky factor of the reversed matrix makes the root lower triangular.
    precision = (gram.cpu().double() / variance[..., None] + identity).flip(-1, -2)
    upper = torch.linalg.cholesky(precision).flip(-1, -2)
    root = torch.linalg.solve_triangular(upper.mT, identity, upper=False)
    mean = root @ (root.mT @ (moment.cpu().double() / variance)[..., None])
    return mean[..., 0].float().to(noise.device), root.float().to(noise.device)


def root_from(raw: Tensor) -> Tensor:
    """Read free numbers as a triangular root, whose diagonal is on a log scale and scales its row.

    Each step of the optimiser then changes the root by a share of its own size.
    """
    identity, below = _triangle(raw.shape[-1], raw.device)
    return raw.diagonal(dim1=-2, dim2=-1).exp()[..., None] * torch.addcmul(identity, raw, below)


@cache
def _triangle(size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """A product with a mask is several times faster than `tril`."""
    return torch.eye(size, device=device), torch.ones(size, size, device=device).tril(-1)


def raw_from(root: Tensor) -> Tensor:
    diagonal = root.diagonal(dim1=-2, dim2=-1)
    return (root / diagonal[..., None]).tril(-1) + diagonal.log().diag_embed()


def whitened_kl(mean: Tensor, raw: Tensor) -> Tensor:
    """Return the KL divergence from N(mean, R R') to the standard normal, summed over outputs."""
    log_determinant = raw.diagonal(dim1=-2, dim2=-1).sum()
    both = torch.cat([mean.flatten(), root_from(raw).flatten()])
    return 0.5 * (both @ both - mean.numel()) - log_determinant


def variances(features: Tensor, root: Tensor) -> Tensor:
    """Return `(example, output)`, given each output's root."""
    spread = features @ root
    return (spread * spread).sum(-1).T  # The gradient of `square` is slower.


def first_length_scale(features: Tensor) -> float:
    """A new network's features are often tiny, and would outgrow their distances in a few steps."""
    return max(torch.pdist(features.cpu()).mean().item(), features.shape[1] ** 0.5)
