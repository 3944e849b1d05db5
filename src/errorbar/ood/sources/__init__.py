"""Read examples in batches, from whatever holds them, once and in order."""

from errorbar.ood.sources.opening import Source, batch_size_for, open_source

__all__ = ["Source", "batch_size_for", "open_source"]
