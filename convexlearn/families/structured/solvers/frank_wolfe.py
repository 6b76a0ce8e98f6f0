"""Block-coordinate pairwise Frank-Wolfe on the dual, with cached oracles and gap sampling.

It follows Osokin, Alayrac, Lukasewitz, Dokania and Lacoste-Julien (2016). A round asks the oracle
about the examples, and then takes pairwise steps within a working set until that has little more
to give. On chains and trees the working set holds labels, and the dual is in local marginals.
Otherwise it holds whole outputs.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.separable_penalty import SeparablePenalty, separable_penalty
from convexlearn.families.structured.solvers.base import StructuredSolver
from convexlearn.solvers.budget import Budget

if TYPE_CHECKING:
    from convexlearn.families.structured.solvers.hinge_dual import HingeDual

# It stops after this many rounds without a better gap.
_PATIENCE = 100
# After each this many of them, the passes aim twice as low. Weights that rest on a bound or at zero
# shorten every step, so a pass or two can meet the aim and yet hardly move the dual.
_STALL = 5
# After this many, the anchors are taken to be in a cycle.
_CYCLING = 10


class FrankWolfe(StructuredSolver):
    """Solves the dual of a structured hinge with separable penalties."""

    name = "frank_wolfe"
    rationale = "the dual splits by example, and needs only the outputs that the oracle finds"
    forms = ("dual", "kernel", "primal")

    def __init__(self, thorough: bool = False) -> None:
        """Make every round ask about every example, and solve over the cuts, if `thorough`."""
        self.thorough = thorough

    def why_unsupported(self, problem: StructuredProblem) -> str | None:
        if problem.kind != "hinge":
            return "the loss is not a hinge"
        penalty = separable_penalty(problem)
        if penalty is None or _mixes_entropy(penalty):
            return "it needs `l2`, `l1`, `elastic_net` and bounds, or `relative_entropy` alone"
        return None

    def takes_kernel(self, problem: StructuredProblem) -> bool:
        return True

    def rewrites(self, problem: StructuredProblem) -> list[str]:
        if self._is_in_marginals(problem):
            return ["Take the dual in local marginals, over a few labels for each item."]
        return [
            "Take the dual, in which each example spreads its weight over a few of its outputs."
        ]

    def solutions(
        self, problem: StructuredProblem, tolerance: float, budget: Budget
    ) -> Iterator[StructuredSolution]:
        from convexlearn.families.structured.solvers.block_dual import KERNEL_SWEEPS

        dual = self._dual(problem)
        goal = 0.8 * tolerance
        best = np.inf
        waited = 0
        gap = 1.0
        if self.start is not None:
            dual.resume(self.start)
        # A costly oracle is worth more work on the cached outputs.
        is_patient = self.thorough or problem.structure.is_costly
        passes = 300 if is_patient else 30
        if problem.gram is not None:
            passes //= KERNEL_SWEEPS
        fraction = 0.05 if is_patient else 0.15
        for number in count():
            whole = self.thorough or number % 2 == 0 or number < 4 or gap <= 2 * goal
            with budget.abandoning():
                whole = dual.ask_oracle(may_sample=not whole)
            absolute_gap, gap = dual.gap()
            budget.report(min(gap, 1.0))
            budget.keep(dual.solution)
            waited = 0 if gap < 0.98 * best else waited + 1
            best = min(best, gap)
            if budget.spent or waited > _PATIENCE:
                break
            if whole and gap <= goal:
                yield dual.solution()
                goal = max(0.8 * gap, 1e-3 * goal)
            if waited == _CYCLING:
                dual.damp()
            dual.improve(passes, fraction * absolute_gap / 2 ** (waited // _STALL), budget)
        yield dual.solution()

    def _dual(self, problem: StructuredProblem) -> HingeDual:
        """Return the form of the dual that suits the problem."""
        from convexlearn.families.structured.solvers.block_dual import BlockDual
        from convexlearn.families.structured.solvers.marginal_dual import MarginalDual

        penalty = separable_penalty(problem)
        assert penalty is not None
        form = MarginalDual if self._is_in_marginals(problem) else BlockDual
        return form(problem, penalty)

    def _is_in_marginals(self, problem: StructuredProblem) -> bool:
        """Return whether the dual is in local marginals, rather than in whole outputs."""
        from convexlearn.families.structured.structures.forest import ForestLabelling

        structure = problem.structure
        if not isinstance(structure, ForestLabelling) or structure.labels.are_switches:
            return False
        penalty = separable_penalty(problem)
        assert penalty is not None
        has_plain_scores = problem.gram is None and problem.offset is None
        return has_plain_scores and not self.thorough and not penalty.rate.any()


def _mixes_entropy(penalty: SeparablePenalty) -> bool:
    """Return whether a relative entropy comes with `l1` or bounds, or shares weights with `l2`."""
    if not penalty.rate.any():
        return False
    return not penalty.is_smooth or bool((penalty.rate * penalty.l2).any())
