"""`gaussian_process`: the exact posterior of squared loss with `l2`, on features or on a kernel."""

from dataclasses import replace

import numpy as np

from convexlearn.compiler.family import CompiledTask
from convexlearn.errors import dotted
from convexlearn.model.kernel_expansion import KernelExpansion
from convexlearn.model.state import ModelState
from convexlearn.model.uncertainty import Uncertainty
from convexlearn.solvers.budget import Budget
from convexlearn.spec.uncertainty import GaussianProcess
from convexlearn.uncertainty.estimation.laplace import (
    determined_root,
    of_likelihood,
    posterior_at_mode,
    prior_curvature,
)
from convexlearn.uncertainty.estimation.likelihood_search import search
from convexlearn.uncertainty.estimation.local_objective import (
    MOST_COEFFICIENTS,
    local_objective,
    on_few_features,
)
from convexlearn.uncertainty.estimation.marginal_likelihood import (
    EvidenceTerms,
    MarginalLikelihood,
    OnFeatures,
    OnKernel,
)
from convexlearn.uncertainty.estimation.misspecification import STRETCHED
from convexlearn.uncertainty.estimation.noise import (
    LEAST_FREEDOM,
    DegreesOfFreedom,
    Noise,
    noise_of,
    require_scatter,
    stated_noise,
    with_freedom,
)
from convexlearn.uncertainty.estimation.result import (
    UncertaintyResult,
    finite,
    refusal,
    training_scores,
)
from convexlearn.uncertainty.estimation.search_space import searchable_parameters
from convexlearn.uncertainty.estimation.weights import is_survey
from convexlearn.uncertainty.prediction.coefficient_posterior import Posterior
from convexlearn.uncertainty.prediction.distribution import PredictiveDistribution
from convexlearn.uncertainty.prediction.gaussian_process import ProcessPosterior


def can_be_stretched(task: CompiledTask) -> bool:
    """Return whether the sandwich is within reach, for which features must be written out."""
    if task.kernel is None:
        return on_few_features(task) is not None
    return (task.training.table.n_rows + 1) * task.schema.n_outputs <= MOST_COEFFICIENTS


def _method(task: CompiledTask) -> GaussianProcess:
    assert isinstance(task.spec.uncertainty, GaussianProcess)
    return task.spec.uncertainty


def choose_hyperparameters(
    task: CompiledTask, budget: Budget
) -> tuple[dict[str, float], list[str]]:
    """Return by key the parameters of the highest marginal likelihood found, and any notes."""
    method = _method(task)
    names = {"regularizer": "strength", "kernel": "kernel"}
    start = {
        k: v for k, v in searchable_parameters(task).items() if names[str(k[0])] in method.searched
    }
    if not start:
        return {}, []
    explicit = on_few_features(task)
    evidence = OnKernel(task, task.kernel) if explicit is None else OnFeatures(explicit)
    noise = None if "noise" in method.searched else np.array([method.noise])
    best = search(evidence, start, noise, budget)
    notes = [
        f"The marginal likelihood still rises where the search leaves {dotted(key)}, at "
        f"{best.values[key]:.3g}, as it does when the targets are free of noise or are only noise."
        for key in best.at_limit
    ]
    return {dotted(key): value for key, value in best.values.items()}, notes


def _terms(task: CompiledTask, evidence: MarginalLikelihood) -> EvidenceTerms:
    """Return the marginal likelihood's terms at the spec's values, and refuse a singular one."""
    try:
        return evidence.terms({})
    except np.linalg.LinAlgError:
        message = "The posterior is singular to rounding error. Raise the regularizer's strength."
        raise refusal(task, message) from None


def _likeliest_noise(
    task: CompiledTask, evidence: MarginalLikelihood, terms: EvidenceTerms
) -> Noise:
    values = require_scatter(task, evidence.likeliest_noise(terms), terms.freedom)
    return Noise(values, evidence.pooled(terms.freedom).tolist())


def _settled_noise(
    task: CompiledTask, record: ModelState, evidence: MarginalLikelihood, terms: EvidenceTerms
) -> Noise | None:
    """Return the noise that the search or the spec settles, or None if it must be estimated."""
    if "noise" in _method(task).searched:
        return _likeliest_noise(task, evidence, terms)
    return stated_noise(task, record)


def _residual_noise(task: CompiledTask, evidence: OnKernel, terms: EvidenceTerms) -> Noise:
    """Return the noise from the residuals α/weight, which M = P/weight makes of the targets."""
    squares, used, used_squared = np.empty((3, len(evidence.y)))
    for fit in evidence.fits:
        squares[fit.outputs] = 1 / fit.weight @ fit.alpha**2
        hat = fit.precision()
        hat /= -np.sqrt(fit.weight)
        hat /= np.sqrt(fit.weight)[:, None]
        hat.flat[:: len(hat) + 1] += 1
        used[fit.outputs] = np.trace(hat)
        used_squared[fit.outputs] = np.vdot(hat, hat)
    degrees = DegreesOfFreedom(*map(evidence.pooled, (evidence.counts, used, used_squared)))
    if (freedom := degrees.residual_freedom(task)).min() < LEAST_FREEDOM:
        return _likeliest_noise(task, evidence, terms)
    return with_freedom(task, evidence.pooled(squares) / freedom, degrees)


def _on_features(task: CompiledTask, record: ModelState) -> tuple[Posterior, Noise, float]:
    """Return the posterior, the noise and the negative log marginal likelihood.

    Under sampling weights a kernel comes here too, as its features are needed for the sandwich.
    """
    objective = local_objective(task, record)
    # This refuses an improper posterior by name.
    prior = prior_curvature(objective)
    determined_root(objective, objective.information(False) + prior, "the posterior is improper")
    evidence = OnFeatures(objective.task)
    terms = _terms(task, evidence)
    noise = _settled_noise(task, record, evidence, terms) or noise_of(task, record, objective)
    shift = objective.parameters((evidence.mean.ravel() - objective.mode)[None])[0]
    posterior = replace(posterior_at_mode(objective, noise), shift=shift)
    return posterior, noise, evidence.cost(terms, noise.values)


def _on_kernel(task: CompiledTask, record: ModelState) -> tuple[Posterior, Noise, float]:
    """Return the posterior in kernel form, the noise and the negative log marginal likelihood."""
    fitted = record.predictor.expansion
    evidence = OnKernel(task, fitted.mixed if fitted else None)
    terms = _terms(task, evidence)
    noise = _settled_noise(task, record, evidence, terms) or _residual_noise(task, evidence, terms)
    kernel, mix = (fitted.kernel, fitted.weights) if fitted else (evidence.kernel, None)
    rows = np.arange(len(evidence.points))
    expansion = KernelExpansion.of(kernel, evidence.points, rows, mix, np.zeros(0))
    prior = evidence.strength({}), task.spec.intercept, noise.values.tolist()
    posterior = ProcessPosterior(expansion, evidence.weight, evidence.y, *prior, noise.freedom)
    vars(posterior)["parts"] = evidence.fits
    return posterior, noise, evidence.cost(terms, noise.values)


def gaussian_process(
    task: CompiledTask, record: ModelState, figures: Uncertainty, budget: Budget
) -> UncertaintyResult:
    """Return the exact posterior, on the features where they are few and else in kernel form."""
    is_stretched = is_survey(task) and can_be_stretched(task)
    form = _on_features if on_few_features(task) or is_stretched else _on_kernel
    posterior, noise, cost = form(task, record)
    exactness = "The posterior is exact, given the noise, the strength and any kernel."
    notes = [STRETCHED if is_stretched else exactness, *figures.notes]
    figures = replace(figures, notes=notes, log_marginal_likelihood=finite(-cost))
    uncertainty_model = PredictiveDistribution(posterior, predictor="average")
    return of_likelihood(task, uncertainty_model, noise, training_scores(task, record), figures)
