"""Saying what would be solved and how, without solving it."""
