"""`mcmc`: draws from the posterior, and whether they can be trusted."""

from dataclasses import replace

import numpy as np

from convexlearn.compiler.family import CompiledTask
from convexlearn.model.state import ModelState
from convexlearn.model.uncertainty import Sampling, Uncertainty
from convexlearn.solvers.budget import Budget
from convexlearn.spec.uncertainty import MCMC
from convexlearn.uncertainty.estimation.biased_coefficients import withheld_under_flat_prior
from convexlearn.uncertainty.estimation.cross_validation import held_out_scores
from convexlearn.uncertainty.estimation.density import Density, separates_outputs
from convexlearn.uncertainty.estimation.diagnostics import Mixing, mixing
from convexlearn.uncertainty.estimation.hamiltonian import sample
from convexlearn.uncertainty.estimation.laplace import basis_at, of_likelihood, temperatures
from convexlearn.uncertainty.estimation.local_objective import LocalObjective, local_objective
from convexlearn.uncertainty.estimation.misspecification import (
    STRETCHED,
    is_misspecified,
    stretch_of,
)
from convexlearn.uncertainty.estimation.noise import Noise, loss_curvature, noise_of
from convexlearn.uncertainty.estimation.outcome_laws import observed_outcomes
from convexlearn.uncertainty.estimation.result import (
    UncertaintyResult,
    estimates_of,
    finite,
    refusal,
    training_scores,
)
from convexlearn.uncertainty.estimation.weights import likelihood_of
from convexlearn.uncertainty.prediction.coefficient_posterior import SampledPosterior
from convexlearn.uncertainty.prediction.distribution import PredictiveDistribution

MOST_SAMPLED = 1000
_LEAST_DRAWS = 10
# The limits that Vehtari and others recommend; the size is for each chain.
_R_HAT = 1.01
_SIZE = 100


def mcmc(
    task: CompiledTask, record: ModelState, figures: Uncertainty, budget: Budget
) -> UncertaintyResult | None:
    """Return draws from the posterior, or None if the budget allows too few."""
    method = task.spec.uncertainty
    likelihood = likelihood_of(task)
    assert isinstance(method, MCMC)
    objective = local_objective(task, record, MOST_SAMPLED)
    if (
        needed := 40e-9 * method.chains * method.draws * len(objective.mode)
    ) > task.spec.solve.memory:
        message = f"They would take {needed:,.3g} GB. Use fewer, or raise `solve.memory`."
        raise refusal(task, message, "draws")
    noise = noise_of(task, record, objective)
    if np.ptp(noise.values) and not separates_outputs(objective):
        note = "The penalties join the targets, so they share one noise."
        shared = np.full(len(noise.values), noise.values.mean())
        noise = noise._replace(values=shared, notes=(*noise.notes, note))
    notes = [f"The likelihood is {likelihood.name}, and predictions average over the draws."]
    density = _density(objective, noise)
    if not density.root.size:
        raise refusal(task, "The constraints fix every coefficient. Use `predictive`.")
    stretch = None
    if is_misspecified(objective, noise):
        stretch = stretch_of(objective, temperatures(objective, noise), density.prior)
        notes.append(STRETCHED)
        if density.is_confined:
            # Stretched draws would break the constraints, so the whole posterior is made wider.
            density = _density(
                objective, noise._replace(values=noise.values * stretch.largest_factor)
            )
    held_out = None
    if noise.is_of_prior:
        held_out = held_out_scores(task, training_scores(task, record), None, budget)
    budget.begin("mcmc")
    run = sample(density, method.chains, method.warmup, method.draws, task.spec.seed, budget)
    if (length := run.draws.shape[1]) < _LEAST_DRAWS:
        return None
    changes = run.draws.reshape(-1, len(objective.mode))
    if stretch is not None and not density.is_confined:
        mean = changes.mean(axis=0)
        changes = mean + (changes - mean) @ stretch.matrix
    moves = objective.parameters(changes)
    centre = objective.parameters(objective.mode[None], are_changes=False)[0]
    draws = SampledPosterior.of(record, centre, moves, method.chains, basis_at(objective, noise))
    draws = replace(draws, freedom=noise.freedom if stretch is None else stretch.freedom)
    biased = withheld_under_flat_prior(objective, temperatures(objective, noise))
    draws = replace(draws, unbounded=tuple(biased.places))
    diagnostics = _mixing_of_coefficients(objective, density, draws)
    table = np.array([each for each in diagnostics if each]).T
    worst = Mixing(table[0].max(), table[1].min(), table[2].min())
    r_hat, bulk, tail = map(finite, worst)
    sampling = Sampling(method.chains, length, r_hat, bulk, tail, run.acceptance, run.divergences)
    figures = replace(figures, sampling=sampling, notes=notes)
    uncertainty_model = PredictiveDistribution(draws, predictor="average")
    sampled = replace(record, uncertainty_model=uncertainty_model)
    figures = replace(figures, coefficients=estimates_of(sampled, figures, diagnostics))
    result = of_likelihood(task, uncertainty_model, noise, training_scores(task, record), figures)
    if held_out is not None:
        uncertainty_model = replace(
            uncertainty_model, outcomes=observed_outcomes(task, held_out, np.ones(1), None)
        )
        notes = [*result.figures.notes, "New outcomes scatter as cross-validated residuals do."]
        result = UncertaintyResult(uncertainty_model, replace(result.figures, notes=notes))
    warnings = _convergence_warnings(worst, method.chains, run.divergences) + biased.warnings
    return result._replace(warnings=warnings, is_complete=length == method.draws)


def _density(objective: LocalObjective, noise: Noise) -> Density:
    of_loss = loss_curvature(objective, likelihood_of(objective.task), noise.values)
    return Density(objective, temperatures(objective, noise), of_loss)


def _convergence_warnings(worst: Mixing, chains: int, divergences: int) -> list[str]:
    """Return a warning that names each diagnostic which is past its limit, if any is."""
    size = np.min(worst[1:])
    faults = []
    if np.isnan(worst).any():
        faults.append("a chain hardly moved")
    if worst.r_hat > _R_HAT:
        faults.append(f"R-hat reaches {worst.r_hat:.3f}, and should be at most {_R_HAT}")
    if size < _SIZE * chains:
        faults.append(f"the effective sample size falls to {size:,.0f}, below {_SIZE * chains:,}")
    if divergences:
        faults.append(f"{divergences:,} trajectories diverged")
    if not faults:
        return []
    remedy = "Raise `draws` and `warmup`, or strengthen the regularizer."
    return [f"The draws may not represent the posterior: {'; '.join(faults)}. {remedy}"]


def _mixing_of_coefficients(
    objective: LocalObjective, density: Density, draws: SampledPosterior
) -> list[Mixing | None]:
    """Return the diagnostics of each entry of a move, or None for one that cannot vary."""
    guess = np.abs(objective.parameters(density.root.T)).max(axis=0)
    # An equation, or the lack of an intercept, leaves an entry nothing but rounding errors.
    varies = guess > 1e-13 * np.maximum(np.abs(draws.centre), guess.max() * 1e-3)
    by_chain = draws.values.T.reshape(len(draws.centre), draws.chains, -1)
    pairs = zip(by_chain, varies, strict=True)
    return [mixing(chains) if is_free else None for chains, is_free in pairs]
