"""From the user's data, or a trained network, to a model."""
