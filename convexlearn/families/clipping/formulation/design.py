"""The features as the relaxation sees them: dense, and scaled so that the penalty is ½‖w‖²."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, dense, row_squares
from convexlearn.compiler.formulation import penalty_parts
from convexlearn.compiler.named_coefficients import NamedCoefficients, unnamed_coefficients
from convexlearn.compiler.task import Task
from convexlearn.families.clipping.problem import newton_system_size
from convexlearn.features.columns import standardised
from convexlearn.features.gram import Gram, pivoted_cholesky
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.kernels.pairs import Inner
from convexlearn.spec.spec import error_in

# The side of the largest system that a step may solve.
MOST_UNKNOWNS = 3_000
# Past so many rows, this is how many features, beside an intercept, stay within that.
MOST_FEATURES = 74
# The solver holds about this many arrays of the design's size.
_COPIES = 8
_NEEDS_L2 = "Relaxed clipping needs `l2` on every feature"


def strengths_of(task: Task) -> Array:
    """Return β for each coefficient in its own units, or the one β of a kernel.

    Refuse any regularizers that do not add up to `l2` on every feature.
    """
    spec = task.spec
    is_linear = task.kernel is None
    if is_linear:
        coefficients = NamedCoefficients(task.features, 1, task.training.table)
    else:
        coefficients = unnamed_coefficients(1, 1)
    strengths = np.zeros(len(coefficients.features.names))
    n_regularizers = len(spec.regularizer) if len(strengths) else 0
    for index in range(n_regularizers):
        for part in penalty_parts(spec, "regularizer", index, coefficients):
            piece = as_quadratic(part.function)
            view = part.view
            if piece is None or view.matrix is not None or np.any(piece.kink):
                message = (
                    f"{_NEEDS_L2} and no other regularizer, since the relaxation comes from the "
                    "dual of a ridge fit. Use `l2`, or with this regularizer the loss `huber`."
                )
                raise error_in(spec, message, "regularizer", index)
            np.add.at(strengths, view.columns, view.scale**2 / piece.softness)
    if not strengths.all():
        free = coefficients.features.names[int(strengths.argmin())]
        remedy = "Add `regularizer: l2`, or `+ cl.L2()` in Python."
        if spec.regularizer:
            remedy = f"Cover {free!r} too." if strengths.any() else "Give it a positive `strength`."
        message = (
            f"{_NEEDS_L2}: in the relaxation, a row with an unpenalised feature costs nothing, "
            f"whatever its target. {remedy}"
        )
        raise error_in(spec, message, "regularizer" if spec.regularizer else "loss")
    deviations = task.features.deviations
    return strengths * deviations**2 if is_linear and deviations is not None else strengths


def check_size(task: Task, width: int) -> None:
    """Refuse a relaxation whose Newton steps would take too long, or too much memory."""
    n = task.training.table.n_rows
    spec = task.spec
    if newton_system_size(n, width + 1) > MOST_UNKNOWNS:
        what = f"{width:,} features" if task.kernel is None else "a kernel of higher rank"
        message = (
            f"Relaxed clipping takes up to {MOST_UNKNOWNS:,} rows, or any number with up to "
            f"{MOST_FEATURES} features, and this has {n:,} rows and {what}. Use fewer of either, "
            "as with `expand: nystroem`, or the loss `huber`."
        )
        raise error_in(spec, message, "loss")
    if (needed := 8e-9 * _COPIES * n * width) > spec.solve.memory:
        message = f"The relaxation needs about {needed:.2g} GB. Raise this, or use fewer rows."
        raise error_in(spec, message, "solve", "memory")


class ScaledDesign(NamedTuple):
    """The features under which the penalty is ½‖w‖², or a factor of their kernel."""

    matrix: Array
    # For a factor of a kernel, whose columns are arbitrary: from its weights to ones for each row.
    preimage: Callable[[Array], Array] | None = None

    def saved(self, weights: Array) -> Array:
        """Return weights as the model file keeps them, which for a factor is by row."""
        return weights if self.preimage is None else self.preimage(weights)

    def restored(self, saved: Array) -> Array:
        """Return the weights that `saved` stands for."""
        return saved if self.preimage is None else self.matrix.T @ saved

    @property
    def saved_length(self) -> int:
        return self.matrix.shape[1] if self.preimage is None else self.matrix.shape[0]

    def over(self, factor: float) -> "ScaledDesign":
        """Return a kernel's factor divided by this number."""
        preimage = self.preimage
        assert preimage is not None
        return ScaledDesign(self.matrix / factor, lambda weights: preimage(weights) * factor)


def factor_of(task: Task, gram: Gram) -> ScaledDesign:
    """Return L with K = LL′ to rounding, and refuse a rank that is too high."""
    n = gram.shape[0]
    factor = pivoted_cholesky(gram, n if n <= MOST_UNKNOWNS else MOST_FEATURES + 1)
    check_size(task, factor.matrix.shape[1])
    return ScaledDesign(factor.matrix, factor.preimage)


def linear_design(task: Task, written_out: bool = False) -> ScaledDesign:
    """Return the scaled features of a linear model.

    More features than rows give way to a factor of their kernel, unless `written_out`.
    """
    X = standardised(task.samples["train"].inputs.matrix, None, np.sqrt(strengths_of(task)))
    if written_out or (X.shape[1] <= X.shape[0] and task.spec.solve.form != "kernel"):
        return ScaledDesign(dense(X))
    if task.spec.intercept and isinstance(X, np.ndarray):
        X = X - X.mean(axis=0)
    return factor_of(task, Gram(Inner(X, X), row_squares(X), 0.0))
