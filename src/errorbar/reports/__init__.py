"""One HTML file that judges a prediction."""

from errorbar.reports.writing import report

__all__ = ["report"]
