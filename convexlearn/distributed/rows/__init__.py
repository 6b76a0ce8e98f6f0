"""Rows that the workers read: their column types, metadata, holdout, features and encoding."""
