"""Keeping patch stacks alive: editing them, rebasing them, and rebuilding every night."""
