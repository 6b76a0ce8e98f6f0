"""Rows that the workers of a Dask cluster hold: reading, fitting and predicting."""
