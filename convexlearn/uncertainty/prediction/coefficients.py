"""The entries of a move, by name."""

from convexlearn.arrays import Array
from convexlearn.model.state import ModelState
from convexlearn.uncertainty.prediction.coefficient_posterior import CoefficientPosterior

INTERCEPT = "(intercept)"


def coefficient_posterior_of(record: ModelState) -> CoefficientPosterior | None:
    """A kernel's coefficients mean nothing one by one."""
    posterior = record.uncertainty_model.posterior if record.uncertainty_model else None
    return (
        posterior
        if isinstance(posterior, CoefficientPosterior) and posterior.basis is None
        else None
    )


def apart(record: ModelState, values: Array) -> dict[str, Array]:
    """The last axis, cut into the shapes that the model has."""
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
    """A linear model's, each with its output if there are several."""
    texts = record.schema.texts
    outputs: list[str | None] = [*texts] or [None]
    found = [(name, output) for name in (INTERCEPT, *record.features.names) for output in outputs]
    for name, weights in record.structured.named().items() if record.structured else ():
        pairs: list[list[str | None]] = [[None], [*texts]]
        pairs.append([f"{first} → {second}" for first in texts for second in texts])
        found += [(name, output) for output in pairs[getattr(weights, "ndim", 0)]]
    return found
