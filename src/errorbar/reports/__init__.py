"""Every HTML page: of a prediction, of a comparison of methods, and of one of detectors."""

from errorbar.reports.review import report

__all__ = ["report"]
