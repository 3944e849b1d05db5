"""Tables and arrays into tensors."""
