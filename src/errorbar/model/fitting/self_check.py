"""Check that a wrapped network, as we feed and read it, predicts the labels that it was given."""

from typing import Any, NamedTuple, final

import numpy as np
from scipy import optimize, special
from torch import Tensor

from errorbar._arrays import Array, Floats
from errorbar._errors import InputError, count
from errorbar.data.targets import ClassTarget
from errorbar.inference.posterior import Networks
from errorbar.inference.tuning import judged
from errorbar.prediction.draws import ClassDraws, count_broken
from errorbar.training.problem import Problem

_SURE = 1e-3  # The chance that an order seems so much better by accident.
_WELL_KNOWN, _FAR_BETTER = 0.6, 0.3  # The recall of the classes that another order moves.
_ENOUGH_OF_A_CLASS = 20
_LITTLE_SKILL, _LITTLE_EXPLAINED = 0.2, 0.1  # Youden's index, and R².
_PREPARED = (
    "Most likely its inputs are not prepared as they were in its training (check their size, "
    "scale and order), or its trained weights were not loaded."
)


@final
class Finding(NamedTuple):
    """The network's own score, and what is clearly wrong, if anything is."""

    score: str
    fault: str = ""


def check_network(
    problem: Problem, targets: Any, guesses: str, *, check: bool
) -> tuple[str, list[str]]:
    """Return a note of the network's own score, and any caveats.

    Args:
        guesses: Sentences on how its batches and outputs were read, which a fault may be due to.
    """
    which = "held-out" if problem.holds_out else "training"
    x, y = problem.held_out_data()
    score, fault = _finding(problem, targets, x, y, which)
    if not fault and problem.holds_out and _has_rare_class(problem, y):
        known = _finding(problem, targets, *problem.training_data(2048), "training")
        score, fault = known if "classes=" in known.fault else (score, fault)
    if not fault:
        return f"{score}.", []
    misordered = "classes=" in fault
    if problem.holds_out and not misordered:
        known = _finding(problem, targets, *problem.training_data(512), "training")
        if not known.fault:
            return f"{score}.", check * [
                f"{score}, which shows no skill, although it has some on its training examples. "
                "Check that both are prepared alike."
            ]
    fault += guesses * (not misordered)
    if check and (problem.calibrate or misordered):
        raise InputError(f"{score}. {fault} To wrap it all the same, pass check=False.")
    return f"{score}.", [f"{score}. {fault}"] * check


def _has_rare_class(problem: Problem, y: Tensor) -> bool:
    """Whether these labels are too few to show that two classes have changed places."""
    if problem.dense or problem.task != "classification":
        return False
    return int(y.bincount(minlength=problem.blueprint.size).min()) < _ENOUGH_OF_A_CLASS


def in_numeric_order(targets: ClassTarget, problem: Problem) -> ClassTarget:
    """Sort names such as "10" and "2" as numbers, if the network agrees more with that."""
    names: Any = targets.classes
    if not all(isinstance(name, str) and name.isdecimal() for name in names):
        return targets
    draws, truth = _answers(problem, *problem.held_out_data())
    orders = np.arange(len(names)), np.argsort([*map(int, names)], kind="stable")
    said = draws.logits.mean(0).argmax(-1)
    order = max(orders, key=lambda order: (order[said] == truth).sum())
    return targets.model_copy(update={"classes": tuple(names[k] for k in order)})


def _answers(problem: Problem, x: Tensor, y: Tensor) -> tuple[Any, Array]:
    assert problem.trained is not None
    draws, y = judged(Networks(problem.trained), x, y)
    return draws, y.cpu().numpy()


def _finding(problem: Problem, targets: Any, x: Tensor, y: Tensor, which: str) -> Finding:
    draws, truth = _answers(problem, x, y)
    packed = "node" if problem.task == "regression" else "token"
    unit = "example" if not problem.dense else packed if x.ndim == 2 else "pixel"
    where = f"On {count(len(truth), f'{which} {unit}')}, the network itself"
    if count_broken(draws):
        return Finding(f"{where} gives NaN or infinity")  # The method's own check says more.
    if not isinstance(draws, ClassDraws):
        lenient = problem.head.name != "point"  # Its skill may lie in the spread alone.
        score, fault = _of_numbers(draws.centres.mean(0), truth, lenient=lenient)
    elif not draws.exclusive:
        probs, hits = special.expit(draws.logits).mean(0), truth > 0.5
        loss = -np.log(np.where(hits, probs, 1 - probs) + 1e-12).mean()
        base = special.entr([hits.mean(0), 1 - hits.mean(0)]).sum(0).mean()
        score = f"gets {np.mean((probs > 0.5) == hits):.1%} of the labels right"
        fault = _no_skill(probs > 0.5, hits) if loss >= base else ""
    else:
        classes = getattr(targets, "rows", targets).classes
        score, fault = _of_classes(special.softmax(draws.logits, axis=2).mean(0), truth, classes)
    return Finding(f"{where} {score}", fault)


def _of_classes(probs: Floats, truth: Array, classes: tuple[Any, ...]) -> Finding:
    said, every = probs.argmax(1), np.arange(len(classes))
    loss = -np.log(probs[np.arange(len(truth)), truth] + 1e-12).mean()
    score = f"gets {np.mean(said == truth):.1%} right, with an NLL of {loss:.3g}"
    if (order := better_order(said, truth, len(classes))) is not None:
        return Finding(
            score,
            f"It would get {np.mean(order[said] == truth):.1%} if its outputs were "
            f"classes={[classes[k] for k in order]!r:.500}. If so, pass that.",
        )
    if loss < special.entr(np.bincount(truth) / len(truth)).sum():
        return Finding(score)
    return Finding(score, _no_skill(said[:, None] == every, truth[:, None] == every))


def better_order(said: Array, truth: Array, size: int) -> Array | None:
    """Return the class of each output, if the network plainly has another order."""
    present, truths = np.unique(truth, return_inverse=True)
    counts, recall = np.bincount(truths), np.zeros((size, len(present)))
    np.add.at(recall, (said, truths), 1 / counts[truths])
    own = recall[present, np.arange(len(present))]
    stays = np.equal.outer(present, np.arange(size))
    outputs = optimize.linear_sum_assignment(recall.T + 1e-9 * stays, maximize=True)[1]
    if not (moved := outputs != present).any():
        return None
    better = recall[outputs, np.arange(len(present))]
    gained, lost = (round(share[moved] @ counts[moved]) for share in (better, own))
    # With few examples of each class, some order of so many fits by chance.
    orders = 0 if counts[moved].mean() >= 5 else moved.sum() * np.log(size) / 2
    sure = special.bdtr(lost, lost + gained, 0.5) < _SURE * np.exp(-orders)
    skilled = (better.sum() - 1) / max(len(better) - 1, 1) >= _LITTLE_SKILL
    if not (sure and skilled) or better[moved].mean() < max(
        _WELL_KNOWN, own[moved].mean() + _FAR_BETTER
    ):
        return None
    order = np.full(size, -1)
    order[outputs] = present
    order[order < 0] = np.setdiff1d(np.arange(size), present)
    return order


def _no_skill(said: Array, hits: Array) -> str:
    """Judge by the mean of each class's hit rate less its rate of false alarms."""
    both = hits.any(0) & ~hits.all(0)
    if not both.any():
        return ""
    said, hits = said[:, both], hits[:, both]
    sizes = np.array([hits.sum(0), (~hits).sum(0)])
    rates = np.array([(said & hits).sum(0), (said & ~hits).sum(0)]) / sizes
    variances = (rates * (1 - rates) + 1 / (sizes + 2)) / sizes
    error = np.sqrt(variances.sum() / (both.sum() * max(both.sum() - 1, 1)))
    hopeless = np.mean(rates[0] - rates[1]) + 2.5 * error < _LITTLE_SKILL
    return f"That is hardly better than guessing. {_PREPARED}" * bool(hopeless)


def _of_numbers(guess: Floats, truth: Floats, *, lenient: bool) -> Finding:
    varies, truth = truth.std(0) > 0, truth.astype(np.float64)
    score = f"has an RMSE of {np.sqrt(np.mean((guess - truth) ** 2)):.3g}"
    score += f", where the mean has {np.sqrt(truth.var(0).mean()):.3g}"
    guess, truth, skills = guess[:, varies], truth[:, varies], []
    # A network that has learnt the median may lose in squares, and one of the mean in distances.
    for power, usual in ((2, truth.mean(0)), (1, np.median(truth, axis=0))):
        ours, plain = (np.abs(truth - one) ** power for one in (guess, usual))
        gain = (plain - ours) / plain.mean(0)
        skills.append(gain.mean(0) + [[0], [3 / len(gain) ** 0.5]] * gain.std(0))
    skill, at_most = np.max(skills, axis=0)
    none = (skill <= 0) & (at_most < (-_LITTLE_EXPLAINED if lenient else _LITTLE_EXPLAINED))
    if not (none.size and (none.all() or (at_most < -1).any())):
        return Finding(score)
    out, y = (values[:, at_most.argmin()] for values in (guess, truth))
    if out.std() > 0 and np.corrcoef(out, y)[0, 1] > max(0.5, 3 / len(y) ** 0.5):
        slope, shift = np.polyfit(out, y, 1)
        return Finding(
            score,
            f"Its outputs follow the targets, but in other units: y is about {slope:.4g} times the "
            f"output, plus {shift:.4g}. If it was trained on scaled targets, give those as y, or "
            "let it scale its outputs back.",
        )
    return Finding(score, _PREPARED)
