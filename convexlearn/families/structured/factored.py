"""A structured problem with a kernel, as a linear one on a factor of that kernel."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convexlearn.families.structured.design import with_ones
from convexlearn.families.structured.formulation import with_square
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.features.gram import factor_bytes, pivoted_cholesky
from convexlearn.spec.spec import Spec, error_in


class OnFactor(NamedTuple):
    """The linear problem on a factor, with the way back and any start in its variables."""

    problem: StructuredProblem
    postsolve: Callable[[StructuredSolution], StructuredSolution]
    start: StructuredSolution | None

    def restore_iterate(self, kept: Any) -> StructuredSolution | None:
        """Return a solver's iterate in the kernel form, or None if it is a subproblem's."""
        if not isinstance(kept, StructuredSolution):
            kept = StructuredSolution(getattr(kept, "w", kept))
        return self.postsolve(kept) if len(kept.w) == self.problem.width else None


def on_factor(
    spec: Spec, problem: StructuredProblem, start: StructuredSolution | None = None
) -> OnFactor:
    """Return the problem on a factor of its kernel, or refuse with the memory that it would take.

    Where there is a start there will be more solves, so the factor is kept.
    """
    gram = problem.gram
    k = problem.k
    assert gram is not None
    gram.release()
    n = gram.shape[0]
    most_rank = int(problem.memory_budget / factor_bytes(n))
    factor = gram.factor() if gram.factor else pivoted_cholesky(gram, most_rank)
    L, preimage, is_whole = factor
    if not is_whole:
        message = (
            f"This route needs a factor of the kernel's {n:,} × {n:,} matrix, of up to "
            f"{factor_bytes(n, n) / 1e9:,.3g} GB. Raise this; or use `structured_hinge` with "
            "`solver: auto`, which needs none; or approximate the kernel by `expand: nystroem`."
        )
        raise error_in(spec, message, "solve", "memory")
    n_on_factor = L.shape[1] * k
    linear = replace(problem, design=with_ones(np.ascontiguousarray(L), spec.intercept), gram=None)
    linear = replace(with_square(linear, linear.first_shared, n_on_factor), strength=0.0)

    def postsolve(solution: StructuredSolution) -> StructuredSolution:
        A = preimage(solution.w[:n_on_factor].reshape(-1, k))
        return solution._replace(w=np.append(A, solution.w[n_on_factor:]), duals=None)

    if start is not None:
        gram.factor = lambda: factor
        A, rest = np.split(start.w, [problem.n_coupled])
        start = start._replace(w=np.append(L.T @ A.reshape(-1, k), rest), duals=None)
    return OnFactor(linear, postsolve, start)
