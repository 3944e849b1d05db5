"""From the user's data, through a network, to what detectors see."""
