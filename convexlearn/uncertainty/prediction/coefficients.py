"""The entries of a move, by name."""

from convexlearn.arrays import Array
from convexlearn.model.state import ModelState
from convexlearn.uncertainty.prediction.coefficient_posterior import CoefficientPosterior

INTERCEPT = "(intercept)"


def coefficient_posterior_of(record: ModelState) -> CoefficientPosterior | None:
    """Return the posterior of the model's named coefficients, if it has one.

    A kernel's coefficients mean nothing one by one.
    """
    posterior = record.uncertainty_model.posterior if record.uncertainty_model else None
    return (
        posterior
        if isinstance(posterior, CoefficientPosterior) and posterior.basis is None
        else None
    )


def split_parameters(record: ModelState, values: Array) -> dict[str, Array]:
    """Return the last axis of these moves, cut into the shapes that the model has."""
    k = record.schema.n_outputs
    lead = values.shape[:-1]
    end = values.shape[-1] - (len(record.structured.shared) if record.structured else 0)
    outputs = () if record.schema.kind == "single" else (k,)
    weights = values[..., k:end].reshape(*lead, end // k - 1, *outputs)
    return {
        "intercept": values[..., :k].reshape((*lead, *outputs)),
        "kernel_features" if record.machine else "coef": weights,
        "structure_weights": values[..., end:],
    }


def names_of(record: ModelState) -> list[tuple[str, str | None]]:
    """Return the name of each entry of a linear model's move, with its output if it has several."""
    texts = record.schema.texts
    outputs: list[str | None] = [*texts] or [None]
    names = [(name, output) for name in (INTERCEPT, *record.features.names) for output in outputs]
    for name, weights in record.structured.named().items() if record.structured else ():
        pairs: list[list[str | None]] = [[None], [*texts]]
        pairs.append([f"{first} → {second}" for first in texts for second in texts])
        names += [(name, output) for output in pairs[getattr(weights, "ndim", 0)]]
    return names
