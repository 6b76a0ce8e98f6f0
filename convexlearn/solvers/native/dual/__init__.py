"""Ascent on the dual, a row at a time."""
