"""A problem is a sum of terms f(Aw + shift); a solution is w and one dual α per term.

The loss is cut into row blocks, each a term of its own. Steps that visit the data map over the
terms and add up what comes back, which is never larger than width².
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, Indices, Mask, total
from convexlearn.features.operators import Explicit, Operator, Selection, stacked
from convexlearn.features.per_output import PerOutput
from convexlearn.functions.base import Function
from convexlearn.functions.conic import Need, as_fraction
from convexlearn.functions.piecewise import Piecewise
from convexlearn.remote import held, summed

# The origin of the constraint that keeps a loss's outputs in order on every row.
ORDERING = "loss.noncrossing"

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Term:
    """One summand of the objective: function(operator·w + shift)."""

    function: Function
    operator: Operator
    shift: Entrywise = 0.0
    # The spec's key that it comes from: "loss", "regularizer[0]", "constraints[1]".
    origin: str = "loss"
    # What a constraint's violation is measured against.
    size: float = 0.0

    def at(self, w: Array) -> Array:
        """Return the function's argument at w."""
        z = self.operator.apply(w)
        if isinstance(self.shift, np.ndarray) or self.shift:
            z += self.shift
        return z

    @property
    def is_bound(self) -> bool:
        """Whether it confines single coefficients, which a solution must respect exactly."""
        entrywise = isinstance(self.function, Piecewise) and isinstance(self.operator, Selection)
        return entrywise and self.function.is_constraint


class OutputScales(NamedTuple):
    """The natural sizes of each output, where the loss takes them one by one."""

    # Of a change in score.
    units: Array
    # What the violation of a constraint on its scores is measured against.
    sizes: Array
    # A good constant score, measured from the origin.
    constants: Array


@dataclass(frozen=True, eq=False)
class Problem:
    """The minimisation of a sum of terms, with the natural sizes that tolerances refer to."""

    # The loss, in row blocks.
    blocks: tuple[Term, ...]
    # Regularizers and constraints.
    penalties: tuple[Term, ...]
    # Natural sizes: of a change in score (and so of an entry of w), and of the objective.
    score_unit: float
    objective_unit: float
    # At least s, the best constant's loss, and what stands in for s where it is zero or infinite.
    reference: float
    # Searches for s, which is rarely needed. None where it is zero or infinite.
    best_constant: Callable[[], float | None]
    constant: float = 0.0
    output_scales: OutputScales | None = None
    # The results of `memoised` functions.
    memo: dict[Callable[..., Any], Any] = field(default_factory=dict, init=False, repr=False)

    def size(self, objective: float) -> float:
        """Return what a solver measures its error against: a little below the certificate's."""
        return max(abs(objective), 1e-7 * self.reference)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return self.blocks + self.penalties

    @property
    def width(self) -> int:
        return self.blocks[0].operator.shape[1]

    @cached_property
    def n_rows(self) -> int:
        return sum(block.operator.shape[0] for block in self.blocks)

    @property
    def n_blocks(self) -> int:
        """The number of the loss's blocks, counting each that workers hold."""
        return sum(getattr(block.operator, "n_blocks", 1) for block in self.blocks)

    @property
    def loss(self) -> Function:
        """The first block's function, whose capabilities all blocks share."""
        return self.blocks[0].function

    @property
    def is_distributed(self) -> bool:
        """Whether workers hold the rows, and with them the loss's arguments and duals."""
        return hasattr(self.blocks[0], "remote")

    @property
    def per_output(self) -> PerOutput | None:
        """The loss's one operator, where there are many outputs on one design."""
        operator = self.blocks[0].operator.prototype
        return operator if isinstance(operator, PerOutput) and len(self.blocks) == 1 else None

    @cached_property
    def needs(self) -> frozenset[Need] | None:
        """What its conic form needs beyond a linear program; None where it has no such form."""
        each = [term.function.needs for term in self.terms]
        return None if None in each else frozenset().union(*filter(None, each))

    @property
    def has_rational_powers(self) -> bool:
        """Whether second-order cones can stand in for its power cones."""
        return all(as_fraction(t.function.exponent) for t in self.terms if t.function.exponent)

    @cached_property
    def free_columns(self) -> Mask:
        """The coefficients that only the loss sees, in every output."""
        free = np.ones(self.width, bool)
        for term in self.penalties:
            free &= term.operator.column_norms == 0
        if (design := self.per_output) is not None:
            free = np.tile(free.reshape(design.k, -1).all(axis=0), design.k)
        return free

    @cached_property
    def coupling_terms(self) -> list[Term]:
        """The terms whose rows mix coefficients."""
        return [term for term in self.terms if not isinstance(term.operator, Selection)]

    @cached_property
    def coupling_rows(self) -> Explicit:
        """The operators of the coupling terms, stacked."""
        return stacked([term.operator for term in self.coupling_terms])

    @cached_property
    def units(self) -> list[tuple[Entrywise, Entrywise]]:
        """For each term, the natural sizes of its argument's entries and of its dual's."""
        per_row = self.objective_unit / self.n_rows
        sizes: list[tuple[Entrywise, Entrywise]] = [
            (self.score_unit, per_row / self.score_unit) for _ in self.blocks
        ]
        for term in self.penalties:
            unit = self.score_unit * term.operator.row_norms
            sizes.append(
                sizes[0] if term.origin == ORDERING else (unit, self.objective_unit / unit)
            )
        return sizes

    def arguments(self, w: Array) -> list[Array]:
        """Return each term's argument at w."""
        return parallel.each(lambda term: term.at(w), self.terms)

    def value(self, arguments: list[Array]) -> float:
        """Return the objective, leaving out constraints."""
        return self.constant + sum(self.values(arguments))

    def values(self, arguments: list[Array]) -> list[float]:
        """Return each term's value."""
        return [summed(_value, term, z) for term, z in zip(self.terms, arguments, strict=True)]

    def adjoint(self, duals: list[Array]) -> Array:
        """Return Σ Aⱼ'αⱼ, which is zero for a feasible dual."""
        parts = parallel.each(lambda term, alpha: term.operator.adjoint(alpha), self.terms, duals)
        return total(parts)

    def summands(self, duals: list[Array], columns: Indices | None = None) -> Array:
        """Return the size of the numbers that `adjoint` adds up, for these columns or for all."""
        parts = parallel.each(
            lambda term, alpha: term.operator.summands(alpha, columns), self.terms, duals
        )
        return total(parts)

    def zero_solution(self) -> Solution:
        """Return the point at zero, with zero duals."""
        return Solution(np.zeros(self.width), [held(_zeros, term) for term in self.terms])


def memoised(function: Callable[[Problem], T]) -> Callable[[Problem], T]:
    """Compute a property once for each problem.

    The points of a path share the result, so it must not depend on the regularizers' strengths.
    """

    @wraps(function)
    def remembering(problem: Problem) -> T:
        if remembering not in problem.memo:
            problem.memo[remembering] = function(problem)
        result: T = problem.memo[remembering]
        return result

    return remembering


def _value(term: Term, z: Array) -> float:
    return term.function.value(z)


def _zeros(term: Term) -> Array:
    return np.zeros(term.operator.shape[0])


@dataclass(frozen=True)
class Solution:
    """A point w, with a guess at the dual α of each term."""

    w: Array
    duals: list[Array]


@dataclass(frozen=True)
class Rewritten:
    """An equivalent problem, the way back from its solutions, and what was done, in words."""

    problem: Problem
    postsolve: Callable[[Solution], Solution] = lambda solution: solution
    steps: list[str] = field(default_factory=list)
    # The way there, for a point to start from.
    map_start: Callable[[Solution], Solution] = lambda solution: solution

    def then(self, rule: Callable[[Problem], Rewritten | None]) -> Rewritten:
        """Apply a rule, which returns None where it has nothing to do."""
        further = rule(self.problem)
        if further is None:
            return self
        return Rewritten(
            further.problem,
            lambda solution: self.postsolve(further.postsolve(solution)),
            self.steps + further.steps,
            lambda solution: further.map_start(self.map_start(solution)),
        )
