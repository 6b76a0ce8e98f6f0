"""A regularization path: one task at falling strengths, each fit starting from the one before."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.outcome import SolveResult
from convexlearn.compiler.solve_run import record_of, solve_conditions, with_caveats
from convexlearn.compiler.strengths import PathStart, with_strength
from convexlearn.errors import SpecError
from convexlearn.evaluation.measures import measured
from convexlearn.memory import shortage
from convexlearn.model.result import Status
from convexlearn.model.state import ModelState
from convexlearn.progress import Progress
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import WarmStart
from convexlearn.spec.spec import Spec, error_in, require_settled
from convexlearn.spec.tuning import choices_of, settled
from convexlearn.tuning.strengths import Grid

# Exactly at the threshold, rounding would decide whether a coefficient is zero.
_MARGIN = 1 + 1e-9
# Metrics take one matrix product for as many points as have about this many scores in all.
_SCORES_AT_ONCE = 4_000_000


class Point(NamedTuple):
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
) -> Iterator[Point]:
    """The fits at these positive strengths of one regularizer, until the budget is spent. Use it
    within `solving`. `start` is the state that the first begins at."""
    for strength in strengths:
        started = time.perf_counter()
        task = task.with_strength(index, strength)
        outcome = task.solve(budget, start, is_on_path=len(strengths) > 1)
        start = outcome.start if math.isfinite(outcome.certificate.objective) else None
        yield Point(task, outcome, time.perf_counter() - started)
        if budget.spent:
            return


def lambda_max(task: CompiledTask, index: int, budget: Budget) -> PathStart:
    """Return where a regularizer's path begins.

    Where the fit does not depend on the strength, that is the spec's own, which must be positive.
    """
    found = task.lambda_max(index, budget)
    if not 0 < found.strength < np.inf:
        return found._replace(strength=task.spec.regularizer[index].strength)
    return found._replace(strength=min(max(found.strength * _MARGIN, 1e-80), 1e100))


def _check(spec: Spec, grid: Grid) -> None:
    if spec.outputs.type == "clusters":
        message = "Clusters have no strength for a path to vary. Use `solve` at each `count`."
        raise error_in(spec, message, "outputs", "type")
    grid.check(spec)


class Traced(NamedTuple):
    strengths: list[float]
    records: list[ModelState]
    # Each once, for the whole path.
    warnings: list[str]
    # The worst of its points', and "limit" if some are missing.
    status: Status


def trace(
    task: CompiledTask,
    grid: Grid,
    listener: Callable[[Progress], None] | None = None,
    keep_after: float = 0.0,
    on_point: Callable[[int, int], None] | None = None,
) -> Traced:
    """`on_point` hears how many points are done, and of how many."""
    _check(task.spec, grid)
    require_settled(task.spec, "A path")
    if not task.spec.regularizer[grid.index].strength:
        message = "It was compiled at strength zero, which leaves it out. Give it any other."
        raise error_in(task.spec, message, "regularizer", grid.index)
    _require_room(task, grid.count if grid.strengths is None else len(grid.strengths))
    budget = Budget(task.spec.solve.time_limit, listener)
    records = list[ModelState]()
    products: list[Array | None] = []
    with solve_conditions(task, budget, keep_after):
        strengths = grid.strengths
        start = None
        if strengths is None:
            largest = lambda_max(task, grid.index, budget)
            strengths = grid.below(largest.strength, _default_ratio(task, grid.index, largest))
            start = largest.start
        for its_task, outcome, seconds in points(task, grid.index, strengths, budget, start):
            # The weakest penalty leaves the most undetermined, and the check is not cheap.
            if len(records) + 1 == len(strengths):
                outcome = with_caveats(its_task, outcome)
            records.append(record_of(its_task, outcome, budget, seconds))
            products.append(outcome.products)
            if on_point is not None:
                on_point(len(records), len(strengths))
        records = list(_measured(task, records, products))
    cause = []
    if len(records) < len(strengths):
        stop = "Interrupted" if budget.interrupted else "Stopped at the time limit"
        cause = [f"{stop}: the path has {len(records):,} of its {len(strengths):,} points."]
    seen = {record.result.status for record in records}
    status: Status = "inaccurate" if "inaccurate" in seen else "optimal"
    status = "limit" if cause or "limit" in seen else status
    strengths = strengths[: len(records)]
    if task.spec.uncertainty is not None:
        cause.append("A path's models have no `uncertainty`. For that, solve at one strength.")
    return Traced(strengths, records, _warnings(strengths, records) + cause, status)


def _require_room(task: CompiledTask, count: int) -> None:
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


def _measured(
    task: CompiledTask, records: list[ModelState], products: list[Array | None]
) -> Iterator[ModelState]:
    if task.explicit is None or task.schema.kind == "matrix":
        for record, known in zip(records, products, strict=True):
            yield measured(task, record, {"train": known})
        return
    k = task.schema.n_outputs
    used = np.zeros(len(task.features.names), bool)
    coefs = [record.dense_coef().reshape(len(used), k) for record in records]
    for coef in coefs:
        used |= coef[:, 0] != 0 if k == 1 else coef.any(axis=1)
    matrices = {name: rows.inputs.matrix for name, rows in task.samples.items()}
    columns: Indices | slice = slice(None)
    if 3 * used.sum() < len(used) and all(hasattr(each, "shape") for each in matrices.values()):
        columns = np.flatnonzero(used)
        matrices = {name: matrix[:, columns] for name, matrix in matrices.items()}
    n = sum(len(rows.y) for rows in task.samples.values())
    step = max(_SCORES_AT_ONCE // (max(n, len(coefs[0][columns])) * k), 1)
    for first in range(0, len(records), step):
        lines = np.vstack([coef[columns].T for coef in coefs[first : first + step]])
        found = {name: np.asfortranarray(matrix @ lines.T) for name, matrix in matrices.items()}
        for j, record in enumerate(records[first : first + step]):
            own = {name: each[:, j * k : (j + 1) * k] for name, each in found.items()}
            yield measured(task, record, own)


def _warnings(strengths: list[float], records: list[ModelState]) -> list[str]:
    """Those that all points share, and then those of the first point of each status that has
    more to say. They differ from point to point only in their figures."""
    results = [record.result for record in records]
    common = [each for each in results[0].warnings if all(each in r.warnings for r in results)]
    found = list(common)
    for status in ("optimal", "inaccurate", "limit"):
        pairs = zip(strengths, results, strict=True)
        alike = [(s, r) for s, r in pairs if r.status == status and len(r.warnings) > len(common)]
        if alike:
            strength, result = alike[0]
            more = f" and {len(alike) - 1:,} more" * (len(alike) > 1)
            own = (each for each in result.warnings if each not in common)
            found += [f"At strength {strength:.4g}{more}: {each}" for each in own]
    return found


def spec_for_path(spec: Spec, grid: Grid) -> Spec:
    """Return the spec at a strength that is positive, and on the path if that is known."""
    _check(spec, grid)
    if (key := ("regularizer", grid.index, "strength")) in (choices := choices_of(spec)):
        spec = settled(spec, {key: 1.0}) if len(choices) == 1 else spec
    own = spec.regularizer[grid.index].strength or 1.0
    first = own if grid.strengths is None else grid.strengths[0]
    return with_strength(spec, grid.index, first)
