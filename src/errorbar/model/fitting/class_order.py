"""Check that labels in text are matched with the outputs that a trained network has for them."""

import numpy as np
from scipy import optimize, special

from errorbar._errors import InputError, listing
from errorbar.data.targets import ClassTarget
from errorbar.inference.posterior import Networks
from errorbar.prediction.draws import ClassDraws
from errorbar.training.problem import Problem

_SURE = 1e-3  # The chance that an order seems so much better by accident.
_WELL_TRAINED = 0.7  # With less accuracy than this, the better order may not be the network's.


def in_network_order(targets: ClassTarget, problem: Problem) -> ClassTarget:
    """Keep the sorted order, or take that of numbers if the names are such and it fits better.

    Raises:
        InputError: The network plainly has a third order.
    """
    classes = targets.classes
    if problem.trained is None or not all(isinstance(label, str) for label in classes):
        return targets
    x, y = problem.held_out_data()
    if not isinstance(draws := Networks(problem.trained)(x), ClassDraws):
        return targets
    truth, said = y.cpu().numpy().ravel().astype(int), draws.logits.mean(0).argmax(-1)

    names, orders = [*map(str, classes)], [np.arange(len(classes))]  # Each output's class.
    if all(map(str.isdecimal, names)):
        orders.append(np.argsort([*map(int, names)], kind="stable"))
    order = max(orders, key=lambda order: (order[said] == truth).sum())
    confusion = np.zeros((len(classes), len(classes)))
    np.add.at(confusion, (said, truth), 1)
    best = optimize.linear_sum_assignment(confusion, maximize=True)[1]
    right, better = order[said] == truth, best[said] == truth
    lost, changed = int((right & ~better).sum()), int((right != better).sum())
    if better.mean() >= _WELL_TRAINED and special.bdtr(lost, changed, 0.5) < _SURE / len(classes):
        taken, found = (listing(names[k] for k in one) for one in (order, best))
        raise InputError(
            f"net gets {right.mean():.0%} right if its outputs are {taken}, but "
            f"{better.mean():.0%} if they are {found}. "
            "Give each label as the number of its output, counted from 0."
        )
    return ClassTarget(classes=tuple(classes[k] for k in order))
