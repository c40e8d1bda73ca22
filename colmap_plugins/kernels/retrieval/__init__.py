"""Image retrieval trained on the collection itself, which the miner and the pruner both use."""
