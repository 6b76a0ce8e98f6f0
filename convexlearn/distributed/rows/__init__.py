"""Rows in parts that workers read: their outline, features, holdout and metrics."""
