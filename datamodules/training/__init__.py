"""All that knows a training loop: loaders, the position in the data, ranks, and what checkpoints store."""
