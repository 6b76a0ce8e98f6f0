"""Solving and verifying a model with a nonlinear kernel."""

import numpy as np

from convexlearn.compiler.outcome import Outcome, duals_by_origin, duals_by_term
from convexlearn.compiler.task import Task
from convexlearn.errors import DataError
from convexlearn.families.kernel.certificate import KernelCertificate, certify_kernel
from convexlearn.families.kernel.factored import required_factors
from convexlearn.families.kernel.loss_only import Skeleton
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.families.kernel.search import KernelSearch
from convexlearn.families.kernel.selection import select_kernels
from convexlearn.families.linear.diagnosis.separation import is_attained
from convexlearn.features.gram import singular_values
from convexlearn.model.machine import Machine
from convexlearn.model.record import Record
from convexlearn.solvers.budget import Budget

# The key under which a model keeps how its penalties share the dual.
_SHARES = "penalties"


def intercept_is_finite(task: Task, skeleton: Skeleton, budget: Budget) -> bool:
    """Under a penalty on all the weights, nothing else could run off."""
    problem, loss = skeleton.problem, skeleton.loss
    w, duals = np.zeros(problem.width), problem.zero_solution().duals
    if loss.function.has_gradient and not loss.function.attains_minimum:
        # The origin is near the best constant, whose slopes spare the linear program.
        duals[0] = loss.function.local(loss.at(w)).slope
    return is_attained(task, duals, budget, problem)


def solve_kernel(
    task: Task, problem: KernelProblem, budget: Budget, start: KernelSolution | None
) -> Outcome:
    assert task.kernel is not None
    skeleton, tolerance = problem.skeleton, task.spec.solve.tolerance
    finite = intercept_is_finite(task, skeleton, budget)
    search = KernelSearch(task, problem, tolerance, budget)
    if problem.selection is None:
        search.run(start)
    else:
        select_kernels(search, start)
    solution, certificate, scores, rounding = search.conclude()
    A, w, duals, shares, mix = solution
    if task.kept_space is not None:
        # On these coefficients the kernel as given agrees with the repaired one, also on new rows.
        A = task.kept_space @ (task.kept_space.T @ A)
    support = np.flatnonzero(A.any(axis=1))
    machine = Machine.of(
        task.kernel, task.samples["train"].inputs.matrix, support, mix, singular_values(A, scores)
    )
    saved = duals_by_origin(skeleton.problem, duals) | (
        {} if shares is None else {_SHARES: shares.ravel()}
    )
    doubts, largest = [], max(gram.own.max() for gram in problem.grams)
    # What rounding may do to a score, which counts at a kink however small the duals are.
    blur = np.finfo(float).eps * largest * np.abs(A).max() / skeleton.problem.score_unit
    if (
        rounding > 0.01 * tolerance * certificate.objective
        or blur > tolerance
        or not certificate.feasible
    ):
        doubts.append(
            f"The kernel's values reach {largest:.2g} and its coefficients {np.abs(A).max():.2g}, "
            "so rounding errors count at this tolerance. Standardise the features, normalise the "
            "kernel, or regularize more."
        )
    return Outcome(
        certificate,
        finite and search.attained,
        A[support, 0] if task.head.kind == "single" else A[support],
        skeleton.intercept(w),
        saved,
        search.finder,
        search.certify_seconds,
        doubts=doubts,
        products=scores,
        machine=machine,
        state=solution,
    )


def recertify_kernel(
    model: Record, task: Task, problem: KernelProblem
) -> tuple[KernelCertificate, bool]:
    """Also whether a minimiser exists."""
    assert model.machine is not None
    skeleton, rows, kept = (
        problem.skeleton,
        task.samples["train"].inputs.matrix.rows,
        model.machine.support.rows,
    )
    mix, n_kernels = model.machine.weights, len(problem.grams) * (problem.selection is not None)
    if not np.isin(kept, rows).all() or (0 if mix is None else len(mix)) != n_kernels:
        raise DataError(
            "The model does not belong to this spec and its data: its support vectors or kernels "
            "are not among theirs. Give the spec and the data that it was fitted with."
        )
    A, k = np.zeros(skeleton.shape), skeleton.shape[1]
    A[np.searchsorted(rows, kept)] = model.dense_coef().reshape(-1, k)
    shares, duals = model.duals.get(_SHARES), duals_by_term(skeleton.problem, model.duals)
    shares = shares.reshape(-1, k) if shares is not None and len(shares) % k == 0 else None
    found = certify_kernel(
        problem, KernelSolution(A, skeleton.w_of(model.intercept), duals, shares, mix)
    )
    attained = intercept_is_finite(task, skeleton, Budget())
    if not problem.penalties and not skeleton.loss.function.attains_minimum:
        linear = required_factors(task, problem).task
        attained = is_attained(linear, linear.problem.zero_solution().duals, Budget())
    return found, attained
