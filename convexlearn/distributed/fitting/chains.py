"""A CRF over parts: each becomes a problem of its own, in coordinates that all of them share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.gap import Certificate
from convexlearn.compiler.description import Route, Statement
from convexlearn.compiler.family import Bespoke
from convexlearn.compiler.formulation import Sample
from convexlearn.compiler.inputs.examples import Examples
from convexlearn.compiler.outcome import Outcome
from convexlearn.compiler.task import Task
from convexlearn.data import Table
from convexlearn.distributed.cluster.driver import DaskCrew
from convexlearn.distributed.fitting.chain_sums import OverParts
from convexlearn.distributed.parts.refusals import refusal
from convexlearn.distributed.parts.samples import Parts, PartSample
from convexlearn.errors import dotted
from convexlearn.families.linear.threshold import Largest
from convexlearn.families.structured import formulation as posing
from convexlearn.families.structured.conditioning import centre_of, conditioned, reach_of, scale_for
from convexlearn.families.structured.family import recertify_at, solve_by, weights_of
from convexlearn.families.structured.formulation import LineCoordinates
from convexlearn.families.structured.lambda_max import structured_threshold
from convexlearn.families.structured.layouts.base import Layout, Truth
from convexlearn.families.structured.layouts.choice import layout_for
from convexlearn.families.structured.preferences import all_routes
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.families.structured.solvers.lbfgs import LBFGS
from convexlearn.families.structured.solvers.proximal import Proximal
from convexlearn.features.fitted import Features
from convexlearn.functions.conic import Need
from convexlearn.model.head import Head
from convexlearn.model.record import Record
from convexlearn.remote import Remote, summed
from convexlearn.solvers.budget import Budget
from convexlearn.spec.spec import Spec

_ABLE: tuple[LBFGS, Proximal] = LBFGS(), Proximal()
_ONLY_SUMS = "only `lbfgs` and `proximal_gradient` work from sums over the parts"


@dataclass(frozen=True)
class Chains(Bespoke):
    problem: OverParts
    # These keep the cluster open.
    parts: Parts

    @property
    def needs(self) -> frozenset[Need]:
        own: frozenset[Need] = frozenset(["exponential"])
        return own.union(*(term.function.needs or () for term in self.problem.penalties))

    def outcome(self, task: Task, budget: Budget, start: Any) -> Outcome:
        return solve_by([_solver(task.spec, self.problem)], task, self.problem, budget, start)

    def recertify(self, model: Record, task: Task) -> tuple[Certificate, bool]:
        w = weights_of(model, task, self.problem)
        return recertify_at(w, None, model, task, self.problem)[:2]

    def route(self, task: Task) -> Route:
        steps = [
            f"Keep the examples on the workers, in {len(self.parts.sizes):,} part(s), and do "
            "inference there by dynamic programming.",
            f"For each evaluation send out {self.problem.width:,} weights, and add up the parts' "
            "values and gradients.",
        ]
        first, others = (
            _solver(task.spec, self.problem),
            dict.fromkeys(all_routes("auto"), _ONLY_SUMS),
        )
        is_named = task.spec.solve.solver.lower() == first.name
        passed_over = "the spec asks for another" if is_named else "it is expected to be slower"
        others |= {each.name: each.obstacle(self.problem) or passed_over for each in _ABLE}
        del others[first.name]
        reason = "the spec names it" if is_named else first.merit
        return Route(steps, None, first.name, "primal", reason, others)

    def statement(self, task: Task, usual: Statement) -> Statement:
        totals = self.problem.totals
        score = f"the entries of {usual.notation[0]} that the output picks"
        score += f" and its use of {totals.n_shared:,} more weights" * bool(totals.n_shared)
        examples = f"i runs over {totals.n_examples:,} examples of type {task.spec.structure}"
        # What follows the target speaks of the features.
        target = next(j for j, note in enumerate(usual.notation) if note.startswith("y = "))
        notes = [examples, f"s adds up {score}", *usual.notation[target + 1 :]]
        return usual._replace(notation=notes)

    def rows_in(self, task: Task) -> int:
        return sum(self.parts.sizes)

    def written_out(self, task: Task) -> Task:
        reason = "a written-out program holds every example"
        raise refusal(task.spec, reason, "solve", "engine", instead="Solve it instead")

    def restated(self, task: Task) -> Task:
        assert isinstance(task.coordinates, LineCoordinates)
        problem = _penalised(task.spec, self.problem, task.coordinates, task.features)
        return replace(task, posed=Chains(problem, self.parts))

    def largest_strength(self, task: Task, index: int, budget: Budget) -> Largest:
        return Largest(*structured_threshold(task, self.problem, index, budget))


def pose(
    spec: Spec, head: Head, features: Features, parts: Parts
) -> tuple[Chains, LineCoordinates]:
    if spec.solve.form not in ("auto", "primal"):
        raise refusal(spec, "sums over the parts give only the primal form", "solve", "form")
    samples = [sample for sample, n in zip(parts.samples, parts.sizes, strict=True) if n]
    sizes, layout = [n for n in parts.sizes if n], layout_for(spec, head, None)
    parts = replace(parts, samples=samples, sizes=sizes)
    cuts = [partial(_cut, layout)] * len(sizes)
    crew = DaskCrew(parts.client, samples, sizes, cuts, replays_questions=False)
    held = Remote(crew, 0)
    whole = summed(_survey, held, spec.intercept, add=_Survey.joined)
    # Any centre gives the same model, since the intercept makes up for it.
    centre = np.clip(whole.centres / sum(sizes), whole.low, whole.high) * spec.intercept
    reach = np.maximum(whole.high - centre, centre - whole.low)
    scale = scale_for(reach, features.names, spec.data.train or "the data")
    coordinates = LineCoordinates(
        centre, scale, spec.intercept, 0.0, head.n_outputs, layout.n_shared, False, True
    )
    divisor = whole.weight if spec.loss.reduction == "mean" else 1.0
    held.update(partial(_conditioned, coordinates, divisor))
    threads = min(parts.client.nthreads().values(), default=1)
    problem = OverParts.of(held, threads, spec.solve.memory * 1e9)
    return Chains(_penalised(spec, problem, coordinates, features), parts), coordinates


def _penalised(
    spec: Spec, problem: OverParts, coordinates: LineCoordinates, features: Features
) -> OverParts:
    terms = posing.penalties_of(spec, problem, coordinates, features, None)
    _solver(spec, problem := replace(problem, penalties=terms))
    return problem


def _solver(spec: Spec, problem: OverParts) -> LBFGS | Proximal:
    """The first that can, as in memory."""
    name = spec.solve.solver.lower()
    able = [each for each in _ABLE if each.obstacle(problem) is None]
    if chosen := [each for each in able if name in ("auto", "native", each.name)]:
        return chosen[0]
    if able:
        named = [each for each in _ABLE if each.name == name]
        reason = f"for `{name}`, {named[0].obstacle(problem)}" if named else _ONLY_SUMS
        raise refusal(spec, reason, "solve", "solver", instead=f"Use `{able[0].name}`")
    for count, term in enumerate(problem.penalties, 1):
        so_far = replace(problem, penalties=problem.penalties[:count])
        if all(reasons := [each.obstacle(so_far) for each in _ABLE]):
            raise refusal(spec, f"{_ONLY_SUMS}, and {reasons[-1]}", *_key_of(spec, term.origin))
    raise AssertionError("all the penalties together have an obstacle")


def _key_of(spec: Spec, origin: str) -> tuple[str | int, ...]:
    keys = [(k, j) for k in ("regularizer", "constraints") for j in range(len(getattr(spec, k)))]
    return next((key for key in keys if dotted(key) == origin), ("outputs", "pairs"))


def _as_given(layout: Layout, rows: Sample, table: Table, truth: Truth) -> StructuredProblem:
    """In the columns' own units, with no intercept yet."""
    matrix = rows.inputs.matrix
    matrix = matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()
    return posing.unpenalised(layout.spec, layout.structure(table, truth), table, rows, matrix)


def check_chains(spec: Spec, head: Head, examples: Examples, rows: Sample) -> None:
    """Raises what posing these would, while a message can still name the file and the line."""
    _as_given(layout_for(spec, head, None), rows, examples.table, Truth(examples.targets, rows.y))


def _cut(layout: Layout, rows: PartSample) -> Iterator[tuple[StructuredProblem, int]]:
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
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return _Survey(self.centres + other.centres, low, high, self.weight + other.weight)


def _survey(part: StructuredProblem, has_intercept: bool) -> _Survey:
    matrix = part.design
    centre = centre_of(matrix, has_intercept)
    if isinstance(matrix, np.ndarray):
        low, high = matrix.min(axis=0), matrix.max(axis=0)
    else:
        low = -(high := reach_of(matrix, centre))
    return _Survey(centre * matrix.shape[0], low, high, float(part.weight.sum()))


def _conditioned(to: LineCoordinates, divisor: float, part: StructuredProblem) -> StructuredProblem:
    design = conditioned(part.design, to.centre, to.scale, to.has_intercept)
    return replace(part, design=design, weight=part.weight / divisor)
