"""Stochastic gradient Hamiltonian Monte Carlo."""

from typing import final

from pydantic import Field

from errorbar.inference.langevin import Langevin


@final
class SGHMC(Langevin):
    """Langevin dynamics with momentum, which travels further in as many steps (Chen et al., 2014).

    Args:
        friction: The share of the momentum that is lost in each step. At 1 this is `SGLD`.
        modules, prior_std, temperature, step, cycles, explore, chains, samples: As for `SGLD`.
    """

    name = "sghmc"

    friction: float = Field(default=0.1, gt=0, le=1)

    def _friction(self) -> float:
        return self.friction
