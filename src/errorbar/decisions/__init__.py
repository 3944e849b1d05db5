"""Act on predictions."""

from errorbar.decisions._decide import Decision, decide, propagate
from errorbar.decisions._selective import Selection, selective

__all__ = ["Decision", "Selection", "decide", "propagate", "selective"]
