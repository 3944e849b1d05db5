"""Comparisons: fit each candidate on each split of a data set, score it, and rank them all."""
