"""The negative binomial's `theta: auto`: maximum likelihood by alternation, as in R's `glm.nb`.

The coefficients are fitted at one θ, and θ is then the likeliest for their scores. Each step lowers
the penalised negative log likelihood. That is not convex in both together, so this is a local
search, and a certificate speaks only of the coefficients at the θ that it ends at.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.outcome import SolveResult
from convexlearn.components.base import estimated_in
from convexlearn.families.compiling import recompiled
from convexlearn.losses.count_shape import CountShape
from convexlearn.model.scoring import from_products
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import WarmStart
from convexlearn.spec.spec import error_in, is_tuned
from convexlearn.spec.tuning import settled

_THETA = ("loss", "theta")
# The alternation ends once θ changes by less than this fraction, which leaves seven digits.
_TOLERANCE = 2e-8
# A change below this that has stopped shrinking is the noise of the solver's own tolerance.
_NOISE = 1e-3
_MOST_ROUNDS = 100
# θ scales the loss against the penalties. So a strength that was chosen at a θ which gave a typical
# count another variance, by more than this factor, is chosen again.
_OTHER_SCALE = 1.2
_MOST_SEARCHES = 3


class Alternated(NamedTuple):
    """The task at the estimate of θ, and its fit."""

    task: CompiledTask
    outcome: SolveResult


def at_first_estimate(task: CompiledTask) -> CompiledTask:
    """Return the task at the θ of a constant score. Its other choices stay open."""
    spec = task.spec
    for key in estimated_in(spec):
        if key != _THETA or spec.outputs.latent:
            message = "It is estimated only for the loss of a plain regression. Give a number."
            raise error_in(spec, message, *key)
    rows = task.samples["train"]
    y, weight, offset = _observed(task, rows.offset)
    scores = spec.loss.centre(y, weight, offset) + offset
    return _at(task, CountShape(y, weight).likeliest(scores, 1.0))


def alternated(
    task: CompiledTask, budget: Budget, start: WarmStart[Any] | None = None
) -> Alternated:
    """Alternate from the task's own θ until that settles, or the budget is spent.

    Use it within `solve_conditions`.
    """
    y, weight, _ = _observed(task, 0.0)
    shape = CountShape(y, weight)
    task = replace(task, estimates=())
    last_change = math.inf
    n_fits = 0
    while True:
        outcome = task.solve(budget, start and replace(start, routes=(), found_by=None))
        n_fits += 1
        theta = _theta_of(task)
        is_settled = False
        if budget.spent or not math.isfinite(outcome.certificate.objective):
            break
        estimate = shape.likeliest(_observed(task, _scores(task, outcome))[2], theta)
        change = abs(math.log(estimate / theta))
        is_settled = change <= _TOLERANCE or last_change <= change <= _NOISE
        if is_settled or n_fits == _MOST_ROUNDS:
            break
        task = _at(task, estimate)
        start = outcome.start
        last_change = change
    note = (
        f"theta = {theta:.7g} is estimated by maximum likelihood, in turns with the coefficients. "
        "That is a local search, and the certificate is for the coefficients at this theta."
    )
    warnings = shape.cautions(theta)
    if not is_settled:
        warnings.append(f"The search for theta was stopped unsettled, after {n_fits:,} fit(s).")
    task = replace(task, estimates=(note,), warnings=task.warnings + warnings)
    return Alternated(task, replace(outcome, notes=[*outcome.notes, note]))


def with_theta_estimated(
    task: CompiledTask, choose: Callable[[CompiledTask], CompiledTask], budget: Budget
) -> CompiledTask:
    """Return the task at its estimate of θ. If there are other choices, `choose` makes them.

    It does so at a fixed θ, under which the held-out deviances of all candidates are comparable.
    """
    task = at_first_estimate(task)
    if not is_tuned(task.spec):
        return alternated(task, budget).task
    y, weight, _ = _observed(task, 0.0)
    typical = float(np.average(y, weights=weight))
    final = alternated(choose(task), budget).task
    for _ in range(_MOST_SEARCHES - 1):
        before, after = (1 + typical / _theta_of(each) for each in (task, final))
        if budget.spent or max(before / after, after / before) <= _OTHER_SCALE:
            break
        task = _at(task, _theta_of(final))
        chosen = choose(task)
        # A finished search at a rougher θ is worth more than one that was cut short.
        if chosen.tuning is not None and chosen.tuning.complete:
            final = alternated(chosen, budget).task
    return final


def _theta_of(task: CompiledTask) -> float:
    return float(task.spec.loss.to_dict()["theta"])


def _at(task: CompiledTask, theta: float) -> CompiledTask:
    """Return the task at this θ."""
    spec = settled(task.spec, {_THETA: theta})
    changed = recompiled(task, spec, task.training, task.test)
    return replace(changed, warnings=task.warnings, timings=task.timings, tuning=task.tuning)


def _scores(task: CompiledTask, outcome: SolveResult) -> Array:
    """Return the training rows' scores."""
    rows = task.samples["train"]
    if outcome.products is None:
        return outcome.predictor.training_scores(rows.inputs, rows.offset)
    products = outcome.products[:, 0] if task.schema.kind == "single" else outcome.products
    return from_products(products, rows.inputs.output, outcome.predictor.intercept, rows.offset)


def _observed(task: CompiledTask, values: Entrywise) -> tuple[Array, Array, Array]:
    """Return the targets that are present, with their weights, and these values for them."""
    rows = task.samples["train"]
    y = rows.y.T
    is_present = ~np.isnan(y)
    weight, values = (
        np.broadcast_to(np.transpose(each), y.shape) for each in (rows.weight, values)
    )
    return y[is_present], weight[is_present], values[is_present]
