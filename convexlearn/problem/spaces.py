"""Where the normal equations  (Σⱼ Aⱼ'DⱼAⱼ) x = r  are cheapest to solve, and what that costs.

| space       | what is factorised                                                       |
|-------------|--------------------------------------------------------------------------|
| `columns`   | the p × p matrix                                                         |
| `levels`    | what is left of it without the diagonal block of a large category        |
| `sparse`    | the p × p matrix as a sparse one, where penalties join such levels       |
| `rows`      | a matrix of the long rows, after a sparse factor of the penalties' short |
| `outputs`   | a p × p matrix for each output, where nothing couples them               |
| `iterative` | nothing, since each of those would be too large                          |
"""

from collections.abc import Sequence
from functools import reduce
from typing import Literal, TypeAlias

import numpy as np

from convexlearn.features.operators import Operator, Selection, Sparse
from convexlearn.features.per_output import PerOutput
from convexlearn.functions.of_norm import is_of_lengths, is_of_maximum
from convexlearn.problem.terms import ORDERING, Problem, Term, memoised

Space: TypeAlias = Literal["columns", "levels", "sparse", "rows", "outputs", "iterative"]

# A dense factor may be this wide, or as large as the data already is.
LARGEST_FACTOR = 4000
# About what BLAS does on a small machine.
OPERATIONS_PER_SECOND = 3e10
# Filling, scaling and copying a dense matrix take as long as this many of them for each entry.
_PER_ENTRY = 400
# Up to this width the columns' system is the cheapest, however few the rows are.
_NARROW = 64
# Up to this width a dense factor costs no more than the sparse ways around it.
_CHEAPLY_DENSE = 400
# A sparse factor is slow where it is dense, so it takes at most this many columns beside the
# levels, and this many long rows.
_WIDEST_BORDER = 300
_MOST_LONG_ROWS = 50
# Assembling and factorising a sparse matrix runs this many times slower than BLAS.
_SPARSE_SLOWDOWN = 100
# A penalty whose rows have at most this many entries, on average, has a sparse Gram matrix.
_LONGEST_SHORT_ROW = 12


def keeps_outputs_apart(operator: Operator) -> bool:
    """Return whether each row of an operator sees only one of many outputs."""
    return isinstance(operator, PerOutput) and not operator.has_differences


def has_short_rows(penalty: Term) -> bool:
    """Return whether each of a penalty's rows sees only a few coefficients."""
    operator = penalty.operator
    if isinstance(operator, PerOutput) and penalty.origin != ORDERING:
        operator = operator.base
    is_short = operator.n_stored <= _LONGEST_SHORT_ROW * operator.shape[0]
    return isinstance(operator, Selection) or (isinstance(operator, Sparse) and is_short)


def _long_rows(problem: Problem) -> list[Term]:
    """Return the terms whose rows fill the system: the loss, and any sums of many coefficients."""
    return [*problem.blocks, *(term for term in problem.penalties if not has_short_rows(term))]


def _most_numbers(problem: Problem) -> int:
    return max(LARGEST_FACTOR**2, 2 * sum(t.operator.n_stored for t in problem.coupling_terms))


def can_factor_penalties(problem: Problem) -> bool:
    """Return whether the long rows may be made dense, for a sparse factor of the short ones."""
    rows = sum(term.operator.shape[0] for term in _long_rows(problem))
    # The columns' Gram matrix of sparse data costs little, so only their factor is to be beaten.
    is_sparse = problem.blocks[0].operator.is_sparse and problem.width <= LARGEST_FACTOR
    is_wide = problem.width > max((2 if is_sparse else 1.5) * rows, _CHEAPLY_DENSE)
    return is_wide and problem.per_output is None and rows * problem.width <= _most_numbers(problem)


def _longest_run(terms: Sequence[Term], width: int) -> range:
    """Return the longest run of columns in which no row has two entries, as in one category."""
    nearest = reduce(np.maximum, (term.operator.nearest_overlaps() for term in terms))
    firsts = np.maximum.accumulate(nearest) + 1
    last = int(np.argmax(np.arange(width) - firsts))
    return range(int(firsts[last]), last + 1)


@memoised
def levels_of(problem: Problem) -> range:
    """Return the longest run of columns whose block of the system is diagonal."""
    return _longest_run(problem.coupling_terms, problem.width)


@memoised
def _n_beside_levels(problem: Problem) -> int:
    """Return how many of the design's columns are no level of its largest category, at most."""
    p = problem.width
    design = problem.blocks[0].operator
    if p <= _CHEAPLY_DENSE or not design.is_sparse:
        return p
    counts = design.counts if isinstance(design, Sparse) else None
    if counts is not None and np.partition(counts, p // 2)[: p // 2].sum() > problem.n_rows:
        # Not even the emptiest half of the columns can be one category's.
        return p
    return p - len(_longest_run(problem.blocks, p))


def _has_diagonal_levels(problem: Problem) -> bool:
    p = problem.width
    if 2 * _n_beside_levels(problem) >= p:
        return False
    others = p - len(levels_of(problem))
    return 2 * others <= min(p, problem.n_rows) and others * p <= _most_numbers(problem)


def _has_sparse_factor(problem: Problem) -> bool:
    if _n_beside_levels(problem) >= min(_WIDEST_BORDER + 1, problem.width / 2):
        return False
    n_long = sum(term.operator.shape[0] for term in _long_rows(problem)) - problem.n_rows
    return n_long <= _MOST_LONG_ROWS


def space_of(problem: Problem) -> Space:
    """Return the space in which the problem's system is cheapest to solve."""
    if problem.is_distributed or (problem.width <= _NARROW and problem.per_output is None):
        return "columns"
    if _has_diagonal_levels(problem):
        return "levels"
    if _has_sparse_factor(problem):
        return "sparse"
    if can_factor_penalties(problem):
        return "rows"
    operators = [term.operator for term in problem.coupling_terms]
    rows = sum(operator.shape[0] for operator in operators)
    columns = problem.width
    space: Space = "columns" if columns <= max(1.5 * rows, _NARROW) else "rows"
    size = columns if space == "columns" else rows
    most_numbers = _most_numbers(problem)
    fits = size**2 <= most_numbers
    if (design := problem.per_output) and all(map(keeps_outputs_apart, operators)):
        cheaper = design.k * design.p**3 <= size**3
        if design.k * design.p**2 <= 2 * most_numbers and (cheaper or not fits):
            return "outputs"
    return space if fits else "iterative"


def space_with_cones(problem: Problem) -> Space:
    """Return the space of an interior-point method's system, in which a norm ties its entries."""
    space = space_of(problem)
    has_cones = any(is_of_lengths(term.function) for term in problem.terms)
    joins_classes = problem.per_output is not None and not problem.loss.separable
    if joins_classes and not is_of_maximum(problem.loss):
        is_possible = False
    elif not has_cones or space == "sparse":
        is_possible = True
    elif space == "levels" and _has_sparse_factor(problem):
        return "sparse"
    else:
        is_possible = space == "columns" or (space == "rows" and can_factor_penalties(problem))
    if is_possible:
        return space
    return "columns" if problem.width <= LARGEST_FACTOR else "iterative"


def _to_factorise(side: float) -> float:
    return side**3 / 3 + _PER_ENTRY * side**2


def seconds_to_solve(problem: Problem, space: Space | None = None) -> float:
    """Return about how long it takes to form and factorise the system, by default in `space_of`.

    Conjugate gradients count as nothing, since they can be given up after any step.
    """
    space = space or space_of(problem)
    if space == "iterative":
        return 0.0
    terms = _long_rows(problem) if can_factor_penalties(problem) else problem.coupling_terms
    rows = sum(term.operator.shape[0] for term in terms)
    stored = float(sum(term.operator.n_stored for term in terms))
    k = problem.per_output.k if problem.per_output else 1
    p = problem.width / k
    if space == "rows":
        is_made_dense = len(terms) < len(problem.coupling_terms)
        operations = (rows**2 * p if is_made_dense else stored**2 / p) + _to_factorise(rows)
    else:
        # Those for one output. Outputs that are tied together cost k² Gram matrices and one factor.
        gram = stored**2 * k / max(rows, 1)
        factor = _to_factorise(p)
        if space == "levels":
            others = p - len(levels_of(problem))
            factor = p * others * (others + _PER_ENTRY)
        if space == "sparse":
            factor = _SPARSE_SLOWDOWN * (gram + p * (_n_beside_levels(problem) + 20) ** 2 / 3)
        operations = k * (gram + factor) if space == "outputs" else k**2 * gram + k**3 * factor
    return operations / OPERATIONS_PER_SECOND
