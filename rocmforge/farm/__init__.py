"""Where builds, checks and benchmarks run: here, or on Dask workers."""
