"""The predictors that give codes, clusters, or labels by way of codes."""
