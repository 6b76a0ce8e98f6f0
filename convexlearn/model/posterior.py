"""The posterior of maximum entropy discrimination. Under `l2` the weights, as the regularizer sees
them, are N(w, I/β), so a score has variance k(x, x)/β. The intercept is a fixed number."""

import numpy as np

from convexlearn.arrays import Array, row_squares
from convexlearn.data import Table
from convexlearn.features.columns import standardised
from convexlearn.kernels.combined import MultipleKernel
from convexlearn.kernels.given import PrecomputedKernel
from convexlearn.model.record import Record


def _precision(record: Record) -> float | None:
    """β, if the model has a posterior whose variances can be computed."""
    spec, each = record.spec, [regularizer.entrywise() for regularizer in record.spec.regularizer]
    if not spec.loss.has_posterior or spec.constraints or any(e is None or e[0] for e in each):
        return None
    leaves = spec.kernel.leaves() if spec.kernel else []
    if isinstance(spec.kernel, MultipleKernel) or any(
        isinstance(k, PrecomputedKernel) for k in leaves
    ):
        return None
    if record.features.generated is not None or record.head.kind == "matrix":
        return None
    return sum(pair[1] for pair in each if pair) or None


def coefficient_deviations(record: Record) -> Array | None:
    """In the columns' own units; the same for every output."""
    if (beta := _precision(record)) is None or record.machine is not None:
        return None
    features, change = record.features, record.features.change_of_units()
    variances = (
        np.ones(len(features.names)) if features.deviations is None else features.deviations**-2
    )
    return np.sqrt((variances if change is None else change.matrix.power(2) @ variances) / beta)


def score_deviations(record: Record, table: Table) -> Array | None:
    if (beta := _precision(record)) is None:
        return None
    features = record.features
    if record.machine is not None:
        return np.sqrt(record.machine.kernel.diagonal(record.inputs(table).matrix) / beta)
    return np.sqrt(
        row_squares(standardised(features.matrix(table), features.means, features.deviations))
        / beta
    )
