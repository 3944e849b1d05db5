"""Mean-field variational inference."""

from typing import final

from pydantic import PositiveInt

from errorbar.inference.variational import MeanField


@final
class VI(MeanField):
    """Independent normal weights that maximise the evidence lower bound (Blundell et al., 2015).

    Args:
        modules: The weights that are random. The others stay as they were trained.
        prior_std: By default twice each tensor's root mean square after training.
        kl_weight: 1 gives the true bound. That is the default if there is a row for each random
            weight; with fewer it falls in proportion, and the model's description says so.
        particles: Draws of the weights in each step of training.
        samples: Draws in prediction.
    """

    name = "vi"
    cost = "2 trainings; a pass for each draw"

    particles: PositiveInt = 1
