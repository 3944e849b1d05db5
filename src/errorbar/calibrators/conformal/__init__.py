"""Conformal prediction: intervals and sets with a guarantee that holds for any model."""
