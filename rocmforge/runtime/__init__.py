"""Starts a build's binaries: `run`, `use`, shims, and entries for other tools."""
