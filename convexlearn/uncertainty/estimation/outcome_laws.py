"""Estimating how new outcomes scatter, from the residuals of the training rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.losses.likelihoods import GammaLaw, Gaussian, Law, PoissonLaw
from convexlearn.losses.negative_binomial_law import NegativeBinomial
from convexlearn.uncertainty.estimation.noise import Noise
from convexlearn.uncertainty.estimation.result import by_target, refusal
from convexlearn.uncertainty.estimation.weights import (
    are_equal,
    copies_of,
    fixes_likelihood,
    has_discrete_targets,
    kind_of_weights,
    likelihood_of,
    likelihood_weights,
    populations,
)
from convexlearn.uncertainty.prediction.empirical_law import CHANCES, EmpiricalLaw, spread_of
from convexlearn.uncertainty.prediction.outcomes import Outcomes

# The excess variances to try, for a count of the typical mean and as multiples of that mean.
_EXCESSES = np.append(0.0, np.geomspace(0.01, 1000, 26))
# A law is given up where a binomial test at this significance finds too many rows in such a tail,
# and the other tail does not make up for them.
_TAIL = 0.05
_SIGNIFICANCE = 0.05


class _Target(NamedTuple):
    """The rows that have one target."""

    y: Array
    scores: Array
    weight: Array
    copies: Array
    # How much wider new rows scatter than these residuals.
    inflation: float


def _targets(task: CompiledTask, scores: Array, inflation: Array) -> list[_Target]:
    """Return the rows of each target, and refuse a target that has none."""
    targets = []
    rows = by_target(task, scores, np.arange(len(scores), dtype=float))
    for (y, z, places), factor in zip(rows, np.resize(inflation, len(rows)).tolist(), strict=True):
        if not len(y):
            raise refusal(task, "A target has too few rows to show how it scatters. Add more.")
        indices = places.astype(np.intp)
        targets.append(
            _Target(y, z, task.training.weight[indices], copies_of(task)[indices], factor)
        )
    return targets


def _quantiles(values: Array, weight: Array, copies: Array) -> Array:
    """Return evenly spaced quantiles. Of n values that weigh alike, the i-th is at i/(n + 1)."""
    order = np.argsort(values)
    weight = weight[order] / weight.max()
    each = weight / np.maximum(copies[order], 1.0)
    newcomer = weight @ each / weight.sum()
    ends = np.cumsum(weight) + newcomer / 2
    places = np.column_stack([ends - weight + each / 2, ends - each / 2]).ravel()
    return np.interp(CHANCES, places / (weight.sum() + newcomer), values[order].repeat(2))


def _excess(task: CompiledTask, target: _Target, weight: Array) -> float:
    """Return the κ for which the variance of counts is most nearly proportional to μ + κμ²."""
    if not isinstance(likelihood := likelihood_of(task), PoissonLaw):
        return 0.0
    mean = likelihood.mean(target.scores)
    squares = (target.y - mean) ** 2 + 1e-300
    fractions = weight / weight.sum()

    def cost(excess: float) -> float:
        variances = mean * (1 + excess * mean)
        return float(fractions @ np.log(variances) + np.log(fractions @ (squares / variances)))

    return float(min(_EXCESSES / (fractions @ mean), key=cost))


def _covers(task: CompiledTask, law: Law, target: _Target) -> bool:
    """Return whether the law's tails hold no more of these rows than chance explains.

    A skewed law of the right variance can still miss: a wild row or a wild fit gives it so small a
    shape that nearly all of its mass is at zero.
    """
    from scipy.special import betainc

    below = law.cdf(target.y, target.scores) < _TAIL
    just_below = target.y - 1 if isinstance(law, PoissonLaw) else target.y
    above = law.cdf(just_below, target.scores) > 1 - _TAIL
    for weight in populations(task, target.weight):
        fractions = weight / weight.sum()
        count = 1 / float(fractions @ (fractions / target.copies))
        misses = count * max(fractions @ below, fractions @ above)
        is_short = fractions @ (below | above) > 2 * _TAIL
        if is_short and betainc(misses, count - misses + 1, _TAIL) < _SIGNIFICANCE:
            return False
    return True


def _from_residuals(task: CompiledTask, target: _Target) -> Law:
    """Return the law of a new row of unknown weight, wide enough for each population."""
    loss = task.spec.loss
    weights = populations(task, target.weight)
    excess = _excess(task, target, weights[-1])
    errors = target.y - loss.mean(target.scores)
    errors *= target.inflation / spread_of(loss, target.scores, excess)
    is_whole = isinstance(likelihood_of(task), PoissonLaw) and has_discrete_targets(task)
    if is_whole:
        noise = max(float(np.average(errors**2, weights=each)) for each in weights)
        law = NegativeBinomial(max(noise, 1e-300), excess)
        if _covers(task, law, target):
            return law
    tables = np.array([_quantiles(errors, each, target.copies) for each in weights])
    widest = np.where(CHANCES < 0.5, tables.min(axis=0), tables.max(axis=0))
    return EmpiricalLaw(loss=loss, residuals=widest, excess=excess, is_whole=is_whole)


def _at_unit_weight(task: CompiledTask, target: _Target) -> Law:
    """Return the law that, divided by the root of a row's precision, is that row's."""
    loss = task.spec.loss
    ones = np.ones(len(target.y))
    mean = loss.mean(target.scores)
    # The excess is judged on residuals as they would be at the weight one.
    errors = (target.y - mean) * np.sqrt(target.weight)
    excess = _excess(task, target._replace(y=mean + errors), ones)
    errors *= target.inflation / spread_of(loss, target.scores, excess)
    return EmpiricalLaw(loss=loss, residuals=_quantiles(errors, ones, ones), excess=excess)


def _has_real_outcomes(task: CompiledTask) -> bool:
    loss = task.spec.loss
    return task.schema.classes is None and not loss.variants() and not loss.compares_rows


def observed_outcomes(
    task: CompiledTask, scores: Array, inflation: Array, freedom: Array | None
) -> Outcomes:
    """Return outcomes that scatter as the residuals of these scores do, whatever the likelihood.

    `inflation` and `freedom` have an item for each target, or one for all.
    """
    if not _has_real_outcomes(task):
        return Outcomes()
    targets = _targets(task, scores, inflation)
    laws = tuple(_from_residuals(task, each) for each in targets)
    unit_laws: tuple[Law, ...] = ()
    if kind_of_weights(task) == "precision":
        unit_laws = tuple(_at_unit_weight(task, each) for each in targets)
    by_target = None if freedom is None else np.resize(freedom, len(laws)).tolist()
    return Outcomes(laws, unit_laws, by_target)


def likelihood_outcomes(task: CompiledTask, scores: Array, noise: Noise) -> Outcomes:
    """Return outcomes of the likelihood's family, or overdispersed ones where it has no noise."""
    likelihood = likelihood_of(task)
    if not _has_real_outcomes(task) or not isinstance(likelihood, Law):
        return Outcomes()
    if noise.is_dispersion:
        freedom = None if noise.freedom is None else np.array(noise.freedom)
        return observed_outcomes(task, scores, noise.inflation, freedom)
    laws = tuple(map(likelihood.at, noise.values.tolist()))
    targets = _targets(task, scores, noise.inflation)
    unit_laws: tuple[Law, ...] = ()
    if kind_of_weights(task) == "precision":
        is_gaussian = isinstance(likelihood, Gaussian)
        unit_laws = laws if is_gaussian else tuple(_at_unit_weight(task, each) for each in targets)
    is_as_estimated = kind_of_weights(task) in ("sampling", "frequency")
    if likelihood.has_noise and not is_as_estimated and not fixes_likelihood(task):
        laws = tuple(_for_new_rows(task, *pair) for pair in zip(laws, targets, strict=True))
    if not fixes_likelihood(task):
        laws = tuple(_checked(task, *pair, noise) for pair in zip(laws, targets, strict=True))
    return Outcomes(laws, unit_laws, noise.freedom)


def _checked(task: CompiledTask, law: Law, target: _Target, noise: Noise) -> Law:
    """Return the law, or that of the residuals if its shape is in doubt and it does not cover."""
    if _is_in_doubt(law, noise) and not _covers(task, law, target):
        return _from_residuals(task, target)
    return law


def _is_in_doubt(law: Law, noise: Noise) -> bool:
    """Return whether the law's shape may be wrong although its noise is right.

    Above a dispersion of one, the gamma's mass piles up at zero. And the error of an overfitted
    model does not have the shape of the loss, which may be as lopsided as a quantile's.
    """
    if isinstance(law, GammaLaw):
        return law.noise > 1
    return noise.is_held_out and not law.is_exponential


def _for_new_rows(task: CompiledTask, law: Law, target: _Target) -> Law:
    """Return the law at the noise of the widest population, and not that of the likelihood."""
    if are_equal(target.weight) and target.weight.mean() == 1:
        return law

    def noise_under(weight: Array) -> float:
        return law.estimate(target.y, target.scores, weight, float(weight.sum()))

    # A precision's noise is that of a row of weight one.
    scale = likelihood_weights(task).mean() if kind_of_weights(task) == "precision" else 1.0
    weight = target.weight * scale / target.weight.mean()
    fitted = law.estimate(target.y, target.scores, weight, len(weight))
    widest = max(map(noise_under, populations(task, target.weight)))
    return replace(law, noise=law.noise * widest / fitted) if fitted > 0 else law
