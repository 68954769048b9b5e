"""Finished builds, and the names that point to them."""
