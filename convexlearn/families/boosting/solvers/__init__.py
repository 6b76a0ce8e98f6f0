"""The solvers of boosting: column generation, greedy steps, and the kernel of all the stumps."""
