"""Model organisms: adapters that were trained to sandbag, and decoys that were not."""
