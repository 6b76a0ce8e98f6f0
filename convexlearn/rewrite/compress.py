"""Least squares on many rows is least squares on a triangle:

    ½ Σ cᵢ(aᵢ'w − bᵢ)² = ½‖Rw − t‖² + constant,      √c·A = QR,  t = Q'√c·b.

R comes from the Gram matrix when that is safe, and otherwise from a QR factorisation by blocks.
The loss's dual on the way back is its gradient.
"""

from dataclasses import replace

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise
from convexlearn.features.operators import Dense
from convexlearn.functions.piecewise import Piece, Piecewise, as_quadratic
from convexlearn.problem import spectrum
from convexlearn.problem.normal import space_of
from convexlearn.problem.terms import Problem, Rewritten, Solution, Term


def squares_of(term: Term) -> tuple[Entrywise, Array]:
    """c and b of a term that is ½ Σ cᵢ(aᵢ'w − bᵢ)²."""
    piece = as_quadratic(term.function)
    assert piece is not None
    target = np.broadcast_to(piece.sign * piece.kink - term.shift, term.operator.shape[0])
    return 1 / piece.softness, target


def compress(problem: Problem) -> Rewritten | None:
    p = problem.width
    if not as_quadratic(problem.loss) or problem.n_rows <= p + 1 or space_of(problem) != "columns":
        return None
    operators = [block.operator for block in problem.blocks]
    weights, targets = zip(*map(squares_of, problem.blocks), strict=True)
    total = sum(float(np.sum(c * b * b)) for c, b in zip(weights, targets, strict=True))
    gram = spectrum.gram(operators, weights)
    if spectrum.is_healthy(gram):
        moments = parallel.each(lambda a, c, b: a.adjoint(c * b), operators, weights, targets)
        factor = np.linalg.cholesky(gram).T
        target = np.linalg.solve(factor.T, sum(moments))
        left_over = max(total - float(target @ target), 0.0)
    else:
        joint = spectrum.triangle(operators, weights, np.arange(p), targets)
        factor, target, left_over = joint[:p, :p], joint[:p, p], float(joint[p, p] ** 2)
    # Rows are brought to the size of data rows, which the problem's units assume.
    mass = sum(
        float(np.sum(np.broadcast_to(c, len(b)))) for c, b in zip(weights, targets, strict=True)
    )
    root = np.sqrt(mass / p)
    square = Piecewise(Piece(softness=1 / root**2))
    block = Term(square, Dense(factor / root), -target / root)

    def restore(solution: Solution) -> Solution:
        w = solution.w
        slopes = parallel.each(lambda a, c, b: c * (a.apply(w) - b), operators, weights, targets)
        return Solution(w, slopes + solution.duals[1:])

    return Rewritten(
        replace(problem, blocks=(block,), constant=problem.constant + left_over / 2),
        restore,
        [f"Compress the {problem.n_rows:,} rows of the least squares to a triangle of {p:,}."],
    )
