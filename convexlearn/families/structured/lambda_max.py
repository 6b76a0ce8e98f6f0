"""The largest useful strength under a structured loss.

The gradient at zero gives a strength that is about large enough, and the fit there is the null fit.
For a smooth loss its gradient settles the matter. A hinge has many subgradients there, most of them
far too long, so the strength is halved for as long as the null fit stays good enough.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, total
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.strengths import PathStart
from convexlearn.compiler.task import Task
from convexlearn.errors import dotted
from convexlearn.families.linear.threshold import NEGLIGIBLE, threshold, under_square
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.summed_problem import SummedProblem
from convexlearn.features.operators import Selection
from convexlearn.problem.terms import Solution, Term
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import WarmStart

_MOST_STEPS = 20
# For a smooth loss, whose gradient is known only to about the root of the gap.
_TOLERANCE = 1e-8
# A regularizer that adds less than this fraction to the objective counts as zero.
_ZERO = 1e-7


class _Fit(NamedTuple):
    """The fit at one strength, and whether the regularizer's argument is other than zero there."""

    strength: float
    start: WarmStart[StructuredSolution]
    objective: float
    has_left_zero: bool


def structured_lambda_max(task: CompiledTask, index: int, budget: Budget) -> PathStart:
    """Return the strength, whether weights vanish there, and the null fit if it took a solve."""
    problem: SummedProblem = task.problem
    origin = dotted(("regularizer", index))
    options = task.spec.solve
    terms = [term for term in problem.penalties if term.origin == origin]
    if not terms and problem.gram is None:
        return PathStart(0.0)
    strength, vanishes = _threshold_at(
        task, problem, index, np.zeros(problem.width), problem.reference, budget
    )
    is_smooth = problem.kind == "crf"
    compiled_at = task.spec.regularizer[index].strength
    if not 0 < strength < np.inf or (is_smooth and _is_null_fit_zero(problem, terms)):
        return PathStart(strength, vanishes)
    if is_smooth:
        options = options.model_copy(update={"tolerance": min(options.tolerance, _TOLERANCE)})
    precise = replace(task, spec=task.spec.model_copy(update={"solve": options}))

    def fit(at: float, start: WarmStart[StructuredSolution] | None) -> _Fit:
        outcome = precise.with_strength(index, at).solve(budget, start)
        assert outcome.start is not None
        w = outcome.start.point.w
        objective = outcome.certificate.objective
        size = sum(term.function.value(term.at(w)) for term in terms) * at / compiled_at
        return _Fit(at, outcome.start, objective, vanishes and size > _ZERO * objective)

    null = fit(4 * strength, None)
    for _ in range(_MOST_STEPS):
        if null.has_left_zero and not budget.spent:
            null = fit(4 * null.strength, null.start)
    if is_smooth:
        return PathStart(
            *_threshold_at(task, problem, index, null.start.point.w, null.objective, budget),
            null.start,
        )
    enough = (1 - NEGLIGIBLE) * null.objective
    for _ in range(_MOST_STEPS):
        weaker = fit(null.strength / 2, null.start)
        if budget.spent or weaker.has_left_zero or weaker.objective < enough:
            break
        null = weaker
    return PathStart(null.strength, vanishes, null.start)


def _is_null_fit_zero(problem: SummedProblem, terms: list[Term]) -> bool:
    """Return whether these terms hold every weight at zero in the null fit."""
    if problem.gram is not None:
        return not problem.free.any()
    plain = all(isinstance(term.operator, Selection) for term in terms)
    covered = total(term.operator.column_norms for term in terms) > 0
    return plain and bool(covered[: problem.first_shared + problem.n_shared].all())


def _threshold_at(
    task: Task, problem: SummedProblem, index: int, w: Array, objective: float, budget: Budget
) -> tuple[float, bool]:
    """Return the strength and whether weights vanish there, taking w for the null fit."""
    with parallel.team():
        g = _gradient(problem, problem.image(w))
    if problem.gram is not None:
        return under_square(float(g @ (problem.image(g) * ~problem.free)), objective), False
    zero = Solution(w, [np.zeros(term.operator.shape[0]) for term in problem.penalties])
    result = threshold(
        problem.penalties, dotted(("regularizer", index)), zero, g, objective, 1.0, budget
    )
    return result.factor * task.spec.regularizer[index].strength, result.vanishes


def _gradient(problem: SummedProblem, image: Array) -> Array:
    """Return the loss's gradient in the image, or for a hinge one subgradient."""
    if problem.kind == "crf":
        return problem.tangent(image)[1]
    assert isinstance(problem, StructuredProblem)
    examples = np.arange(problem.structure.n_examples)
    outputs = problem.most_violated(problem.scores(image), examples).outputs
    return problem.weight @ problem.cuts(outputs).slopes
