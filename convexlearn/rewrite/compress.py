"""Least squares on many rows is least squares on a triangle:

    ½ Σ cᵢ(aᵢ'w − bᵢ)² = ½‖Rw − t‖² + constant,      √c·A = QR,  t = Q'√c·b.

R comes from the Gram matrix when that is safe, and otherwise from a QR factorisation by blocks.
The loss's dual on the way back is its gradient.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, for_each, total
from convexlearn.features.operators import Dense, Explicit, Operator
from convexlearn.features.per_output import PerOutput
from convexlearn.functions.piecewise import Piece, Piecewise, as_quadratic
from convexlearn.problem import spectrum
from convexlearn.problem.spaces import space_of
from convexlearn.problem.terms import Problem, Rewritten, Solution, Term

# A triangle of this many numbers is cheap even where sparse data have fewer.
_SMALL_TRIANGLE = 160_000


def squares_of(term: Term) -> tuple[Entrywise, Array]:
    """Return c and b of a term that is ½ Σ cᵢ(aᵢ'w − bᵢ)²."""
    piece = as_quadratic(term.function)
    assert piece is not None
    target = for_each(piece.sign * piece.kink - term.shift, term.operator.shape[0])
    return 1 / piece.softness, target


def _moments(operator: Explicit, c: Entrywise, b: Array) -> Array:
    """Return A'·diag(c)·b, with a row for each output if b has."""
    return operator.adjoint(c * b) if b.ndim == 1 else (c * b) @ operator.matrix


def triangle_of(
    operators: Sequence[Operator], weights: Sequence[Entrywise], targets: Sequence[Array]
) -> tuple[Array, Array, float]:
    """Return R, t and twice the constant. b may have a row for each output, as t then has."""
    p = operators[0].shape[1]
    gram = spectrum.gram(operators, weights)
    if spectrum.is_healthy(gram):
        moments = parallel.each(_moments, operators, weights, targets)
        factor = spectrum.cholesky_factor(gram).T
        target: Array = np.asarray(np.linalg.solve(factor.T, total(moments).T).T, float)
        squares = sum(float(np.sum(c * b * b)) for c, b in zip(weights, targets, strict=True))
        return factor, target, max(squares - float(np.sum(target**2)), 0.0)
    joint = spectrum.triangle(operators, weights, np.arange(p), [b.T for b in targets])
    target = joint[:p, p:].T.reshape(*targets[0].shape[:-1], p)
    return joint[:p, :p], target, float(np.sum(joint[p:, p:] ** 2))


def from_sums(hessian: Array, gradient: Array, total_weight: float, w: Array) -> tuple[Term, float]:
    """Return squares with this Hessian and this gradient at w, and their value there.

    `total_weight` is the sum of the rows' weights. A direction that the rows do not see keeps a
    trace of curvature, so that w stays where it is along it.
    """
    diagonal = hessian.diagonal()
    length = np.sqrt(np.where(diagonal > 0, diagonal, total_weight))
    values, vectors = np.linalg.eigh(hessian / length / length[:, None])
    least = 1e-15 * max(values[-1], 1.0)
    roots = np.sqrt(np.maximum(values, 10 * least))
    residual = (values > 3 * least) * ((gradient / length) @ vectors) / roots
    factor = roots[:, None] * vectors.T * length
    root = np.sqrt(total_weight / len(w))
    square = Piecewise(Piece(softness=1 / root**2))
    return Term(square, Dense(factor / root), (residual - factor @ w) / root), float(
        residual @ residual
    ) / 2


def _per_output(design: PerOutput, c: Entrywise, b: Array) -> tuple[Array, Array, float]:
    """Return `triangle_of` once if all outputs weigh the rows alike, or else stacked for each."""
    if design.plus is None:
        by_output = c.reshape(design.k, -1) if isinstance(c, np.ndarray) else np.array([c])
        if (by_output == by_output[0]).all():
            return triangle_of([design.base], [by_output[0]], [b.reshape(design.k, -1)])
    factors, targets, left_overs = zip(
        *(
            triangle_of([rows], [c[entries] if isinstance(c, np.ndarray) else c], [b[entries]])
            for _, entries, rows in design.by_output()
        ),
        strict=True,
    )
    return np.vstack(factors), np.concatenate(targets), sum(left_overs)


def _is_tall(problem: Problem) -> bool:
    """Return whether there are so many rows that a triangle is smaller."""
    if (design := problem.per_output) is None:
        p = problem.width
        stored = sum(block.operator.n_stored for block in problem.blocks)
        is_smaller = problem.n_rows > p + 1 and p**2 <= max(2 * stored, _SMALL_TRIANGLE)
        return is_smaller and space_of(problem) == "columns"
    fewest = design.n
    if design.plus is not None:
        fewest = int(np.bincount(design.plus // design.n, minlength=design.k).min())
    return fewest > 1.5 * design.p + 1 and design.p**2 <= max(design.n_stored, 10_000)


def compress(problem: Problem) -> Rewritten | None:
    """Return a tall least-squares problem on a triangle, or None for any other problem."""
    p = problem.width
    design = problem.per_output
    if problem.is_distributed or not all(as_quadratic(block.function) for block in problem.blocks):
        return None
    if not _is_tall(problem):
        return None
    operators = [block.operator for block in problem.blocks]
    weights, targets = zip(*map(squares_of, problem.blocks), strict=True)
    if design is None:
        factor, target, left_over = triangle_of(operators, weights, targets)
    else:
        factor, target, left_over = _per_output(design, weights[0], targets[0])
    # Rows are brought to the size of data rows, which the problem's units assume.
    total_weight = sum(
        float(for_each(c, len(b)).sum()) for c, b in zip(weights, targets, strict=True)
    )
    root = np.sqrt(total_weight / p)
    square = Piecewise(Piece(softness=1 / root**2))
    operator: Explicit = Dense(factor / root)
    if design is not None:
        places = np.arange(p) // design.p * p + np.arange(p)
        operator = PerOutput(operator, design.k, None if len(factor) == design.p else places)
    block = Term(square, operator, -target.ravel() / root)

    def postsolve(solution: Solution) -> Solution:
        w = solution.w
        slopes = parallel.each(lambda a, c, b: c * (a.apply(w) - b), operators, weights, targets)
        return Solution(w, slopes + solution.duals[1:])

    def map_start(solution: Solution) -> Solution:
        slope = square.derivatives(block.at(solution.w))[0]
        return Solution(solution.w, [slope, *solution.duals[len(operators) :]])

    return Rewritten(
        replace(problem, blocks=(block,), constant=problem.constant + left_over / 2),
        postsolve,
        [f"Compress the {problem.n_rows:,} rows of the least squares to {p:,} of a triangle."],
        map_start,
    )
