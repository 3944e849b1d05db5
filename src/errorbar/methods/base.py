"""What every method provides."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, final

from torch import Tensor

from errorbar._settings import Named, Registry
from errorbar.calibration.draws import Draws
from errorbar.data.folds import Rows
from errorbar.training.loop import Train
from errorbar.training.members import Members
from errorbar.training.problem import Problem


class Posterior(Protocol):
    """A fitted distribution over networks."""

    def draws(self, x: Tensor) -> Draws:
        """Return what each draw predicts. A draw is the same network for every example."""

    def state(self) -> dict[str, Tensor]:
        """Return the tensors to save."""

    def facts(self) -> dict[str, Any]:
        """Return whatever else must be saved, as JSON values."""


@final
class Fitted(NamedTuple):
    """What `Method.fit` gives.

    Attributes:
        held_out: If the method has them, some rows and honest predictions for those rows.
    """

    posterior: Posterior
    held_out: tuple[Rows, Draws] | None = None


class Method(Named):
    """A way to get a distribution over networks. It knows nothing of the task.

    Attributes:
        tasks: The tasks on which it has a meaning.
        widens: Whether the model adds epistemic uncertainty outside the training range.
    """

    tasks: ClassVar[tuple[str, ...]] = ("regression", "classification", "multilabel")
    widens: ClassVar[bool] = False

    @abstractmethod
    def fit(self, problem: Problem, train: Train, seed: int) -> Fitted: ...

    def restore(self, members: Members, facts: Mapping[str, Any]) -> Posterior:
        """Rebuild a posterior from what it saved."""
        return members


METHODS: Registry[Method] = Registry("method")
