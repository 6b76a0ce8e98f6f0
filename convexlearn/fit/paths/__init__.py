"""One task at many strengths of a regularizer."""
