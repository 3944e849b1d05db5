"""Stochastic gradient Langevin dynamics."""

from typing import final

from errorbar.inference.langevin import Langevin


@final
class SGLD(Langevin):
    """Gradient steps on batches, with the noise that makes them sample the posterior.

    From Welling and Teh (2011), with a diagonal preconditioner (Li et al., 2016) and cyclical steps
    (Zhang et al., 2020). The chain starts from a trained network. Dropout is off, and batch
    statistics stay as they were trained.

    Args:
        modules: The weights that are sampled.
        prior_std: By default twice each tensor's root mean square after training.
        temperature: Below 1, the posterior is sharpened.
        step: A factor on the largest step, which is chosen to be stable and to add at most a tenth
            to any variance.
        explore: The share of each cycle, at its start, that has no noise.
        samples: Draws kept from all chains and cycles, rounded up to equally many from each.
        cycles: How many times the step starts large and falls.
        chains: How many chains run.
    """

    name = "sgld"

    def _friction(self) -> float:
        return 1.0
