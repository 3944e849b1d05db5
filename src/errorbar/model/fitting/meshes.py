"""Learn the walls of meshes, and from held-out ones how their nodes err."""

from typing import Any

import numpy as np
from scipy import optimize

from errorbar._arrays import Floats
from errorbar.calibrators.base import State
from errorbar.calibrators.held_out.evidence import LEVEL
from errorbar.data.folds import Rows
from errorbar.data.token_labels import in_places
from errorbar.metrics import evaluate
from errorbar.model.fitting.fields import SCORES, tails
from errorbar.model.fitting.problem import Posed
from errorbar.model.predicting.meshes import as_meshes
from errorbar.model.predicting.rows import predict_values
from errorbar.model.predictor import Predictor
from errorbar.prediction import Continuous
from errorbar.prediction.bands import band_scores
from errorbar.prediction.node_copula import correlation

_MOST_NODES, _FEWEST_MESHES, _MOST_MESHES = 2**21, 20, 1024
_PAIRS, _MOST_SUMMED, _FEWEST_WITH_A_WALL = 50_000, 2**18, 10


def learn_meshes(predictor: Predictor, posed: Posed, rows: Rows) -> tuple[dict[str, object], State]:
    """Return the scores on these held-out meshes, and what a model keeps."""
    examples: Any = posed.examples
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[: np.clip(_MOST_NODES // examples.known.shape[1], _FEWEST_MESHES, _MOST_MESHES)]
    raw = predict_values(predictor, examples.x[rows])
    y = in_places(examples.y, examples.known, np.nan)[rows, : raw.shape[1]]
    y = np.pad(
        y,
        [(0, ours - own) for ours, own in zip(raw.shape, y.shape, strict=True)],
        constant_values=np.nan,
    )
    meshes = [*map(examples.encoder.nodes, examples.x[rows])]
    state = {"walls": _walls(examples)} if posed.problem.calibrate else {}
    p = as_meshes(raw, meshes, state, None)
    z = np.atleast_3d(np.divide(y - p.mean, p.std, np.full(y.shape, np.nan), where=p.std > 0))
    sizes = np.sqrt(np.nansum(z**2, (0, 1)) / np.maximum((z == z).sum((0, 1)), 1)).clip(1e-6)
    state |= _kernels(meshes, z := z / sizes)
    learnt = {}
    if posed.problem.calibrate:
        stretch, df = tails(np.abs(z))
        state |= {"factor": stretch * sizes.reshape(y.shape[2:]), "df": np.array(df)}
        p = as_meshes(raw, meshes, state, None)
        learnt["together.scores"] = band_scores(p, y)
        common = _missing_in_sums(p, y)[:, None]
        state["weights"] = (1 - common) * state["weights"] + common * [1, 0, 0]
    learnt |= {f"mesh.{name}": array for name, array in state.items()}
    return evaluate(p, y, scores=SCORES).to_dict(), learnt


def _missing_in_sums(p: Continuous, y: Floats) -> Floats:
    """Return, for each channel, the share of common error that makes the meshes' sums cover.

    The kernel fits near pairs, and a weak correlation of all nodes hardly shows in those.
    """
    parts, rng = [], np.random.default_rng(0)
    for row in range(min(len(p), max(_MOST_SUMMED // y[0].size, _FEWEST_MESHES))):
        one, known = p[row], ~np.isnan(y[row])
        draws = np.abs(((one.sample(256, seed=rng) - one.mean) * known).sum(2))
        widest = ((one.interval(LEVEL)[1] - one.mean) * known).sum(1)
        parts.append([np.nansum(y[row] - one.mean, 1), np.quantile(draws, LEVEL, axis=0), widest])
    error, reach, widest = np.reshape(parts, (len(parts), 3, -1)).swapaxes(0, 1)
    needed = (error**2 - reach**2) / (widest**2 - reach**2).clip(1e-6 * widest**2 + 1e-100)
    return np.quantile(needed, min(LEVEL * (1 + 1 / len(parts)), 1), axis=0).clip(0, 1)


def wall_notes(learnt: State) -> list[str]:
    return [
        f"Where a node's input {feature:g} is {value:g}, channel {channel:g} is exactly {target:g}."
        for feature, value, channel, target in learnt.get("mesh.walls", ())
    ]


def _walls(examples: Any) -> Floats:
    """Find the inputs whose least or greatest value always goes with one value of a channel.

    That is a wall's flag, a distance of 0 from it, or the side of a box. Return a row for each:
    the input, its value, the channel, and its value.
    """
    meshes = map(examples.encoder.nodes, examples.x)
    x = np.vstack([one[own[: len(one)]] for one, own in zip(meshes, examples.known, strict=True)])
    y, owner = examples.y.reshape(len(x), -1), examples.known.nonzero()[0]
    fewest, walls = max(len(examples.x) / 2, _FEWEST_WITH_A_WALL), []
    for feature, column in enumerate(x.T):
        for value in (column.min(), column.max()):
            if len(np.unique(owner[there := column == value])) >= fewest:
                fixed = np.flatnonzero(np.ptp(y[there], axis=0) == 0)
                walls += [(feature, value, channel, y[there][0, channel]) for channel in fixed]
    return np.array(walls, np.float64).reshape(-1, 4)


def _kernels(meshes: list[Floats], z: Floats) -> State:
    """Fit each channel's correlations to pairs of nodes, given standardised errors."""
    rng, sizes = np.random.default_rng(0), np.array([*map(len, meshes)])
    mesh = rng.integers(len(meshes), size=_PAIRS)
    pair = rng.integers(sizes[mesh], size=(2, _PAIRS))
    steps = np.diff(np.vstack(meshes)[pair + (sizes.cumsum() - sizes)[mesh]], axis=0)[0]
    unit = np.where(steps.any(0), steps.std(0, dtype=np.float64), np.inf)
    apart, fits = pair[0] != pair[1], []
    for first, second in np.moveaxis(z[mesh, pair], -1, 0):
        used = apart & ~np.isnan(first + second)
        fits.append(_kernel((steps[used] / unit) ** 2, first[used], second[used]))
    rates, weights = map(np.array, zip(*fits, strict=True))
    flat = np.nan_to_num(z.reshape(-1, z.shape[-1]))
    values, axes = np.linalg.eigh(flat.T @ flat + 1e-12 * np.eye(flat.shape[1]))
    root = axes * np.sqrt(values.clip(0)) @ axes.T
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    return {"rates": rates / unit, "weights": weights, "root": root}


def _kernel(squares: Floats, first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Maximise the pairs' likelihood under a bivariate Student t, which a few wild ones spare."""

    def parts(point: Floats) -> tuple[Floats, Floats]:
        return np.exp(point[4:]), np.exp(point[:3]) / (1 + np.exp(point[:3]).sum())

    def loss(point: Floats) -> float:
        rates, weights = parts(point)
        rho = correlation(np.sqrt(squares @ rates**2), weights)
        distance = (first**2 + second**2 - 2 * rho * first * second) / (1 - rho**2)
        each = 0.5 * np.log1p(-(rho**2)) + point[3] + 4 * np.log1p(distance / np.exp(point[3]))
        return float(each.sum() / max(len(each), 1))

    start = np.r_[0, 1, 1, 1, np.full(squares.shape[1], -0.5 * np.log(squares.shape[1]))]
    bounds = [(-8, 8)] * len(start)
    return parts(optimize.minimize(loss, start, bounds=bounds, options={"maxiter": 30}).x)
