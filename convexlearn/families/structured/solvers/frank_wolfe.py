"""Block-coordinate pairwise Frank-Wolfe on the dual, with cached oracles and gap sampling.

It follows Osokin, Alayrac, Lukasewitz, Dokania and Lacoste-Julien (2016). A round asks the oracle
about a shard's examples, or about a sample of them by their gaps, and then takes pairwise steps
among the cached outputs until those have little more to give.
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
    from convexlearn.families.structured.solvers.block_dual import BlockDual

# It stops after this many rounds without a better gap.
_PATIENCE = 100
# After each this many of them, the passes aim twice as low. Weights that rest on a bound or at zero
# shorten every step, so a pass or two can meet the aim and yet hardly move the dual.
_STALL = 5
# In this many rounds each shard sees what the one before has learnt.
_ONLINE_ROUNDS = 2
# From this width on, the mean takes in the weights once in a pass, and not after every shard.
_WIDE = 200_000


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
        return [
            "Take the dual, in which each example spreads its weight over a few of its outputs."
        ]

    def solutions(
        self, problem: StructuredProblem, tolerance: float, budget: Budget
    ) -> Iterator[StructuredSolution]:
        from convexlearn.families.structured.solvers.block_dual import BlockDual

        penalty = separable_penalty(problem)
        random = np.random.default_rng(0)
        assert penalty is not None
        dual = BlockDual(problem, penalty)
        goal = 0.8 * tolerance
        best = np.inf
        waited = 0
        gap = 1.0
        if self.start is not None:
            dual.resume(self.start)
        # A costly oracle is worth more work on the cached outputs.
        is_patient = self.thorough or problem.structure.is_costly
        passes = 300 if is_patient else 30
        fraction = 0.05 if is_patient else 0.15
        for number in count():
            whole = self.thorough or number % 2 == 0 or number < 4 or gap <= 2 * goal
            with budget.abandoning():
                _ask_oracle(dual, random, whole, online=number < _ONLINE_ROUNDS and not self.start)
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
            dual.move_anchors()
            _improve(
                dual, random, passes, fraction * absolute_gap / 2 ** (waited // _STALL), budget
            )
        yield dual.solution()


def _mixes_entropy(penalty: SeparablePenalty) -> bool:
    """Return whether a relative entropy comes with `l1` or bounds, or shares weights with `l2`."""
    if not penalty.rate.any():
        return False
    return not penalty.is_smooth or bool((penalty.rate * penalty.l2).any())


def _ask_oracle(dual: BlockDual, random: np.random.Generator, whole: bool, online: bool) -> None:
    """Ask about the `whole` of each shard, or a sample. If `online`, take steps after each."""
    for shard in dual.shards:
        with shard.entered() as state:
            shard.ask_oracle(state, None if whole else random)
            if online:
                shard.sweep(state, random, everywhere=True)
        if online:
            dual.update_mean()


def _improve(
    dual: BlockDual, random: np.random.Generator, passes: int, enough: float, budget: Budget
) -> None:
    """Pass over the cached outputs, until the gap over them is down to `enough`."""
    # Changing shards takes a product with the kernel.
    repeats = 5 if dual.problem.gram is not None else 1
    for number in range(passes // repeats):
        gap = 0.0
        for shard in dual.shards:
            with shard.entered() as state:
                for again in range(repeats):
                    of_shard = shard.sweep(state, random, (number * repeats + again) % 5 == 0)
            gap += of_shard
            if shard is dual.shards[-1] or dual.problem.width < _WIDE:
                dual.add_to_mean(number + 1)
        if gap <= enough or budget.spent:
            break
    dual.update_mean()
