"""Methods: ways to get a distribution over networks."""

from errorbar.methods.cv_ensemble import CVEnsemble
from errorbar.methods.ensemble import Ensemble
from errorbar.methods.single import Single

__all__ = ["CVEnsemble", "Ensemble", "Single"]
