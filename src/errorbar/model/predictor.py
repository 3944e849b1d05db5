"""Everything that prediction needs. `Model` is its public face."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, final

import torch

from errorbar._arrays import Array, Floats
from errorbar._errors import InputError
from errorbar.calibrators.calibrator import Calibrator
from errorbar.calibrators.held_out.corrections import read_correction
from errorbar.data.source import Needs, Source
from errorbar.data.sources.opening import open_source
from errorbar.data.tables import Columns
from errorbar.inference.calibration import Corrected
from errorbar.inference.method import METHODS, Fitted, Posterior
from errorbar.model.fingerprints import Fingerprints
from errorbar.model.monitoring.monitor import ModelMonitor
from errorbar.model.record import Record
from errorbar.prediction.together import Together
from errorbar.training.members import Members


@final
@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """The encoder and the targets, which are in the record, and what stands between and after them.

    Attributes:
        importance: How much each column matters, if uncertainty grows outside their ranges.
        learnt: What held-out rows taught, besides the record's numbers: a copula, class sets, the
            known units, and how a field's sites err.
        calibrators: In the order of use, each with the name of the column that holds its groups.
    """

    record: Record
    members: Members
    importance: Floats | None
    fingerprints: Fingerprints
    learnt: Mapping[str, Array] = field(default_factory=dict)
    calibrators: tuple[tuple[Calibrator, str | None], ...] = ()
    monitoring: ModelMonitor | None = None

    @cached_property
    def posterior(self) -> Posterior:
        fitted, correction = Fitted(self.members, self.record.facts), self.record.correction
        raw = METHODS.resolve(self.record.method).posterior(fitted, self.record.seed)
        return raw if correction is None else Corrected(raw, read_correction(correction))

    @cached_property
    def together(self) -> Together | None:
        scores, factor = (self.learnt.get(f"together.{name}") for name in ("scores", "factor"))
        return None if scores is None and factor is None else Together(scores, factor)

    @property
    def device(self) -> torch.device:
        return self.members.device

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "posterior"}

    def open(self, x: Any, y: Any = None, columns: Columns | None = None) -> Source:
        """Open new data, to be read as the training data were, and as `columns` adds."""
        record, columns = self.record, x.needs.columns if isinstance(x, Source) else columns
        used = [column for column in record.table_columns if column.kind != "ignored"]
        levels = [level for column in used for level in column.levels]
        needs = Needs(
            shape=record.inputs.shape,
            by_name=bool(used),
            columns=_merged(record.columns, columns),
            expect=[column.name for column in used],
            levels=[*levels, *map(str, record.classes)],
            ordered=True,
        )
        return open_source(x, y, replace(needs, **record.packed.needs) if record.packed else needs)


def _merged(kept: Columns, columns: Columns | None) -> Columns:
    if columns is None:
        return kept
    if columns.drop or columns.categorical or columns.numeric or columns.text:
        raise InputError("drop, text, categorical and numeric are fixed by fit. Leave them out.")
    return kept.updated(columns)
