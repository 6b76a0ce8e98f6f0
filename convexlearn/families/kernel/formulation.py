"""From a spec's kernel and the training rows to the kernel problem."""

from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, dense
from convexlearn.compiler.forms import selection_of
from convexlearn.compiler.formulation import loss_only_problem, penalties_on_spectrum
from convexlearn.compiler.inputs.size_checks import LARGEST_VALUE, SMALLEST_VALUE
from convexlearn.compiler.task import EncodedRows, Task
from convexlearn.data import Table
from convexlearn.errors import DataError
from convexlearn.families.kernel.factored import largest_rank
from convexlearn.families.kernel.loss_only import LossOnlyProblem
from convexlearn.families.kernel.problem import KernelProblem
from convexlearn.features.gram import Gram, pivoted_cholesky
from convexlearn.kernels.base import Kernel, Points
from convexlearn.kernels.combined import MultipleKernel
from convexlearn.kernels.pairs import Computed, Pairs
from convexlearn.model.schema import OutputSchema
from convexlearn.spec.spec import Spec, error_context, error_in

# The fraction of the memory budget that keeps the kernel's rows. The rest is the solvers'.
CACHE_FRACTION = 0.7
# Negative eigenvalues up to this fraction of the largest are the arithmetic's own.
_ARITHMETIC = 1e-13
# Values that were written with six digits, or as float32, are off by this fraction of the largest.
_FILE_PRECISION = 1e-6


class FittedKernel(NamedTuple):
    """A kernel on the training rows."""

    # One, unless there is a selection among them.
    grams: list[Gram]
    # With its defaults filled in.
    kernel: Kernel
    # Where negative eigenvalues were set to zero, the eigenvectors that are left.
    kept_space: Array | None


def nonlinear_problem(task: Task, fitted: FittedKernel) -> KernelProblem:
    """Return the task's problem, which can also tell what rounding hides of the kernel's rank."""
    rows = task.samples["train"]
    problem = kernel_problem(task.spec, task.schema, rows, fitted.grams)
    if len(fitted.grams) > 1:
        return problem
    points = rows.inputs.matrix
    problem = replace(problem, duplicates=cache(partial(_duplicates, fitted.kernel, points)))
    return replace(problem, unresolved=cache(partial(_unresolved, fitted.kernel, points, problem)))


def fit_kernel(spec: Spec, kernel: Kernel, rows: EncodedRows, table: Table) -> FittedKernel:
    """Fill in a kernel's defaults from these rows, and check its values on them."""
    points = rows.inputs.matrix
    memory_budget = spec.solve.memory * 1e9
    with error_context(spec, "kernel"):
        kernel = kernel.with_leaves(lambda leaf: leaf.fitted(points, rows.weight))
        for leaf in kernel.leaves():
            _check_leaf(spec, leaf, points, table)
    parts = kernel.parts() if isinstance(kernel, MultipleKernel) else [kernel]
    grams = []
    kept_space = None
    for part in parts:
        with np.errstate(over="ignore", invalid="ignore"):
            pairs = part.pairs(points, points)
            diagonal = part.diagonal(points)
        _check_size(spec, diagonal, table)
        if not all(leaf.is_trusted for leaf in part.leaves()):
            pairs, kept_space = _semidefinite(spec, part, pairs, memory_budget / len(parts), table)
            diagonal = np.maximum(pairs.compute_diagonal(step=32), 0.0)
        grams.append(Gram(pairs, diagonal, CACHE_FRACTION * memory_budget / len(parts)))
    return FittedKernel(grams, kernel, kept_space)


def _duplicates(kernel: Kernel, points: Points) -> Indices | None:
    """Return a number for each row, which is the same for equal rows.

    Return None for counts, and for values that the user supplies: those are taken to be the kernel
    itself.
    """
    if all(leaf.takes_text or not leaf.is_trusted for leaf in kernel.leaves()):
        return None
    numeric = [leaf for leaf in kernel.leaves() if not leaf.takes_text]
    columns = [dense(points.numbers(leaf.columns)) for leaf in numeric]
    columns += [dense(np.unique(texts, return_inverse=True)[1]) for texts in points.texts.values()]
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()


def _unresolved(kernel: Kernel, points: Points, problem: KernelProblem) -> Indices | None:
    """Return the rows' `duplicates` if rounding hides part of the kernel's rank, or else None."""
    if (duplicates := problem.duplicates()) is None:
        return None
    rank = pivoted_cholesky(problem.gram, largest_rank(problem)).matrix.shape[1]
    return duplicates if rank < min(int(duplicates.max()) + 1, kernel.dimension(points)) else None


def kernel_problem(
    spec: Spec, schema: OutputSchema, rows: EncodedRows, grams: list[Gram]
) -> KernelProblem:
    """Return the spec's loss and penalties on these rows, under these kernels."""
    bare = KernelProblem(loss_only_of(spec, schema, rows), grams, [], spec.solve.memory * 1e9)
    return with_spec_penalties(bare, spec)


def with_spec_penalties(problem: KernelProblem, spec: Spec) -> KernelProblem:
    """Return the problem with the spec's penalties and selection in place of its own."""
    loss_only = problem.loss_only
    k = problem.loss_only.shape[1]
    penalties = penalties_on_spectrum(spec, k)
    longest = np.sqrt(max(gram.diagonal.max() for gram in problem.grams)) or 1.0
    z = np.eye(1, k * k)[0] * loss_only.problem.score_unit / longest
    loss_only = loss_only.sized(sum(part.function.value(z) for part in penalties))
    return replace(problem, loss_only=loss_only, penalties=penalties, selection=selection_of(spec))


def _check_leaf(spec: Spec, leaf: Kernel, points: Points, table: Table) -> None:
    """Refuse a basic kernel whose columns do not suit it."""
    if leaf.takes_text:
        return
    width = points.numbers(leaf.columns).shape[1]
    if leaf.is_precomputed and width != table.n_all_rows:
        raise DataError(
            f"{table.source}: a precomputed kernel needs a column for each of the "
            f"{table.n_all_rows:,} rows, and has {width:,}. List just those under `features`."
        )
    if width == 0:
        raise DataError(f"{table.source} has no features for the {leaf.type} kernel. Add some.")


def _check_size(spec: Spec, diagonal: Array, table: Table) -> None:
    """Warn of a kernel that is zero, and refuse one whose values are too large or too small."""
    largest = np.abs(diagonal).max()
    if not largest:
        table.warnings.append(
            "A kernel is zero on every row, so it learns nothing. Check its columns, or for "
            "strings lower its `length`."
        )
    elif not SMALLEST_VALUE < largest < LARGEST_VALUE:
        place = table.where(int(np.nan_to_num(np.abs(diagonal), nan=np.inf).argmax()))
        message = (
            f"Its values reach {largest:.2g} at {place}, and must be between {SMALLEST_VALUE:g} "
            f"and {LARGEST_VALUE:g} in size. Standardise the features, or rescale the kernel."
        )
        raise error_in(spec, message, "kernel")


def _semidefinite(
    spec: Spec, kernel: Kernel, pairs: Pairs, memory_budget: float, table: Table
) -> tuple[Pairs, Array | None]:
    """Check that values which the user supplies are positive semidefinite, and return them.

    Where they are repaired, also return the eigenvectors that are kept.
    """
    n = pairs.shape[0]
    repairs = any(getattr(leaf, "repair", None) for leaf in kernel.leaves())
    n_checked = min(max(int(np.sqrt(memory_budget / 32)), 2), n)
    rows = np.unique(np.linspace(0, n - 1, n_checked).astype(np.intp))
    K = dense(pairs.matrix(rows, rows))
    largest = float(np.abs(K).max())
    skew = np.abs(K - K.T)
    if skew.max() > 10 * _FILE_PRECISION * largest:
        i, j = np.unravel_index(skew.argmax(), skew.shape)
        message = (
            f"Its matrix is not symmetric: it is {K[i, j]:g} between {table.where(rows[i])} and "
            f"{table.where(rows[j])}, but {K[j, i]:g} the other way. Make it symmetric."
        )
        raise error_in(spec, message, "kernel")
    if len(rows) < n:
        table.warnings.append(
            f"The kernel was checked to be positive semidefinite on {len(rows):,} of {n:,} rows, "
            "which is all that `solve.memory` allows. The certificate assumes that it is."
        )
    else:
        K = (K + K.T) / 2
        pairs = _stored(K)
    try:
        np.linalg.cholesky(K + np.eye(len(K)) * (_ARITHMETIC * np.linalg.norm(K) + 1e-300))
        return pairs, None
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(K)
    eigenvalues = f"smallest eigenvalue is {values[0]:.6g}, beside a largest of {values[-1]:.6g}"
    is_rounding = -values[0] <= 2 * _FILE_PRECISION * np.sqrt(len(K)) * largest
    remedy = "To set the negative ones to zero, add `repair: clip` to the kernel."
    if len(rows) < n:
        remedy = "Raise `solve.memory` to repair it."
    elif isinstance(spec.kernel, MultipleKernel):
        remedy = "Repair it beforehand."
    elif repairs or is_rounding:
        cause = "`repair: clip` asks" if repairs else "they are within the rounding of its values"
        table.warnings.append(
            f"The kernel's {eigenvalues}. The negative ones are set to zero, as {cause}."
        )
        kept = vectors[:, values > 0]
        return _stored(kept * values[values > 0] @ kept.T), kept
    raise error_in(
        spec, f"Its matrix is not positive semidefinite: the {eigenvalues}. {remedy}", "kernel"
    )


def _stored(K: Array) -> Pairs:
    places = np.arange(len(K))
    return Computed((len(K), len(K)), lambda i, j: K[np.ix_(places[i], places[j])])


def loss_only_of(spec: Spec, schema: OutputSchema, rows: EncodedRows) -> LossOnlyProblem:
    """Return the spec's loss on these rows."""
    return LossOnlyProblem(*loss_only_problem(spec, schema, rows), (len(rows.y), schema.n_outputs))
