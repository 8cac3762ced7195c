"""The CI gate: configuration, baselines and shards."""
