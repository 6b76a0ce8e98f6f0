"""Losses that only compare the rows' scores: Cox's, the ordinal one, and those on pairs."""
