"""Everything that imports torch or transformers. It is imported only on a cache miss."""
