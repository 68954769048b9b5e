"""Finding, installing and entering toolchains, and detecting GPUs."""
