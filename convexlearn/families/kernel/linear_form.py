"""The representer theorem for a linear model: solve with K = XX′, and return W = X′A."""

from dataclasses import dataclass

import numpy as np

from convexlearn.arrays import Array, SparseMatrix, row_squares
from convexlearn.compiler.forms import obstacle_to_representer
from convexlearn.compiler.outcome import duals_by_origin, duals_by_term
from convexlearn.compiler.task import Task
from convexlearn.families.kernel.formulation import STORE_SHARE, kernel_problem
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.families.kernel.search import KernelSearch
from convexlearn.families.kernel.solvers.newton import KernelNewton
from convexlearn.families.kernel.solvers.smo import SMO
from convexlearn.features.columns import standardised
from convexlearn.features.gram import Gram, singular_factor
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.kernels.pairs import Inner
from convexlearn.problem.custom import has_custom
from convexlearn.problem.terms import Solution
from convexlearn.solvers.attempts import Search
from convexlearn.solvers.registry import KERNEL_SOLVERS
from convexlearn.spec.spec import error_in

# With more rows, one output and `l2`, forming XX′ alone takes as long as the routes on X itself.
_FEW_ROWS = 300


@dataclass(frozen=True)
class LinearKernel:
    problem: KernelProblem
    # The features as the regularizers see them, less `centre`.
    X: Array | SparseMatrix
    centre: Array
    # Whether the spec asks for it, so that no other form may take over.
    is_required: bool


def linear_kernel(task: Task, warm: bool = False) -> LinearKernel | None:
    """The kernel form, where the spec asks for it or it is the cheaper one. Along a path, which is
    `warm`, one matrix serves every point."""
    spec, rows, options = task.spec, task.samples["train"], task.spec.solve
    if spec.kernel is not None and spec.kernel.type == "multiple":
        return None
    required = options.form == "kernel" or options.solver.lower() in KERNEL_SOLVERS
    if has_custom(task.problem):
        if required:
            message = "A loss written in CVXPY has no kernel form. Use `auto`."
            raise error_in(spec, message, "solve", "form" if options.form == "kernel" else "solver")
        return None
    open_choice = options.solver.lower() in ("auto", "native") and options.form != "primal"
    if not required and not (
        open_choice and spec.regularizer and obstacle_to_representer(spec) is None
    ):
        return None
    (n, p), loss, room = rows.inputs.matrix.shape, task.problem.loss, options.memory * 1e9
    smooth_dual = options.form == "dual" and loss.has_gradient
    # Steps on sparse features cost less than the dense matrix that they would give.
    wide = p > n and n * n <= 10 * rows.inputs.matrix.size
    if task.head.kind != "single" or any(each.entrywise() is None for each in spec.regularizer):
        wide = wide or (p > n and not loss.has_gradient)
    elif not warm:
        wide = wide and n <= _FEW_ROWS
    if not (required or wide or smooth_dual):
        return None
    X, centre = standardised(rows.inputs.matrix, None, task.features.deviations), np.zeros(p)
    if spec.intercept and isinstance(X, np.ndarray):
        X = X - (centre := X.mean(axis=0))
    gram = Gram(Inner(X, X), row_squares(X), STORE_SHARE * room)
    if required and isinstance(X, np.ndarray):
        gram.factor = lambda: singular_factor(X)
    problem = kernel_problem(spec, task.head, rows, [gram])
    newton, smo = (solver.obstacle(problem) is None for solver in (KernelNewton(), SMO()))
    fits = wide and (newton or smo or 32.0 * n * n <= room)
    if required or (problem.penalties and (fits or (smooth_dual and newton))):
        return LinearKernel(problem, X, centre, required)
    return None


def solve_through_kernel(
    task: Task, form: LinearKernel, search: Search, start: KernelSolution | None = None
) -> KernelSolution | None:
    """Offer `search` what the kernel form finds, and return that."""
    for share in (0.5, 1e-3):
        inner = KernelSearch(task, form.problem, share * search.tolerance, search.budget)
        # The caller settles this on the features themselves, which have names.
        inner.attained = True
        inner.run(start)
        start = inner.conclude().solution
        search.adopt(_as_linear(task, form, start), inner.finder)
        if search.proved or search.budget.spent or not inner.proved:
            break
    return start


def _as_linear(task: Task, form: LinearKernel, solution: KernelSolution) -> Solution:
    problem, skeleton, deviations = task.problem, form.problem.skeleton, task.features.deviations
    W = form.X.T @ solution.coef
    intercept = skeleton.intercept(solution.w) - form.centre @ W
    coef = W if deviations is None else W / deviations[:, None]
    if task.head.kind == "single":
        coef, intercept = coef[:, 0], intercept[0]
    duals = duals_by_term(problem, duals_by_origin(skeleton.problem, solution.duals))
    G, parts = -(form.X.T @ skeleton.on_scores(solution.duals)), form.problem.penalties
    own = [G] * len(parts)
    if beta := form.problem.strength:
        squares = filter(None, (as_quadratic(part.function) for part in parts))
        own = [G / (beta * square.softness) for square in squares]
    elif solution.shares is not None:
        left, values, right = np.linalg.svd(G, full_matrices=False)
        own = [left * share[: len(values)] @ right for share in solution.shares]
    duals[len(problem.blocks) : len(problem.blocks) + len(own)] = [each.ravel() for each in own]
    return Solution(task.coordinates.from_user(coef, intercept), duals)
