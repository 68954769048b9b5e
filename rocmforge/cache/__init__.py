"""The compiler launcher and its store. docs/cache.md has the design."""
