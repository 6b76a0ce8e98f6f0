"""The largest strength worth trying for one regularizer, and the fit there to start from."""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import SparseMatrix, row_squares, total
from convexlearn.compiler.family import Bespoke
from convexlearn.compiler.forms import selection_of
from convexlearn.compiler.formulation import nameless, skeleton_of
from convexlearn.compiler.records import Fitter
from convexlearn.compiler.task import Task
from convexlearn.errors import dotted
from convexlearn.families.boosting.problem import Boosting
from convexlearn.families.completion.problem import Completion, LowRankSolution
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.families.linear.family import LinearState
from convexlearn.families.linear.null_fit import constant_fit, null_fit
from convexlearn.families.linear.threshold import NEGLIGIBLE, Largest, threshold, under_square
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.features.columns import standardised
from convexlearn.features.factors import Factors
from convexlearn.features.gram import singular_values
from convexlearn.features.operators import Selection
from convexlearn.functions.described import Described
from convexlearn.penalties.selection import KernelSelection
from convexlearn.problem.terms import Problem, Solution, Term
from convexlearn.remote import summed
from convexlearn.solvers.budget import Budget

# Exactly at the threshold, rounding would decide whether a coefficient is zero.
_MARGIN = 1 + 1e-9
_LARGEST_DENSE_SIDE = 200


def largest_strength(task: Task, index: int, budget: Budget) -> Largest:
    """Where the fit does not depend on the strength, the spec's own, which must be positive."""
    found = _largest(task, index, budget)
    if not 0 < found.strength < np.inf:
        return found._replace(strength=task.spec.regularizer[index].strength)
    return found._replace(strength=min(max(found.strength * _MARGIN, 1e-80), 1e100))


def _largest(task: Task, index: int, budget: Budget) -> Largest:
    posed, selection = task.posed, selection_of(task.spec)
    if isinstance(posed, Bespoke):
        return posed.largest_strength(task, index, budget)
    if isinstance(posed, Problem) and selection is None:
        return of_linear(task, posed, index, budget)
    if task.spec.loss.is_constraint:
        return Largest(0.0)
    if isinstance(posed, StructuredProblem):
        from convexlearn.families.structured.lambda_max import structured_threshold

        return Largest(*structured_threshold(task, posed, index, budget))
    if isinstance(posed, Boosting):
        return _boosting(task, posed, index, budget)
    if isinstance(posed, Completion):
        return _completion(task, posed, budget)
    if selection is not None:
        return _selecting(task, selection, budget)
    assert isinstance(posed, KernelProblem)
    return _kernel(task, posed, index, budget)


def of_linear(task: Task, problem: Problem, index: int, budget: Budget) -> Largest:
    origin, n_blocks = dotted(("regularizer", index)), len(problem.blocks)
    if all(term.origin != origin for term in problem.penalties):
        return Largest(0.0)
    if any(isinstance(t.function, Described) for t in problem.penalties if t.origin == origin):
        return _by_its_size(task, problem, index)
    if (null := null_fit(replace(task, posed=problem), origin, budget)) is None:
        return _away_from_zero(task, problem, index, budget)
    if not np.isfinite(null.objective):
        return _by_its_size(task, problem, index)
    w, on_loss = null.solution.w, null.solution.duals[:n_blocks]
    g = total(b.operator.adjoint(alpha) for b, alpha in zip(problem.blocks, on_loss, strict=True))
    point = Solution(w, null.solution.duals[n_blocks:])
    factor, vanishes, duals = threshold(
        problem.penalties, origin, point, g, abs(null.objective), problem.score_unit, budget
    )
    finder = null.finder if vanishes else None
    start = LinearState(Solution(w, on_loss + duals), task.coordinates, finder=finder)
    return Largest(factor * task.spec.regularizer[index].strength, vanishes, start)


def _by_its_size(task: Task, problem: Problem, index: int) -> Largest:
    """Where nothing is known of the null fit: the strength at which the loss is negligible beside
    how much the regularizer changes among coefficients of their natural size."""
    origin, random = dotted(("regularizer", index)), np.random.default_rng(0)
    own = [term for term in problem.penalties if term.origin == origin]
    points = problem.score_unit * random.normal(size=(4, problem.width))
    values = np.array(
        [
            [sum(term.function.value(term.at(share * w)) for term in own) for share in (1.0, 0.1)]
            for w in (*points, *np.abs(points))
        ]
    )
    changes = np.abs(np.diff(values[np.isfinite(values).all(axis=1)]))
    factor = problem.reference / (NEGLIGIBLE * changes.mean()) if changes.any() else 0.0
    return Largest(factor * task.spec.regularizer[index].strength)


def _away_from_zero(task: Task, problem: Problem, index: int, budget: Budget) -> Largest:
    """Where constraints forbid zero: the strength at which the rest of the objective is negligible
    beside the regularizer, at the fit for the spec's own strength."""
    outcome, origin = Fitter(budget).outcome(task), dotted(("regularizer", index))
    w, regularizers = outcome.certificate.solution.w, problem.penalties
    others = (term for term in problem.terms if term.origin != origin)
    own = sum(t.function.value(t.at(w)) for t in regularizers if t.origin == origin)
    rest = sum(summed(lambda t: t.function.value(t.at(w)), t) for t in others)
    rest = rest if problem.loss.is_constraint else max(rest, problem.reference)
    factor = rest / (NEGLIGIBLE * own) if own else 0.0
    return Largest(factor * task.spec.regularizer[index].strength, start=outcome.state)


def _kernel(task: Task, problem: KernelProblem, index: int, budget: Budget) -> Largest:
    """On the diagonal matrix of singular values, which is all that the penalties see."""
    spec, skeleton, k = task.spec, problem.skeleton, problem.skeleton.shape[1]
    null = constant_fit(task, skeleton.problem, budget)
    G = skeleton.on_scores(null.solution.duals)
    g = np.diag(singular_values(G, problem.gram @ G)).ravel()
    whole, seen = Selection(np.arange(k * k), np.ones(k * k), k * k), nameless(k, k)
    terms = [
        Term(part.function, whole, origin=str(j))
        for j, regularizer in enumerate(spec.regularizer)
        for part in regularizer.parts(seen)
    ]
    zero = Solution(np.zeros(k * k), [np.zeros(k * k)] * len(terms))
    found = threshold(terms, str(index), zero, g, null.objective, 1.0, budget)
    start = KernelSolution(np.zeros(skeleton.shape), null.solution.w, null.solution.duals)
    return Largest(found.factor * spec.regularizer[index].strength, found.vanishes, start)


def _selecting(task: Task, selection: KernelSelection, budget: Budget) -> Largest:
    """A kernel with a price goes once its gain α′Kα/2β falls short of that."""
    posed, rows = task.posed, task.samples["train"]
    skeleton = skeleton_of(task.spec, task.head, rows)
    null = constant_fit(task, skeleton.problem, budget)
    G = skeleton.on_scores(null.solution.duals)
    if isinstance(posed, KernelProblem):
        squares = np.array([np.vdot(G, gram @ G) for gram in posed.grams])
    else:
        squares = row_squares(
            standardised(rows.inputs.matrix, None, task.features.deviations).T @ G
        )
    if selection.price:
        return Largest(squares.max() / (2 * selection.price), True)
    return Largest(
        under_square(2 * selection._replace(strength=1.0).conjugate(squares), null.objective)
    )


def _boosting(task: Task, problem: Boosting, index: int, budget: Budget) -> Largest:
    null = constant_fit(task, problem.skeleton.problem, budget)
    regularizer = task.spec.regularizer[index]
    problem.learner.search(G := problem.skeleton.on_scores(null.solution.duals))
    l1, l2 = regularizer.entrywise() or (0.0, 0.0)
    excess = np.maximum(np.abs(problem.edges(G)) - (problem.l1 - l1), 0.0)
    if l1:
        return Largest(regularizer.strength * excess.max(initial=0.0) / l1, True)
    return Largest(
        regularizer.strength * under_square(float(np.sum(excess**2)), null.objective) / l2
    )


def _completion(task: Task, problem: Completion, budget: Budget) -> Largest:
    solution = constant_fit(task, problem.scalar, budget).solution
    nothing = (np.zeros((side, 0)) for side in problem.shape)
    start = LowRankSolution(Factors(*nothing), solution.w, solution.duals[0])
    return Largest(_spectral_norm(problem.spread(start.dual)), True, start)


def _spectral_norm(matrix: SparseMatrix) -> float:
    from scipy.sparse.linalg import svds

    matrix = matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T
    if not matrix.data.any():
        return 0.0
    if matrix.shape[1] <= _LARGEST_DENSE_SIDE:
        return float(np.sqrt(np.linalg.eigvalsh((matrix.T @ matrix).toarray())[-1]))
    start = np.random.default_rng(0).standard_normal(matrix.shape[1])
    return float(svds(matrix, 1, v0=start, return_singular_vectors=False)[0])
