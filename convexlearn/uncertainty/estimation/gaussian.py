"""The Gaussian around the fit, of covariance noise·H⁻¹ with H the objective's curvature."""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.errors import listing
from convexlearn.model.state import ModelState
from convexlearn.problem.hessian import gram_of
from convexlearn.solvers.budget import Budget
from convexlearn.uncertainty.estimation.finding import Finding, refusal, training_scores
from convexlearn.uncertainty.estimation.landscape import Landscape, inverse_root, landscape_of
from convexlearn.uncertainty.estimation.misspecification import (
    STRETCHED,
    is_misspecified,
    stretch_of,
)
from convexlearn.uncertainty.estimation.noise import Noise, noise_of
from convexlearn.uncertainty.estimation.scatter import likelihood_outcomes
from convexlearn.uncertainty.estimation.weighting import family_of
from convexlearn.uncertainty.estimation.withholding import withheld_under_flat_prior
from convexlearn.uncertainty.prediction.distribution import Distribution
from convexlearn.uncertainty.prediction.figures import Uncertainty
from convexlearn.uncertainty.prediction.observed import Observed
from convexlearn.uncertainty.prediction.spread import Basis, Ellipsoid
from convexlearn.uncertainty.prediction.student import Satterthwaite


def undetermined(land: Landscape, flat: Array, consequence: str) -> Exception:
    sizes = np.abs(flat).max(axis=1)
    names = listing(land.task.names_of(np.flatnonzero(sizes > 1e-6 * sizes.max())))
    takes_penalty = getattr(land.task.spec.uncertainty, "type", "") != "standard_errors"
    method = "" if takes_penalty else " and use `laplace` or `bootstrap`"
    return refusal(
        land.task,
        f"Nothing determines the coefficients of {names}: they can move together for ever at no "
        f"cost, so {consequence}. Remove redundant columns, or put `l2` on them{method}.",
    )


def determined_root(land: Landscape, curvature: Array, consequence: str) -> Array:
    """Return R with RR′ = H⁻¹, and refuse an H that is flat in some direction."""
    root, flat = inverse_root(land, curvature)
    if flat.size:
        raise undetermined(land, flat, consequence)
    return root


def temperatures(land: Landscape, noise: Noise) -> Array:
    """Return, for each output, what the objective is divided by in the posterior."""
    return np.resize(noise.values, land.task.schema.n_outputs) * land.objective_scale


def basis_at(land: Landscape, noise: Noise) -> Basis | None:
    if land.basis is None or land.basis.prior is None:
        return land.basis
    return replace(land.basis, prior=land.basis.prior * temperatures(land, noise))


def prior_curvature(land: Landscape) -> Array:
    """Return the regularizers' curvature at the mode."""
    found = np.zeros((land.problem.width,) * 2)
    for term in land.problem.penalties:
        if not term.function.is_constraint:
            found += gram_of(term.operator, term.function.local(term.at(land.mode)).curvature())
    return found


def posterior_at_mode(land: Landscape, noise: Noise, is_expected: bool = False) -> Ellipsoid:
    """Return the Gaussian at the mode, stretched if its likelihood is known to be wrong."""
    prior = prior_curvature(land)
    is_posterior = getattr(land.task.spec.uncertainty, "type", "") != "standard_errors"
    so = "the posterior is improper" if is_posterior else "they have no standard errors"
    warmth = np.sqrt(temperatures(land, noise))[land.outputs]
    lines = determined_root(land, land.information(is_expected) + prior, so).T * warmth
    freedom: list[float] | Satterthwaite | None = noise.freedom
    if is_posterior and is_misspecified(land, noise):
        stretch = stretch_of(land, temperatures(land, noise), prior / warmth / warmth[:, None])
        lines = lines @ stretch.matrix
        freedom = stretch.freedom
    factor = land.parameters(lines)
    return Ellipsoid(factor, np.zeros(factor.shape[1]), basis_at(land, noise), freedom)


def of_likelihood(
    task: CompiledTask, belief: Distribution, noise: Noise, scores: Array, figures: Uncertainty
) -> Finding:
    """Return the finding, with outcomes around these scores of the training rows."""
    is_shown = family_of(task).has_noise or noise.is_dispersion
    notes = [*figures.notes, *noise.notes]
    outcomes = likelihood_outcomes(task, scores, noise)
    if any(isinstance(law, Observed) for law in outcomes.laws):
        notes.append("New outcomes are taken to scatter as the residuals do.")
    figures = replace(figures, noise=noise.shown() if is_shown else None, notes=notes)
    return Finding(replace(belief, outcomes=outcomes), figures)


def laplace(
    task: CompiledTask, record: ModelState, figures: Uncertainty, budget: Budget
) -> Finding:
    land = landscape_of(task, record)
    noise = noise_of(task, record, land)
    spread = posterior_at_mode(land, noise)
    biased = withheld_under_flat_prior(land, temperatures(land, noise))
    belief = Distribution(replace(spread, unbounded=tuple(biased.places)), predictor="average")
    notes = ["The posterior is taken for a Gaussian at its mode, and predictions average over it."]
    if is_misspecified(land, noise):
        notes.append(STRETCHED)
    scores = training_scores(task, record)
    found = of_likelihood(task, belief, noise, scores, replace(figures, notes=notes))
    return found._replace(warnings=biased.warnings)
