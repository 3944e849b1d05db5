"""Tell whether an input is unlike a network's training data."""

from errorbar.ood.comparing import compare
from errorbar.ood.comparison import Comparison
from errorbar.ood.datasets.classes import split_classes
from errorbar.ood.datasets.image_lists import openood
from errorbar.ood.datasets.named import dataset
from errorbar.ood.datasets.patches import shuffle_patches
from errorbar.ood.detectors.base import Detector, FeatureDetector, LogitDetector
from errorbar.ood.detectors.clusters import Clusters
from errorbar.ood.detectors.combined import Combined
from errorbar.ood.detectors.gaussian import RMDS, Mahalanobis, MahalanobisPlus, RMDSPlus
from errorbar.ood.detectors.geometry import FDBD, NCI, SHE
from errorbar.ood.detectors.gram import Gram
from errorbar.ood.detectors.logits import (
    DICE,
    GEN,
    MLS,
    MSP,
    ODIN,
    Energy,
    Entropy,
    GradNorm,
    KLMatching,
)
from errorbar.ood.detectors.neighbours import DKNN, NNGuide
from errorbar.ood.detectors.shaping import AdaScale, AshB, AshP, AshS, ReAct, Scale
from errorbar.ood.detectors.subspace import Residual, ViM
from errorbar.ood.fitting import fit, layers
from errorbar.ood.known import Known
from errorbar.ood.loading import load
from errorbar.ood.metrics import evaluate
from errorbar.ood.monitor import Monitor, Reading
from errorbar.ood.network import Network
from errorbar.ood.reading.anatomy import Layer
from errorbar.ood.rows import Rows
from errorbar.ood.thresholds import ShiftTest

__all__ = [
    "DICE",
    "DKNN",
    "FDBD",
    "GEN",
    "MLS",
    "MSP",
    "NCI",
    "ODIN",
    "RMDS",
    "SHE",
    "AdaScale",
    "AshB",
    "AshP",
    "AshS",
    "Clusters",
    "Combined",
    "Comparison",
    "Detector",
    "Energy",
    "Entropy",
    "FeatureDetector",
    "GradNorm",
    "Gram",
    "KLMatching",
    "Known",
    "Layer",
    "LogitDetector",
    "Mahalanobis",
    "MahalanobisPlus",
    "Monitor",
    "NNGuide",
    "Network",
    "RMDSPlus",
    "ReAct",
    "Reading",
    "Residual",
    "Rows",
    "Scale",
    "ShiftTest",
    "ViM",
    "compare",
    "dataset",
    "evaluate",
    "fit",
    "layers",
    "load",
    "openood",
    "shuffle_patches",
    "split_classes",
]
