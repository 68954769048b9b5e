"""Puts a build to work: use, rollback, entries for other tools, and gc."""
