"""λ_max of a linear model's regularizer, and the fit there to start from."""

import numpy as np

from convexlearn.arrays import total
from convexlearn.compiler.family import ExplicitTask
from convexlearn.compiler.strengths import PathStart
from convexlearn.compiler.task import Task
from convexlearn.errors import dotted
from convexlearn.families.linear.null_fit import null_fit
from convexlearn.families.linear.threshold import NEGLIGIBLE, threshold
from convexlearn.functions.cvxpy_function import CvxpyFunction
from convexlearn.problem.terms import Problem, Solution
from convexlearn.remote import summed
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import WarmStart


def linear_lambda_max(task: ExplicitTask, index: int, budget: Budget) -> PathStart:
    """Return the strength at which the fit leaves the null fit, from the loss's gradient there."""
    problem = task.problem
    origin = dotted(("regularizer", index))
    n_blocks = len(problem.blocks)
    if all(term.origin != origin for term in problem.penalties):
        return PathStart(0.0)
    if any(isinstance(t.function, CvxpyFunction) for t in problem.penalties if t.origin == origin):
        return _by_its_size(task, problem, index)
    if (null := null_fit(task, origin, budget)) is None:
        return _away_from_zero(task, problem, index, budget)
    if not np.isfinite(null.objective):
        return _by_its_size(task, problem, index)
    w = null.solution.w
    on_loss = null.solution.duals[:n_blocks]
    g = total(b.operator.adjoint(alpha) for b, alpha in zip(problem.blocks, on_loss, strict=True))
    point = Solution(w, null.solution.duals[n_blocks:])
    factor, vanishes, duals = threshold(
        problem.penalties, origin, point, g, abs(null.objective), problem.score_unit, budget
    )
    start = WarmStart(Solution(w, on_loss + duals), null.found_by if vanishes else None)
    return PathStart(factor * task.spec.regularizer[index].strength, vanishes, start)


def _by_its_size(task: Task, problem: Problem, index: int) -> PathStart:
    """Return a large strength where nothing is known of the null fit.

    It makes the loss negligible beside how much the regularizer changes among coefficients of their
    natural size.
    """
    origin = dotted(("regularizer", index))
    random = np.random.default_rng(0)
    terms = [term for term in problem.penalties if term.origin == origin]
    points = problem.score_unit * random.normal(size=(4, problem.width))
    values = np.array(
        [
            [sum(term.function.value(term.at(scale * w)) for term in terms) for scale in (1.0, 0.1)]
            for w in (*points, *np.abs(points))
        ]
    )
    changes = np.abs(np.diff(values[np.isfinite(values).all(axis=1)]))
    factor = problem.reference / (NEGLIGIBLE * changes.mean()) if changes.any() else 0.0
    return PathStart(factor * task.spec.regularizer[index].strength)


def _away_from_zero(task: ExplicitTask, problem: Problem, index: int, budget: Budget) -> PathStart:
    """Return a large strength where constraints forbid zero.

    It makes the rest of the objective negligible beside the regularizer, at the fit for the spec's
    own strength.
    """
    outcome = task.solve(budget)
    origin = dotted(("regularizer", index))
    w = outcome.certificate.solution.w
    regularizers = problem.penalties
    others = (term for term in problem.terms if term.origin != origin)
    penalty = sum(t.function.value(t.at(w)) for t in regularizers if t.origin == origin)
    rest = sum(summed(lambda t: t.function.value(t.at(w)), t) for t in others)
    rest = rest if problem.loss.is_constraint else max(rest, problem.reference)
    factor = rest / (NEGLIGIBLE * penalty) if penalty else 0.0
    return PathStart(factor * task.spec.regularizer[index].strength, start=outcome.start)
