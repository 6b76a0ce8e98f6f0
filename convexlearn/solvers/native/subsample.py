"""For tall data and a piecewise loss: solve on a sample, set aside the rows whose side of the kink
is then clear, solve on the rest, and check all rows at the end (see `rewrite/row_subsets.py`).

A fit to m rows misplaces row i's score by about its leverage, √(aᵢ'G⁻¹aᵢ) with G the sample's Gram
matrix. So the rows kept are those nearest a kink in units of their leverage: a fraction of about
√(p/m).
"""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Array, Mask, row_squares
from convexlearn.features.operators import Explicit
from convexlearn.functions.of_norm import is_of_maximum
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem import spectrum
from convexlearn.problem.terms import Problem, Rewritten, Solution, Term
from convexlearn.remote import each_held, held, summed
from convexlearn.rewrite.epigraph import lift_maxima
from convexlearn.rewrite.row_subsets import SetAside, distance_to_kink, sample
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import SOLVERS
from convexlearn.solvers.subproblems import first_able, solve_roughly, solve_subproblem

_LEAST_ROWS_PER_COLUMN = 20
_MOST_ROUNDS = 12
# The fraction of rows kept, in units of √(p/m).
_BAND = 3.0
# Workers send a sample of at most this many numbers, and this many distances to choose a band by.
_MOST_SENT = 4_000_000
_DISTANCES = 20_011


class Subsample(ProblemSolver):
    """The preprocessing method of Portnoy and Koenker, around a general solver."""

    name = "subsample"
    rationale = (
        "the data are tall, so a sample shows on which side of its kink nearly every row lies"
    )
    needs_polish = False

    def why_unsupported(self, problem: Problem) -> str | None:
        loss = problem.loss
        if not is_of_maximum(loss) and not (isinstance(loss, Piecewise) and loss.pieces[0].sides):
            return "the loss is not made of pieces that meet at kinks"
        if problem.per_output is not None:
            return "there is more than one output"
        if problem.is_distributed and (
            loss.smooth or SOLVERS["interior_point"].why_unsupported(problem)
        ):
            return "on rows that workers hold, it needs linear pieces and the interior-point method"
        if problem.n_rows < _LEAST_ROWS_PER_COLUMN * (problem.width + 5):
            return "there are too few rows for each column"
        return None

    def rewrite(self, problem: Problem) -> Rewritten:
        inner = first_able(problem).name
        step = f"Solve on a sample, and then on the rows near a kink, by {inner}."
        return Rewritten(problem, steps=[step]).then(lift_maxima)

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        n = problem.n_rows
        p = problem.width
        size = int(min(0.6 * (n * n * p) ** (1 / 3), n / 3))
        if problem.is_distributed:
            size = min(size, _MOST_SENT // p)
        pilot = sample(problem, size)
        # The sample's fit need only be well within its sampling error.
        guess = self.start or solve_roughly(pilot, None, 0.03 * p / size, budget)
        if guess is None:
            return
        w = guess.w
        solution = self.start
        z = each_held(lambda block: block.at(w), problem.blocks)
        leverage = _leverages(problem, pilot)
        fraction = _BAND * (p / size) ** 0.5
        near = _nearest(problem, z, leverage, fraction)
        goal = 0.5 * tolerance
        for _ in range(_MOST_ROUNDS):
            part = SetAside(problem, z, near)
            start = solution and part.map_start(solution)
            certificate = solve_subproblem(part.problem, start, goal, budget)
            if certificate is None:
                return
            solution, scores, strayed = part.postsolve(certificate.solution)
            n_strayed = sum(summed(np.count_nonzero, mask) for mask in strayed)
            budget.report(None if n_strayed else certificate.gap)
            budget.keep(lambda: solution)  # noqa: B023
            if budget.spent or not n_strayed:
                yield solution
                if budget.spent or not certificate.proves(goal):
                    return
                goal /= 100
            elif n_strayed > 0.1 * fraction * n:
                # The fit ran off, so it tells nothing.
                fraction = 2 * fraction
                solution = self.start
                near = each_held(np.logical_or, near, _nearest(problem, z, leverage, fraction))
            else:
                z = scores
                closer = _nearest(problem, z, leverage, fraction / 2)
                near = each_held(lambda a, b, c: a | b | c, near, strayed, closer)


def _leverages(problem: Problem, pilot: Problem) -> list[Array]:
    """Return each row's leverage under the sample's Gram matrix.

    It is very large for a row that reaches where the sample does not, as a rare category does.
    """
    gram = spectrum.gram([block.operator for block in pilot.blocks], [1.0] * len(pilot.blocks))
    values, vectors = np.linalg.eigh(gram)
    whiten = vectors / np.sqrt(np.maximum(values, 1e-12 * values[-1]) + 1e-300)
    step = max(2**16 // problem.width, 64)

    def lengths(block: Term) -> Array:
        assert isinstance(block.operator, Explicit)
        A = block.operator.matrix
        parts = [
            row_squares((whiten.T @ A[at : at + step].T).T) for at in range(0, A.shape[0], step)
        ]
        return np.sqrt(np.concatenate(parts)) + 1e-300

    return each_held(lengths, problem.blocks)


def _nearest(
    problem: Problem, z: list[Array], leverage: list[Array], fraction: float
) -> list[Mask]:
    """Return about this fraction of the rows: those nearest a kink, for their leverage."""
    distances = each_held(
        lambda b, scores, h: distance_to_kink(b, scores) / h, problem.blocks, z, leverage
    )
    stride = max(problem.n_rows // _DISTANCES, 1) | 1
    sampled = np.concatenate(
        [summed(lambda d: d[::stride], each, add=np.append) for each in distances]
    )
    place = min(int(fraction * len(sampled)), len(sampled) - 1)
    limit = np.partition(sampled, place)[place]
    return [held(lambda d: (d <= limit) | (d == d.min()), each) for each in distances]
