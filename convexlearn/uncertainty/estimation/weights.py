"""What the rows' weights mean for uncertainty. The fit is the same for every kind.

| Kind | A row of weight w is | Its weight in a likelihood |
|---|---|---|
| `sampling` | one observation, which stands for w of a population | w·Σw/Σw² |
| `precision` | one observation, whose variance is 1/w of the noise | w |
| `frequency` | w observations | w |

Sampling weights are scaled to sum to Kish's effective number of rows. Where the spec gives no
kind, a method must hold under both of the first two, or else ask.
"""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.losses.likelihoods import Bernoulli, Likelihood, PoissonLaw
from convexlearn.spec.uncertainty import Weights

# Weights whose standard deviation is below this fraction of their mean give the same intervals
# under `sampling` and `precision`.
_NEGLIGIBLE_VARIATION = 0.01


def are_equal(weight: Array) -> bool:
    """Return whether the weights are so alike that their kind does not matter."""
    return bool(np.std(weight / weight.mean()) < _NEGLIGIBLE_VARIATION)


def likelihood_of(task: CompiledTask) -> Likelihood:
    """Return the loss's likelihood, or an empty one if it has none."""
    return task.spec.loss.likelihood() or Likelihood()


def has_discrete_targets(task: CompiledTask) -> bool:
    """Return whether the targets are classes or counts, and not shares, rates or measurements."""
    likelihood = likelihood_of(task)
    if task.schema.classes is not None and task.schema.kind != "shares":
        return True
    y = task.samples["train"].y
    y = y[~np.isnan(y)]
    if isinstance(likelihood, PoissonLaw):
        return not np.any(y % 1)
    low = likelihood.low if isinstance(likelihood, Bernoulli) else 0.0
    return likelihood.of_classes and bool(np.isin(y, [low, 1.0]).all())


def fixes_likelihood(task: CompiledTask) -> bool:
    """Return whether the spec asks for the likelihood as it stands, with no check on its spread."""
    method = task.spec.uncertainty
    is_classical = getattr(method, "covariance", None) == "classical"
    return is_classical or getattr(method, "noise", None) is not None


def kind_of_weights(task: CompiledTask) -> Weights | None:
    """Return what the weights mean, or None where that is unknown and may matter."""
    method = task.spec.uncertainty
    likelihood = task.spec.loss.likelihood()
    assert method is not None
    if method.weights == "frequency" and likelihood is not None and not likelihood.has_noise:
        # A share or a rate is the mean of its trials, and not what each of them came to.
        is_mean = not has_discrete_targets(task) and not fixes_likelihood(task)
        return "precision" if is_mean else "frequency"
    if method.weights is not None:
        return method.weights
    weight = task.training.weight
    has_noise = likelihood_of(task).has_noise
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
    return kind_of_weights(task) in ("sampling", None) and not are_equal(task.training.weight)


def copies_of(task: CompiledTask) -> Array:
    """Return how many independent observations each row is."""
    weight = task.training.weight
    return weight if kind_of_weights(task) == "frequency" else np.ones(len(weight))


def likelihood_weights(task: CompiledTask) -> Array:
    """Return the power that each row's likelihood is raised to."""
    weight = task.training.weight
    if kind_of_weights(task) in ("precision", "frequency"):
        return weight
    relative = weight / weight.max()
    return relative * (relative.sum() / (relative @ relative))


def counts_of(task: CompiledTask) -> Array:
    """Return how much each row adds to the likelihood's number of observations."""
    return copies_of(task) if kind_of_weights(task) == "precision" else likelihood_weights(task)


def loss_scale(task: CompiledTask) -> float:
    """Return the objective's loss over the sum of the rows' losses at their likelihood weights."""
    total = 1.0 if task.spec.loss.reduction == "mean" else float(task.training.weight.sum())
    return total / float(likelihood_weights(task).sum())


def populations(task: CompiledTask, weight: Array) -> list[Array]:
    """Return the ways to weigh these rows so that they stand for new ones.

    A new row is drawn in proportion to sampling weights and frequencies, but not to precisions.
    Where the kind is unknown, intervals must cover either.
    """
    kind = kind_of_weights(task)
    if kind is None:
        return [weight, np.ones(len(weight))]
    return [np.ones(len(weight))] if kind == "precision" else [weight]
