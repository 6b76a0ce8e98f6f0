"""Dask itself: connecting, and running steps on blocks that may be spilled or lost."""
