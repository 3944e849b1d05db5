"""The three kinds of detector, which users may subclass."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, PlainSerializer, StrictInt

from errorbar._arrays import Floats
from errorbar._errors import InputError
from errorbar._settings import Named, Registry
from errorbar.ood.detectors.aggregation import Aggregation
from errorbar.ood.detectors.plans import HELD_OUT, Joint, Plan, Single, State
from errorbar.ood.detectors.shaping import SHAPINGS, Shaping
from errorbar.ood.known import Known, UnsuitableError
from errorbar.ood.reading.anatomy import Anatomy, find_layer
from errorbar.ood.rows import FEATURES, Rows, Tap
from errorbar.ood.summaries import Sample

DETECTORS: Registry["Detector"] = Registry("detector")
Grid = Mapping[str, Sequence[Any]]
Needs = Iterator[Hashable]


class Detector(Named):
    """A score that is higher for more unusual examples. A subclass needs a `name` and `score`.

    Attributes:
        uses: Any of "features", "logits" and "head". A network without them is refused early.
        grid: Values of its settings, whose combinations are compared and tuned.
    """

    registry: ClassVar[Registry[Any]] = DETECTORS
    uses: ClassVar[tuple[str, ...]] = ()
    grid: ClassVar[Grid] = {}

    def fit(self, known: Known) -> State:
        """Return the numbers and arrays that `score` needs, by name."""
        return {}

    @abstractmethod
    def score(self, state: State, rows: Rows) -> Floats:
        """Return one number for each row, which must not depend on the other rows."""

    def _needs(self, tap: Tap) -> Needs:
        if type(self).fit is not Detector.fit:
            yield from (Sample(tap, whole=True), HELD_OUT)

    def _uses(self) -> tuple[str, ...]:
        return self.uses

    def _plan(self, anatomy: Anatomy) -> Plan:
        if lacking := anatomy.lacks(self._uses()):
            raise UnsuitableError(f"needs {lacking}")
        return self._bound(anatomy)

    def _bound(self, anatomy: Anatomy) -> Plan:
        return Single(self)

    def _settled(self, anatomy: Anatomy) -> "Detector":
        """Return the detector that this one stands for, if that depends on the network."""
        return self

    def _with(self, **settings: Any) -> Self:
        return type(self)(**dict(self) | settings)


_AnyShaping = Annotated[
    Shaping,
    BeforeValidator(SHAPINGS.resolve),
    PlainSerializer(lambda shaping: shaping.spec()),
]


class LogitDetector(Detector):
    """A score of `rows.logits`.

    Args:
        shaping: Changes the head's input first: "react", "ash_p", "ash_b", "ash_s", "scale",
            "adascale", or their settings.
    """

    uses: ClassVar[tuple[str, ...]] = ("logits",)

    shaping: _AnyShaping | None = None

    def _uses(self) -> tuple[str, ...]:
        return self.uses + (self.shaping._uses if self.shaping else ())

    def _bound(self, anatomy: Anatomy) -> Plan:
        return Single(self, shaping=self.shaping)


def _several(layers: Any) -> Any:
    if layers is None or (isinstance(layers, str) and layers == "stages"):
        return layers
    listed = (
        [layers] if isinstance(layers, str) or not hasattr(layers, "__iter__") else list(layers)
    )
    if not listed:
        raise InputError("layers is empty. Name at least one, or leave it out.")
    return tuple(one.item() if hasattr(one, "item") else one for one in listed)


Layers = Annotated[
    tuple[str | StrictInt, ...] | Literal["stages"] | None, BeforeValidator(_several)
]


class FeatureDetector(Detector):
    """A score of `rows.features`.

    Args:
        layers: Names or indices from `eb.ood.layers`, or "stages" for up to four layers from early
            to late. By default, the head's input.
        aggregation: How the scores of several layers are joined.
    """

    uses: ClassVar[tuple[str, ...]] = ("features",)

    layers: Layers = None
    aggregation: Aggregation = "fisher"

    def _bound(self, anatomy: Anatomy) -> Plan:
        names = anatomy.stages if self.layers == "stages" else self.layers
        if names == ():
            raise UnsuitableError("needs inner layers, and the network shows none")
        found = [find_layer(anatomy.layers, name).name for name in names or ()]
        alone = self.model_copy(update={"layers": None, "aggregation": "fisher"})
        taps = [self._tap(name) for name in dict.fromkeys(found)] or [FEATURES]
        parts = tuple(Single(alone, tap) for tap in taps)
        return Joint(parts, self.aggregation) if len(parts) > 1 else parts[0]

    def _tap(self, layer: str) -> Tap:
        return Tap(layer)
