"""`gaussian_process`: the exact posterior of squared loss with `l2`, on features or on a kernel."""

from dataclasses import replace

import numpy as np

from convexlearn.errors import dotted
from convexlearn.fit.task import Task
from convexlearn.fit.uncertainty.evidence import (
    REACH,
    Evidence,
    OnFeatures,
    OnKernel,
    Parts,
    parameters_of,
    search,
)
from convexlearn.fit.uncertainty.finding import Finding, finite, refusal
from convexlearn.fit.uncertainty.gaussian import of_likelihood, posterior_at_mode
from convexlearn.fit.uncertainty.landscape import MOST_COEFFICIENTS, landscape_of
from convexlearn.fit.uncertainty.noise import (
    Noise,
    noise_of,
    require_scatter,
    stated_noise,
    with_freedom,
)
from convexlearn.losses.families import Gaussian
from convexlearn.model.machine import Machine
from convexlearn.model.record import Record
from convexlearn.model.uncertainty.distribution import Distribution
from convexlearn.model.uncertainty.figures import Uncertainty
from convexlearn.model.uncertainty.process import Process
from convexlearn.model.uncertainty.spread import Spread
from convexlearn.solvers.budget import Budget
from convexlearn.spec.uncertainty import GaussianProcess


def is_on_features(task: Task) -> bool:
    return task.kernel is None and task.problem.width <= MOST_COEFFICIENTS


def _method(task: Task) -> GaussianProcess:
    assert isinstance(task.spec.uncertainty, GaussianProcess)
    return task.spec.uncertainty


def choose(task: Task, budget: Budget) -> tuple[dict[str, float], list[str]]:
    """By key, the parameters of a local maximum of the marginal likelihood; and any warnings."""
    method, names = _method(task), {"regularizer": "strength", "kernel": "kernel"}
    start = {k: v for k, v in parameters_of(task).items() if names[str(k[0])] in method.searched}
    if not start:
        return {}, []
    evidence = OnFeatures(task) if is_on_features(task) else OnKernel(task, task.kernel)
    noise = None if "noise" in method.searched else np.array([method.noise])
    found = search(evidence, start, noise, budget)
    warnings = [
        f"The search for the highest marginal likelihood took {dotted(key)} as far as it may go, "
        f"to {value:.3g}. Start from there, or leave it out of `optimize`."
        for key, value in found.items()
        if abs(np.log(value / start[key])) > np.log(REACH) - 1e-3
    ]
    return {dotted(key): value for key, value in found.items()}, warnings


def _parts(task: Task, evidence: Evidence) -> Parts:
    try:
        return evidence.parts({})
    except np.linalg.LinAlgError:
        message = "The posterior is singular to rounding error. Raise the regularizer's strength."
        raise refusal(task, message) from None


def _settled_noise(task: Task, record: Record, evidence: Evidence, parts: Parts) -> Noise | None:
    if "noise" not in _method(task).searched:
        return stated_noise(task, record, Gaussian())
    return Noise(require_scatter(task, evidence.likeliest_noise(parts), parts.freedom))


def _residual_noise(task: Task, evidence: OnKernel) -> Noise:
    """The residuals are α/weight, and the fit uses up n − tr(P/weight) degrees of freedom."""
    squares, freedom = np.empty(len(evidence.y)), evidence.counts.copy()
    for fit in evidence.fits:
        squares[fit.outputs] = 1 / fit.weight @ fit.alpha**2
        freedom[fit.outputs] -= np.sum(1 - fit.precision().diagonal() / fit.weight)
    squares, freedom = evidence.pooled(squares), evidence.pooled(freedom)
    return with_freedom(require_scatter(task, squares / freedom, freedom), freedom)


def gaussian_process(task: Task, record: Record, figures: Uncertainty, budget: Budget) -> Finding:
    evidence: Evidence
    spread: Spread
    if is_on_features(task):
        land = landscape_of(task, record)
        # This refuses an improper posterior by name.
        unit = posterior_at_mode(land, Noise(np.ones(1)))
        parts = _parts(task, evidence := OnFeatures(task))
        noise = _settled_noise(task, record, evidence, parts)
        noise = noise or noise_of(task, record, Gaussian(), land, budget)
        factor = unit.factor * np.sqrt(np.resize(noise.values, unit.factor.shape[1]))
        shift = land.parameters((evidence.mean.ravel() - land.mode)[None])[0]
        spread = replace(unit, factor=factor, shift=shift)
    else:
        own = record.machine
        parts = _parts(task, evidence := OnKernel(task, own.mixed if own else None))
        noise = _settled_noise(task, record, evidence, parts) or _residual_noise(task, evidence)
        kernel, mix = (own.kernel, own.weights) if own else (evidence.kernel, None)
        rows = np.arange(len(evidence.points))
        machine = Machine.of(kernel, evidence.points, rows, mix, np.zeros(0))
        prior = evidence.strength({}), task.spec.intercept, noise.values.tolist()
        spread = Process(machine, evidence.weight, evidence.y, *prior)
        vars(spread)["parts"] = evidence.fits
    notes = ["The posterior is exact, given the noise, the strength and any kernel."]
    if _method(task).searched:
        notes.append(
            "A local search chose by the marginal likelihood; another start may do better."
        )
    figures = replace(
        figures, notes=notes, log_marginal_likelihood=finite(-evidence.cost(parts, noise.values))
    )
    return of_likelihood(task, record, Distribution(spread, predictor="average"), noise, figures)
