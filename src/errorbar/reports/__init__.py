"""One HTML file that judges a prediction."""

from errorbar.reports.review import report

__all__ = ["report"]
