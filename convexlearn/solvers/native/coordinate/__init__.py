"""Working-set coordinate descent and proximal Newton."""
