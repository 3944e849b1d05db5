"""A model's draws as differentiable functions, in the user's units."""

import math
from typing import Any, final

import numpy as np
import scipy
import torch
from torch import Tensor, nn

from errorbar._arrays import Floats
from errorbar._errors import InputError, listing, warn
from errorbar.data.features import CategoryFeature, NumberFeature
from errorbar.data.inputs import ColumnInputs, RawInputs
from errorbar.data.targets import Scale
from errorbar.inference.posterior import each
from errorbar.model.predicting.encoded import predict_encoded
from errorbar.model.predicting.extrapolation import added_variance
from errorbar.model.predictor import Predictor
from errorbar.nets.precise import Precise
from errorbar.nets.torch_state import running
from errorbar.prediction import UnanswerableError
from errorbar.prediction.draws import ClassDraws

_PROBES = 128


@final
class FunctionDraws(nn.Module):
    """Maps inputs `(..., column)` to noise-free draws `(draw, ..., *target)`. See `Model.to_torch`.

    Attributes:
        columns: The names of the inputs, in their order.
        levels: For each category, its levels. The input is a level's position among them.
        draws, outputs: How many draws there are, and how many numbers each gives for a row.
    """

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        record, inputs = predictor.record, predictor.record.inputs
        numeric = isinstance(inputs, ColumnInputs) and not inputs.texts
        if not (numeric or (isinstance(inputs, RawInputs) and not inputs.tokens)) or record.dense:
            raise InputError(
                "to_torch needs a model of numbers or categories, not texts or images."
            )
        self._predictor, self._features = predictor, getattr(inputs, "features", ())
        named = self._features or record.table_columns
        self.columns = tuple(column.name for column in named if column.kind != "ignored")
        self.levels = {f.name: f.levels + f.rare for f in self._features if f.kind == "category"}
        self._shape = (len(self._features),) if self._features else inputs.shape
        self.outputs = math.prod(record.field) if record.field else record.targets.size
        probes = np.random.default_rng(0).normal(size=(_PROBES, *inputs.shape))
        with running(predictor.device):
            self._match(torch.from_numpy(probes).float().to(predictor.device))
        if record.shifts:
            warn(
                f"These draws are for the units and times of training. predict widens for new "
                f"values of {listing([name for s in record.shifts for name in s.columns])}."
            )

    def forward(self, x: Tensor) -> Tensor:
        """Return the draws, in the dtype of `x` and on its device."""
        if not isinstance(x, Tensor):
            raise InputError(f"x is a {type(x).__name__}. Make it a tensor, with torch.tensor.")
        rows = x.shape[: x.ndim - len(self._shape)]
        if x.shape != (*rows, *self._shape):
            wanted = ", ".join(map(str, self._shape))
            raise InputError(f"x must have shape (n, {wanted}), but has shape {tuple(x.shape)}.")
        if not x.isfinite().all():
            raise InputError("x must be finite, but has NaN or infinite values.")
        predictor, record = self._predictor, self._predictor.record
        encoded, distance = self._encode(x.reshape(-1, *self._shape).to(predictor.device).double())
        with running(predictor.device), Precise():
            centres = self._centres(encoded)
        shift, slope, constant, factor = (encoded.new_tensor(part) for part in self._line)
        if distance and predictor.importance is not None:
            importance = encoded.new_tensor(predictor.importance)
            constant = constant + added_variance(torch.stack(distance, 1), importance)
        mean, variance = centres.mean(0), centres.var(0, correction=0)
        z = (
            shift
            + slope * mean
            + (centres - mean) * (factor + constant / (variance + 1e-20)).sqrt()
        )
        if record.targets.task == "regression":
            scales = enumerate(record.targets.scales)
            y = torch.stack([_decode(scale, z[..., target]) for target, scale in scales], -1)
            y = y.clamp(min=0) if predictor.members.head.counts else y
        else:
            y = z.softmax(-1) if record.classes else z.sigmoid()
        if record.field:
            own = (predictor.learnt[f"field.{name}"] for name in ("mean", "vectors", "factor"))
            level, vectors, wider = map(y.new_tensor, own)
            y = torch.tensordot(y, vectors.reshape(len(vectors), *record.field), 1)
            y = level + y.mean(0).lerp(y, wider)
        elif getattr(record.targets, "flat", False):
            y = y[..., 0]
        dtype = x.dtype if x.is_floating_point() else None
        return y.reshape(len(y), *rows, *y.shape[2:]).to(x.device, dtype)

    def _encode(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the network's inputs, and how far each column lies outside its training range."""
        inputs: Any = self._predictor.record.inputs
        if not self._features:
            x = x.clone()
            for feature, place in inputs.places() if inputs.scaled else ():
                x[place] = _standardise(feature, x[place].clone())
            return x, []
        pairs = [*zip(self._features, x.unbind(1), strict=True)]
        parts = [
            _indicators(f, v) if f.kind == "category" else _numbers(f, v, scaled=inputs.scaled)
            for f, v in pairs
        ]
        distance = [0 * v if f.kind == "category" else _distance(f, v) for f, v in pairs]
        return torch.cat(parts, 1), distance

    def _centres(self, x: Tensor) -> Tensor:
        """Return `(draw, example, target)` in standard units, or logits, before any correction."""
        targets, parts = self._predictor.record.targets, []
        for members, out, *_ in each(self._predictor.posterior, x):
            parts.append(members.head.centres(out, members.constants_for(out), targets.size))
        centres = torch.cat(parts)
        return centres - centres.mean(-1, True) if self._predictor.record.classes else centres

    def _match(self, probes: Tensor) -> None:
        """Find the line and the variance that turn the raw draws into the model's own.

        That repeats any correction, and makes up for a few draws standing in for a distribution.
        """
        predictor = self._predictor
        method, head = predictor.record.method["name"], predictor.members.head
        try:
            raw = self._centres(probes).cpu().double().numpy()
        except InputError as error:
            raise InputError(
                f"The draws of {method} are not functions. Fit with another method."
            ) from error
        wanted: Any = predictor.posterior(probes)
        if not type(head).__module__.startswith("errorbar."):
            first = next(each(predictor.posterior, probes))._replace(correct=None).draws().centres
            if not np.allclose(first, raw[: len(first)], atol=1e-3):
                raise InputError(
                    f"{head.name} needs a method centres, since its mean is not first."
                )
        mean, variance = wanted.centres.mean(0), wanted.centres.var(0)
        if getattr(wanted, "epistemic", None) is not None:
            tails = 1 if wanted.df is None else (wanted.df / (wanted.df - 2))[:, None]
            variance += (tails * (wanted.weight * wanted.epistemic**2).sum(-1)).mean(0)
        variance *= self._recalibration(probes, classes=isinstance(wanted, ClassDraws)) ** 2
        adds = (predictor.record.correction or {}).get("kind") in ("excess", "bias")
        each_target = zip(raw.transpose(2, 0, 1), mean.T, variance.T, strict=True)
        self.draws, self._line = len(raw), np.array([_line(*t, adds) for t in each_target]).T

    def _recalibration(self, probes: Tensor, *, classes: bool) -> Any:
        """Return the factor by which `Model.calibrate` changed the epistemic std."""
        if not self._predictor.calibrators:
            return 1.0
        before: Any = predict_encoded(self._predictor, probes)
        after, name = before, "probs" if classes else "mean"
        for calibrator, _ in self._predictor.calibrators:
            after = calibrator(after)
        try:
            if np.allclose(getattr(after, name), getattr(before, name), rtol=1e-2):
                if classes:
                    return 1.0
                return np.median((after.epistemic_std + 1e-300) / (before.epistemic_std + 1e-300))
        except UnanswerableError:
            pass
        raise InputError(
            "This calibration reshapes predictions, which function draws cannot follow. Call "
            "to_torch on the model as it was before calibrate."
        )


def _line(raw: Floats, mean: Floats, variance: Floats, adds: bool) -> tuple[float, ...]:
    """Return a shift and a slope for the draws' mean, and a constant and a factor for the rest."""
    own = raw.mean(0)
    slope = np.cov(own, mean)[0, 1] / own.var(ddof=1) if np.ptp(own) else 1.0
    terms = np.column_stack([np.full(len(own), float(adds)), raw.var(0)]) / (
        variance[:, None] + 1e-12
    )
    shares = scipy.optimize.nnls(terms, np.ones(len(own)))[0] * (len(raw) > 1)
    shares /= (terms @ shares).mean() or 1
    return mean.mean() - slope * own.mean(), slope, shares[0], shares[1] + 1e-30


# These repeat in torch what features and scales do in NumPy. A property test holds them equal.
def _standardise(feature: NumberFeature, values: Tensor) -> Tensor:
    z = (values - feature.median) / feature.spread
    bulk = z.clamp(-feature.bulk, feature.bulk)
    return (bulk + z.sign() * (z - bulk).abs().log1p() - feature.mean) / feature.std


def _numbers(feature: NumberFeature, values: Tensor, *, scaled: bool) -> Tensor:
    angles = [2 * math.pi * values / period for period in feature.periods]
    waves = [wave(angle) for angle in angles for wave in (torch.sin, torch.cos)]
    first = _standardise(feature, values) if scaled else values
    return torch.stack([first, *waves, *[0 * values] * feature.gaps], 1)


def _indicators(feature: CategoryFeature, positions: Tensor) -> Tensor:
    levels = np.array(feature.levels + feature.rare, dtype=object)
    if not torch.isin(positions, torch.arange(len(levels)).to(positions)).all():
        raise InputError(f"{feature.name} takes the position of one of {listing(levels)}, from 0.")
    feature.encode(levels, table := np.empty((len(levels), feature.width), np.float32))
    return positions.new_tensor(table)[positions.long()]


def _distance(feature: NumberFeature, values: Tensor) -> Tensor:
    beyond = (values - values.clamp(feature.low, feature.high)).abs()
    beyond = beyond + feature.depth_in_holes(values)
    return (
        beyond / feature.margin if feature.margin else (beyond > 0) * feature.unknown + 0 * beyond
    )


def _decode(scale: Scale, z: Tensor) -> Tensor:
    y = scale.shift + scale.scale * z
    if scale.warp is not None:
        low, high, pole = scale.warp
        side = 1 if pole < low else -1
        inside = (side * y).clamp(*sorted(math.log(abs(end - pole)) for end in (low, high)))
        y = pole + side * inside.exp() * (1 + side * y - inside)
    return y.clamp(*scale.range.limits[:2])
