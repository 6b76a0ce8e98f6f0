"""Boosting: features that a weak learner supplies on demand."""
