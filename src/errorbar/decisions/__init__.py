"""Act on predictions."""

from errorbar.decisions.selection import Selection, selective
from errorbar.decisions.utility import Decision, decide, propagate

__all__ = ["Decision", "Selection", "decide", "propagate", "selective"]
