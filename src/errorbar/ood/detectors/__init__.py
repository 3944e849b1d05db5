"""Detectors, written once on arrays. `errorbar.ood` imports each, which registers its name."""
