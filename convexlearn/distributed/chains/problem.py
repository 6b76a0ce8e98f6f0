"""A smooth structured loss whose examples are in parts, on the workers of a Dask cluster.

A part is a problem of its own, with no penalties. A question takes one round trip: the point goes
to each worker once, and the sum over that worker's parts comes back. No question leaves anything
behind, so a lost part is only posed again.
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


class Totals(NamedTuple):
    k: int
    n_columns: int
    n_shared: int
    is_associative: bool
    n_examples: int
    weight_of_items: float
    at_zero: float


def _totals(part: StructuredProblem) -> Totals:
    at_zero = float(part.weight @ part.losses(np.zeros(part.width)))
    shape = part.k, part.n_columns, part.n_shared, part.is_associative
    return Totals(*shape, len(part.weight), part.weight_of_items, at_zero)


def _added_totals(a: Totals, b: Totals) -> Totals:
    return Totals(*a[:4], *added(a[4:], b[4:]))


def _leading(direction: Array, *answers: Array) -> Array:
    slopes = np.unique(np.vstack(answers), axis=0)
    return slopes[np.argsort(-(slopes @ direction), kind="stable")[:_MOST_OUTSCORING]]


def _outscoring(part: StructuredProblem, direction: Array, columns: Indices) -> Array:
    return _leading(direction[columns], part.outscoring(direction, columns))


def _on_threads(count: int, question: Callable[..., T], *arguments: Any) -> T:
    with parallel.team(count > 1, count):
        return question(*arguments)


@dataclass(frozen=True, eq=False)
class OverParts(SummedProblem):
    # A `StructuredProblem` each.
    parts: Remote
    # Of a worker.
    threads: int
    totals: Totals
    memory_budget: float
    penalties: tuple[Term, ...] = ()
    kind = "crf"

    @classmethod
    def of(cls, parts: Remote, threads: int, memory_budget: float) -> "OverParts":
        return cls(parts, threads, summed(_totals, parts, add=_added_totals), memory_budget)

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
        return self.totals.at_zero or 1.0

    @property
    def weight_of_items(self) -> float:
        return self.totals.weight_of_items

    def _ask(
        self, question: Callable[..., T], *given: Any, add: Callable[[Any, Any], Any] = added
    ) -> T:
        return summed(_on_threads, self.threads, question, self.parts, *given, add=add)

    def tangent(self, image: Array) -> tuple[float, Array]:
        return self._ask(StructuredProblem.tangent, image)

    def tangents_near(self, image: Array, entries: Indices, steps: Array) -> tuple[Array, Array]:
        count = max(_MOST_NUMBERS // len(image), 1)
        found = [
            self._ask(StructuredProblem.tangents_near, image, entries[some], steps[some])
            for some in (slice(i, i + count) for i in range(0, len(steps), count))
        ]
        values, slopes = map(np.concatenate, zip(*found, strict=True))
        return values, slopes

    def usage(self) -> FeatureUsage:
        return self._ask(StructuredProblem.usage)

    def design_products(self) -> Array:
        return self._ask(StructuredProblem.design_products)

    def largest_score(self, image: Array) -> float:
        return float(self._ask(StructuredProblem.largest_score, image, add=np.maximum))

    def outscoring(self, direction: Array, columns: Indices) -> Array:
        return self._ask(_outscoring, direction, columns, add=partial(_leading, direction[columns]))
