"""One HTML file that shows how candidates compare, on one data set or on many."""

from errorbar.comparisons.report.page import write_report

__all__ = ["write_report"]
