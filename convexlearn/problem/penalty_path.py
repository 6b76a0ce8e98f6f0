"""A problem's penalties as one regularizer is multiplied by a factor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.functions.base import Function
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.groupwise import Groupwise, groupwise
from convexlearn.problem.terms import Problem, Term

# What a problem has worked out from its operators alone.
_SAME_AT_ANY_STRENGTH = ("free_columns", "coupling_rows", "units", "n_rows", "memo")


def with_penalties(problem: Problem, penalties: tuple[Term, ...]) -> Problem:
    """Return the problem with other penalties, which have the operators that its own have."""
    twin = replace(problem, penalties=penalties)
    known = vars(problem)
    vars(twin).update((name, known[name]) for name in _SAME_AT_ANY_STRENGTH if name in known)
    return twin


def times(function: Function, factor: float) -> Function | None:
    """Return a multiple of a function, or None if it must be built anew from its component."""
    if isinstance(function, Piecewise):
        return Piecewise(*function.pieces, weight=factor)
    if isinstance(function, OfNorm):
        return OfNorm(function.norm, Piecewise(*function.outer.pieces, weight=factor))
    return None


def with_functions(
    terms: tuple[Term, ...], origin: str, functions: Sequence[Function | None]
) -> tuple[Term, ...]:
    """Return the terms, with these functions in turn in those that come from one key."""
    new = filter(None, functions)
    return tuple(replace(t, function=next(new)) if t.origin == origin else t for t in terms)


@dataclass(frozen=True)
class PenaltyPath:
    """`Groupwise` penalties, of which those from one origin are multiplied by a factor."""

    terms: tuple[Term, ...]
    origin: str
    # The bounds and the groups, with the strengths of the terms that do not vary.
    fixed: Groupwise
    # The strengths of the others, at a factor of one. Its rows are l1, l2 and the groups' weight.
    varied: Array

    @classmethod
    def of(cls, problem: Problem, origin: str) -> PenaltyPath | None:
        """Return the path of this origin's terms, or None if the penalties are not `Groupwise`."""
        whole = groupwise(problem)
        varied_terms = tuple(term for term in problem.penalties if term.origin == origin)
        if isinstance(whole, str) or not varied_terms:
            return None
        fixed_terms = tuple(term for term in problem.penalties if term.origin != origin)

        def strengths(terms: tuple[Term, ...]) -> Array:
            if not terms:
                return np.zeros((3, len(whole.l1)))
            is_all = len(terms) == len(problem.penalties)
            part = whole if is_all else groupwise(replace(problem, penalties=terms))
            assert isinstance(part, Groupwise)
            return np.array([part.l1, part.l2, part.weight])

        l1, l2, weight = strengths(fixed_terms)
        fixed = replace(whole, l1=l1, l2=l2, weight=weight)
        return cls(problem.penalties, origin, fixed, strengths(varied_terms))

    def terms_at(self, factor: float) -> tuple[Term, ...]:
        """Return the penalties at this factor, as terms."""
        functions = [times(t.function, factor) for t in self.terms if t.origin == self.origin]
        return with_functions(self.terms, self.origin, functions)

    def at(self, factor: float | Array) -> Groupwise:
        """Return the penalties at this factor. A column of factors gives strengths in rows."""
        fixed = self.fixed
        return Groupwise(
            fixed.l1 + factor * self.varied[0],
            fixed.l2 + factor * self.varied[1],
            fixed.lower,
            fixed.upper,
            fixed.weight + factor * self.varied[2] if fixed.has_groups else fixed.weight,
            fixed.group_head,
            fixed.has_groups,
            fixed.has_bounds,
        )

    def on(self, features: Indices) -> PenaltyPath:
        """Return the strengths of these features, which are whole groups, each in one run."""
        varied = self.varied[:, features]
        fixed = self.fixed.on(features)
        if varied[2].any():
            fixed = replace(fixed, has_groups=True)
        return PenaltyPath((), self.origin, fixed, varied)
