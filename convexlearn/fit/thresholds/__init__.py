"""The largest strength worth trying for a regularizer, where a path begins."""
