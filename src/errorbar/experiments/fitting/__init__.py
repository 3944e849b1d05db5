"""Fit each candidate on each split of a data set, and score it."""
