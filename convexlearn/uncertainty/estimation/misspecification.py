"""A posterior whose likelihood is known to be wrong, under sampling weights or overdispersion.

Its width is then not that of the fit's error. So it is stretched about its mean until it is. With H
its curvature, P the prior's and g a row's gradient, the covariance goes from H⁻¹ to the sandwich
H⁻¹(Σ gg′ + P)H⁻¹.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.uncertainty.estimation.bias_reduction import bias_reduced, symmetric_root
from convexlearn.uncertainty.estimation.linearisation import linearised
from convexlearn.uncertainty.estimation.local_objective import LocalObjective
from convexlearn.uncertainty.estimation.noise import Noise
from convexlearn.uncertainty.estimation.weights import is_survey
from convexlearn.uncertainty.prediction.student import Satterthwaite

STRETCHED = (
    "The posterior is stretched to the sandwich covariance, as the likelihood is too simple."
)


class Stretch(NamedTuple):
    """The linear map that takes a posterior's covariance to the sandwich."""

    # A change of the mode, as a row vector, is multiplied by this.
    matrix: Array
    freedom: Satterthwaite
    # The most that any coefficient's variance grows by.
    largest_factor: float


def is_misspecified(objective: LocalObjective, noise: Noise) -> bool:
    """Return whether overdispersion or sampling weights show the likelihood to be wrong."""
    is_structured = objective.task.spec.loss.is_structured
    return (noise.is_dispersion or is_survey(objective.task)) and not is_structured


def stretch_of(objective: LocalObjective, temperatures: Array, prior: Array) -> Stretch:
    """Return the stretch, given the curvature of the negative log prior."""
    linear = linearised(objective, temperatures, prior)
    sandwich = bias_reduced(linear, has_prior=True)
    stretched = linear.root @ symmetric_root(sandwich.covariance)
    before = np.sum(objective.parameters(linear.root.T) ** 2, axis=0)
    after = np.sum(objective.parameters(stretched.T) ** 2, axis=0)
    varies = before > 1e-24 * before.max()
    scale = np.linalg.norm(linear.root, axis=1, keepdims=True) + 1e-300
    whitening = np.linalg.pinv(linear.root / scale) / scale.T
    return Stretch(
        (stretched @ whitening).T, sandwich.freedom, np.max(after[varies] / before[varies])
    )
