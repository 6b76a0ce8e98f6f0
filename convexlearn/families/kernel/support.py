"""The support vectors that a model keeps, and their coefficients laid out on all the rows again."""

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiler.task import Task
from convexlearn.model.state import ModelState


def support_of(A: Array, kept_space: Array | None) -> tuple[Indices, Array]:
    """Return the rows whose coefficients are not zero, and the coefficients of all rows.

    Where a kernel was repaired, these are confined to its `kept_space`. There the kernel as given
    agrees with the repaired one, also on new rows.
    """
    if kept_space is not None:
        A = kept_space @ (kept_space.T @ A)
    return np.flatnonzero(A.any(axis=1)), A


def has_support_among(task: Task, model: ModelState) -> bool:
    """Return whether all of a model's support vectors are training rows of the task."""
    expansion = model.predictor.expansion
    assert expansion is not None
    training_rows = task.samples["train"].inputs.matrix.rows
    return bool(np.isin(expansion.support.rows, training_rows).all())


def on_all_rows(task: Task, model: ModelState) -> Array:
    """Return a kernel model's coefficients, with a row for every training row."""
    assert model.predictor.expansion is not None
    rows = task.samples["train"].inputs.matrix.rows
    coef = model.affine.dense_coef()
    A = np.zeros((len(rows), coef.shape[1] if coef.ndim > 1 else 1))
    A[np.searchsorted(rows, model.predictor.expansion.support.rows)] = coef.reshape(-1, A.shape[1])
    return A
