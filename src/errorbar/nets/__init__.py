"""The built-in networks."""

from errorbar.nets.mlp import MLP

__all__ = ["MLP"]
