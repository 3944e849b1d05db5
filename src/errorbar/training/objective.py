"""What one stage of training minimises, and how."""

from collections.abc import Sequence
from typing import final

from torch import Tensor

from errorbar.training.members import Members, State
from errorbar.training.optimiser import AdamW, Optimiser
from errorbar.training.settings import Schedule
from errorbar.training.validation import Validation


class Objective:
    """Plain training on the head's loss. A method overrides what it does otherwise.

    An objective keeps nothing that changes, so that any engine can run, save and resume it.

    Attributes:
        length: Its share of the usual number of steps.
        pace: Its share of the usual learning rate, for the network.
        least_steps: It takes at least this many.
        stops_early: Whether held-out rows choose the weights, if `Training` allows it.
        decays: Whether weight decay applies. It does not if the loss has a prior.
        penalised: Whether the network's own penalty applies.
        training_mode: Whether dropout is on, and batch statistics are used and updated.
        pooled: Whether held-out rows choose one step for all members.
        slack: How much worse than the best a later step may be on them, and still be chosen.
        leeway: It has diverged if its loss rose by this many times the first, or times 1.
        samples: Its steps are a Markov chain, whose distribution any change to the gradients would
            alter.
        advice: What to do then, if not to lower the learning rate.
    """

    length = 1.0
    pace = 1.0
    least_steps = 1
    stops_early = True
    decays = True
    penalised = True
    training_mode = True
    pooled = False
    slack = 0.0
    leeway = 2.0
    samples = False
    advice = ""

    def loss(self, members: Members, x: Tensor, y: Tensor) -> Tensor:
        """Return a mean over examples and a sum over members, which lead the axes of x and y.

        Terms for the whole data set are divided by its rows, so that the loss of a batch is the
        mean of the losses of its parts, wherever those are computed.
        """
        return members.loss(members.stack(x, training=self.training_mode), y)

    def held_out_loss(self, members: Members, validation: Validation) -> Tensor:
        """Return each member's mean loss in evaluation mode."""
        return validation.loss(members, calibrated=False)

    def finish(self, members: Members, validation: Validation) -> Members:
        return validation.settle(members)

    def optimiser(self, parameters: State, decay: float, schedule: Schedule) -> Optimiser:
        return AdamW(parameters, decay, schedule.peak_rate)

    def rate(self, schedule: Schedule, step: int) -> float:
        return schedule.rate(step)

    def snapshots(self, steps: int) -> Sequence[int]:
        """Return the steps after which the weights become a member of the result, if any."""
        return ()


@final
class BeforeCalibration(Objective):
    """For members that will be calibrated together: judge them by the loss that will remain."""

    pooled = True

    def held_out_loss(self, members: Members, validation: Validation) -> Tensor:
        # A last layer on embeddings mostly fits noise once it is overconfident, and held-out rows
        # reward that if an earlier model chose which of them to label.
        state = members.state()
        matrices = sum(state[name].ndim > 2 for name in members.trainable())
        calibrated = matrices > 1 or "regression" in members.head.tasks
        return validation.loss(members, calibrated=calibrated)
