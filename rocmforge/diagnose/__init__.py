"""Finds what is wrong with this machine, and gathers the facts for a bug report."""
