"""The likelihood's noise, estimated on the residual degrees of freedom.

The fit uses up tr(H⁻¹·H_loss) of them, with H the whole objective's curvature. A penalty that holds
a coefficient at a kink counts as infinitely curved there, so the lasso uses one for each that it
keeps. Where H is not at hand, the residuals come from cross-validation.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.errors import ConvexLearnError
from convexlearn.fit.compiling import recompiled
from convexlearn.fit.driver import Fitter, record_of
from convexlearn.fit.task import Task
from convexlearn.fit.tuning.folds import make_folds
from convexlearn.fit.uncertainty.finding import (
    by_target,
    counts_of,
    reduction_of,
    refusal,
    training_scores,
)
from convexlearn.fit.uncertainty.landscape import Landscape, is_twice_differentiable
from convexlearn.functions.piecewise import Piecewise
from convexlearn.in_fold import in_a_fold
from convexlearn.losses.families import Counts, Family, Law
from convexlearn.model.record import Record
from convexlearn.model.uncertainty.belief import quietly, scores_in_a_row
from convexlearn.problem.hessian import gram_of
from convexlearn.solvers.budget import Budget
from convexlearn.spec.tuning import Tune

# A kink is this many times as curved as the loss.
_RIGID = 1e7


class Noise(NamedTuple):
    # One for each of a row's scores.
    values: Array
    # The degrees of freedom of their estimates, where there are some.
    freedom: list[float] | None = None
    notes: tuple[str, ...] = ()

    def shown(self) -> float | list[float]:
        return float(self.values[0]) if len(self.values) == 1 else self.values.tolist()

    def laws(self, family: Family) -> tuple[Law, ...]:
        """Those of real outcomes."""
        return tuple(map(family.at, self.values.tolist())) if isinstance(family, Law) else ()


def stated_noise(task: Task, record: Record, family: Family) -> Noise | None:
    given = getattr(task.spec.uncertainty, "noise", None) if family.has_noise else 1.0
    return None if given is None else Noise(np.full(scores_in_a_row(record), given))


def noise_of(
    task: Task, record: Record, family: Family, land: Landscape | None, budget: Budget
) -> Noise:
    if (stated := stated_noise(task, record, family)) is not None:
        return stated
    assert isinstance(family, Law)
    scores = training_scores(task, record) if land else _held_out_scores(task, record, budget)
    targets = by_target(task, scores, task.training.weight)
    freedom = np.array([own.sum() for *_, own in by_target(task, scores, counts_of(task))])

    def estimated() -> Array:
        values = [family.estimate(*own, left) for own, left in zip(targets, freedom, strict=True)]
        return require_scatter(task, np.array(values), freedom)

    if land is None:
        return Noise(estimated(), None, ("The noise is estimated from cross-validated residuals.",))
    used = _used(land, loss_curvature(land, family, estimated()))
    used = used.reshape(len(targets), -1).sum(axis=1)
    freedom = freedom - (used if land.problem.penalties else np.round(used))
    require_scatter(task, np.ones(1), freedom)
    return with_freedom(estimated(), freedom)


def with_freedom(values: Array, freedom: Array) -> Noise:
    said = f"The noise is estimated from the residuals, on {freedom.min():,.6g} degrees of freedom."
    return Noise(values, freedom.tolist(), (said,))


def require_scatter(task: Task, noise: Array, freedom: Array) -> Array:
    if not (freedom.min() > 1e-3 and 0 < noise.min() <= noise.max() < np.inf):
        raise refusal(
            task,
            "The fit leaves no residuals to estimate the noise from. Give `noise`, or use more "
            "rows, fewer features or a stronger regularizer.",
        )
    return noise


def loss_curvature(land: Landscape, family: Family, noise: Array) -> Array:
    """The objective's share of it. A loss with kinks has on average that of the parabola whose
    likelihood is as wide."""
    if family.is_exponential:
        return land.information(is_expected=not family.is_canonical)
    assert isinstance(family, Law)
    factors = [each / family.at(each).std(np.zeros(1))[0] ** 2 for each in noise.tolist()]
    return land.weighted_gram(
        np.resize(factors, land.task.head.n_outputs) * reduction_of(land.task)
    )


def _used(land: Landscape, of_loss: Array) -> Array:
    whole, rigid = of_loss.copy(), _RIGID * (of_loss.diagonal().max(initial=0.0) or 1.0)
    for term, alpha in zip(land.problem.penalties, land.duals, strict=True):
        z, function, lengths = term.at(land.mode), term.function, term.operator.row_norms
        if is_twice_differentiable(function):
            whole += gram_of(term.operator, function.local(z).curvature())
            continue
        sigma = rigid / (lengths if isinstance(function, Piecewise) else lengths.mean()) ** 2
        whole += gram_of(term.operator, function.envelope(z + alpha / sigma, sigma).curvature())
    scale = np.sqrt(np.where(whole.diagonal() > 0, whole.diagonal(), 1.0))
    scales = scale * scale[:, None]
    found = np.linalg.solve(whole / scales + 1e-13 * np.eye(len(scale)), of_loss / scales)
    return np.asarray(found, float).diagonal()


def _held_out_scores(task: Task, record: Record, budget: Budget) -> Array:
    """NaN on the rows of a fold that could not be fitted."""
    plain = training_scores(task, record)
    scores, tune = np.full(plain.shape, np.nan), Tune(folds=max(min(5, len(plain)), 2))
    budget.begin("cross-validation")
    for fold in make_folds(task, task.spec.tune or tune)[1]:
        parts = (task.training.take(rows) for rows in fold)
        try:
            with in_a_fold(), budget.nested():
                own = recompiled(
                    task, task.spec, *(replace(e, table=quietly(e.table)) for e in parts)
                )
                fit, rows = record_of(own, Fitter(budget).outcome(own), budget, 0.0), own.samples
        except ConvexLearnError:
            continue
        if budget.spent and not np.isnan(scores).all():
            break
        scores[fold.test] = fit.scores_at(rows["test"].inputs, rows["test"].offset)
        budget.report(None)
    return scores


def overdispersion(task: Task, record: Record, family: Family) -> list[str]:
    """Counts have no noise to take up what the model misses."""
    if not isinstance(family, Counts):
        return []
    count = float(counts_of(task).sum())
    targets = by_target(task, training_scores(task, record), task.training.weight)
    ratio = max(family.estimate(*own, count) for own in targets)
    said = (
        f"The counts vary {ratio:.3g} times as much as the Poisson likelihood allows, so its "
        "intervals are too narrow. Use `covariance: sandwich`, `bootstrap` or `conformal`."
    )
    return [said] * bool(ratio > 1.2 + 4 * np.sqrt(2 / count))
