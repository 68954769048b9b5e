"""The compile cache. docs/cache.md has the design."""
