"""The posterior of maximum entropy discrimination. The weights, as the regularizer sees them, are
independent. Under `l2` they are N(w, I/β), so a score has variance k(x, x)/β. The intercept is a
fixed number."""

import numpy as np

from convexlearn.arrays import Array, Entrywise, row_squares
from convexlearn.data import Table
from convexlearn.features.columns import standardised
from convexlearn.kernels.combined import MultipleKernel
from convexlearn.kernels.given import PrecomputedKernel
from convexlearn.model.capabilities import AffinePredictor
from convexlearn.model.state import ModelState
from convexlearn.penalties.entropy import RelativeEntropy


def _variances(record: ModelState) -> Entrywise | None:
    """Those of the weights, if the model has a posterior for which they can be computed."""
    if record.uncertainty_model is not None or not isinstance(record.predictor, AffinePredictor):
        return None
    spec = record.spec
    each = [regularizer.entrywise() for regularizer in record.spec.regularizer]
    leaves = spec.kernel.leaves() if spec.kernel else []
    if isinstance(spec.kernel, MultipleKernel) or any(
        isinstance(k, PrecomputedKernel) for k in leaves
    ):
        return None
    if spec.constraints or record.schema.kind in ("matrix", "tasks") or not each:
        return None
    prior = spec.regularizer[0]
    if record.features.generated is not None and not spec.has_oracle:
        return None
    if (
        isinstance(prior, RelativeEntropy)
        and len(each) == 1
        and prior.strength
        and not prior.features
    ):
        seen = record.affine.standardized_coef()
        return prior.variances(record.affine.dense_coef() if seen is None else seen)
    if not spec.loss.has_posterior or any(e is None or e[0] for e in each):
        return None
    return 1 / beta if (beta := sum(pair[1] for pair in each if pair)) else None


def coefficient_deviations(record: ModelState) -> Array | None:
    """In the columns' own units. Under a Gaussian prior they are the same for every output."""
    if (seen := _variances(record)) is None or record.predictor.expansion is not None:
        return None
    features = record.features
    change = record.features.change_of_units()
    scales = np.ones(len(features.names)) if features.deviations is None else features.deviations
    variances = (np.transpose(seen) / scales**2).T
    return np.sqrt(variances if change is None else change.matrix.power(2) @ variances)


def score_deviations(record: ModelState, table: Table) -> Array | None:
    if (seen := _variances(record)) is None:
        return None
    features = record.features
    if record.predictor.expansion is not None:
        return np.sqrt(
            record.predictor.expansion.kernel.diagonal(record.inputs(table).matrix) * seen
        )
    X = standardised(features.matrix(table), features.means, features.deviations)
    return np.sqrt((X * X) @ seen if np.ndim(seen) else row_squares(X) * seen)
