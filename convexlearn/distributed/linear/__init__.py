"""A linear model whose rows stay with the workers."""
