"""Deep kernel learning."""

from typing import final

from errorbar.inference.deep_kernel import DeepKernel


@final
class DKL(DeepKernel):
    """A Gaussian process on the network's features, trained with them (Wilson et al., 2016).

    Args:
        kernel: "rbf", or one of GPyTorch's "matern12", "matern32", "matern52" and "rq".
        inducing: The number of inducing points. With no more rows than this, a regression is exact.
    """

    name = "dkl"
    captures = "aleatoric, constant for numbers; epistemic by distance between features"
