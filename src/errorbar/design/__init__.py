"""Choose what to measure or label next."""
