"""Measuring how sure a model is."""
