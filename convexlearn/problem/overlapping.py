"""Penalties that are sums of Euclidean norms of sparse rows, which may share coefficients:

    Σ_g ‖A_g·w‖₂  +  any ridge.

That covers `l1`, `total_variation` and `group_l2` with overlaps. A row of `l1` is a group of one,
and the strengths are part of A, so that each group's dual lies in the unit ball.
"""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.features.operators import Operator, Selection, Sparse
from convexlearn.functions.norms import GroupNorm
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.problem.groupwise import norm_strength
from convexlearn.problem.terms import Problem, Term


def is_sum_of_norms(problem: Problem) -> bool:
    """Return whether the penalties have this shape, and one of them sets coefficients to zero."""
    if problem.per_output is not None or problem.is_distributed:
        return False
    others = [term for term in problem.penalties if not _is_ridge(term)]
    are_norms = all(norm_strength(term.function) for term in others)
    are_sparse = all(isinstance(term.operator, Selection | Sparse) for term in others)
    return are_norms and are_sparse and any(isinstance(t.operator, Selection) for t in others)


def _is_ridge(term: Term) -> bool:
    return as_quadratic(term.function) is not None and isinstance(term.operator, Selection)


def _group_sizes(term: Term) -> Indices:
    if isinstance(term.function, OfNorm):
        assert isinstance(term.function.norm, GroupNorm)
        return term.function.norm.sizes
    return np.ones(term.operator.shape[0], np.intp)


class SumOfNorms:
    """The rows of all the penalties in one matrix. A ridge's rows are zero there."""

    def __init__(self, problem: Problem) -> None:
        from scipy import sparse

        self.terms = problem.penalties
        n_rows = [term.operator.shape[0] for term in self.terms]
        self._ends = np.cumsum(n_rows)[:-1]
        self._unscaled = [term.operator.to_sparse() for term in self.terms]
        strengths = [norm_strength(term.function) or 0.0 for term in self.terms]
        # The strength of each row, and the group that it is in.
        self.strength = np.repeat(strengths, n_rows)
        sizes = np.concatenate([_group_sizes(term) for term in self.terms])
        self.group = np.repeat(np.arange(len(sizes)), sizes)
        scaled = (each * rows for each, rows in zip(strengths, self._unscaled, strict=True))
        self.matrix = sparse.csr_array(sparse.vstack(list(scaled)))

    def by_term(self, values: Array) -> list[Array]:
        """Split values for all the rows into those of each term."""
        return np.split(values, self._ends)

    def on_features(self, features: Indices) -> tuple[list[Term], list[Indices]]:
        """Return the terms with all other coefficients at zero, and the rows that each keeps."""
        terms = []
        kept_rows = []
        firsts = [0, *self._ends]
        for term, matrix, first in zip(self.terms, self._unscaled, firsts, strict=True):
            narrow = matrix[:, features]
            rows = np.flatnonzero(np.diff(narrow.indptr))
            if not len(rows):
                continue
            narrow = narrow[rows]
            operator: Operator = Sparse(narrow)
            if isinstance(term.operator, Selection):
                operator = Selection(narrow.indices.astype(np.intp), narrow.data, len(features))
            if isinstance(term.function, OfNorm):
                sizes = np.unique(self.group[first + rows], return_counts=True)[1]
                narrowed = replace(term, function=OfNorm(GroupNorm(sizes), term.function.outer))
            else:
                narrowed = replace(term, function=term.function.rows(rows))
            terms.append(replace(narrowed, operator=operator))
            kept_rows.append(first + rows)
        return terms, kept_rows
