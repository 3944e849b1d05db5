"""From images, in files, arrays or data sets, to the tensors that a network trains on."""
