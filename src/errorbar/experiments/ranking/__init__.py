"""From scores to a ranking, with the uncertainty of each difference."""
