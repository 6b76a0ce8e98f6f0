"""What the rows' weights mean for uncertainty. The fit is the same under every reading.

| Reading | A row of weight w is | Its weight in a likelihood |
|---|---|---|
| `sampling` | one observation, which stands for w of a population | w·Σw/Σw² |
| `precision` | one observation, whose variance is 1/w of the noise | w |
| `frequency` | w observations | w |

Sampling weights are scaled to sum to Kish's effective number of rows. Where the spec gives no
reading, a method must hold under both of the first two, or else ask.
"""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.losses.likelihoods import Bernoulli, Likelihood, PoissonLaw
from convexlearn.spec.uncertainty import Weights

# Weights whose standard deviation is below this share of their mean give the same intervals under
# `sampling` and `precision`.
_NEGLIGIBLE_VARIATION = 0.01


def are_equal(weight: Array) -> bool:
    return bool(np.std(weight / weight.mean()) < _NEGLIGIBLE_VARIATION)


def family_of(task: CompiledTask) -> Likelihood:
    return task.spec.loss.likelihood() or Likelihood()


def has_discrete_targets(task: CompiledTask) -> bool:
    """Return whether the targets are classes or counts, and not shares, rates or measurements."""
    family = family_of(task)
    if task.schema.classes is not None and task.schema.kind != "shares":
        return True
    y = task.samples["train"].y
    y = y[~np.isnan(y)]
    if isinstance(family, PoissonLaw):
        return not np.any(y % 1)
    low = family.low if isinstance(family, Bernoulli) else 0.0
    return family.of_classes and bool(np.isin(y, [low, 1.0]).all())


def fixes_likelihood(task: CompiledTask) -> bool:
    """Return whether the spec asks for the likelihood as it stands, with no check on its spread."""
    method = task.spec.uncertainty
    is_classical = getattr(method, "covariance", None) == "classical"
    return is_classical or getattr(method, "noise", None) is not None


def reading_of(task: CompiledTask) -> Weights | None:
    """Return the reading of the weights, or None where it is unknown and may matter."""
    method = task.spec.uncertainty
    family = task.spec.loss.likelihood()
    assert method is not None
    if method.weights == "frequency" and family is not None and not family.has_noise:
        # A share or a rate is the mean of its trials, and not what each of them came to.
        is_mean = not has_discrete_targets(task) and not fixes_likelihood(task)
        return "precision" if is_mean else "frequency"
    if method.weights is not None:
        return method.weights
    weight = task.training.weight
    has_noise = family_of(task).has_noise
    is_noise_estimated = has_noise and getattr(method, "noise", None) is None
    if not are_equal(weight):
        # The classical formula is that of weighted least squares.
        return "precision" if fixes_likelihood(task) and is_noise_estimated else None
    if (weight == 1).all() or is_noise_estimated or not fixes_likelihood(task):
        return "sampling"
    # A noise that is fixed may be that of these rows, or of a row of weight one.
    return "sampling" if not has_noise and has_discrete_targets(task) else None


def is_survey(task: CompiledTask) -> bool:
    """Return whether the weights differ for a reason that the likelihood knows nothing of."""
    return reading_of(task) in ("sampling", None) and not are_equal(task.training.weight)


def copies_of(task: CompiledTask) -> Array:
    """Return how many independent observations each row is."""
    weight = task.training.weight
    return weight if reading_of(task) == "frequency" else np.ones(len(weight))


def likelihood_weights(task: CompiledTask) -> Array:
    """Return the power that each row's likelihood is raised to."""
    weight = task.training.weight
    if reading_of(task) in ("precision", "frequency"):
        return weight
    relative = weight / weight.max()
    return relative * (relative.sum() / (relative @ relative))


def counts_of(task: CompiledTask) -> Array:
    """Return how much each row adds to the likelihood's number of observations."""
    return copies_of(task) if reading_of(task) == "precision" else likelihood_weights(task)


def objective_scale(task: CompiledTask) -> float:
    """Return the objective's loss over the sum of the rows' losses at their likelihood weights."""
    total = 1.0 if task.spec.loss.reduction == "mean" else float(task.training.weight.sum())
    return total / float(likelihood_weights(task).sum())


def populations(task: CompiledTask, weight: Array) -> list[Array]:
    """Return the ways to weigh these rows so that they stand for new ones.

    A new row is drawn in proportion to sampling weights and frequencies, but not to precisions.
    With no reading, intervals must cover either kind.
    """
    reading = reading_of(task)
    if reading is None:
        return [weight, np.ones(len(weight))]
    return [np.ones(len(weight))] if reading == "precision" else [weight]
