"""From a recipe to a checked build: resolve, render the CMake call, run, inspect."""
