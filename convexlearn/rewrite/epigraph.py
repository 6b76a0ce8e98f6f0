"""Write each g(max|z|) as g(t) with −t ≤ z ≤ t and one more coefficient t.

That makes the minimax loss and the linf regularizer separable and piecewise. The dual of z on the
way back is the sum of the two inequalities' duals.
"""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.features.operators import Dense, Operator, Selection, Sparse, relocated
from convexlearn.functions.norms import typical
from convexlearn.functions.of_norm import OfNorm, is_of_maximum
from convexlearn.functions.piecewise import Piecewise, at_least, at_most
from convexlearn.problem.terms import Problem, Rewritten, Solution, Term


def lift_maxima(problem: Problem) -> Rewritten | None:
    """Return the problem with a variable for each such maximum, or None if it has none."""
    width = problem.width + sum(is_of_maximum(term.function) for term in problem.terms)
    if width == problem.width:
        return None
    positions = np.arange(problem.width)
    column = problem.width
    terms: list[Term] = []
    outer_terms = []
    sources = []
    for index, term in enumerate(problem.terms):
        operator = relocated(term.operator, positions, width)
        if not is_of_maximum(term.function):
            terms.append(replace(term, operator=operator))
            sources.append(index)
            continue
        assert isinstance(term.function, OfNorm)
        unit = np.ones(1) if term.origin == "loss" else typical(operator.row_norms)
        for piece, side in ((at_most(0.0), -1.0), (at_least(0.0), 1.0)):
            bounded = _with_column(operator, column, side * unit.item())
            terms.append(replace(term, function=Piecewise(piece), operator=bounded))
            sources.append(index)
        bound = Selection(np.array([column]), unit, width)
        outer_terms.append(Term(term.function.outer, bound, origin=term.origin))
        column += 1
    n_blocks = sum(source < len(problem.blocks) for source in sources)

    def postsolve(solution: Solution) -> Solution:
        duals: list[Array] = problem.zero_solution().duals
        for source, alpha in zip(sources, solution.duals, strict=False):
            duals[source] += alpha
        return Solution(solution.w[: problem.width], duals)

    def map_start(solution: Solution) -> Solution:
        w = solution.w
        duals = solution.duals
        lifted = [j for j, term in enumerate(problem.terms) if is_of_maximum(term.function)]
        maxima = [np.abs(problem.terms[j].at(w)).max() for j in lifted]
        units = [term.operator.row_norms.item() for term in outer_terms]
        inner = [
            term.function.clip(duals[j]) if j in lifted else duals[j]
            for term, j in zip(terms, sources, strict=True)
        ]
        outer = [np.abs(duals[j]).sum(keepdims=True) for j in lifted]
        return Solution(np.append(w, np.divide(maxima, units)), inner + outer)

    blocks = tuple(terms[:n_blocks])
    penalties = (*terms[n_blocks:], *outer_terms)
    return Rewritten(
        replace(problem, blocks=blocks, penalties=penalties),
        postsolve,
        ["Replace each largest absolute value by a new variable that bounds all the entries."],
        map_start,
    )


def _with_column(operator: Operator, column: int, value: float) -> Operator:
    """Return the operator with its empty `column` filled with `value`."""
    if isinstance(operator, Dense):
        matrix = operator.matrix.copy(order="F")
        matrix[:, column] = value
        return Dense(matrix)
    n, width = operator.shape
    filled = Selection(np.full(n, column), np.ones(n), width).to_sparse()
    return Sparse(operator.to_sparse() + value * filled)
