"""From a nearly optimal point to the exact one: exact zeros, exact vertices, exact bounds.

Complementarity shows which entries sit at a kink (`candidates`). Holding them there leaves a
smooth problem on a subspace, which one Newton step solves (`face`). In a linear program that may
still not be a point, so the solution slides along the optimal face to a vertex. A wrong
guess does no harm, because the certificate judges every candidate.
"""
