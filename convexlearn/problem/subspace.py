"""A problem on the subspace where some coefficients are zero and some neighbours are equal.

Each set of tied coefficients becomes one variable, whose column is a sum of theirs. The basis is
orthonormal. Rows of the penalties that vanish on the subspace are left out.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, SparseMatrix
from convexlearn.features.operators import (
    Dense,
    Explicit,
    Operator,
    Selection,
    Sparse,
    as_operator,
)
from convexlearn.features.per_output import PerOutput, on_features
from convexlearn.functions.norms import GroupNorm, SumNorm
from convexlearn.functions.of_norm import OfNorm, is_of_vector_norm
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.constraint_rows import stated_box
from convexlearn.problem.terms import Problem, Term

# Sums of sparse columns are stored densely once this fraction of their entries is filled.
_DENSE_ENOUGH = 0.2
# A sum below this fraction of its summands is a rounding error.
_CANCELLED = 1e-12


class Differences(NamedTuple):
    """The rows of a matrix that are  end_scale·w[end] − start_scale·w[start],  with scales > 0."""

    rows: Indices
    starts: Indices
    ends: Indices
    start_scales: Array
    end_scales: Array

    def where(self, kept: Mask | Indices) -> "Differences":
        return Differences._make(part[kept] for part in self)

    def at(self, w: Array) -> Array:
        return self.end_scales * w[self.ends] - self.start_scales * w[self.starts]


def differences_in(matrix: SparseMatrix) -> Differences:
    """Return the rows of a CSR matrix that have one positive entry and one negative."""
    rows = np.flatnonzero(np.diff(matrix.indptr) == 2)
    first = matrix.indptr[rows]
    are_opposite = matrix.data[first] * matrix.data[first + 1] < 0
    first = first[are_opposite]
    negative = first + (matrix.data[first] > 0)
    positive = first + (matrix.data[first] < 0)
    columns = matrix.indices.astype(np.intp)
    return Differences(
        rows[are_opposite],
        columns[negative],
        columns[positive],
        -matrix.data[negative],
        matrix.data[positive],
    )


def differences_among(rows: Iterable[tuple[Term, Mask | bool]]) -> Differences:
    """Return the differences among the marked rows of these penalties, as one list."""
    parts = []
    for term, is_marked in rows:
        if isinstance(term.operator, Sparse):
            links = differences_in(term.operator.matrix)
            parts.append(
                links.where(np.broadcast_to(is_marked, term.operator.shape[0])[links.rows])
            )
    none = np.zeros(0, np.intp)
    empty = Differences(none, none, none, np.zeros(0), np.zeros(0))
    return Differences(*map(np.concatenate, zip(empty, *parts, strict=True)))


def has_kink_at_zero(term: Term) -> bool:
    """Return whether a penalty can hold single rows, or small groups of them, at zero."""
    function = term.function
    if isinstance(function, Piecewise):
        is_at_zero = any(not p.curved and not np.any(p.kink) for p in function.pieces)
        return is_at_zero and not np.any(term.shift)
    if not isinstance(function, OfNorm):
        return False
    norm = function.norm
    return isinstance(norm, SumNorm) or (isinstance(norm, GroupNorm) and len(norm.sizes) > 1)


def may_vanish(problem: Problem) -> Mask:
    """Return the coefficients that a penalty can hold at zero, and whose bounds allow it."""
    covered = np.zeros(problem.width, bool)
    for term in problem.penalties:
        if isinstance(term.operator, Selection) and has_kink_at_zero(term):
            covered[term.operator.columns] = True
    box = stated_box(problem.penalties, problem.width)
    return covered & (box.lower <= 0) & (box.upper >= 0)


def possible_ties(problem: Problem) -> Differences:
    """Return the differences of two coefficients that a penalty can hold at zero."""
    return differences_among((term, has_kink_at_zero(term)) for term in problem.penalties)


def can_restrict(problem: Problem) -> bool:
    """Return whether `Subspace.restricted` takes the problem, whatever its zeros and ties."""
    return problem.per_output is None and all(
        term.function.separable or is_of_vector_norm(term.function) for term in problem.penalties
    )


class Subspace:
    """The points with w = ratio ⊙ v[variable], where a ratio of zero holds a coefficient there."""

    def __init__(self, zeros: Mask, ties: Differences) -> None:
        """Hold these coefficients at zero, and these differences.

        A coefficient is tied to at most one later one, so in a graph with cycles some ties lapse.
        """
        from scipy import sparse

        p = len(zeros)
        root = np.arange(p)
        ratio = np.ones(p)
        is_forward = ties.starts < ties.ends
        earlier = np.where(is_forward, ties.starts, ties.ends)
        root[earlier] = np.where(is_forward, ties.ends, ties.starts)
        ratio[earlier] = (ties.end_scales / ties.start_scales) ** np.where(is_forward, 1, -1)
        while not np.array_equal(further := root[root], root):
            ratio = ratio * ratio[root]
            root = further
        self.features = np.flatnonzero(np.bincount(root, zeros, p)[root] == 0)
        roots, variables = np.unique(root[self.features], return_inverse=True)
        ratio = ratio[self.features]
        self.width = len(roots)
        self.variable = np.full(p, -1)
        self.variable[self.features] = variables
        self.ratio = np.zeros(p)
        self.ratio[self.features] = ratio / np.sqrt(np.bincount(variables, ratio**2))[variables]
        parts = self.ratio[self.features], (self.features, variables)
        self._basis = sparse.csr_array(parts, shape=(p, self.width))

    def coordinates(self, w: Array) -> Array:
        """Return the v of the nearest point of the subspace."""
        return w @ self._basis

    def point(self, v: Array) -> Array:
        return self._basis @ v

    def restricted(self, problem: Problem) -> tuple[Problem, list[Indices]]:
        """Return the problem on the subspace, and the rows that each penalty keeps.

        A penalty that keeps none is left out.
        """
        blocks = tuple(replace(b, operator=self._design(b.operator)) for b in problem.blocks)
        narrowed = [self._rows(term.operator) for term in problem.penalties]
        penalties = tuple(
            _on_rows(term, rows, operator)
            for term, (operator, rows) in zip(problem.penalties, narrowed, strict=True)
            if len(rows)
        )
        return replace(problem, blocks=blocks, penalties=penalties), [rows for _, rows in narrowed]

    def _design(self, operator: Operator) -> Explicit:
        assert isinstance(operator, Explicit)
        if isinstance(operator, PerOutput):
            return on_features(operator, self._shared_features(operator))
        if self.width == len(self.features):
            return on_features(operator, self.features)
        if isinstance(operator, Dense):
            return Dense((self._basis.T @ operator.matrix.T).T)
        sums = operator.matrix @ self._basis
        is_filled = sums.nnz >= _DENSE_ENOUGH * sums.shape[0] * sums.shape[1]
        return Dense(sums.toarray(order="F")) if is_filled else Sparse(sums)

    def _rows(self, operator: Operator) -> tuple[Operator, Indices]:
        """Return a penalty's operator on the subspace, and the rows of it that do not vanish."""
        if isinstance(operator, Selection):
            rows = np.flatnonzero(self.variable[operator.columns] >= 0)
            columns = operator.columns[rows]
            scale = operator.scale[rows] * self.ratio[columns]
            return Selection(self.variable[columns], scale, self.width), rows
        if isinstance(operator, PerOutput):
            return self._rows_of_each_output(operator)
        assert isinstance(operator, Explicit)
        product = operator.matrix @ self._basis
        # An entry that has cancelled must be exactly zero, or it would seem to limit a variable.
        product = product * (abs(product) > _CANCELLED * (abs(operator.matrix) @ self._basis))
        rows = np.flatnonzero(abs(product) @ np.ones(self.width))
        return as_operator(product[rows]), rows

    def _shared_features(self, operator: PerOutput) -> Indices:
        """Return the features of one output. All outputs must have the same, and no ties."""
        features = self.features[self.features < operator.p]
        assert self.width == operator.k * len(features)
        return features

    def _rows_of_each_output(self, operator: PerOutput) -> tuple[Operator, Indices]:
        assert operator.plus is None
        base = on_features(operator.base, self._shared_features(operator))
        rows = np.flatnonzero(base.row_norms)
        every_output = rows + operator.n * np.arange(operator.k)[:, None]
        return PerOutput(base.rows(rows), operator.k), every_output.ravel()


def kept_duals(duals: list[Array], kept: list[Indices]) -> list[Array]:
    """Return the duals of a restricted problem, given the rows that each penalty keeps."""
    n_blocks = len(duals) - len(kept)
    pairs = zip(duals[n_blocks:], kept, strict=True)
    return duals[:n_blocks] + [alpha[rows] for alpha, rows in pairs if len(rows)]


def _on_rows(term: Term, rows: Indices, operator: Operator) -> Term:
    """Return a term on these of its rows, where the others are zero."""
    function = term.function
    if not isinstance(function, OfNorm):
        function = function.rows(rows)
    elif isinstance(function.norm, GroupNorm):
        sizes = function.norm.sizes
        counts = np.bincount(np.arange(len(sizes)).repeat(sizes)[rows])
        function = OfNorm(GroupNorm(counts[counts > 0]), function.outer)
    shift = term.shift[rows] if isinstance(term.shift, np.ndarray) else term.shift
    return replace(term, function=function, operator=operator, shift=shift)
