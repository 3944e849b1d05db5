"""Find the method that a user means, and check that it suits what they gave."""

from collections.abc import Mapping
from typing import Any

from errorbar._errors import InputError, listing
from errorbar._settings import read_call
from errorbar.calibrators.base import CALIBRATORS, CalibrationMethod
from errorbar.metrics.confidence import is_confidence
from errorbar.prediction import Continuous, Prediction

MethodChoice = str | CalibrationMethod | Mapping[str, Any]
_ALIASES = {"normalized": "normalised"}
CONFIDENCE = "confidence scores"
_AS = {
    "token labels": "pixel labels",
    "site numbers": "pixel numbers",
    "node numbers": "pixel numbers",
}
_CONFORMAL = {
    "numbers": "absolute",
    "labels": "lac",
    "pixel numbers": "pixel_intervals",
    "pixel labels": "masks",
}


def kind_of(p: Prediction) -> Any:
    """Return "numbers" or "labels", after the name of any sites, or `CONFIDENCE`."""
    if is_confidence(p):
        return CONFIDENCE
    values = "numbers" if isinstance(p, Continuous) else "labels"
    return f"{p._sites.site} {values}" if p._sites else values


def _suiting(kind: str) -> dict[str, type[CalibrationMethod]]:
    kind = _AS.get(kind, kind)
    return {name: cls for name, cls in CALIBRATORS.classes.items() if kind in cls.kinds}


def resolve_method(method: MethodChoice, kind: str) -> CalibrationMethod:
    """Turn a name or settings into a method that suits a `kind_of` prediction."""
    if kind == CONFIDENCE and method == "conformal":
        raise InputError(
            "To bound the error among the answers that are kept, use eb.selective(..., risk=). "
            "For each one's chance of being right, leave method= out."
        )
    names = _ALIASES | {"conformal": _CONFORMAL.get(_AS.get(kind, kind))}
    if isinstance(method, str | Mapping):
        spec = read_call(method) if isinstance(method, str) else dict(method)
        method = spec | {"name": names.get(spec.get("name", ""), spec.get("name"))}
    found = CALIBRATORS.resolve(method)
    if _AS.get(kind, kind) not in found.kinds:
        suitable = listing(sorted(_suiting(kind)), most=20)
        raise InputError(f"{found.name} cannot calibrate {kind}. Use {suitable}.")
    return found


def check_extras(chosen: CalibrationMethod, kind: str, **extras: Any) -> None:
    """Refuse what the method cannot use, and ask for what it needs."""
    for name, value in extras.items():
        if value is not None and name not in chosen.takes + chosen.needs:
            able = [k for k, cls in _suiting(kind).items() if name in cls.takes + cls.needs]
            raise InputError(
                f"{chosen.name} takes no {name}. Leave them out"
                + f", or use {listing(able)}" * bool(able)
                + "."
            )
        if value is None and name in chosen.needs:
            raise InputError(f"{chosen.name} needs {name}=, with one label for each example.")
