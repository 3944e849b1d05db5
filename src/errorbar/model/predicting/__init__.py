"""From a model and new examples to a prediction."""
