"""How certain each segmented object is, from several segmentations of one image by any model."""

from errorbar.instances.calibration import Calibrator, calibrate
from errorbar.instances.clustering import cluster
from errorbar.instances.instances import Instances
from errorbar.instances.matching import Match, match
from errorbar.instances.radial import cluster_radial
from errorbar.instances.scores import evaluate

__all__ = [
    "Calibrator",
    "Instances",
    "Match",
    "calibrate",
    "cluster",
    "cluster_radial",
    "evaluate",
    "match",
]
