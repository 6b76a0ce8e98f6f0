"""Blocks of rows on Dask's workers: running steps on them, spilling them, and rebuilding them."""
