"""The split of a problem's terms into  g(w) + h(Kw),  where g and h* have cheap proximal maps.

The function g takes `l1`, `l2` and bounds on single coefficients, and norms of coefficients whose
prox follows theirs. The loss and every other term become rows of K.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.features.operators import Selection
from convexlearn.functions.base import Function
from convexlearn.functions.of_norm import OfNorm, is_of_vector_norm
from convexlearn.functions.piecewise import Piecewise, as_quadratic
from convexlearn.problem.terms import Problem, Term


class Splitting(NamedTuple):
    """The terms of g, which are entrywise or norms, and the terms of h with the loss first."""

    entrywise: tuple[Term, ...]
    norms: tuple[Term, ...]
    rows: tuple[Term, ...]


def has_compiled_prox(function: Function) -> bool:
    """Return whether the compiled steps have the prox of this function and of its conjugate."""
    return isinstance(function, Piecewise) or is_of_vector_norm(function)


def split(problem: Problem) -> Splitting:
    """Put as many terms into g as keep its prox exact.

    The prox of a norm may follow soft thresholding and the projection on an orthant, because the
    norm does not depend on signs. It may not follow a ridge, another bound or another norm.
    """
    entrywise = tuple(term for term in problem.penalties if _is_entrywise(term))
    is_taken = np.zeros(problem.width, bool)
    for term in entrywise:
        if not _commutes_with_scaling(term):
            is_taken |= term.operator.column_norms > 0
    norms = []
    for term in problem.penalties:
        if isinstance(term.function, OfNorm) and _selects_once(term):
            is_covered = term.operator.column_norms > 0
            if not np.any(is_covered & is_taken):
                norms.append(term)
                is_taken |= is_covered
    others = (term for term in problem.penalties if term not in (*entrywise, *norms))
    return Splitting(entrywise, tuple(norms), (*problem.blocks, *others))


def _selects_once(term: Term) -> bool:
    operator = term.operator
    return isinstance(operator, Selection) and np.bincount(operator.columns).max(initial=0) == 1


def _is_entrywise(term: Term) -> bool:
    """Return whether a term is `l1`, a ridge or a bound on single coefficients."""
    function = term.function
    if not isinstance(function, Piecewise) or not _selects_once(term):
        return False
    if (square := as_quadratic(function)) is not None:
        return not np.any(square.kink)
    return function.is_constraint or function.radius is not None


def _commutes_with_scaling(term: Term) -> bool:
    """Return whether an entrywise term is positively homogeneous: `l1`, or a bound at zero."""
    assert isinstance(term.function, Piecewise)
    return not any(piece.curved or np.any(piece.kink) for piece in term.function.pieces)
