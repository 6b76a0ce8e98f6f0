"""A regularization path: one task at falling strengths, each fit starting from the one before."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.outcome import SolveResult
from convexlearn.compiler.solve_run import model_state_of, solve_conditions, with_caveats
from convexlearn.compiler.strengths import PathStart, with_strength
from convexlearn.components.base import estimated_in
from convexlearn.errors import SpecError
from convexlearn.evaluation.measures import measured
from convexlearn.memory import shortage
from convexlearn.model.result import Result, Status
from convexlearn.model.state import ModelState
from convexlearn.progress import FitCounter, Listener
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import WarmStart
from convexlearn.spec.spec import Spec, error_in, require_settled
from convexlearn.spec.tuning import choices_of, settled
from convexlearn.tuning.alternation import alternated, at_first_estimate
from convexlearn.tuning.path_models import PathModel, SolvedModel, quick_models
from convexlearn.tuning.quick_path import QuickPath
from convexlearn.tuning.strengths import StrengthGrid

# Exactly at the threshold, rounding would decide whether a coefficient is zero.
_MARGIN = 1 + 1e-9
# Metrics take one matrix product for as many points as have about this many scores in all.
_SCORES_AT_ONCE = 4_000_000


class PathPoint(NamedTuple):
    """One fit on a path."""

    # At this point's strength.
    task: CompiledTask
    outcome: SolveResult
    seconds: float


def points(
    task: CompiledTask,
    index: int,
    strengths: Sequence[float],
    budget: Budget,
    start: WarmStart[Any] | None = None,
) -> Iterator[PathPoint]:
    """Yield the fits at these positive strengths of one regularizer, until the budget is spent.

    Use it within `solve_conditions`. `start` is the state that the first fit begins at.
    """
    for strength in strengths:
        started = time.perf_counter()
        task = task.with_strength(index, strength)
        outcome = task.solve(budget, start, is_on_path=len(strengths) > 1)
        start = outcome.start if math.isfinite(outcome.certificate.objective) else None
        yield PathPoint(task, outcome, time.perf_counter() - started)
        if budget.spent:
            return


def lambda_max(task: CompiledTask, index: int, budget: Budget) -> PathStart:
    """Return where a regularizer's path begins.

    Where the fit does not depend on the strength, that is the spec's own, which must be positive.
    """
    largest = task.lambda_max(index, budget)
    if not 0 < largest.strength < np.inf:
        return largest._replace(strength=task.spec.regularizer[index].strength)
    return largest._replace(strength=min(max(largest.strength * _MARGIN, 1e-80), 1e100))


def _check_has_path(spec: Spec, grid: StrengthGrid) -> None:
    if spec.outputs.type == "clusters":
        message = "Clusters have no strength for a path to vary. Use `solve` at each `count`."
        raise error_in(spec, message, "outputs", "type")
    grid.check(spec)


class TracedPath(NamedTuple):
    """The models of a path, from the strongest regularizer to the weakest."""

    strengths: list[float]
    models: list[PathModel]
    # Each once, for the whole path.
    warnings: list[str]
    # The worst of its points', and "limit" if some are missing.
    status: Status

    @property
    def records(self) -> list[ModelState]:
        """The models, some of them without their duals."""
        return [model.summary() for model in self.models]


def trace(
    task: CompiledTask,
    grid: StrengthGrid,
    listener: Listener | None = None,
    keep_after: float = 0.0,
    on_point: FitCounter | None = None,
) -> TracedPath:
    """Fit and measure the task at each strength of the grid, within the spec's time limit.

    `on_point` is told how many points are done, and of how many.
    """
    _check_has_path(task.spec, grid)
    is_estimated = bool(estimated_in(task.spec))
    if is_estimated:
        task = at_first_estimate(task)
    require_settled(task.spec, "A path")
    if not task.spec.regularizer[grid.index].strength:
        message = "It was compiled at strength zero, which leaves it out. Give it any other."
        raise error_in(task.spec, message, "regularizer", grid.index)
    _require_memory(task, grid.count if grid.strengths is None else len(grid.strengths))
    budget = Budget(task.spec.solve.time_limit, listener)
    with solve_conditions(task, budget, keep_after):
        strengths = grid.strengths
        start = None
        if strengths is None:
            largest = lambda_max(task, grid.index, budget)
            strengths = grid.below(largest.strength, _default_ratio(task, grid.index, largest))
            start = largest.start
        follow = _models_with_theta if is_estimated else _models
        models = follow(task, grid.index, strengths, budget, start, on_point or (lambda *_: None))
    results = [model.result for model in models]
    is_cut_short = len(models) < len(strengths)
    warnings = _merged_warnings(strengths[: len(models)], results)
    if is_cut_short:
        stop = "Interrupted" if budget.interrupted else "Stopped at the time limit"
        warnings.append(f"{stop}: the path has {len(models):,} of its {len(strengths):,} points.")
    if task.spec.uncertainty is not None:
        warnings.append("A path's models have no `uncertainty`. For that, solve at one strength.")
    status = "limit" if is_cut_short else _worst_status(results)
    return TracedPath(strengths[: len(models)], models, warnings, status)


def _models(
    task: CompiledTask,
    index: int,
    strengths: list[float],
    budget: Budget,
    start: WarmStart[Any] | None,
    on_point: FitCounter,
) -> list[PathModel]:
    """Return the models: a quick path's as far as that goes, and then those of single solves."""
    models: list[PathModel] = []
    quick = QuickPath.of(task, index, budget)
    for batch in quick_models(quick, strengths, budget) if quick else ():
        was_interrupted = budget.interrupted
        for model in batch:
            models.append(model)
            on_point(len(models), len(strengths))
            if budget.interrupted and not was_interrupted:
                break
    if len(models) == len(strengths) or (models and budget.spent):
        return models
    start = (quick and quick.start()) or start
    records: list[ModelState] = []
    products = []
    for point in points(task, index, strengths[len(models) :], budget, start):
        outcome = point.outcome
        n_done = len(models) + len(records) + 1
        # The weakest penalty leaves the most undetermined, and the check is not cheap.
        if n_done == len(strengths):
            outcome = with_caveats(point.task, outcome)
        records.append(model_state_of(point.task, outcome, budget, point.seconds))
        products.append(outcome.products)
        on_point(n_done, len(strengths))
    return [*models, *map(SolvedModel, _with_metrics(task, records, products))]


def _models_with_theta(
    task: CompiledTask,
    index: int,
    strengths: list[float],
    budget: Budget,
    start: WarmStart[Any] | None,
    on_point: FitCounter,
) -> list[PathModel]:
    """Return the models of a negative binomial, each at its own estimate of θ."""
    models: list[PathModel] = []
    warnings = task.warnings
    for strength in strengths:
        started = time.perf_counter()
        task = replace(task.with_strength(index, strength), warnings=warnings)
        task, outcome = alternated(task, budget, start)
        start = outcome.start if math.isfinite(outcome.certificate.objective) else None
        if len(models) + 1 == len(strengths):
            outcome = with_caveats(task, outcome)
        record = model_state_of(task, outcome, budget, time.perf_counter() - started)
        models.append(SolvedModel(measured(task, record, {"train": outcome.products})))
        on_point(len(models), len(strengths))
        if budget.spent:
            break
    return models


def _worst_status(results: list[Result]) -> Status:
    statuses = {result.status for result in results}
    if "limit" in statuses:
        return "limit"
    return "inaccurate" if "inaccurate" in statuses else "optimal"


def _require_memory(task: CompiledTask, count: int) -> None:
    """Refuse a path whose points, each with its coefficients and duals, would not fit in memory."""
    if task.explicit is None and (task.kernel is None or task.spec.has_oracle):
        return
    n_scores = task.samples["train"].y.size
    # A kernel's point has a coefficient and a product for each score.
    width = n_scores if task.explicit is None else task.explicit.problem.width
    if lack := shortage(task.bytes_for_outputs() + 8.0 * count * (n_scores + 2 * width)):
        raise SpecError(f"A path of {count:,} points would take {lack}. Ask for fewer points.")


def _default_ratio(task: CompiledTask, index: int, largest: PathStart) -> float:
    """Return the last strength over the first: the usual one, unless the units call for less."""
    spread = task.scales(index, largest.vanishes).spread
    return min(usual_ratio(task, largest), (1e-2 if largest.vanishes else 1e-6) / spread)


def usual_ratio(task: CompiledTask, largest: PathStart) -> float:
    """Return the last strength over the first, for data whose scales are alike."""
    if not largest.vanishes:
        return 1e-8
    return 1e-4 if task.rows_per_coefficient >= 1 else 1e-2


def _with_metrics(
    task: CompiledTask, records: list[ModelState], products: list[Array | None]
) -> Iterator[ModelState]:
    """Yield each model with its metrics. `products` are its training scores, where known.

    Linear models share matrix products, on only the columns that some point uses.
    """
    if task.explicit is None or task.schema.kind == "matrix":
        for record, known in zip(records, products, strict=True):
            yield measured(task, record, {"train": known})
        return
    k = task.schema.n_outputs
    is_used = np.zeros(len(task.features.names), bool)
    coefs = [record.affine.dense_coef().reshape(len(is_used), k) for record in records]
    for coef in coefs:
        is_used |= coef[:, 0] != 0 if k == 1 else coef.any(axis=1)
    matrices = {name: rows.inputs.matrix for name, rows in task.samples.items()}
    columns: Indices | slice = slice(None)
    is_sparse = 3 * is_used.sum() < len(is_used)
    if is_sparse and all(hasattr(matrix, "T") for matrix in matrices.values()):
        columns = np.flatnonzero(is_used)
        matrices = {name: matrix[:, columns] for name, matrix in matrices.items()}
    n_rows = sum(len(rows.y) for rows in task.samples.values())
    n_columns = len(coefs[0][columns])
    batch_size = max(_SCORES_AT_ONCE // (max(n_rows, n_columns) * k), 1)
    for first in range(0, len(records), batch_size):
        batch = slice(first, first + batch_size)
        stacked = np.vstack([coef[columns].T for coef in coefs[batch]]).T
        scores = {name: np.asfortranarray(matrix @ stacked) for name, matrix in matrices.items()}
        for j, record in enumerate(records[batch]):
            of_point = {name: each[:, j * k : (j + 1) * k] for name, each in scores.items()}
            yield measured(task, record, of_point)


def _merged_warnings(strengths: list[float], results: list[Result]) -> list[str]:
    """Return the warnings that all points share, then those of one point for each status.

    That is the first point with more to say. The others' differ only in their figures.
    """
    common = [each for each in results[0].warnings if all(each in r.warnings for r in results)]
    merged = list(common)
    for status in ("optimal", "inaccurate", "limit"):
        with_more = [
            (strength, result)
            for strength, result in zip(strengths, results, strict=True)
            if result.status == status and len(result.warnings) > len(common)
        ]
        if not with_more:
            continue
        strength, result = with_more[0]
        where = f"At strength {strength:.4g}"
        if len(with_more) > 1:
            where += f" and {len(with_more) - 1:,} more"
        merged += [f"{where}: {each}" for each in result.warnings if each not in common]
    return merged


def spec_for_path(spec: Spec, grid: StrengthGrid) -> Spec:
    """Return the spec at a strength that is positive, and on the path if that is known."""
    _check_has_path(spec, grid)
    key = ("regularizer", grid.index, "strength")
    if set(choices_of(spec)) - set(estimated_in(spec)) == {key}:
        spec = settled(spec, {key: 1.0})
    if grid.strengths is not None:
        return with_strength(spec, grid.index, grid.strengths[0])
    return with_strength(spec, grid.index, spec.regularizer[grid.index].strength or 1.0)
