"""A CRF over parts: each becomes a problem of its own, in coordinates that all of them share."""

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
from convexlearn.distributed.chains.problem import OverParts
from convexlearn.distributed.cluster.executor import DaskExecutor
from convexlearn.distributed.refusals import refusal
from convexlearn.distributed.rows.encoded import EncodedPart, Parts
from convexlearn.errors import dotted
from convexlearn.families.structured import formulation as posing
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
from convexlearn.families.structured.formulation import StructuredCoordinates
from convexlearn.families.structured.layouts.base import StructureLayout, Truth
from convexlearn.families.structured.layouts.choice import layout_for
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.solvers.lbfgs import LBFGS
from convexlearn.families.structured.solvers.preferences import native_solvers
from convexlearn.families.structured.solvers.proximal import Proximal
from convexlearn.features.fitted import Features
from convexlearn.functions.conic import Need
from convexlearn.model.schema import OutputSchema
from convexlearn.model.state import ModelState
from convexlearn.remote import Remote, summed
from convexlearn.solvers.base import ProblemSolver, RouteSummary, Solver, Unavailable
from convexlearn.solvers.planner import plan
from convexlearn.spec.spec import Spec

_ABLE: tuple[LBFGS, Proximal] = LBFGS(), Proximal()
_ONLY_SUMS = "only `lbfgs` and `proximal_gradient` work from sums over the parts"


@dataclass(frozen=True, kw_only=True, eq=False)
class ChainsOnParts(SummedFamily):
    """The structured family, for a CRF whose examples the workers hold."""

    problem: OverParts
    # Those that have rows. They keep the cluster open.
    held: Parts

    @classmethod
    def compile(cls, spec: Spec, data: DataSplit) -> CompiledTask:
        return StructuredFamily.compile(spec, data)

    @property
    def needs(self) -> frozenset[Need]:
        own: frozenset[Need] = frozenset(["exponential"])
        return own.union(*(term.function.needs or () for term in self.problem.penalties))

    def as_problem(self) -> NoReturn:
        reason = "a written-out program holds every example"
        raise refusal(self.spec, reason, "solve", "engine", instead="Solve it instead")

    def solvers(self) -> list[Solver[Any, StructuredSolution]]:
        able = {solver.name for solver in _ABLE}
        return [
            solver if solver.name in able else Unavailable(solver.name, f"on Dask {_ONLY_SUMS}")
            for solver in native_solvers()
        ]

    def route_through(self, solver: ProblemSolver) -> Solver[Any, StructuredSolution]:
        return Unavailable(solver.name, f"on Dask {_ONLY_SUMS}")

    def preferred_routes(self, is_on_path: bool) -> list[Solver[Any, StructuredSolution]]:
        return super().preferred_routes(is_on_path)[:1]

    def recertify(self, model: ModelState) -> Recertified:
        return self.recertify_with(model, None)._replace(products=None)

    def with_strength(self, index: int, strength: float) -> Self:
        spec = with_strength(self.spec, index, strength)
        problem = _penalised(spec, self.problem, self.coordinates, self.features)
        return replace(self, spec=spec, problem=problem)

    def describe(self, usual: Statement) -> Statement:
        assert self.spec.structure is not None
        totals = self.problem.totals
        return with_structure(usual, self.spec.structure, totals.n_examples, totals.n_shared)

    def summarise_route(self, solver: Solver[Any, StructuredSolution]) -> RouteSummary:
        steps = [
            f"Keep the examples on the workers, in {len(self.held.sizes):,} part(s), and do "
            "inference there by dynamic programming.",
            f"For each evaluation send out {self.problem.width:,} weights, and add up the parts' "
            "values and gradients.",
        ]
        return RouteSummary(steps, solver.name, "primal", solver.rationale)

    def checkpoint_arrays(self, iterate: Any) -> dict[str, Array]:
        return {"w": named_arrays(iterate)["w"]}

    def resume_from(self, arrays: Mapping[str, Array]) -> Array:
        return floats_in(arrays, "w", None)


def pose(task: Task, parts: Parts) -> ChainsOnParts:
    """Pose a CRF on the parts that hold its training examples."""
    spec = task.spec
    schema = task.schema
    features = task.features
    if spec.solve.form not in ("auto", "primal"):
        raise refusal(spec, "sums over the parts give only the primal form", "solve", "form")
    samples = [sample for sample, n in zip(parts.samples, parts.sizes, strict=True) if n]
    sizes = [n for n in parts.sizes if n]
    layout = layout_for(spec, schema, None)
    parts = replace(parts, samples=samples, sizes=sizes)
    cuts = [partial(_cut, layout)] * len(sizes)
    executor = DaskExecutor(parts.client, samples, sizes, cuts, replays_questions=False)
    held = Remote(executor, 0)
    whole = summed(_survey, held, spec.intercept, add=_Survey.joined)
    # Any centre gives the same model, since the intercept makes up for it.
    centre = np.clip(whole.centres / sum(sizes), whole.low, whole.high) * spec.intercept
    reach = np.maximum(whole.high - centre, centre - whole.low)
    scale = scale_for(reach, features.names, spec.data.train or "the data")
    coordinates = StructuredCoordinates(
        centre, scale, spec.intercept, 0.0, schema.n_outputs, layout.n_shared, False, True
    )
    divisor = whole.weight if spec.loss.reduction == "mean" else 1.0
    held.update(partial(_conditioned, coordinates, divisor))
    threads = min(parts.client.nthreads().values(), default=1)
    problem = OverParts.of(held, threads, spec.solve.memory * 1e9)
    posed = ChainsOnParts(
        **task.task_fields(),
        problem=_penalised(spec, problem, coordinates, features),
        coordinates=coordinates,
        layout=layout,
        held=parts,
    )
    plan(posed)
    return posed


def _penalised(
    spec: Spec, problem: OverParts, coordinates: StructuredCoordinates, features: Features
) -> OverParts:
    """Return the problem with the spec's penalties, or refuse the first that no solver takes."""
    terms = posing.penalties_of(spec, problem, coordinates, features, None)
    for count, term in enumerate(terms, 1):
        so_far = replace(problem, penalties=terms[:count])
        if all(reasons := [solver.why_unsupported(so_far) for solver in _ABLE]):
            raise refusal(spec, f"{_ONLY_SUMS}, and {reasons[-1]}", *_key_of(spec, term.origin))
    return replace(problem, penalties=terms)


def _key_of(spec: Spec, origin: str) -> tuple[str | int, ...]:
    keys = [(k, j) for k in ("regularizer", "constraints") for j in range(len(getattr(spec, k)))]
    return next((key for key in keys if dotted(key) == origin), ("outputs", "pairs"))


def _as_given(
    layout: StructureLayout, rows: EncodedRows, table: Table, truth: Truth
) -> StructuredProblem:
    """In the columns' own units, with no intercept yet."""
    matrix = rows.inputs.matrix
    matrix = matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()
    return posing.unpenalised(layout.spec, layout.structure(table, truth), table, rows, matrix)


def check_chains(spec: Spec, schema: OutputSchema, examples: Dataset, rows: EncodedRows) -> None:
    """Raises what posing these would, while a message can still name the file and the line."""
    _as_given(layout_for(spec, schema, None), rows, examples.table, Truth(examples.targets, rows.y))


def _cut(layout: StructureLayout, rows: EncodedPart) -> Iterator[tuple[StructuredProblem, int]]:
    """A part is one block. A sparse design is held twice, beside the items' edges and labels."""
    part = _as_given(layout, rows, *rows.items())
    entry = 8 if isinstance(part.design, np.ndarray) else 24
    yield part, int(entry * part.design.size + 200 * len(rows.y))


class _Survey(NamedTuple):
    """Of the columns, and the examples' weight."""

    # Each part's centre, times its rows.
    centres: Array
    low: Array
    high: Array
    weight: float

    def joined(self, other: "_Survey") -> "_Survey":
        low = np.minimum(self.low, other.low)
        high = np.maximum(self.high, other.high)
        return _Survey(self.centres + other.centres, low, high, self.weight + other.weight)


def _survey(part: StructuredProblem, has_intercept: bool) -> _Survey:
    matrix = part.design
    centre = centre_of(matrix, has_intercept)
    if isinstance(matrix, np.ndarray):
        low = matrix.min(axis=0)
        high = matrix.max(axis=0)
    else:
        low = -(high := largest_deviations(matrix, centre))
    return _Survey(centre * matrix.shape[0], low, high, float(part.weight.sum()))


def _conditioned(
    to: StructuredCoordinates, divisor: float, part: StructuredProblem
) -> StructuredProblem:
    design = conditioned(part.design, to.centre, to.scale, to.has_intercept)
    return replace(part, design=design, weight=part.weight / divisor)
