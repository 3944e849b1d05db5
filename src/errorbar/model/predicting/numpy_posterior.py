"""What the default models of tables predict, in NumPy, so that they need no torch.

This repeats the forward pass of `MLP`, five heads and `GP` with features. A property test holds
the two equal.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, final

import numpy as np
from scipy import special

from errorbar import _limits
from errorbar._arrays import Array, Floats, Shape, row_blocks, section
from errorbar._caching import cached_property
from errorbar._threads import spread
from errorbar.calibrators.held_out.corrections import read_correction
from errorbar.data.inputs import ColumnInputs
from errorbar.model.record import Record
from errorbar.prediction.draws import ClassDraws, Draws, NumberDraws

_COMPONENTS, _MOST_OF_A_KIND, _PACE, _JITTER = 3, 256, 3.0, 1e-7
# Each head's settings, its outputs for a target or class, and its constants.
_HEADS: dict[str, tuple[dict[str, Any], int, tuple[str, ...]]] = {
    "student_t": ({"beta": 0.5, "warp": True}, 2, ("floor", "tails")),
    "normal": ({"beta": 0.5, "scale": "softplus"}, 2, ("floor",)),
    "mixture": ({"components": _COMPONENTS}, 3 * _COMPONENTS, ("floor",)),
    "categorical": ({}, 1, ()),
    "multilabel": ({}, 1, ()),
    "point": ({"noise": None}, 1, ("log_noise",)),
}
_TYPES = {"net.0.sources": np.int64}
_ROWS = 128  # A pass stays in the cache, and BLAS starts no threads for such small products.
_BLOCKS_FOR_THREADS = 32


def runs_in_numpy(record: Record) -> bool:
    """Whether its settings are valid, and among those repeated here. Torch judges all others."""
    inputs, head = record.inputs, record.head.get("name")
    plain = isinstance(inputs, ColumnInputs) and not inputs.texts
    if not (plain and record.output == type(record.output)() and _is_mlp(record.net)):
        return False
    if str(head) not in _HEADS or record.head != {"name": head, **_HEADS[str(head)][0]}:
        return False
    match record.method:
        case {"name": "cv_ensemble", "folds": int(k), "repeats": int(n), "rotate": None | bool()}:
            valid = head != "point" and k >= 2 and 2 <= n <= _limits.DRAWS.most
        case {"name": "gp", "kernel": "rbf", "samples": int(n), "features": int(k)}:
            valid = head == "point" and 16 <= k <= 2**14 and 1 <= n <= _limits.DRAWS.most
        case _:
            return False
    return valid and len(record.method) == 4


def _is_mlp(net: Any) -> bool:
    match net:
        case {
            "name": "mlp",
            "hidden": [*hidden],
            "activation": "silu",
            "dropout": float(dropout),
            "periodic": int(periodic),
            "sparsity": float(sparsity),
            **others,
        } if {*others} <= {"steps", "jitter"} and 0 <= dropout < 1:
            steps, jitter = net.get("steps", 0), net.get("jitter", 0.0)
            typed = (
                isinstance(steps, int) and isinstance(jitter, float) and (periodic or not others)
            )
            valid = bool(typed) and all(n >= 0 for n in (periodic, sparsity, steps, jitter))
            return valid and all(isinstance(width, int) and width > 0 for width in hidden)
    return False


@final
class NumpyPosterior:
    """A `Posterior` on arrays, with its corrections.

    Args:
        arrays: As a file has them.
    """

    def __init__(self, record: Record, arrays: Mapping[str, Array]) -> None:
        net: Any = record.net
        self._record, self._head, self._hidden = record, record.head["name"], net["hidden"]
        self._state = section(arrays, "posterior.")
        if odd := [k for k, v in self._state.items() if v.dtype != _TYPES.get(k, np.float32)]:
            raise ValueError(f"{odd[0]} has another type")
        self._is_process = record.method["name"] == "gp"
        self._gated = bool(net["periodic"] or net["sparsity"])
        self._columns = columns = len(record.inputs.continuous)
        self._cosines, self._steps = (
            columns * min(net.get(kind, 0), _MOST_OF_A_KIND // max(columns, 1))
            for kind in ("periodic", "steps")
        )
        step = 3 if net["dropout"] else 2
        self._layers = [f"net.{self._gated + step * i}." for i in range(len(self._hidden) + 1)]
        own = record.facts["correction"] if self._is_process else record.facts
        later = [] if record.correction is None else [record.correction]
        self._corrections = [*map(read_correction, [own, *later])]

    def shapes(self) -> dict[str, Shape]:
        """Return those of one member's tensors."""
        (inputs,), targets = self._record.inputs.shape, self._record.targets
        _, each, constants = _HEADS[self._head]
        shapes: dict[str, Shape] = {f"head.{name}": (len(targets.floor),) for name in constants}
        if self._is_process:
            return shapes
        if "floor" in constants and getattr(targets, "edges", None) is not None:
            shapes["head.edges"] = (2, targets.size)
        if self._gated:
            names: tuple[str, ...] = ("sources", "frequency", "phase", "amplitude")
            shapes |= {"net.0.gate": (inputs,)} | {f"net.0.{k}": (self._cosines,) for k in names}
        if self._steps:
            names = ("centre", "slope", "shift", "sharpness", "height")
            shapes |= {f"net.0.{k}": (self._steps,) for k in names}
        widths = [inputs + self._cosines + self._steps, *self._hidden, each * targets.size]
        for layer, before, after in zip(self._layers, widths, widths[1:], strict=False):
            shapes |= {layer + "weight": (after, before), layer + "bias": (after,)}
        return shapes

    def __call__(self, x: Array) -> Draws:
        draws = self._of_process(x) if self._is_process else self._of_head(self.outputs(x))
        for correction in self._corrections:
            draws = correction(draws)
        return draws

    def outputs(self, x: Array) -> Array:
        """Return `(member, example, output)`."""
        if self._is_process:
            return x[None]
        return np.concatenate(_in_blocks(self._forward, x, _ROWS), axis=2).mT

    @cached_property
    def _affine(self) -> list[Array]:
        """Return each layer's matrix, whose last column is the bias. The gates go into the first.

        Hidden layers are halved, as SiLU(2h) = h (1 + tanh h), which NumPy computes fastest.
        """
        own = self._state
        members = max(len(array) for array in own.values())
        layers: list[Array] = []
        for name in self._layers:
            weight = own[f"{name}weight"]
            if self._gated and not layers:
                gates = [own.get(f"net.0.{key}") for key in ("gate", "amplitude", "height")]
                weight = weight * _joined([g for g in gates if g is not None], members)[:, None]
            matrix = _joined([weight, own[f"{name}bias"][..., None]], members)
            layers.append(matrix if name == self._layers[-1] else matrix / 2)
        return layers

    @cached_property
    def _angles(self) -> Array:
        """Return `(member, column, term, 2)`: the speed and phase of each cosine and step."""
        own = {k: v.astype(np.float64) for k, v in section(self._state, "net.0.").items()}
        speeds = [2 * np.pi * own["frequency"] * own["gate"][:, self._state["net.0.sources"][0]]]
        phases, members = [own["phase"]], len(self._affine[0])
        if self._steps:
            speeds.append(own["slope"] * np.exp(_PACE * own["sharpness"]))
            phases.append(_PACE * own["shift"] - speeds[1] * own["centre"])
        pairs = np.stack([_joined(parts, members) for parts in (speeds, phases)], axis=-1)
        by_column = pairs.reshape(members, -1, self._columns, 2).swapaxes(1, 2)
        return np.ascontiguousarray(by_column, np.float32)

    def _forward(self, x: Array) -> Array:
        """Map `(example, input)` to `(member, output, example)`, in float32."""
        (rows, inputs), layers = x.shape, self._affine
        h = np.empty((len(layers[0]), layers[0].shape[2], rows), np.float32)
        h[:, :inputs], h[:, -1] = x.T, 1
        if self._cosines:
            numbers, angles = np.ones((self._columns, 2, rows), np.float32), h[:, inputs:-1]
            numbers[:, 0] = x.T[self._state["net.0.sources"][0, : self._columns]]
            by_column = angles.reshape(len(h), -1, self._columns, rows).swapaxes(1, 2)
            np.matmul(self._angles, numbers, out=by_column)
            waves, steps = angles[:, : self._cosines], angles[:, self._cosines :]
            np.cos(waves, out=waves)
            np.tanh(steps, out=steps)
        for matrix in layers[:-1]:
            half, h = matrix @ h, np.empty((len(h), matrix.shape[1] + 1, rows), np.float32)
            active, h[:, -1] = np.tanh(half, out=h[:, :-1]), 1
            active += 1
            active *= half
        return layers[-1] @ h

    def _of_head(self, out: Array) -> Draws:
        out, own = out.astype(np.float64, order="C"), self._state
        if self._head in ("categorical", "multilabel"):
            return ClassDraws(out, exclusive=self._head == "categorical")
        edges = own["head.edges"][0].astype(np.float64) if "head.edges" in own else None
        floor, df = own["head.floor"][:, None, :, None], None
        parts = out.reshape(*out.shape[:2], -1, floor.shape[2], 1)
        if self._head == "mixture":
            parts = out.reshape(*out.shape[:2], 3, -1, _COMPONENTS)
            loc = parts[:, :, 0] + np.linspace(-1, 1, _COMPONENTS)
            weight = special.softmax(parts[:, :, 2], axis=-1)
        else:
            loc, weight = parts[:, :, 0], np.broadcast_to(1.0, parts[:, :, 0].shape)
        if self._head == "student_t":
            df = np.empty((len(out), floor.shape[2]))
            df[:] = 2.05 + np.exp(np.minimum(own["head.tails"], 5))
        return NumberDraws(loc, _softplus(parts[:, :, 1]) + floor, weight, df, edges=edges)

    def _of_process(self, x: Array) -> NumberDraws:
        """The shapes are those of `inference.gaussian_process`."""
        names = ("low", "span", "hyperparameters", "weights")
        low, span, theta, weights = (self._state[f"method.{k}"].astype(np.float64) for k in names)
        signal, noise = (np.exp(theta[..., place, None, None]) for place in (0, 1))
        flat, size = weights.reshape(*weights.shape[:3], -1), weights.shape[2] - 1
        (frequencies, phases), lengths = _waves(x.shape[1], size), np.exp(theta[..., None, 2:])

        def moments(part: Array) -> tuple[Floats, Floats]:
            turns = (part - low) / span / lengths @ frequencies
            turns += phases
            turns -= np.rint(turns)  # What is left suits float32, whose cosine is far faster.
            waves = np.cos(np.multiply(turns, 2 * np.pi, dtype=np.float32))
            values = flat[:, :, :1] + np.sqrt(2 * signal / size) * (waves @ flat[:, :, 1:])
            values = values.reshape(*values.shape[:3], *weights.shape[3:])
            return values.mean(4), values.std(4)

        mean, std = np.concatenate(_in_blocks(moments, x, _ROWS // 8), axis=3)
        noise = np.broadcast_to(np.sqrt(noise + _JITTER * (1 + signal)), mean.shape)
        loc, scale, epistemic = (
            part.swapaxes(1, 2).reshape(len(mean), len(x), -1, 1) for part in (mean, noise, std)
        )
        return NumberDraws(loc, scale, np.broadcast_to(1.0, loc.shape), epistemic=epistemic)


def _joined(parts: list[Array], members: int) -> Array:
    """Join along the last axis, repeating what members share."""
    return np.concatenate([np.broadcast_to(p, (members, *p.shape[1:])) for p in parts], axis=-1)


def _in_blocks(function: Callable[[Array], Any], x: Array, rows: int) -> list[Any]:
    blocks = row_blocks(len(x), cells=rows)
    with np.errstate(all="ignore"):  # The caller checks the draws.
        threads = len(blocks) >= _BLOCKS_FOR_THREADS
        return spread(lambda index: function(x[blocks[index]]), len(blocks), threads=threads)


@lru_cache(maxsize=4)
def _waves(inputs: int, size: int) -> tuple[Floats, Floats]:
    """Return the frequencies and phases of `fourier_features`, in turns."""
    source = np.random.RandomState(0)
    return source.normal(size=(inputs, size)) / (2 * np.pi), source.uniform(0, 1, size)


def _softplus(raw: Floats) -> Floats:
    """Several times faster than `np.logaddexp`."""
    return np.maximum(raw, 0) + np.log1p(np.exp(-np.abs(raw)))
