"""`laplace`: the Gaussian around the fit, of covariance noise·H⁻¹ with H the curvature."""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.errors import listing
from convexlearn.model.state import ModelState
from convexlearn.model.uncertainty import Uncertainty
from convexlearn.problem.hessian import gram_of
from convexlearn.solvers.budget import Budget
from convexlearn.uncertainty.estimation.biased_coefficients import withheld_under_flat_prior
from convexlearn.uncertainty.estimation.local_objective import (
    LocalObjective,
    inverse_root,
    local_objective,
)
from convexlearn.uncertainty.estimation.misspecification import (
    STRETCHED,
    is_misspecified,
    stretch_of,
)
from convexlearn.uncertainty.estimation.noise import Noise, noise_of
from convexlearn.uncertainty.estimation.outcome_laws import likelihood_outcomes
from convexlearn.uncertainty.estimation.result import UncertaintyResult, refusal, training_scores
from convexlearn.uncertainty.estimation.weights import likelihood_of
from convexlearn.uncertainty.prediction.coefficient_posterior import GaussianPosterior, KernelBasis
from convexlearn.uncertainty.prediction.distribution import PredictiveDistribution
from convexlearn.uncertainty.prediction.empirical_law import EmpiricalLaw
from convexlearn.uncertainty.prediction.student import Satterthwaite


def undetermined(objective: LocalObjective, flat: Array, consequence: str) -> Exception:
    """Return the refusal for coefficients that can move along the `flat` directions at no cost."""
    sizes = np.abs(flat).max(axis=1)
    names = listing(objective.task.names_of(np.flatnonzero(sizes > 1e-6 * sizes.max())))
    takes_penalty = getattr(objective.task.spec.uncertainty, "type", "") != "standard_errors"
    others = "" if objective.task.spec.loss.compares_rows else "`laplace` or "
    method = "" if takes_penalty else f" and use {others}`bootstrap`"
    return refusal(
        objective.task,
        f"Nothing determines the coefficients of {names}: they can move together for ever at no "
        f"cost, so {consequence}. Remove redundant columns, or put `l2` on them{method}.",
    )


def determined_root(objective: LocalObjective, curvature: Array, consequence: str) -> Array:
    """Return R with RR′ = H⁻¹, and refuse an H that is flat in some direction."""
    root, flat = inverse_root(objective, curvature)
    if flat.size:
        raise undetermined(objective, flat, consequence)
    return root


def temperatures(objective: LocalObjective, noise: Noise) -> Array:
    """Return, for each output, what the objective is divided by in the posterior."""
    return np.resize(noise.values, objective.task.schema.n_outputs) * objective.loss_scale


def basis_at(objective: LocalObjective, noise: Noise) -> KernelBasis | None:
    """Return any kernel features, with their prior variance at this noise."""
    if objective.basis is None or objective.basis.prior is None:
        return objective.basis
    return replace(objective.basis, prior=objective.basis.prior * temperatures(objective, noise))


def prior_curvature(objective: LocalObjective) -> Array:
    """Return the regularizers' curvature at the mode."""
    curvature = np.zeros((objective.problem.width,) * 2)
    for term in objective.problem.penalties:
        if not term.function.is_constraint:
            curvature += gram_of(
                term.operator, term.function.local(term.at(objective.mode)).curvature()
            )
    return curvature


def posterior_at_mode(
    objective: LocalObjective, noise: Noise, is_expected: bool = False
) -> GaussianPosterior:
    """Return the Gaussian at the mode, stretched if its likelihood is known to be wrong."""
    prior = prior_curvature(objective)
    is_posterior = getattr(objective.task.spec.uncertainty, "type", "") != "standard_errors"
    consequence = "the posterior is improper" if is_posterior else "they have no standard errors"
    root_temperature = np.sqrt(temperatures(objective, noise))[objective.outputs]
    moves = (
        determined_root(objective, objective.information(is_expected) + prior, consequence).T
        * root_temperature
    )
    freedom: list[float] | Satterthwaite | None = noise.freedom
    if is_posterior and is_misspecified(objective, noise):
        stretch = stretch_of(
            objective,
            temperatures(objective, noise),
            prior / root_temperature / root_temperature[:, None],
        )
        moves = moves @ stretch.matrix
        freedom = stretch.freedom
    factor = objective.parameters(moves)
    return GaussianPosterior(factor, np.zeros(factor.shape[1]), basis_at(objective, noise), freedom)


def of_likelihood(
    task: CompiledTask,
    uncertainty_model: PredictiveDistribution,
    noise: Noise,
    scores: Array,
    figures: Uncertainty,
) -> UncertaintyResult:
    """Return the result, with outcomes around these scores of the training rows."""
    is_shown = likelihood_of(task).has_noise or noise.is_dispersion
    notes = [*figures.notes, *noise.notes]
    outcomes = likelihood_outcomes(task, scores, noise)
    if any(isinstance(law, EmpiricalLaw) for law in outcomes.laws):
        notes.append("New outcomes are taken to scatter as the residuals do.")
    figures = replace(figures, noise=noise.shown() if is_shown else None, notes=notes)
    return UncertaintyResult(replace(uncertainty_model, outcomes=outcomes), figures)


def laplace(
    task: CompiledTask, record: ModelState, figures: Uncertainty, budget: Budget
) -> UncertaintyResult:
    """Return Laplace's approximation to the posterior."""
    objective = local_objective(task, record)
    noise = noise_of(task, record, objective)
    posterior = posterior_at_mode(objective, noise)
    biased = withheld_under_flat_prior(objective, temperatures(objective, noise))
    uncertainty_model = PredictiveDistribution(
        replace(posterior, unbounded=tuple(biased.places)), predictor="average"
    )
    notes = ["The posterior is taken for a Gaussian at its mode, and predictions average over it."]
    if is_misspecified(objective, noise):
        notes.append(STRETCHED)
    scores = training_scores(task, record)
    result = of_likelihood(task, uncertainty_model, noise, scores, replace(figures, notes=notes))
    return result._replace(warnings=biased.warnings)
