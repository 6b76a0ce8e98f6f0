"""Fitting on rows that stay with the workers of a Dask cluster."""
