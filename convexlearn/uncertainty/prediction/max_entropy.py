"""The posterior of maximum entropy discrimination.

The weights, as the regularizer sees them, are independent. Under `l2` they are N(w, I/β), so a
score has variance k(x, x)/β. The intercept is a fixed number.
"""

import numpy as np

from convexlearn.arrays import Array, Entrywise, row_squares
from convexlearn.data import Table
from convexlearn.features.columns import standardised
from convexlearn.kernels.combined import MultipleKernel
from convexlearn.model.capabilities import AffinePredictor
from convexlearn.model.state import ModelState
from convexlearn.penalties.entropy import RelativeEntropy


def _variances(record: ModelState) -> Entrywise | None:
    """Return the weights' variances, if the model has a posterior for which they are known."""
    if record.uncertainty_model is not None or not isinstance(record.predictor, AffinePredictor):
        return None
    spec = record.spec
    strengths = [regularizer.entrywise() for regularizer in record.spec.regularizer]
    leaves = spec.kernel.leaves() if spec.kernel else []
    is_precomputed = any(leaf.is_precomputed for leaf in leaves)
    if is_precomputed or isinstance(spec.kernel, MultipleKernel):
        return None
    if spec.constraints or record.schema.kind in ("matrix", "tasks") or not strengths:
        return None
    prior = spec.regularizer[0]
    if record.features.generated is not None and not spec.has_oracle:
        return None
    covers_all_alone = (
        len(strengths) == 1 and prior.strength and not getattr(prior, "features", None)
    )
    if isinstance(prior, RelativeEntropy) and covers_all_alone:
        standardized = record.affine.standardized_coef()
        return prior.variances(record.affine.dense_coef() if standardized is None else standardized)
    if not spec.loss.has_posterior or any(pair is None or pair[0] for pair in strengths):
        return None
    beta = sum(pair[1] for pair in strengths if pair)
    return 1 / beta if beta else None


def coefficient_deviations(record: ModelState) -> Array | None:
    """Return the coefficients' posterior standard deviations, in the columns' own units.

    Under a Gaussian prior they are the same for every output.
    """
    if (of_weights := _variances(record)) is None or record.predictor.expansion is not None:
        return None
    features = record.features
    change = record.features.change_of_units()
    scales = np.ones(len(features.names)) if features.deviations is None else features.deviations
    variances = (np.transpose(of_weights) / scales**2).T
    return np.sqrt(variances if change is None else change.matrix.power(2) @ variances)


def score_deviations(record: ModelState, table: Table) -> Array | None:
    """Return the posterior standard deviations of these rows' scores, if there is a posterior."""
    if (variances := _variances(record)) is None:
        return None
    features = record.features
    if record.predictor.expansion is not None:
        return np.sqrt(
            record.predictor.expansion.kernel.diagonal(record.inputs(table).matrix) * variances
        )
    X = standardised(features.matrix(table), features.means, features.deviations)
    return np.sqrt((X * X) @ variances if np.ndim(variances) else row_squares(X) * variances)
