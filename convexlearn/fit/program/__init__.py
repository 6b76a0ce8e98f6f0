"""A task's conic program, for those who ask for it in place of a solution."""
