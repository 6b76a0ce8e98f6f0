"""Solvers for structured losses, which know the loss through inference."""
