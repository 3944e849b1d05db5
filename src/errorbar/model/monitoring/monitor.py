"""A monitor inside a model. `eb.ood` is imported late, so that other models never wait for it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, final

import numpy as np

from errorbar._arrays import Array, check_share
from errorbar._errors import InputError, silenced
from errorbar.data.inputs import add_reason

if TYPE_CHECKING:
    from errorbar.ood import Monitor


@final
@dataclass(frozen=True)
class ModelMonitor:
    """A monitor, and the false-alarm rate at which it flags."""

    monitor: "Monitor"
    rate: float

    @classmethod
    def of(cls, model: Any, monitor: Any, rate: float) -> Self:
        from errorbar.ood import Monitor, Network

        signature = model._ood_extractor(Network(model)).signature()
        if not isinstance(monitor, Monitor):
            raise InputError(
                f"monitor must come from eb.ood.fit(model, x), but got {type(monitor).__name__}."
            )
        if not np.array_equal(monitor._reader.extractor.signature(), signature):  # type: ignore[arg-type]
            raise InputError(
                "This monitor was fitted on another model or network. Fit one on this model: "
                "eb.ood.fit(model, x)."
            )
        rate = check_share(rate, "false_alarm_rate")
        monitor._blank.flag(rate)  # To fail now, and not at the first prediction.
        return cls(monitor, rate)

    def marked(self, x: Array, flags: Iterable[str]) -> Array:
        """Add its reason to the flags of those encoded inputs that are unusual."""
        extractor: Any = self.monitor._reader.extractor
        marked = np.array(list(flags), dtype=object)
        with silenced():  # `with_monitor` has warned.
            unusual = self.monitor._read(extractor.encoded(x)).flag(self.rate)
        reason = f"more unusual than {100 - 100 * self.rate:g}% of normal examples"
        add_reason(marked, unusual, reason)
        return marked

    def marked_image(self, inputs: Any, picture: Any, flag: str) -> str:
        """Do that for one image of a model of pixels."""
        from errorbar.model.monitoring.tiles import tiles_of

        return self.marked(tiles_of(inputs, picture)[None], [flag])[0]

    def pack(self) -> tuple[dict[str, Any], dict[str, Array]]:
        from errorbar.ood.saving import pack

        content, arrays = pack(self.monitor)
        if content["functions"]:
            raise InputError(
                f"The monitor has a function as {content['functions'][0]}, and a file holds no "
                "code. Save it apart, and the model as model.with_monitor(None)."
            )
        return {"monitor": content, "false_alarm_rate": self.rate}, arrays

    @classmethod
    def unpack(
        cls, content: Mapping[str, Any], arrays: Mapping[str, Array], model: Any
    ) -> Self | None:
        if "monitor" not in content:
            return None
        from errorbar.ood.loading import unpack

        rate = check_share(content["false_alarm_rate"], "false_alarm_rate")
        return cls(unpack(content["monitor"], arrays, model), rate)

    def __str__(self) -> str:
        history = self.monitor._history
        return (
            f"A monitor ({history.label}) flags unusual examples, at a false-alarm rate of "
            f"{100 * self.rate:g}%." + f"\nWarning: {history.caveat}" * bool(history.caveat)
        )
