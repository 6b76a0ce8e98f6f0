"""The likelihood's noise, estimated on the residual degrees of freedom.

The fit uses up tr(A) of them, with A = H⁻¹·H_loss and H the whole objective's curvature. A penalty
that holds a coefficient at a kink counts as infinitely curved there, so the lasso uses one for each
that it keeps. The estimate itself has tr(M)²/tr(M²) degrees of freedom, with M the map from the
targets to the residuals.

Counts and shares have no noise of their own. They get Pearson's dispersion, as in quasi-likelihood.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.functions.piecewise import Piecewise
from convexlearn.losses.likelihoods import Law, Likelihood, PoissonLaw
from convexlearn.losses.residual_law import ResidualLaw
from convexlearn.model.state import ModelState
from convexlearn.problem.hessian import gram_of
from convexlearn.uncertainty.estimation.linearisation import derivatives_of
from convexlearn.uncertainty.estimation.local_objective import (
    LocalObjective,
    is_twice_differentiable,
)
from convexlearn.uncertainty.estimation.result import by_target, refusal, training_scores
from convexlearn.uncertainty.estimation.weights import (
    counts_of,
    fixes_likelihood,
    has_discrete_targets,
    is_survey,
    kind_of_weights,
    likelihood_of,
    likelihood_weights,
)
from convexlearn.uncertainty.prediction.base import scores_in_a_row

# A kink is this many times as curved as the loss.
_RIGID = 1e7
# With fewer degrees of freedom than this, the residuals are the solver's error.
LEAST_FREEDOM = 1e-3
# Counts are overdispersed where Poisson's would vary as much with no more than this chance.
_SIGNIFICANCE = 0.05
# Doubling the coefficients multiplies a penalty by more than this if a tenth of it is quadratic.
# The heavy tails of a norm's prior keep predictions wide without help.
_BEYOND_A_NORM = 2.2


class Noise(NamedTuple):
    """The likelihood's noise, and how it was found."""

    # One for each of a row's scores.
    values: Array
    # The degrees of freedom of their estimates, where there are some.
    freedom: list[float] | None = None
    notes: tuple[str, ...] = ()
    # How much wider new rows scatter than the residuals that it was estimated from.
    inflation: Array = np.ones(1)
    # Whether it was estimated for a family that has no noise of its own.
    is_dispersion: bool = False
    # Whether it was estimated from cross-validated residuals.
    is_held_out: bool = False
    # Whether it may say only how large the coefficients are, and not how far new rows miss.
    is_of_prior: bool = False

    def shown(self) -> float | list[float]:
        """Return the noise as the result gives it: one number, or a list for several targets."""
        return float(self.values[0]) if len(self.values) == 1 else self.values.tolist()


class DegreesOfFreedom(NamedTuple):
    """For each target, the number of observations, and the tr(A) and tr(A²) that the fit uses."""

    counts: Array
    used: Array
    used_squared: Array

    def residual_freedom(self, task: CompiledTask) -> Array:
        """Return the divisor that makes the estimate of the noise unbiased."""
        if not is_survey(task):
            return self.counts - self.used
        # This is the effective rows less tr(A) for a small model, and zero for a saturated one.
        rows = self.counts * len(task.training.weight) / counts_of(task).sum()
        return self.counts * np.maximum(1 - self.used / rows, 0.0) ** (rows / self.counts)

    def student_freedom(self, task: CompiledTask) -> Array:
        """Return the degrees of freedom of the estimate of the noise."""
        residual = self.residual_freedom(task)
        if is_survey(task):
            return np.maximum(residual, 1.0)
        squares = np.maximum(self.counts - 2 * self.used + self.used_squared, 1e-300)
        return np.maximum(np.clip(residual**2 / squares, residual, self.counts), 1.0)


def stated_noise(task: CompiledTask, record: ModelState) -> Noise | None:
    """Return the noise where nothing is left to estimate."""
    likelihood = likelihood_of(task)
    given = getattr(task.spec.uncertainty, "noise", None)
    if not likelihood.has_noise and not _may_be_overdispersed(task):
        given = 1.0
    return None if given is None else Noise(np.full(scores_in_a_row(record), given))


def _has_unit_dispersion(task: CompiledTask) -> bool:
    """Return whether the dispersion should be one. Precisions leave it open, as their scale is."""
    return has_discrete_targets(task) and kind_of_weights(task) != "precision"


def _may_be_overdispersed(task: CompiledTask) -> bool:
    """Return whether outcomes can vary more than the likelihood says. One class label cannot."""
    if fixes_likelihood(task) or task.spec.loss.is_structured:
        return False
    return isinstance(likelihood_of(task), PoissonLaw) or not _has_unit_dispersion(task)


def counts_by_target(task: CompiledTask, scores: Array) -> Array:
    """Return the number of observations of each target."""
    return np.array([counts.sum() for *_, counts in by_target(task, scores, counts_of(task))])


def noise_of(task: CompiledTask, record: ModelState, objective: LocalObjective) -> Noise:
    """Return the noise that the spec gives, or else an estimate from the fit's own residuals."""
    if (stated := stated_noise(task, record)) is not None:
        return stated
    scores = training_scores(task, record)
    degrees = degrees_of_freedom(task, scores, objective)
    freedom = degrees.residual_freedom(task)
    is_kinked = not all(is_twice_differentiable(t.function) for t in objective.problem.penalties)
    is_saturated = bool((degrees.used > degrees.counts / 2).any())
    if is_saturated and not likelihood_of(task).is_exponential:
        is_of_prior = _penalty(objective, 2 * objective.mode) > _BEYOND_A_NORM * _penalty(
            objective, objective.mode
        )
        return _from_objective(task, scores, objective, degrees)._replace(is_of_prior=is_of_prior)
    if (
        likelihood_of(task).has_noise
        and is_saturated
        and (is_kinked or freedom.min() < LEAST_FREEDOM)
    ):
        return _from_objective(task, scores, objective, degrees)
    if freedom.min() < LEAST_FREEDOM and not likelihood_of(task).has_noise:
        return Noise(np.ones(scores_in_a_row(record)))
    require_scatter(task, np.ones(1), freedom)
    values = estimated_noise(task, scores, freedom, objective)
    return with_freedom(task, values, degrees)


def estimated_noise(
    task: CompiledTask, scores: Array, freedom: Array, objective: LocalObjective | None = None
) -> Array:
    """Return the noise of each target from the residuals of these scores."""
    likelihood = likelihood_of(task)
    if isinstance(likelihood, Law) and task.schema.classes is None:
        pairs = zip(by_target(task, scores, likelihood_weights(task)), freedom, strict=True)
        return np.array([likelihood.estimate(*target, divisor) for target, divisor in pairs])
    assert objective is not None
    slope, curvature, *_ = derivatives_of(objective)
    pearson = np.sum(slope**2 / (curvature + 1e-300), axis=1) / objective.loss_scale
    if task.schema.kind == "targets":
        return pearson / freedom
    # The classes of a row have one degree of freedom fewer than scores.
    lost = counts_of(task).sum() if task.schema.kind in ("classes", "shares") else 0.0
    return np.full(len(freedom), pearson.sum() / max(freedom.sum() - lost, LEAST_FREEDOM))


def with_freedom(task: CompiledTask, values: Array, degrees: DegreesOfFreedom) -> Noise:
    """Return these estimates with their degrees of freedom, or one for counts that are Poisson."""
    likelihood = likelihood_of(task)
    freedom = degrees.student_freedom(task)
    inflation = np.sqrt(degrees.counts / degrees.residual_freedom(task))
    if likelihood.has_noise:
        require_scatter(task, values, freedom)
        note = f"The noise is estimated from residuals, on {freedom.min():,.6g} degrees of freedom."
        return Noise(values, freedom.tolist(), (note,), inflation)
    if _has_unit_dispersion(task):
        from scipy.special import chdtrc

        if chdtrc(freedom, freedom * values).min() > _SIGNIFICANCE:
            return Noise(np.ones(len(values)))
        values = np.maximum(values, 1.0)
    require_scatter(task, values, freedom)
    note = (
        f"Outcomes vary {values.max():.3g} times as much as the {likelihood.name} likelihood says, "
        "and the intervals allow for it."
    )
    return Noise(values, freedom.tolist(), (note,), inflation, is_dispersion=True)


def _from_objective(
    task: CompiledTask, scores: Array, objective: LocalObjective, degrees: DegreesOfFreedom
) -> Noise:
    """Return the noise of a fit that has all but removed its residuals.

    The penalty then holds what they lack, so the whole objective stands for the loss. For `l2` this
    is the marginal likelihood's estimate, and for `l1` the natural lasso's (Yu and Bien 2019).
    """
    problem = objective.problem
    is_exponential = likelihood_of(task).is_exponential
    freedom = degrees.counts - np.count_nonzero(problem.free_columns) / len(degrees.counts)
    require_scatter(task, np.ones(1), freedom)
    values = estimated_noise(task, scores, freedom)
    if is_exponential:
        loss = sum(block.function.value(block.at(objective.mode)) for block in problem.blocks)
        require_scatter(task, np.array([loss]), freedom)
        values = values * (1 + _penalty(objective, objective.mode) / loss)
    else:
        # A loss with kinks can vanish. A Gaussian prior costs half the noise in each direction.
        of_targets = objective.outputs % len(values) == np.arange(len(values))[:, None]
        penalties = np.array(
            [_penalty(objective, objective.mode * is_of_target) for is_of_target in of_targets]
        )
        values = values + 2 * penalties / objective.loss_scale / freedom
    if (residual := degrees.residual_freedom(task)).min() >= 1:
        values = np.maximum(values, estimated_noise(task, scores, residual))
    note = "The fit leaves few residuals, so the noise is estimated from the whole objective."
    inflation = np.ones(1)
    if is_exponential:
        inflation = np.sqrt(values / estimated_noise(task, scores, degrees.counts))
    return Noise(require_scatter(task, values, freedom), freedom.tolist(), (note,), inflation)


def _penalty(objective: LocalObjective, point: Array) -> float:
    penalties = [term for term in objective.problem.penalties if not term.function.is_constraint]
    return sum(term.function.value(term.at(point)) for term in penalties)


def require_scatter(task: CompiledTask, noise: Array, freedom: Array) -> Array:
    """Return the noise, and refuse if the residuals are too few or too small to estimate it."""
    if not (freedom.min() >= LEAST_FREEDOM and 0 < noise.min() <= noise.max() < np.inf):
        raise refusal(
            task,
            "The fit leaves no residuals to estimate the noise from. Give `noise`, or use more "
            "rows, fewer features or a stronger regularizer.",
        )
    return noise


def loss_curvature(objective: LocalObjective, likelihood: Likelihood, noise: Array) -> Array:
    """Return the loss's part of the objective's curvature.

    A loss with kinks has on average that of the parabola whose likelihood is as wide.
    """
    if likelihood.is_exponential:
        return objective.information(is_expected=not likelihood.is_canonical)
    assert isinstance(likelihood, Law)
    factors = [each / likelihood.at(each).std(np.zeros(1))[0] ** 2 for each in noise.tolist()]
    return _evenly_curved(objective, factors)


def _evenly_curved(objective: LocalObjective, factors: list[float]) -> Array:
    """Return the curvature of a loss that has these second derivatives, one for each target."""
    weight = likelihood_weights(objective.task) * objective.loss_scale
    return objective.gram(np.outer(np.resize(factors, objective.task.schema.n_outputs), weight))


def degrees_of_freedom(
    task: CompiledTask, scores: Array, objective: LocalObjective
) -> DegreesOfFreedom:
    """Return the degrees of freedom that the fit uses up, for each target."""
    likelihood = likelihood_of(task)
    counts = counts_by_target(task, scores)
    if isinstance(likelihood, ResidualLaw):
        noise = require_scatter(task, estimated_noise(task, scores, counts), counts)
        laws = [replace(likelihood, noise=each) for each in noise.tolist()]
        of_loss = _evenly_curved(objective, [law.mean_curvature() for law in laws])
    else:
        of_loss = loss_curvature(objective, likelihood, np.ones(len(counts)))
    influence = _influence(objective, of_loss)
    used = influence.diagonal().reshape(len(counts), -1).sum(axis=1)
    if not objective.problem.penalties:
        return DegreesOfFreedom(counts, np.round(used), np.round(used))
    squared = np.einsum("ij,ji->i", influence, influence).reshape(len(counts), -1).sum(axis=1)
    return DegreesOfFreedom(counts, used, squared)


def _influence(objective: LocalObjective, of_loss: Array) -> Array:
    """Return A, in coordinates that give H a unit diagonal."""
    hessian = of_loss.copy()
    rigid = _RIGID * (of_loss.diagonal().max(initial=0.0) or 1.0)
    for term, alpha in zip(objective.problem.penalties, objective.duals, strict=True):
        z = term.at(objective.mode)
        function = term.function
        lengths = term.operator.row_norms
        if is_twice_differentiable(function):
            hessian += gram_of(term.operator, function.local(z).curvature())
            continue
        sigma = rigid / (lengths if isinstance(function, Piecewise) else lengths.mean()) ** 2
        hessian += gram_of(term.operator, function.envelope(z + alpha / sigma, sigma).curvature())
    scale = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1.0))
    scales = scale * scale[:, None]
    influence = np.linalg.solve(hessian / scales + 1e-13 * np.eye(len(scale)), of_loss / scales)
    return np.asarray(influence, float)
