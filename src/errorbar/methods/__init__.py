"""Methods: ways to get a distribution over networks."""

from errorbar.inference.method import Fitted, Method
from errorbar.methods.bagging import Bagging
from errorbar.methods.batch_ensemble import BatchEnsemble
from errorbar.methods.card import CARD
from errorbar.methods.cv_ensemble import CVEnsemble
from errorbar.methods.density_layers import DensityLayers
from errorbar.methods.dkl import DKL
from errorbar.methods.due import DUE
from errorbar.methods.dvi import DVI
from errorbar.methods.ensemble import Ensemble
from errorbar.methods.epinet import Epinet
from errorbar.methods.gp import GP
from errorbar.methods.hmc import HMC
from errorbar.methods.laplace import Laplace
from errorbar.methods.masksembles import Masksembles
from errorbar.methods.mc_dropout import MCDropout
from errorbar.methods.prob_unet import ProbUNet
from errorbar.methods.radial import Radial
from errorbar.methods.rank1 import Rank1
from errorbar.methods.sghmc import SGHMC
from errorbar.methods.sgld import SGLD
from errorbar.methods.single import Single
from errorbar.methods.snapshot import Snapshot
from errorbar.methods.sngp import SNGP
from errorbar.methods.subspace import Subspace
from errorbar.methods.swag import SWAG
from errorbar.methods.tta import TTA
from errorbar.methods.vae import VAE
from errorbar.methods.vbll import VBLL
from errorbar.methods.vi import VI
from errorbar.methods.vi_alpha import VIAlpha
from errorbar.methods.vi_latent import VILatent
from errorbar.methods.zigzag import ZigZag

__all__ = [
    "CARD",
    "DKL",
    "DUE",
    "DVI",
    "GP",
    "HMC",
    "SGHMC",
    "SGLD",
    "SNGP",
    "SWAG",
    "TTA",
    "VAE",
    "VBLL",
    "VI",
    "Bagging",
    "BatchEnsemble",
    "CVEnsemble",
    "DensityLayers",
    "Ensemble",
    "Epinet",
    "Fitted",
    "Laplace",
    "MCDropout",
    "Masksembles",
    "Method",
    "ProbUNet",
    "Radial",
    "Rank1",
    "Single",
    "Snapshot",
    "Subspace",
    "VIAlpha",
    "VILatent",
    "ZigZag",
]
