"""Adding a spec's constraints on the scores to its problem, or saying why they do not apply."""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.data import Table
from convexlearn.errors import DataError, InfeasibleError, SpecError, dotted, listing
from convexlearn.losses.base import Loss
from convexlearn.model.schema import OutputSchema
from convexlearn.penalties.on_scores import OnScores, Sums
from convexlearn.problem.limits import limit_terms, limited
from convexlearn.problem.terms import Problem, Term
from convexlearn.spec.spec import Spec, error_context, error_in

MOST_NUMBERS = 50_000_000


def with_limits(
    spec: Spec,
    schema: OutputSchema,
    problem: Problem,
    table: Table,
    y: Array,
    weight: Array,
    at_origin: Array,
    task: Indices | None,
) -> Problem:
    """Return the problem with the spec's constraints on the scores added.

    `at_origin` holds the scores at v = 0, with a column for each score of a row.
    """
    terms: list[Term] = []
    for index, constraint in enumerate(spec.constraints):
        if not isinstance(constraint, OnScores):
            continue
        key = ("constraints", index)
        bound = constraint.bound
        values = at_origin
        try:
            table.find(constraint.column)
        except DataError as error:
            raise error_in(spec, str(error), *key, "column") from None
        if (gaps := table.missing(constraint.column)).any():
            raise DataError(
                f"{table.where(int(gaps.argmax()))}, column {constraint.column!r}: the value is "
                "missing, and a constraint needs it. Fill it in, or set `data.missing: drop`."
            )
        with error_context(spec, *key):
            weights = [weight]
            if constraint.against_target:
                _require_identity(spec.loss, schema, constraint.column)
                targets = y.reshape(len(y), -1)
                absent = np.isnan(targets)
                values = np.where(absent, 0.0, at_origin - targets)
                if absent.any():
                    weights = list(weight * ~absent.T)
            sums = [constraint.sums(table, each) for each in weights]
            _check_size(sums[0], problem, at_origin.shape[1] if len(sums) > 1 else 1)
        limits = limited(problem, sums, values, task, bound)
        size = max(bound, sums[0].spread * problem.blocks[0].size)
        stuck = limits.unreachable(bound, size)
        if len(stuck):
            names = list(dict.fromkeys(limits.names[j % len(limits.names)] for j in stuck))
            raise InfeasibleError(
                f"Infeasible: no coefficient has any effect on {dotted(key)} "
                f"({constraint.formula()}) for {listing(names)}. Raise its `bound` to "
                f"{1.001 * np.abs(limits.constant[stuck]).max():.4g}, or remove it."
            )
        terms += limit_terms(limits, bound, dotted(key), size)
    return replace(problem, penalties=(*problem.penalties, *terms))


def scores_at_origin(
    n: int, origin: Entrywise, offset: Entrywise, task: Indices | None = None
) -> Array:
    """Return the scores of n rows at v = 0, with a column for each score of a row."""
    origins = np.atleast_1d(origin)
    by_row = origins if task is None else origins[task][:, None]
    return by_row + np.broadcast_to(offset, n)[:, None]


def _check_size(sums: Sums, problem: Problem, copies: int) -> None:
    if len(sums.names) > 2 and len(sums.names) * problem.width * copies > MOST_NUMBERS:
        raise SpecError(
            f"{len(sums.names):,} levels on {problem.width:,} coefficients would take over "
            f"{MOST_NUMBERS:,} numbers. Merge some levels, or use fewer features."
        )


def _require_identity(loss: Loss, schema: OutputSchema, column: str) -> None:
    """Refuse calibration unless the prediction is the score itself, which makes it convex."""
    probe = np.array([-2.5, 0.0, 0.7, 40.0])
    if loss.variants():
        raise SpecError(
            "Each quantile of a target would be pulled to its mean. Calibrate a fit of one "
            "quantile, or remove this."
        )
    if schema.classes is None and np.array_equal(loss.mean(probe), probe):
        return
    exact = (
        f"Make {column!r} a categorical feature that no regularizer covers, by listing the other "
        "columns as the regularizer's `features`: "
    )
    if loss.type in ("logistic", "softmax", "poisson", "matching"):
        raise SpecError(
            f"Under the {loss.type} loss a group's mean prediction is not linear in the score, so "
            f"this constraint is not convex. {exact}with this loss, and no `class_weight`, every "
            "group is then calibrated exactly."
        )
    nearest = "poisson" if schema.classes is None else "logistic"
    cause = "is not linear in the score" if schema.classes is None else "is a class"
    raise SpecError(
        f"Under the {loss.type} loss the prediction {cause}, so this constraint is not convex. "
        f"{exact}with the `{nearest}` loss every group is then calibrated exactly."
    )
