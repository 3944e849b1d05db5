"""Train many networks at once, each on its own rows."""
