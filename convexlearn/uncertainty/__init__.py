"""Intervals and posteriors: estimating them after a fit, and predicting with them."""
