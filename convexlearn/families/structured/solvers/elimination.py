"""The Newton system of the program with messages, solved one example at a time.

With B the balance equations, U the parts' usage of the scores z = Aw, and D the barrier's curvature
on the parts, the messages of one example meet only its own scores. Eliminating them leaves

    M = U′DU − U′DB·(B′DB)⁻¹·B′DU

on those, and then R + A′MA on the weights, where the diagonal R is the penalties' curvature. Each
column of W meets only its own cells, so a product with A is one with the design for each label.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix, ends_of
from convexlearn.families.structured.message_program import MessageProgram
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.families.structured.solvers.label_bases import LabelBases, bases_for
from convexlearn.problem.linear_systems import Solve
from convexlearn.progress import raise_if_abandoned

# Examples are added to the weights' matrix about this many rows at a time, so that the product
# takes longer than the pass over its result.
_ROWS_AT_ONCE = 64
# Redundant balance equations and rounding both leave a matrix short of definite. Its diagonal is
# raised by the first of these fractions that suffices.
_RIDGES = 1e-15, 1e-13, 1e-11, 1e-8, 1e-5


class Effort(NamedTuple):
    """An estimate of what one factorisation takes."""

    operations: float
    n_bytes: float


def effort_of(problem: StructuredProblem) -> Effort:
    """Estimate one factorisation, with each example's messages in proportion to its rows."""
    structure = problem.structure
    k = problem.k
    n, p = problem.design.shape
    lengths = np.diff(structure.ends).astype(float)
    messages = structure.size().balances * lengths / n
    scores = lengths * k + structure.n_shared
    side = float(_side(problem))
    of_examples = np.sum(messages**3 / 3 + messages * scores * (messages + scores))
    of_bases = float(k * n * p) if p > n else 0.0
    operations = of_examples + n * side**2 + side**3 / 3 + 2 * n * of_bases
    at_once = np.max(messages + scores) ** 2 + (_ROWS_AT_ONCE + lengths.max()) * k * side
    entries = np.sum(messages**2) + at_once + side**2 + n * p + 2 * of_bases
    return Effort(float(operations), 8 * float(entries))


def _side(problem: StructuredProblem) -> int:
    """Return the side of the system that is left once the messages are eliminated."""
    return int(min(problem.design.shape)) * problem.k + problem.n_shared


class _Example(NamedTuple):
    """One example's share of the program."""

    # Its positions in the whole.
    parts: Indices
    messages: Indices
    rows: Indices
    # Its B, and its U with columns for its own cells and then all the shared weights.
    balance: SparseMatrix
    usage: SparseMatrix


class Elimination:
    """Factorises the Newton systems of one program."""

    def __init__(self, program: MessageProgram) -> None:
        problem = self._problem = program.source
        structure = problem.structure
        k = problem.k
        shared = structure.n_cells + np.arange(structure.n_shared)
        ends = ends_of(np.bincount(program.owners, minlength=structure.n_examples))
        by_example = np.split(np.argsort(program.owners, kind="stable"), ends[1:-1])
        self._batches: list[list[_Example]] = [[]]
        n_rows = 0
        for i, parts in enumerate(by_example):
            rows = structure.rows[structure.ends[i] : structure.ends[i + 1]]
            balance = program.polytope.balance[parts]
            messages = np.unique(balance.indices)
            usage = program.usage[parts][:, np.append(rows[:, None] * k + np.arange(k), shared)]
            if n_rows >= _ROWS_AT_ONCE:
                self._batches.append([])
                n_rows = 0
            self._batches[-1].append(_Example(parts, messages, rows, balance[:, messages], usage))
            n_rows += len(rows)
        # Each factorisation overwrites the last, since fresh memory of this size is slow.
        side = _side(problem)
        most_rows = max(sum(len(each.rows) for each in batch) for batch in self._batches)
        self._matrix = np.empty((side, side))
        self._product = np.empty((most_rows, k, side))
        self._ridges = list(_RIDGES)

    def factorised(self, on_parts: Array, on_weights: Array) -> tuple[Solve, Solve]:
        """Return the solves with B′DB and with R + A′MA, given the diagonals of D and R."""
        bases = bases_for(self._problem, on_weights)
        while True:
            self._matrix.fill(0.0)
            np.fill_diagonal(self._matrix, bases.diagonal)
            factors = [
                each for batch in self._batches for each in self._add(batch, on_parts, bases)
            ]
            if (whole := _cholesky(self._matrix.T, self._ridges[0])) is not None:
                break
            # The next systems are no better conditioned, so this ridge is not tried again.
            del self._ridges[0]
            if not self._ridges:
                raise np.linalg.LinAlgError("the weights' matrix is not semidefinite")
        examples = [example for batch in self._batches for example in batch]

        def among_messages(right: Array) -> Array:
            solved = np.empty(len(right))
            for example, factor in zip(examples, factors, strict=True):
                solved[example.messages] = _solved(factor, right[example.messages])
            return solved

        return among_messages, bases.solve_by(partial(_solved, whole))

    def _add(self, batch: list[_Example], on_parts: Array, bases: LabelBases) -> list[Array]:
        """Add these examples' A′MA to the upper triangle, and return their factors of B′DB."""
        k, _, rank = bases.designs.shape
        first_shared = k * rank
        designs = bases.designs[:, np.concatenate([example.rows for example in batch])]
        # The rows of MA that are those of cells.
        product = self._product[: designs.shape[1]]
        factors = []
        start = 0
        for example in batch:
            raise_if_abandoned()
            factor, M = _eliminated(example, on_parts[example.parts])
            factors.append(factor)
            length = len(example.rows)
            n = length * k
            rows = slice(start, start + length)
            start += length
            own = product[rows].reshape(n, -1)
            square = np.tril(M[:n, :n]) + np.tril(M[:n, :n], -1).T
            by_label = np.ascontiguousarray(square.reshape(n, length, k).transpose(2, 0, 1))
            on_cells = own[:, :first_shared].reshape(n, k, rank).transpose(1, 0, 2)
            np.matmul(by_label, designs[:, rows], out=on_cells)
            own[:, first_shared:] = M[n:, :n].T
            self._matrix[first_shared:, first_shared:] += M[n:, n:].T
        for label, design in enumerate(designs):
            first = label * rank
            self._matrix[first : first + rank, first:] += design.T @ product[:, label, first:]
        return factors


def _eliminated(example: _Example, curvature: Array) -> tuple[Array, Array]:
    """Return the Cholesky factor of an example's B′DB, and the lower triangle of its M."""
    from scipy.linalg import blas

    def weighted(matrix: SparseMatrix) -> SparseMatrix:
        scaled = matrix.copy()
        scaled.data *= np.repeat(curvature, np.diff(matrix.indptr))
        return scaled

    balance = weighted(example.balance)
    normal = example.balance.T @ balance
    attempts = (_cholesky(normal.toarray("F"), ridge) for ridge in _RIDGES[1:])
    factor = next((each for each in attempts if each is not None), None)
    if factor is None:
        raise np.linalg.LinAlgError("the messages' matrix is not semidefinite")
    # This becomes (L⁻¹B′DU)′.
    half = (example.usage.T @ balance).toarray("F")
    half = blas.dtrsm(1.0, factor, half, side=True, lower=True, trans_a=True, overwrite_b=True)
    M = (example.usage.T @ weighted(example.usage)).toarray("F")
    return factor, blas.dsyrk(-1.0, half, 1.0, M, lower=True, overwrite_c=True)


def _cholesky(matrix: Array, ridge: float) -> Array | None:
    """Overwrite the lower triangle of a column-major matrix with its factor, if it has one."""
    from scipy.linalg import lapack

    np.fill_diagonal(matrix, matrix.diagonal() * (1 + ridge))
    factor, failure = lapack.dpotrf(matrix, lower=True, clean=False, overwrite_a=True)
    return None if failure else np.asarray(factor)


def _solved(factor: Array, right: Array) -> Array:
    """Return the solution by a Cholesky factor. For one vector this is quicker than LAPACK's."""
    from scipy.linalg import blas

    half = blas.dtrsv(factor, right, lower=True)
    return np.asarray(blas.dtrsv(factor, half, lower=True, trans=True, overwrite_x=True))
