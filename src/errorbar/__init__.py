"""An honest error bar on any neural network."""
