"""From a recipe or a manifest to a checked build: resolve, run CMake and Ninja, inspect the result."""
