"""Firth's estimate, on which intervals are centred where the fit of a GLM is biased.

With H the information, v a score's variance, c its curvature and μ its mean, the fit is off by
−H⁻¹A to first order, where A = ½ Σ c·v·(μ″/μ′)·x over the rows (Cordeiro and McCullagh 1991).
Firth's estimate (1993) is where the loss's gradient equals A. Unlike one step of correction, it
does not overshoot where features are many. Here v follows the covariance in use, so that weights,
groups and overdispersion count.
"""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array, row_squares, total
from convexlearn.losses.likelihoods import Gaussian
from convexlearn.model.moves import in_own_units
from convexlearn.solvers.budget import Budget
from convexlearn.uncertainty.estimation.linearisation import (
    Linearisation,
    derivatives_of,
    linearised,
)
from convexlearn.uncertainty.estimation.local_objective import LocalObjective
from convexlearn.uncertainty.estimation.result import refusal
from convexlearn.uncertainty.estimation.weights import likelihood_of

# A bias of this many standard errors takes the coverage of a 90% interval to 88%.
NEGLIGIBLE_BIAS = 1 / 3
# With so few coefficients, the standard errors grow with the bias and the intervals still cover.
_FEW_COEFFICIENTS = 6
# The iteration ends at a step of this many standard errors.
_TOLERANCE = 0.02
_MOST_STEPS = 200
# With fewer rows for each coefficient, the residuals of a gamma or a Tweedie understate its
# variance.
_GAMMA_ROWS = 5
_DIFFERENCE = 1e-3


def can_be_biased(objective: LocalObjective) -> bool:
    """Return whether the loss is a smooth one that inflates the fit where features are many."""
    loss = objective.task.spec.loss
    likelihood = objective.task.spec.loss.likelihood()
    if not objective.problem.loss.has_gradient or isinstance(likelihood, Gaussian):
        return False
    return is_glm(objective) or loss.classifies


def is_glm(objective: LocalObjective) -> bool:
    """Return whether the loss is that of an exponential family."""
    likelihood = objective.task.spec.loss.likelihood()
    return likelihood is not None and likelihood.is_exponential


def dispersions_of(linear: Linearisation, covariance: Array) -> Array:
    """Return each score's variance over that which H⁻¹ gives it. `covariance` is whitened."""
    return np.maximum(linear.quadratic_forms(covariance), 0.0) / (linear.leverages + 1e-300)


def _curvature_slopes(linear: Linearisation, step: float) -> Array:
    """Return the derivative of each entry's log curvature along its score."""
    objective = linear.objective

    def curvature(change: float) -> Array:
        blocks = objective.problem.blocks
        design = objective.problem.per_output
        by_block = []
        for block in blocks:
            local = block.function.local(block.at(objective.mode) + change)
            by_block.append(np.broadcast_to(vars(local.curvature())["diagonal"], local.slope.shape))
        values = np.concatenate(by_block)
        by_output = values[None] if design is None else design.on_scores(values)
        return by_output[linear.outputs, linear.rows]

    return (curvature(step) - curvature(-step)) / (2 * step * linear.loading**2)


def _adjustments(linear: Linearisation, dispersions: Array) -> Array:
    """Return each entry's part of A, whitened as its residual is."""
    variances = dispersions * linear.leverages
    if linear.probabilities is not None:
        # Whitened features are centred over the classes, which supplies the softmax's other term.
        return variances / (2 * linear.loading)
    if is_glm(linear.objective):
        likelihood = likelihood_of(linear.objective.task)
        if likelihood.is_canonical:
            skew = _curvature_slopes(linear, _DIFFERENCE)
        else:
            skew = likelihood.mean_skew(linear.objective.scores()[linear.outputs, linear.rows])
        return variances * skew / (2 * linear.loading)
    # A margin loss's curvature depends on the class, and may jump, so the difference is a wide one.
    skew = _curvature_slopes(linear, 0.5)
    self_influence = linear.leverages / linear.copies * linear.residuals
    return variances * skew / (2 * linear.loading) - self_influence


def _summed(linear: Linearisation, values: Array) -> Array:
    """Return the sum of the entries' whitened features, each times its value."""
    if linear.is_sparse:
        return values @ linear.unwhitened(slice(None)) @ linear.root
    return total(values[entries] @ linear.whitened(entries) for entries in linear.batches())


def _largest_change(linear: Linearisation, step: Array) -> float:
    """Return the most that a whitened step moves any score."""
    changes = (moved[:, 0] / linear.loading[each] for each, moved in linear.along(step[:, None]))
    return max(float(np.abs(each).max()) for each in changes)


def likelihood_covariance(linear: Linearisation, temperatures: Array) -> Array:
    """Return the whitened covariance noise·H⁻¹, given each output's temperature."""
    whitening = linear.root.T @ derivatives_of(linear.objective).information
    return whitening @ (temperatures[linear.objective.outputs, None] * linear.root)


def is_biased(linear: Linearisation, covariance: Array, limit: float = NEGLIGIBLE_BIAS) -> bool:
    """Return whether some coefficient, or the typical score, is off by `limit` standard errors."""
    if linear.rank <= _FEW_COEFFICIENTS or not can_be_biased(linear.objective):
        return False
    if linear.probabilities is not None and not is_glm(linear.objective):
        return False
    bias = _summed(linear, _adjustments(linear, dispersions_of(linear, covariance)))
    contrasts = in_own_units(linear.objective.record, linear.objective.parameters(linear.root.T))
    variances = np.sum(contrasts * (covariance @ contrasts), axis=0)
    # An equation may fix a coefficient, which then has only rounding for a variance.
    varies = row_squares(contrasts.T) > 1e-24 * row_squares(contrasts.T).max()
    is_off = (bias @ contrasts) ** 2 > limit**2 * variances
    return bool(is_off[varies].any() or bias @ bias > limit**2 * np.trace(covariance))


def firth_estimate(
    linear: Linearisation, covariance: Array, budget: Budget
) -> LocalObjective | None:
    """Return the objective around Firth's estimate, or None if the budget ends first."""
    objective = linear.objective
    rank = linear.rank
    if not is_glm(objective):
        raise refusal(
            objective.task,
            f"With {rank:,} coefficients on these rows the fit is inflated, and no correction is "
            f"known for the {objective.task.spec.loss.type} loss, so intervals would miss. Use the "
            "loss `logistic`, or fewer features.",
        )
    has_few_rows = linear.copies.sum() < _GAMMA_ROWS * (rank - 1)
    if has_few_rows and (likelihood := likelihood_of(objective.task)).has_noise:
        raise refusal(
            objective.task,
            f"With under {_GAMMA_ROWS} rows for each feature, a {likelihood.name}'s intervals "
            "would be too narrow. Use fewer features, or the loss `squared` on the target's "
            "logarithm.",
        )
    dispersions = dispersions_of(linear, covariance)
    tolerance = _TOLERANCE**2 * np.trace(covariance) / rank
    damping = 1.0
    last_move = np.zeros(len(objective.mode))
    for _ in range(_MOST_STEPS):
        if budget.spent:
            return None
        step = _summed(linear, _adjustments(linear, dispersions) - linear.residuals)
        if step @ step <= tolerance:
            return objective
        move = linear.root @ step
        has_turned = move @ derivatives_of(objective).information @ last_move < 0
        damping = damping / 2 if has_turned else min(1.25 * damping, 1.0)
        # Near separation the curvature is tiny, and a whole step would leap past zero.
        max_change = max(_largest_score(objective) / 3, 1.0)
        last_move = move * min(damping, max_change / _largest_change(linear, step))
        objective = replace(objective, mode=objective.mode + last_move)
        linear = linearised(objective)
        if linear.rank < rank:
            break
    raise refusal(
        objective.task,
        f"With {rank:,} coefficients on these rows the fit is biased, and Firth's correction does "
        "not settle, so intervals would miss. Use fewer features, or `l2` with `mcmc`.",
    )


def _largest_score(objective: LocalObjective) -> float:
    return max(
        float(np.abs(b.at(objective.mode) - b.at(0 * objective.mode)).max())
        for b in objective.problem.blocks
    )
