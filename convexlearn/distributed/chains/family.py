"""A CRF on a cluster. Each partition is a problem of its own, in coordinates that all share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.description import Statement
from convexlearn.compiler.family import CompiledTask, Recertified
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.iterates import floats_in, named_arrays
from convexlearn.compiler.strengths import with_strength
from convexlearn.compiler.task import DataSplit, EncodedRows, Task
from convexlearn.data import Table
from convexlearn.distributed.chains.problem import DistributedChainProblem
from convexlearn.distributed.cluster.executor import DaskExecutor
from convexlearn.distributed.refusals import refusal
from convexlearn.distributed.rows.encoded import EncodedPartition, EncodedPartitions
from convexlearn.errors import dotted
from convexlearn.families.structured import formulation
from convexlearn.families.structured.description import with_structure
from convexlearn.families.structured.design import (
    centre_of,
    conditioned,
    largest_deviations,
    scale_for,
)
from convexlearn.families.structured.family import (
    StructuredFamily,
    SummedFamily,
)
from convexlearn.families.structured.layouts.base import StructureLayout
from convexlearn.families.structured.layouts.choice import layout_for
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.solvers.lbfgs import LBFGS
from convexlearn.families.structured.solvers.preferences import native_solvers
from convexlearn.families.structured.solvers.proximal import Proximal
from convexlearn.features.coordinates import StructuredCoordinates
from convexlearn.features.fitted import Features
from convexlearn.functions.conic import Need
from convexlearn.model.capabilities import Truth
from convexlearn.model.schema import OutputSchema
from convexlearn.model.state import ModelState
from convexlearn.remote import Remote, summed
from convexlearn.solvers.base import ProblemSolver, RouteSummary, Solver, Unavailable
from convexlearn.solvers.planner import plan
from convexlearn.spec.spec import Spec

_SOLVERS: tuple[LBFGS, Proximal] = LBFGS(), Proximal()
_ONLY_SUMS = "only `lbfgs` and `proximal_gradient` work from sums over the parts"


@dataclass(frozen=True, kw_only=True, eq=False)
class DistributedChains(SummedFamily):
    """The structured family, for a CRF whose examples the workers hold."""

    problem: DistributedChainProblem
    # Those that have rows. They keep the cluster open.
    partitions: EncodedPartitions

    @classmethod
    def compile(cls, spec: Spec, data: DataSplit) -> CompiledTask:
        return StructuredFamily.compile(spec, data)

    @property
    def needs(self) -> frozenset[Need]:
        of_loss: frozenset[Need] = frozenset(["exponential"])
        return of_loss.union(*(term.function.needs or () for term in self.problem.penalties))

    def as_problem(self) -> NoReturn:
        reason = "a written-out program holds every example"
        raise refusal(self.spec, reason, "solve", "engine", remedy="Solve it instead")

    def solvers(self) -> list[Solver[Any, StructuredSolution]]:
        names = {solver.name for solver in _SOLVERS}
        return [
            solver if solver.name in names else Unavailable(solver.name, f"on Dask {_ONLY_SUMS}")
            for solver in native_solvers()
        ]

    def route_through(self, solver: ProblemSolver) -> Solver[Any, StructuredSolution]:
        return Unavailable(solver.name, f"on Dask {_ONLY_SUMS}")

    def preferred_routes(self, is_on_path: bool) -> list[Solver[Any, StructuredSolution]]:
        return list(super().preferred_routes(is_on_path))[:1]

    def recertify(self, model: ModelState) -> Recertified:
        return self.recertify_with(model, None)._replace(products=None)

    def with_strength(self, index: int, strength: float) -> Self:
        spec = with_strength(self.spec, index, strength)
        problem = _with_penalties(spec, self.problem, self.coordinates, self.features)
        return replace(self, spec=spec, problem=problem)

    def describe(self, usual: Statement) -> Statement:
        assert self.spec.structure is not None
        totals = self.problem.totals
        return with_structure(usual, self.spec.structure, totals.n_examples, totals.n_shared)

    def summarise_route(self, solver: Solver[Any, StructuredSolution]) -> RouteSummary:
        steps = [
            f"Keep the examples on the workers, in {len(self.partitions.sizes):,} part(s), and do "
            "inference there by dynamic programming.",
            f"For each evaluation send out {self.problem.width:,} weights, and add up the parts' "
            "values and gradients.",
        ]
        return RouteSummary(steps, solver.name, "primal", solver.rationale)

    def checkpoint_arrays(self, iterate: Any) -> dict[str, Array]:
        return {"w": named_arrays(iterate)["w"]}

    def resume_from(self, arrays: Mapping[str, Array]) -> Array:
        return floats_in(arrays, "w", None)


def pose_chains(task: Task, rows: EncodedPartitions) -> DistributedChains:
    """Pose a CRF on the partitions that hold its training examples."""
    spec = task.spec
    features = task.features
    if spec.solve.form not in ("auto", "primal"):
        raise refusal(spec, "sums over the parts give only the primal form", "solve", "form")
    rows = rows.nonempty()
    layout = layout_for(spec, task.schema, None)
    cuts = [partial(_as_one_block, layout)] * len(rows.sizes)
    executor = DaskExecutor(rows.client, rows.futures, rows.sizes, cuts, replays_questions=False)
    problems = Remote(executor, 0)
    ranges = summed(_column_ranges, problems, spec.intercept, add=_ColumnRanges.merged)
    # Any centre gives the same model, since the intercept makes up for it.
    centre = np.clip(ranges.centres / sum(rows.sizes), ranges.low, ranges.high) * spec.intercept
    largest_magnitude = np.maximum(ranges.high - centre, centre - ranges.low)
    scale = scale_for(largest_magnitude, features.names, spec.data.train or "the data")
    coordinates = StructuredCoordinates(
        centre, scale, spec.intercept, 0.0, task.schema.n_outputs, layout.n_shared, False, True
    )
    divisor = ranges.weight if spec.loss.reduction == "mean" else 1.0
    problems.update(partial(_conditioned, coordinates, divisor))
    threads = min(rows.client.nthreads().values(), default=1)
    problem = DistributedChainProblem.of(problems, threads, spec.solve.memory * 1e9)
    posed = DistributedChains(
        **task.task_fields(),
        problem=_with_penalties(spec, problem, coordinates, features),
        coordinates=coordinates,
        layout=layout,
        partitions=rows,
    )
    plan(posed)
    return posed


def _with_penalties(
    spec: Spec,
    problem: DistributedChainProblem,
    coordinates: StructuredCoordinates,
    features: Features,
) -> DistributedChainProblem:
    """Return the problem with the spec's penalties, or refuse the first that no solver takes."""
    terms = formulation.penalties_of(spec, problem, coordinates, features, None)
    for count, term in enumerate(terms, 1):
        so_far = replace(problem, penalties=terms[:count])
        reasons = [solver.why_unsupported(so_far) for solver in _SOLVERS]
        if all(reasons):
            raise refusal(spec, f"{_ONLY_SUMS}, and {reasons[-1]}", *_key_of(spec, term.origin))
    return replace(problem, penalties=terms)


def _key_of(spec: Spec, origin: str) -> tuple[str | int, ...]:
    """Return the key of the spec that a penalty comes from."""
    for section in ("regularizer", "constraints"):
        for index in range(len(getattr(spec, section))):
            if dotted((section, index)) == origin:
                return section, index
    return "outputs", "pairs"


def _unconditioned_problem(
    layout: StructureLayout, rows: EncodedRows, table: Table, truth: Truth
) -> StructuredProblem:
    """Return the loss on these rows in the columns' own units, with no intercept yet."""
    matrix = rows.inputs.matrix
    matrix = matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()
    return formulation.unpenalised(layout.spec, layout.structure(table, truth), table, rows, matrix)


def check_chains(spec: Spec, schema: OutputSchema, examples: Dataset, rows: EncodedRows) -> None:
    """Raise what posing these rows would, while a message can still name file and line."""
    _unconditioned_problem(
        layout_for(spec, schema, None), rows, examples.table, Truth(examples.targets, rows.y)
    )


def _as_one_block(
    layout: StructureLayout, rows: EncodedPartition
) -> Iterator[tuple[StructuredProblem, int]]:
    """Yield a partition's problem, and the bytes that it needs."""
    problem = _unconditioned_problem(layout, rows, *rows.table_and_truth())
    # A sparse design is held twice. Each item also has its edges and its label.
    bytes_per_stored = 8 if isinstance(problem.design, np.ndarray) else 24
    yield problem, int(bytes_per_stored * problem.design.size + 200 * len(rows.y))


class _ColumnRanges(NamedTuple):
    """The range of each column in some partitions, and the weight of their examples."""

    # The sum of each partition's centre times its number of rows.
    centres: Array
    low: Array
    high: Array
    weight: float

    def merged(self, other: "_ColumnRanges") -> "_ColumnRanges":
        low = np.minimum(self.low, other.low)
        high = np.maximum(self.high, other.high)
        return _ColumnRanges(self.centres + other.centres, low, high, self.weight + other.weight)


def _column_ranges(problem: StructuredProblem, has_intercept: bool) -> _ColumnRanges:
    matrix = problem.design
    centre = centre_of(matrix, has_intercept)
    if isinstance(matrix, np.ndarray):
        low = matrix.min(axis=0)
        high = matrix.max(axis=0)
    else:
        high = largest_deviations(matrix, centre)
        low = -high
    return _ColumnRanges(centre * matrix.shape[0], low, high, float(problem.weight.sum()))


def _conditioned(
    coordinates: StructuredCoordinates, divisor: float, problem: StructuredProblem
) -> StructuredProblem:
    """Return a partition's problem in the shared coordinates, with its weights divided."""
    design = conditioned(
        problem.design, coordinates.centre, coordinates.scale, coordinates.has_intercept
    )
    return replace(problem, design=design, weight=problem.weight / divisor)
