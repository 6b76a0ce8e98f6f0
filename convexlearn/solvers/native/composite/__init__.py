"""The prox of a sum of penalties that overlap, and what solvers need in order to use it."""
