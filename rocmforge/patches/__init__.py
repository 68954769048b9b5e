"""Editing, merging and rebasing patch stacks, and checkouts of them."""
