"""Everything that errorbar promises. The reference shows it, and `tools/pin.py` pins it."""

from surface.commands import commands
from surface.entries import Entry, Parameter
from surface.library import library
from surface.vocabulary import names, scores, study_keys

__all__ = ["Entry", "Parameter", "commands", "library", "names", "scores", "study_keys"]
