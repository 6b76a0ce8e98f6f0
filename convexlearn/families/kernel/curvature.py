"""A kernel model as a linear one on explicit features, so that its curvature is a matrix.

With K = LL′ the model is linear in the rows of L, under the same `l2`.
"""

from dataclasses import replace

import numpy as np

from convexlearn.compiler.capabilities import KernelFeatures, LocalForm
from convexlearn.compiler.task import Task
from convexlearn.families.kernel.factored import largest_rank
from convexlearn.families.kernel.problem import KernelProblem
from convexlearn.families.kernel.support import on_all_rows
from convexlearn.families.linear.family import on_design
from convexlearn.features.gram import pivoted_cholesky
from convexlearn.model.kernel_expansion import KernelExpansion
from convexlearn.model.state import ModelState
from convexlearn.spec.spec import error_in

# The features end at pivots below this fraction of √k(x, x), where rounding would take over.
_LEAST_PIVOT = 1e-5


def local_form(
    task: Task, problem: KernelProblem, model: ModelState, max_coefficients: int
) -> LocalForm:
    """Return the objective on the rows of L. Any learnt weights of kernels are taken as given."""
    fitted = model.predictor.expansion
    assert fitted is not None
    if fitted.weights is not None:
        problem = problem.mixed(fitted.weights)
    k = task.schema.n_outputs
    max_rank = min(max_coefficients // k - 1, largest_rank(problem))
    L, preimage, _ = pivoted_cholesky(problem.gram, max_rank + 1)
    lengths = np.sqrt(np.maximum(problem.gram.diagonal, 1e-300))
    pivots = np.abs(L / lengths[:, None]).max(axis=0, initial=0)
    rank = int(np.flatnonzero(pivots > _LEAST_PIVOT).max(initial=-1)) + 1
    if rank > max_rank:
        message = (
            f"The kernel's rank on these rows is over the {max_rank:,} that this method can vary. "
            "Use `expand: nystroem` in its place, or `conformal`."
        )
        raise error_in(task.spec, message, "uncertainty")
    whitening = preimage(np.eye(L.shape[1])[:, :rank])
    L = L[:, :rank]
    used_rows = np.flatnonzero(whitening.any(axis=1))
    points = task.samples["train"].inputs.matrix
    expansion = KernelExpansion.of(fitted.kernel, points, used_rows, fitted.weights, np.zeros(0))
    prior = np.full(k, 1 / (problem.strength or np.inf))
    features = KernelFeatures(expansion, whitening[used_rows], prior)

    spec = task.spec.model_copy(update={"kernel": fitted.mixed})
    linear = on_design(replace(task, spec=spec), L, lambda j: f"kernel feature {j + 1}")
    V = L.T @ on_all_rows(task, model)
    minimiser = linear.coordinates.from_user(V[:, 0] if k == 1 else V, model.intercept)
    duals = linear.problem.zero_solution().duals[len(linear.problem.blocks) :]
    return LocalForm(linear, linear.problem, minimiser, duals, kernel_features=features)
