"""Block-coordinate pairwise Frank-Wolfe on the dual, with cached oracles and gap sampling (Osokin,
Alayrac, Lukasewitz, Dokania and Lacoste-Julien 2016).

A round asks the oracle about a shard's examples, or about a sample of them by their gaps, and then
takes pairwise steps among the cached outputs until those have little more to give.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.separable_penalty import separable_penalty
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
    name = "frank_wolfe"
    rationale = "the dual splits by example, and needs only the outputs that the oracle finds"
    forms = ("dual", "kernel", "primal")

    def __init__(self, thorough: bool = False) -> None:
        """If `thorough`, every round asks about every example, and solves over the cuts."""
        self.thorough = thorough

    def why_unsupported(self, problem: StructuredProblem) -> str | None:
        if problem.kind != "hinge":
            return "the loss is not a hinge"
        penalty = separable_penalty(problem)
        if penalty is None or (
            penalty.rate.any() and not (penalty.is_smooth and not (penalty.rate * penalty.l2).any())
        ):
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
        blocks = BlockDual(problem, penalty)
        goal = 0.8 * tolerance
        best = np.inf
        waited = 0
        gap = 1.0
        if self.start is not None:
            blocks.resume(self.start)
        turns, share = (300, 0.05) if self.thorough or problem.structure.is_costly else (30, 0.15)
        for number in count():
            whole = self.thorough or number % 2 == 0 or number < 4 or gap <= 2 * goal
            with budget.abandoning():
                _consult(blocks, random, whole, online=number < _ONLINE_ROUNDS and not self.start)
            missing, gap = blocks.gap()
            budget.report(min(gap, 1.0))
            budget.keep(blocks.solution)
            best, waited = min(best, gap), 0 if gap < 0.98 * best else waited + 1
            if budget.spent or waited > _PATIENCE:
                break
            if whole and gap <= goal:
                yield blocks.solution()
                goal = max(0.8 * gap, 1e-3 * goal)
            blocks.follow()
            _improve(blocks, random, turns, share * missing / 2 ** (waited // _STALL), budget)
        yield blocks.solution()


def _consult(blocks: BlockDual, random: np.random.Generator, whole: bool, online: bool) -> None:
    for shard in blocks.shards:
        with shard.entered() as space:
            shard.consult(space, None if whole else random)
            if online:
                shard.sweep(space, random, everywhere=True)
        if online:
            blocks.settle()


def _improve(
    blocks: BlockDual, random: np.random.Generator, turns: int, enough: float, budget: Budget
) -> None:
    """Passes over the cached outputs, until the gap over them is down to `enough`."""
    # Changing shards takes a product with the kernel.
    repeats = 5 if blocks.problem.gram is not None else 1
    for turn in range(turns // repeats):
        left = 0.0
        for shard in blocks.shards:
            with shard.entered() as space:
                for again in range(repeats):
                    own = shard.sweep(space, random, (turn * repeats + again) % 5 == 0)
            left += own
            if shard is blocks.shards[-1] or blocks.problem.width < _WIDE:
                blocks.note(turn + 1)
        if left <= enough or budget.spent:
            break
    blocks.settle()
