"""Newton systems  (Σⱼ Aⱼ'HⱼAⱼ + ridge) x = r  for any curvatures Hⱼ.

Conjugate gradients need only products with the data. They run, preconditioned by the diagonal, a
block for each output or the few rows of wide data, until they have cost as much as a factorisation
would. Then the system is factorised, if it is small enough, and that factor preconditions the next
ones. So it does where a new one is cheap, once the curvature has nearly stopped changing.

Costs come from counting operations, not from a clock, so results repeat.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, SparseMatrix, dense_batches, total
from convexlearn.features.operators import Dense, Explicit, Operator, Selection
from convexlearn.features.per_output import Contrasts, PerOutput
from convexlearn.functions.curvature import AmongChoices, Curvature, Diagonal
from convexlearn.problem.linear_systems import (
    Solve,
    by_output,
    cholesky,
    conjugate_gradients,
    through_rows,
)
from convexlearn.problem.normal import normal_equations
from convexlearn.problem.spaces import (
    LARGEST_FACTOR,
    OPERATIONS_PER_SECOND,
    seconds_to_solve,
    space_of,
)
from convexlearn.problem.terms import Problem
from convexlearn.products import divided_product

_MOST_PRODUCTS = 1000
_FEW_PRODUCTS = 8
# So many products are too few to be worth trying with no factor. On codes it takes more, since the
# levels of each category add up to the intercept's column.
_TOO_FEW = 12
_TOO_FEW_ON_CODES = 40
# A coupled curvature is applied to a dense copy of its operator, of at most this many numbers.
_MOST_DENSIFIED = 20_000_000
_WIDEST_BLOCK = 400
_MOST_ROWS = 1000
# In floating-point operations of a matrix product: a call's overhead, and a visit to one number.
_CALL = 1e6
_VISIT = 40.0
# The same for one entry of the design, when the curvature of a loss that compares rows acts on it.
_COMPARED_ENTRY = 200.0
# The same for a pair of a row's entries, in the Gram matrix of a design with codes.
_CODED_PAIR = 6.0
# While the curvature has moved by less than this fraction, an old factor needs a product or two to
# reach this accuracy, which leaves a Newton step as good as an exact one.
_SETTLED = 0.1
_AS_GOOD_AS_EXACT = 0.01
# With fewer numbers than this in the data, a new factor costs too little to be worth sparing.
_LEAST_SPARED = 1_000_000


def _diagonal(curvature: Curvature) -> Entrywise:
    if isinstance(curvature, AmongChoices):
        return curvature.diagonal_with_reference()[1:].ravel()
    return curvature.diagonal


def gram_of(operator: Operator, curvature: Curvature) -> Array:
    """Return A'HA."""
    if isinstance(curvature, Diagonal):
        return operator.gram(curvature.diagonal)
    if isinstance(curvature, AmongChoices):
        assert isinstance(operator, Contrasts)
        return operator.coupled_gram(curvature.q)
    columns = operator.matrix.T if isinstance(operator, Dense) else operator.to_sparse().T.tocsr()
    rows = (_times(curvature.times(batch), columns.T) for batch in dense_batches(columns))
    return np.vstack([np.zeros((0, operator.shape[1])), *rows])


def _times(rows: Array, matrix: Array | SparseMatrix) -> Array:
    return divided_product(rows, matrix) if isinstance(matrix, np.ndarray) else rows @ matrix


class NewtonSystems:
    """Solves one problem's systems in turn, each with what it has learnt from the last."""

    def __init__(self, problem: Problem, steady: bool = False) -> None:
        """Begin with no factor. If the curvature is `steady`, good preconditioners are kept."""
        self.problem = problem
        self._steady = steady
        self._kept_preconditioner: Solve | None = None
        self._factor: Solve | None = None
        # The loss's curvatures in that factor.
        self._factored: Sequence[Curvature] = ()
        # How many more systems to factorise without trying an old factor, and how many next time.
        self._direct_steps = 0
        self._backoff = 1

    def solve(
        self, curvatures: Sequence[Curvature], ridge: float, r: Array, accuracy: float
    ) -> Array:
        """Return x, with a residual within `accuracy` of r in the preconditioner's norm."""
        break_even = self._products_per_factorisation(curvatures)
        has_codes = self.problem.blocks[0].operator.has_codes
        too_few = _TOO_FEW_ON_CODES if has_codes else _TOO_FEW
        times = partial(self._times, curvatures, ridge)
        if self._factor and 3 < break_even <= too_few and self._has_settled(curvatures):
            accuracy = min(accuracy, _AS_GOOD_AS_EXACT)
            found = conjugate_gradients(times, self._factor, r, accuracy, int(break_even))
            if found.has_converged:
                return found.x
        if break_even > too_few and self._direct_steps == 0:
            precondition = (
                self._factor or self._kept_preconditioner or self._preconditioner(curvatures, ridge)
            )
            most = int(min(break_even, _MOST_PRODUCTS))
            x, products, has_converged = conjugate_gradients(times, precondition, r, accuracy, most)
            serves_well = has_converged and products <= _FEW_PRODUCTS
            self._kept_preconditioner = precondition if self._steady and serves_well else None
            if has_converged or break_even > _MOST_PRODUCTS:
                self._backoff = 1
                return x
            self._direct_steps = self._backoff
            self._backoff *= 2
        self._direct_steps = max(self._direct_steps - 1, 0)
        self._factor = self._factorised(curvatures, ridge)
        self._factored = curvatures[: len(self.problem.blocks)] if self._steady else ()
        return self._factor(r)

    def _has_settled(self, curvatures: Sequence[Curvature]) -> bool:
        """Return whether the curvature of a large loss is nearly that in the latest factor."""
        stored = sum(block.operator.n_stored for block in self.problem.blocks)
        if not self._factored or stored < _LEAST_SPARED:
            return False
        pairs = zip(map(_diagonal, self._factored), map(_diagonal, curvatures), strict=False)
        return bool(sum(np.sum(np.abs(new - old) - _SETTLED * new) for old, new in pairs) <= 0)

    def _products_per_factorisation(self, curvatures: Sequence[Curvature]) -> float:
        """Return how many products cost as much as a factorisation, or ∞ if none would fit."""
        problem = self.problem
        design = self.problem.per_output
        k = design.k if design else 1
        width = problem.width
        base = design.base if design else problem.blocks[0].operator
        stored = sum(block.operator.n_stored for block in problem.blocks)
        # Products with few outputs are bound by memory, and sparse ones more so.
        per_number = 4 * k + 16 if isinstance(base, Dense) or base.has_codes else _VISIT * k
        entries = sum(term.operator.shape[0] for term in problem.terms)
        product = _CALL * (2 + len(problem.terms)) + stored * per_number + 4 * _VISIT * entries
        per_row = stored / base.shape[0] / len(problem.blocks)
        per_pair = _CODED_PAIR if base.has_codes else _VISIT
        gram = stored * per_row * (1 if isinstance(base, Dense) else per_pair) + 2 * _CALL
        space = space_of(problem)
        if all(isinstance(curvature, Diagonal) for curvature in curvatures) and space != "columns":
            if space in ("levels", "sparse"):
                operations = seconds_to_solve(problem) * OPERATIONS_PER_SECOND + 8 * _CALL
                return (operations + gram if base.has_codes else operations) / product
            if space == "outputs":
                return k * (gram + (width / k) ** 3 + 4 * _CALL) / product
            rows = problem.coupling_rows.shape[0] if space == "rows" else np.inf
            return (k * stored * base.shape[0] + rows**3 / 3 + 8 * _VISIT * rows**2) / product
        cost = (
            width**3 / 3
            + 8 * _VISIT * width**2
            + gram * (k * k / 4 if isinstance(design, Contrasts) else k)
        )
        for term, curvature in zip(problem.terms, curvatures, strict=True):
            if not isinstance(curvature, Diagonal | AmongChoices):
                size = term.operator.shape[0] * width
                per_entry = _COMPARED_ENTRY if term.function.compares_rows else 20 * _VISIT
                cost += per_entry * size if size <= _MOST_DENSIFIED else np.inf
        return cost / product if width <= LARGEST_FACTOR else np.inf

    def _factorised(self, curvatures: Sequence[Curvature], ridge: float) -> Solve:
        problem = self.problem
        if all(isinstance(curvature, Diagonal) for curvature in curvatures):
            return normal_equations(problem, list(map(_diagonal, curvatures)), ridge)
        matrix = np.zeros((problem.width,) * 2)
        diagonal = np.full(problem.width, ridge)
        for term, curvature in zip(problem.terms, curvatures, strict=True):
            if isinstance(term.operator, Selection) and isinstance(curvature, Diagonal):
                diagonal += term.operator.diagonal(curvature.diagonal)
            else:
                matrix += gram_of(term.operator, curvature)
        matrix.flat[:: problem.width + 1] += diagonal
        return cholesky(matrix)

    def _preconditioner(self, curvatures: Sequence[Curvature], ridge: float) -> Solve:
        """Return a solve with a cheap approximation of the system."""
        problem = self.problem
        design = self.problem.per_output
        pairs = list(zip(problem.terms, curvatures, strict=True))
        n_blocks = len(problem.blocks)
        of_penalties = sum(
            (t.operator.diagonal(_diagonal(c)) for t, c in pairs[n_blocks:]),
            np.full(problem.width, ridge),
        )
        wide = self._few_rows(curvatures[0])
        if wide is not None:
            return through_rows(*wide, of_penalties)
        if design is None:
            diagonal = of_penalties + total(
                t.operator.diagonal(_diagonal(c)) for t, c in pairs[:n_blocks]
            )
            return lambda r: r / diagonal
        solve = _for_each_output(design, curvatures[0], of_penalties)
        if not isinstance(design, Contrasts):
            return solve
        # The loss does not see what all classes have in common, so only the penalties resist it.
        shared = of_penalties.reshape(design.k, -1).mean(axis=0)

        def split(r: Array) -> Array:
            rows = r.reshape(design.k, -1)
            mean = rows.mean(axis=0)
            x = solve((rows - mean).ravel()).reshape(rows.shape)
            return (x + (mean / shared - x.mean(axis=0))).ravel()

        return split

    def _few_rows(self, curvature: Curvature) -> tuple[Explicit, Array] | None:
        """Return the rows with curvature and their weights, if they are few beside the width."""
        problem = self.problem
        operator = self.problem.blocks[0].operator
        design = problem.per_output
        n_examples = design.n if design else problem.n_rows
        most = min(problem.width // 2, _MOST_ROWS)
        if n_examples > most or len(problem.blocks) > 1 or not isinstance(operator, Explicit):
            return None
        if isinstance(curvature, AmongChoices):
            assert isinstance(operator, Contrasts)
            return operator.pairs(curvature.q, most)
        weights = np.broadcast_to(curvature.diagonal, problem.n_rows)
        kept = np.flatnonzero(weights > 0)
        return (operator.rows(kept), weights[kept]) if 0 < len(kept) <= most else None

    def _times(self, curvatures: Sequence[Curvature], ridge: float, direction: Array) -> Array:
        """Return the system's matrix times a direction."""
        operators = [term.operator for term in self.problem.terms]
        products = parallel.each(partial(_hessian_product, direction), operators, curvatures)
        return sum(products, ridge * direction)


def _hessian_product(direction: Array, operator: Operator, curvature: Curvature) -> Array:
    return operator.adjoint(curvature.times(operator.apply(direction)))


def _for_each_output(design: PerOutput, curvature: Curvature, of_penalties: Array) -> Solve:
    """Return a solve with each output's own block, or its diagonal where blocks are large."""
    weights = None
    if isinstance(curvature, AmongChoices):
        assert isinstance(design, Contrasts)
        weights = design.by_class(curvature.diagonal_with_reference())
    if design.p <= min(_WIDEST_BLOCK, design.n) and (
        isinstance(design.base, Dense) or design.p < 64
    ):
        blocks = (
            design.blocks(_diagonal(curvature))
            if weights is None
            else design.blocks_on_scores(weights)
        )
        return by_output(blocks, of_penalties)
    if weights is None:
        diagonal = of_penalties + design.diagonal(_diagonal(curvature))
    else:
        diagonal = of_penalties + np.concatenate([design.base.diagonal(row) for row in weights])
    return lambda r: r / diagonal
