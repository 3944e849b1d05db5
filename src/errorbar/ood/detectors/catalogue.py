"""The detectors, shapings, aggregations and grid points that are compared."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from errorbar._settings import changed
from errorbar.ood.detectors.aggregation import AGGREGATIONS
from errorbar.ood.detectors.base import Detector, FeatureDetector, LogitDetector
from errorbar.ood.detectors.logits import GEN
from errorbar.ood.detectors.names import resolve
from errorbar.ood.detectors.shaping import SHAPINGS
from errorbar.ood.reading.anatomy import Anatomy

BUILT_IN = (
    *("auto", "msp", "mls", "energy", "entropy", "gen", "odin", "dice", "kl_matching", "gradnorm"),
    *("mahalanobis", "rmds", "mahalanobis++", "rmds++", "dknn", "nnguide", "vim", "residual"),
    *("she", "gram", "fdbd", "nci", "clusters"),
)


def built_in(*, gradients: bool) -> list[Detector]:
    return [resolve(name) for name in BUILT_IN if gradients or name != "odin"]


def variants(detector: Detector, anatomy: Anatomy, *, gradients: bool) -> Iterator[Detector]:
    """Yield the detector, its grid, and its shapings or aggregations with their own grids.

    Grids are not crossed with each other, and a setting that the user has changed stays.
    """
    yield from grid_of(detector, anatomy)
    # Each shaping of a detector that moves the input would need passes of its own.
    if "gradient" in detector._uses():
        return
    if isinstance(detector, LogitDetector) and detector.shaping is None:
        for kind in SHAPINGS.classes.values():
            if gradients or "gradient" not in kind._uses:
                shaped = detector._with(shaping=kind())
                yield shaped
                yield from _shaping_grid(shaped)
    if isinstance(detector, FeatureDetector) and "aggregation" not in changed(detector):
        layers = detector.layers or "stages"
        yield from (detector._with(layers=layers, aggregation=how) for how in AGGREGATIONS)


def grid_of(detector: Detector, anatomy: Anatomy) -> Iterator[Detector]:
    """Yield the detector and its grid. A shaping's grid includes no shaping, which often wins."""
    yield detector
    grid = dict(detector.grid)
    if isinstance(detector, GEN):  # Every `top` from the number of classes up is the same.
        tops = [top for top in grid["top"] if top < anatomy.classes]
        grid["top"] = [*tops, detector.top if detector.top >= anatomy.classes else anatomy.classes]
    yield from (detector._with(**point) for point in _points(grid, changed(detector)))
    if isinstance(detector, LogitDetector) and detector.shaping:
        yield from _shaping_grid(detector)
        yield detector._with(shaping=None)


def _shaping_grid(detector: LogitDetector) -> Iterator[Detector]:
    shaping = detector.shaping
    assert shaping is not None
    for point in _points(shaping.grid, changed(shaping)):
        yield detector._with(shaping=type(shaping)(**dict(shaping) | point))


def _points(grid: Mapping[str, Sequence[Any]], fixed: Mapping[str, Any]) -> list[dict[str, Any]]:
    free = {name: values for name, values in grid.items() if name not in fixed}
    return [dict(zip(free, point, strict=True)) for point in product(*free.values())]
