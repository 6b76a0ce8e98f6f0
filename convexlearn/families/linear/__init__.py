"""Linear models, on which the other families build."""
