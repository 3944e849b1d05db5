"""Detectors that are made of others."""

from typing import Annotated, Any, Never, final

from pydantic import BeforeValidator, Field, PlainSerializer

from errorbar._errors import InputError
from errorbar.ood.detectors.aggregation import Aggregation
from errorbar.ood.detectors.base import Detector
from errorbar.ood.detectors.clusters import Clusters
from errorbar.ood.detectors.gaussian import Mahalanobis, MahalanobisPlus, RMDSPlus
from errorbar.ood.detectors.geometry import FDBD, NCI
from errorbar.ood.detectors.logits import Entropy
from errorbar.ood.detectors.names import resolve
from errorbar.ood.detectors.plans import Joint, Plan, State
from errorbar.ood.detectors.subspace import ViM
from errorbar.ood.reading.anatomy import ENCODED, Anatomy, Site
from errorbar.ood.rows import Rows
from errorbar.ood.wording import in_python

_Part = Annotated[Detector, BeforeValidator(resolve), PlainSerializer(lambda part: part.spec())]


class _Composite(Detector):
    def score(self, state: State, rows: Rows) -> Never:
        raise TypeError(f"{self.name} scores through its parts. Pass it to eb.ood.fit.")


@final
class Combined(_Composite):
    """Several detectors, joined as the layers of one are.

    Args:
        detectors: Their names or settings.
        aggregation: How their scores are joined.
    """

    name = "combined"

    detectors: Annotated[tuple[_Part, ...], Field(min_length=1)]
    aggregation: Aggregation = "fisher"

    def _settled(self, anatomy: Anatomy) -> Detector:
        return self._with(detectors=[part._settled(anatomy) for part in self.detectors])

    def _bound(self, anatomy: Anatomy) -> Plan:
        return Joint(tuple(part._plan(anatomy) for part in self.detectors), self.aggregation)


@final
class Auto(_Composite):
    """A combination that is rarely far from the best detector, and keeps no single example."""

    name = "auto"

    def _settled(self, anatomy: Anatomy) -> Combined:
        gaussian: Any = {"ridge": "ledoit_wolf", "pool_small": True}
        if anatomy.features == Site(ENCODED):
            return Combined(detectors=(Mahalanobis(**gaussian), Clusters()))
        # A middle layer sees what the classes ignore, and the head sees what lies between them.
        middle = anatomy.stages[-2:-1] or None
        parts: list[Any] = [
            Clusters(layers=middle),
            Mahalanobis(**gaussian, layers=middle),
            RMDSPlus(**gaussian, layers=middle),
            MahalanobisPlus(**gaussian),
            ViM(),
            *([FDBD(), NCI()] if anatomy.head else [Entropy()]),
        ]
        usable = tuple(part for part in parts if not anatomy.lacks(part._uses()))
        if not usable:
            raise InputError(
                "The network shows neither features nor logits. If it is TorchScript or exported, "
                "pass the original module."
                + in_python(" Or watch its outputs, with eb.ood.Network(net, task='embedding').")
            )
        return Combined(detectors=usable, aggregation="variance")

    def _bound(self, anatomy: Anatomy) -> Plan:
        parts = self._settled(anatomy)
        plans = tuple(part._plan(anatomy) for part in parts.detectors)
        return Joint(plans, parts.aggregation, forgiving=True)
