"""One HTML file that shows a comparison of detectors."""

from errorbar.ood.report.page import write_report

__all__ = ["write_report"]
