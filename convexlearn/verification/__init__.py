"""Checking a saved model against its spec and data, with no solver."""
