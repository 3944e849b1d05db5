"""Make the data sets on which detectors are compared."""
