"""Fit a model, predict with it, and keep it in a file."""

from errorbar.model.fitting import fit
from errorbar.model.loading import load
from errorbar.model.model import Model

__all__ = ["Model", "fit", "load"]
