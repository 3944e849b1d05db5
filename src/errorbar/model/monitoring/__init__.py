"""Models as `eb.ood` reads them, and monitors inside models."""
