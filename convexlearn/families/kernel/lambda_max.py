"""λ_max under a kernel, from the duals of the constant fit."""

from collections.abc import Callable

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.forms import selection_of
from convexlearn.compiler.named_coefficients import unnamed_coefficients
from convexlearn.compiler.strengths import PathStart
from convexlearn.families.kernel.formulation import loss_only_of
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.families.linear.null_fit import constant_fit
from convexlearn.families.linear.threshold import threshold, under_square
from convexlearn.features.gram import singular_values
from convexlearn.features.operators import Selection
from convexlearn.problem.terms import Solution, Term
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import WarmStart


def kernel_lambda_max(
    task: CompiledTask, problem: KernelProblem, index: int, budget: Budget
) -> PathStart:
    """Return λ_max from the diagonal matrix of singular values, which is all that penalties see."""
    spec = task.spec
    loss_only = problem.loss_only
    k = problem.loss_only.shape[1]
    null = constant_fit(task, loss_only.problem, budget)
    G = loss_only.on_scores(null.solution.duals)
    g = np.diag(singular_values(G, problem.gram @ G)).ravel()
    whole = Selection(np.arange(k * k), np.ones(k * k), k * k)
    coefficients = unnamed_coefficients(k, k)
    terms = [
        Term(part.function, whole, origin=str(j))
        for j, regularizer in enumerate(spec.regularizer)
        for part in regularizer.parts(coefficients)
    ]
    zero = Solution(np.zeros(k * k), [np.zeros(k * k)] * len(terms))
    result = threshold(terms, str(index), zero, g, null.objective, 1.0, budget)
    start = KernelSolution(np.zeros(loss_only.shape), null.solution.w, null.solution.duals)
    return PathStart(
        result.factor * spec.regularizer[index].strength, result.vanishes, WarmStart(start)
    )


def selection_lambda_max(
    task: CompiledTask, squares_at: Callable[[Array], Array], budget: Budget
) -> PathStart:
    """Return λ_max for a selection: a kernel with a price goes once α′Kα/2β falls short of that.

    `squares_at` gives each kernel's α′Kα, for the loss's dual on the scores.
    """
    selection = selection_of(task.spec)
    assert selection is not None
    loss_only = loss_only_of(task.spec, task.schema, task.samples["train"])
    null = constant_fit(task, loss_only.problem, budget)
    squares = squares_at(loss_only.on_scores(null.solution.duals))
    if selection.price:
        return PathStart(squares.max() / (2 * selection.price), True)
    at_unit_strength = selection._replace(strength=1.0).conjugate(squares)
    return PathStart(under_square(2 * at_unit_strength, null.objective))
