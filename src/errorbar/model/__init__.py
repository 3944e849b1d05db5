"""Fit a model, predict with it, and keep it in a file."""

import errorbar.methods  # noqa: F401  # Defining a method is what makes its name known.
from errorbar.model.fitting.fit import fit
from errorbar.model.fitting.wrap import wrap
from errorbar.model.loading import load
from errorbar.model.model import Model

__all__ = ["Model", "fit", "load", "wrap"]
