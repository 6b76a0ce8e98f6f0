"""A smooth structured loss whose examples are in partitions that the workers hold.

A partition is a problem of its own, with no penalties. A question takes one round trip: the point
goes to each worker once, and the sum over that worker's partitions comes back. No question leaves
anything behind, so a lost partition is only posed again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.families.structured.summed_problem import FeatureUsage, SummedProblem
from convexlearn.problem.terms import Term
from convexlearn.remote import Remote, added, summed

T = TypeVar("T")

# Several tangents share a round trip, up to this many numbers in all.
_MOST_NUMBERS = 1_000_000
# The most outputs that one call of `outscoring` brings back.
_MOST_OUTSCORING = 200


class ChainTotals(NamedTuple):
    """The shape that all partitions share, in four fields, and then sums over their examples."""

    k: int
    n_columns: int
    n_shared: int
    is_associative: bool
    n_examples: int
    weight_of_items: float
    loss_at_zero: float


def _totals(partition: StructuredProblem) -> ChainTotals:
    loss_at_zero = float(partition.weight @ partition.losses(np.zeros(partition.width)))
    shape = partition.k, partition.n_columns, partition.n_shared, partition.is_associative
    return ChainTotals(*shape, len(partition.weight), partition.weight_of_items, loss_at_zero)


def _merge_totals(a: ChainTotals, b: ChainTotals) -> ChainTotals:
    return ChainTotals(*a[:4], *added(a[4:], b[4:]))


def _steepest(direction: Array, *answers: Array) -> Array:
    """Return the distinct slopes that rise most along the direction, up to a limit."""
    slopes = np.unique(np.vstack(answers), axis=0)
    return slopes[np.argsort(-(slopes @ direction), kind="stable")[:_MOST_OUTSCORING]]


def _outscoring(partition: StructuredProblem, direction: Array, columns: Indices) -> Array:
    return _steepest(direction[columns], partition.outscoring(direction, columns))


def _on_threads(count: int, question: Callable[..., T], *arguments: Any) -> T:
    with parallel.team(count > 1, count):
        return question(*arguments)


@dataclass(frozen=True, eq=False)
class DistributedChainProblem(SummedProblem):
    """The problem of a CRF, which asks the workers for every sum over its examples."""

    # Each is a `StructuredProblem`.
    partitions: Remote
    # The number that each worker has.
    threads: int
    totals: ChainTotals
    memory_budget: float
    penalties: tuple[Term, ...] = ()
    kind = "crf"

    @classmethod
    def of(
        cls, partitions: Remote, threads: int, memory_budget: float
    ) -> "DistributedChainProblem":
        """Return the problem on these partitions, after one round trip for their totals."""
        return cls(
            partitions, threads, summed(_totals, partitions, add=_merge_totals), memory_budget
        )

    @property
    def k(self) -> int:
        return self.totals.k

    @property
    def n_columns(self) -> int:
        return self.totals.n_columns

    @property
    def n_shared(self) -> int:
        return self.totals.n_shared

    @property
    def is_exact(self) -> bool:
        return True

    @property
    def is_associative(self) -> bool:
        return self.totals.is_associative

    @property
    def reference(self) -> float:
        return self.totals.loss_at_zero or 1.0

    @property
    def weight_of_items(self) -> float:
        return self.totals.weight_of_items

    def _ask(
        self, question: Callable[..., T], *arguments: Any, add: Callable[[Any, Any], Any] = added
    ) -> T:
        """Put a question to every partition, and return the sum of the answers."""
        return summed(_on_threads, self.threads, question, self.partitions, *arguments, add=add)

    def tangent(self, image: Array) -> tuple[float, Array]:
        return self._ask(StructuredProblem.tangent, image)

    def tangents_near(self, image: Array, entries: Indices, steps: Array) -> tuple[Array, Array]:
        count = max(_MOST_NUMBERS // len(image), 1)
        batches = [
            self._ask(StructuredProblem.tangents_near, image, entries[batch], steps[batch])
            for batch in (slice(i, i + count) for i in range(0, len(steps), count))
        ]
        values, slopes = map(np.concatenate, zip(*batches, strict=True))
        return values, slopes

    def usage(self) -> FeatureUsage:
        return self._ask(StructuredProblem.usage)

    def design_products(self) -> Array:
        return self._ask(StructuredProblem.design_products)

    def largest_score(self, image: Array) -> float:
        return float(self._ask(StructuredProblem.largest_score, image, add=np.maximum))

    def outscoring(self, direction: Array, columns: Indices) -> Array:
        return self._ask(
            _outscoring, direction, columns, add=partial(_steepest, direction[columns])
        )
