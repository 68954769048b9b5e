"""Builds many variants to learn from them: bisect, ablate and matrix."""
