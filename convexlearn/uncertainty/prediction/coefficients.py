"""The entries of a move, by name."""

from convexlearn.arrays import Array
from convexlearn.model.moves import thresholds_of
from convexlearn.model.state import ModelState
from convexlearn.uncertainty.prediction.base import uncertainty_model_of
from convexlearn.uncertainty.prediction.coefficient_posterior import (
    CoefficientPosterior,
    SampledPosterior,
)


def coefficient_posterior_of(record: ModelState) -> CoefficientPosterior | None:
    """Return the posterior of the model's named coefficients, if it has one.

    A kernel's coefficients mean nothing one by one.
    """
    uncertainty_model = uncertainty_model_of(record)
    posterior = uncertainty_model.posterior if uncertainty_model else None
    return (
        posterior
        if isinstance(posterior, CoefficientPosterior) and posterior.basis is None
        else None
    )


def split_parameters(record: ModelState, values: Array) -> dict[str, Array]:
    """Return the last axis of these moves, cut into the shapes that the model has."""
    k = record.schema.n_outputs
    lead = values.shape[:-1]
    n_thresholds = len(thresholds_of(record))
    end = values.shape[-1] - len(record.affine.shared_weights) - n_thresholds
    outputs = () if record.schema.kind == "single" else (k,)
    weights = values[..., k:end].reshape(*lead, end // k - 1, *outputs)
    return {
        "intercept": values[..., :k].reshape((*lead, *outputs)),
        "kernel_features" if record.predictor.expansion else "coef": weights,
        "thresholds" if n_thresholds else "structure_weights": values[..., end:],
    }


def draws_by_name(record: ModelState) -> dict[str, Array] | None:
    """Return copies of a sampled posterior's draws, each by chain and then by draw."""
    uncertainty_model = uncertainty_model_of(record)
    posterior = uncertainty_model.posterior if uncertainty_model else None
    if not isinstance(posterior, SampledPosterior):
        return None
    by_chain = posterior.values.reshape(posterior.chains, -1, posterior.values.shape[1])
    draws = split_parameters(record, by_chain)
    if not record.spec.intercept:
        del draws["intercept"]
    return {name: values.copy() for name, values in draws.items() if values.size}
