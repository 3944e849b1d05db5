"""One HTML file that judges a prediction."""

from errorbar.reports._report import report

__all__ = ["report"]
