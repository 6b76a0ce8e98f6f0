"""A CRF over parts: each becomes a problem of its own, in coordinates that all of them share."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.certificate.gap import Certificate
from convexlearn.errors import dotted
from convexlearn.features.fitted import Features
from convexlearn.fit.bespoke import Bespoke
from convexlearn.fit.explanation import Statement
from convexlearn.fit.largest_strength import Largest
from convexlearn.fit.outcome import Outcome
from convexlearn.fit.partitioned.chain_sums import Held, OverParts, joined
from convexlearn.fit.partitioned.parts import Parts, PartSample, submitted
from convexlearn.fit.partitioned.refusals import refusal
from convexlearn.fit.routes import Route
from convexlearn.fit.structured import posing
from convexlearn.fit.structured.largest_strength import structured_threshold
from convexlearn.fit.structured.planner import all_routes
from convexlearn.fit.structured.posing import LineCoordinates
from convexlearn.fit.structured.solving import recertify_at, solve_by, weights_of
from convexlearn.fit.task import Task
from convexlearn.functions.conic import Need
from convexlearn.model.head import Head
from convexlearn.model.layouts.base import Layout
from convexlearn.model.layouts.choice import layout_for
from convexlearn.model.record import Record
from convexlearn.problem.separable import separable
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.structured.lbfgs import LBFGS
from convexlearn.spec.spec import Spec

_ONLY_SOLVER = "only `lbfgs` works from sums over the parts"
_ENTRYWISE = "L-BFGS takes only penalties and bounds on single weights"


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
        return solve_by([LBFGS()], task, self.problem, budget, start)

    def recertify(self, model: Record, task: Task) -> tuple[Certificate, bool]:
        w = weights_of(model, task, self.problem)
        return recertify_at(w, None, model, task, self.problem)[:2]

    def route(self, task: Task) -> Route:
        steps = [
            f"Keep the examples on the workers, in {len(self.problem.parts):,} part(s), and do "
            "inference there by dynamic programming.",
            f"For each evaluation send out {self.problem.width:,} weights, and add up the parts' "
            "values and gradients.",
        ]
        others = {name: _ONLY_SOLVER for name in all_routes("auto") if name != LBFGS.name}
        return Route(steps, None, LBFGS.name, "primal", LBFGS.merit, others)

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
    _check(spec)
    client, layout = parts.client, layout_for(spec, head, None)
    centres, weights = zip(*parts.each(_centre_and_weight, spec.intercept), strict=True)
    is_centred = all(each is not None for each in centres)
    centre = np.median(centres, axis=0) if is_centred else np.zeros(len(features.names))
    reaches = submitted(client, _reach, parts.samples, centre if is_centred else None)
    reach = joined(client, reaches, partial(np.max, axis=0))
    scale = posing.scale_for(reach, features.names, spec.data.train or "the data")
    divisor = sum(weights) if spec.loss.reduction == "mean" else 1.0
    coordinates = LineCoordinates(
        centre, scale, spec.intercept, 0.0, head.n_outputs, layout.n_shared, False, True
    )
    held = submitted(client, _part, parts.samples, layout, coordinates, divisor)
    problem = OverParts.of(client, held, spec.solve.memory * 1e9)
    return Chains(_penalised(spec, problem, coordinates, features), parts), coordinates


def _check(spec: Spec) -> None:
    if spec.solve.solver.lower() not in ("auto", "native", LBFGS.name):
        raise refusal(spec, _ONLY_SOLVER, "solve", "solver")
    if spec.solve.form not in ("auto", *LBFGS.forms):
        raise refusal(spec, "L-BFGS has only the primal form", "solve", "form")
    for index, constraint in enumerate(spec.constraints):
        if constraint.type != "bounds":
            raise refusal(spec, _ENTRYWISE, "constraints", index, instead="Use `bounds`")


def _penalised(
    spec: Spec, problem: OverParts, coordinates: LineCoordinates, features: Features
) -> OverParts:
    terms = posing.penalties_of(spec, problem, coordinates, features, None)
    for index in range(len(spec.regularizer)):
        so_far = {dotted(("regularizer", j)) for j in range(index + 1)}
        own = tuple(term for term in terms if term.origin in so_far)
        if separable(replace(problem, penalties=own)) is None:
            instead = "Use `l2`, `l1` or `elastic_net`"
            raise refusal(spec, _ENTRYWISE, "regularizer", index, instead=instead)
    return replace(problem, penalties=terms)


def _matrix(rows: PartSample) -> Array | SparseMatrix:
    matrix: Array | SparseMatrix = rows.inputs.matrix
    return matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()


def _centre_and_weight(rows: PartSample, has_intercept: bool) -> tuple[Array | None, float]:
    """Any centre gives the same model, since the intercept makes up for it."""
    matrix, places = _matrix(rows), rows.places
    assert places is not None
    has_centre = has_intercept and isinstance(matrix, np.ndarray)
    weight = float(rows.weight[places.rows[places.ends[:-1]]].sum())
    return posing.centre_of(matrix, has_intercept) if has_centre else None, weight


def _reach(rows: PartSample, centre: Array | None) -> Array:
    matrix = _matrix(rows)
    return posing.reach_of(matrix, np.zeros(matrix.shape[1]) if centre is None else centre)


def _part(rows: PartSample, layout: Layout, coordinates: LineCoordinates, divisor: float) -> Held:
    spec, (table, truth) = layout.spec, rows.items()
    design = posing.conditioned(
        _matrix(rows), coordinates.centre, coordinates.scale, spec.intercept
    )
    problem = posing.unpenalised(spec, layout.structure(table, truth), table, rows, design)
    return Held(replace(problem, weight=problem.weight / divisor))
