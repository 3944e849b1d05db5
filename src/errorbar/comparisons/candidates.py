"""What is compared: a network, a method and perhaps a calibrator."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, final

import errorbar.methods  # noqa: F401 (It registers their names.)
from errorbar._errors import InputError, listing
from errorbar._settings import Named, as_call, changed, read_call
from errorbar.calibrators.base import CALIBRATORS
from errorbar.calibrators.choice import resolve_method
from errorbar.heads.base import Head
from errorbar.inference.method import METHODS, Composite, Method
from errorbar.jobs.user_code import Code, is_reference
from errorbar.nets.base import Architecture
from errorbar.nets.factory import resolve_net
from errorbar.training.settings import Training

NONE = "none"


@final
class Entry(NamedTuple):
    """One point on an axis of the grid.

    Attributes:
        head, training: A method's own, in place of those that all share.
    """

    label: str
    value: Any
    head: Head | None = None
    training: Training | None = None


@final
@dataclass(frozen=True, eq=False)
class Recipe:
    """What is trained. A `method` that is `Code` is a baseline, which does all its own training."""

    method: Method | Code
    net: Architecture | Code | None = None
    head: Head | None = None
    training: Training = field(default_factory=Training)

    @cached_property
    def spec(self) -> dict[str, Any]:
        """Every setting that can change its results."""
        if isinstance(self.method, Code):
            return {"method": self.method.spec}
        training = self.training._spec()
        parts = {"method": self.method, "net": self.net, "head": self.head}
        return {name: spec_of(part) for name, part in parts.items()} | {"training": training}

    @property
    def shares(self) -> bool:
        """Whether it starts from the plain network."""
        method = self.method
        return isinstance(method, Method) and method.wraps and not isinstance(method, Composite)


@final
@dataclass(frozen=True, eq=False)
class Candidate:
    """A recipe with a calibrator, which is a name or settings, or None.

    Attributes:
        parts: The labels of its "net", "method" and "calibrator".
    """

    label: str
    parts: Mapping[str, str]
    recipe: Recipe
    calibrator: Any = None


def grid(
    nets: Sequence[Entry],
    methods: Sequence[Entry],
    calibrators: Sequence[Entry],
    head: Head | None,
    training: Training,
) -> list[Candidate]:
    """Return every combination. A baseline has no use for a network, so it appears with none."""
    for axis, entries in (("nets", nets), ("methods", methods), ("calibrators", calibrators)):
        if not entries:
            raise InputError(f"{axis} is empty. Name at least one, or leave it out.")
        if twice := [name for name, n in Counter(e.label for e in entries).items() if n > 1]:
            raise InputError(f"{axis} has {listing(twice)} twice. Give each a label of its own.")
    candidates = []
    for net, method in product(nets, methods):
        if (baseline := isinstance(method.value, Code)) and net is not nets[0]:
            continue
        recipe = Recipe(method.value, net.value, method.head or head, method.training or training)
        start = f"{net.label} / " * (len(nets) > 1 and not baseline) + method.label
        for one in calibrators:
            parts = {"net": net.label * (not baseline), "method": method.label}
            label = start + f" + {one.label}" * (one.value is not None)
            candidates.append(
                Candidate(label, parts | {"calibrator": one.label}, recipe, one.value)
            )
    return candidates


def method_entry(given: Any, folder: Path = Path()) -> Entry:
    """Read a name, a text such as "ensemble(members=3)", settings, or a baseline function."""
    if is_reference(given):
        given = Code.named(given, folder)
    if isinstance(given, type) and issubclass(given, Method):
        raise InputError(f"{given.__name__} is a class. Call it, as in {given.__name__}().")
    if isinstance(given, Code) or callable(given):
        code = given if isinstance(given, Code) else Code.of(given)
        return Entry(code.label, code)
    method = METHODS.resolve(given)
    return Entry(label_of(method), method)


def net_entry(given: Any, folder: Path = Path()) -> Entry:
    if given is None:
        return Entry("default", None)
    net = Code.named(given, folder) if is_reference(given) else given
    net = net if isinstance(net, Code) else resolve_net(net)
    if isinstance(net, Architecture):
        return Entry(given if isinstance(given, str) else label_of(net), net)
    code = net if isinstance(net, Code) else Code.of(net)
    return Entry(code.label, code)


def calibrator_entry(given: Any) -> Entry:
    """Read a name or settings. What "conformal" stands for is settled by each data set."""
    if given is None or given == NONE:
        return Entry(NONE, None)
    spec = read_call(given) if isinstance(given, str) else given
    if isinstance(spec, Mapping) and spec.get("name") in ("conformal", "normalized"):
        resolve_method(spec, "numbers")
        return Entry(as_call(spec["name"], {k: v for k, v in spec.items() if k != "name"}), spec)
    if (chosen := CALIBRATORS.resolve(spec)).needs or chosen.name == "adaptive":
        raise InputError(
            f"{chosen.name} needs more than held-out predictions, so it cannot be compared here. "
            "Use eb.calibrate."
        )
    return Entry(label_of(chosen), chosen)


def label_of(settings: Named) -> str:
    own = changed(settings).items()
    return as_call(settings.name, {k: label_of(v) if isinstance(v, Named) else v for k, v in own})


def spec_of(part: Named | Code | None) -> Any:
    return part.spec() if isinstance(part, Named) else part and part.spec
