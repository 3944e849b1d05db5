"""Repair a model's uncertainty with predictions for examples that it did not train on."""
