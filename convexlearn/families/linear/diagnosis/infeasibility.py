"""Proving that constraints conflict, and saying which.

Each linear constraint is replaced by its violation, and the total is minimised like any other
problem. A certified lower bound above zero is the proof. Norm balls stay hard, since all of them
hold at zero. Constraints are then dropped one at a time for as long as the proof stands.
"""

import math
from dataclasses import replace

import numpy as np

from convexlearn.certificate.gap import Certificate
from convexlearn.compiler.task import Task
from convexlearn.errors import InfeasibleError, dotted, listing
from convexlearn.features.operators import Dense
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.penalties.on_scores import Calibration
from convexlearn.problem.constraint_rows import stated_box
from convexlearn.problem.limits import Limit
from convexlearn.problem.terms import ORDERING, Problem, Term
from convexlearn.solvers.attempts import BareProblem
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.preferences import preferred_solvers
from convexlearn.solvers.search import search


def check_feasible(task: Task, problem: Problem, budget: Budget) -> None:
    """Raise InfeasibleError if it can be proved that no coefficients meet the constraints."""
    origins = list(dict.fromkeys(t.origin for t in problem.terms if t.function.is_constraint))
    # Every output has the same constraints, so equal outputs meet them and are in order.
    origins = [origin for origin in origins if origin != ORDERING]
    proof = _conflict(problem, origins, budget)
    if proof is None:
        return
    for origin in reversed(origins.copy()):
        others = [other for other in origins if other != origin]
        if smaller := _conflict(problem, others, budget):
            origins = others
            proof = smaller
    raise InfeasibleError(_explanation(task, problem, origins, proof))


def softened(problem: Problem, term: Term, price: float = 1.0) -> Term:
    """Return a linear constraint as its violation, at this price for each unit of its size."""
    if not isinstance(term.function, Piecewise):
        return term
    pieces = (replace(p, lower=0.0 if p.sides else -1.0, upper=1.0) for p in term.function.pieces)
    size = term.size or problem.score_unit * term.operator.row_norms
    return replace(term, function=Piecewise(*pieces, weight=price / size))


def _bounds_cross(problem: Problem, origins: list[str]) -> bool:
    """Return whether bounds conflict. They hold exactly, so the least overlap counts."""
    box = stated_box(tuple(t for t in problem.penalties if t.origin in origins), problem.width)
    return bool((box.lower > box.upper).any())


def _conflict(problem: Problem, origins: list[str], budget: Budget) -> Certificate | None:
    """Return a proof that the constraints of these origins conflict, or None if there is none."""
    if not origins:
        return None
    if _bounds_cross(problem, origins):
        return Certificate(problem.zero_solution(), math.inf, math.inf, 0.0, math.inf)
    blocks = (Term(Piecewise(Piece(-1.0, 1.0)), Dense(np.zeros((1, problem.width)))),)
    elastic = replace(
        problem,
        constant=0.0,
        output_scales=None,
        blocks=tuple(softened(problem, b) for b in problem.blocks) if "loss" in origins else blocks,
        penalties=tuple(softened(problem, t) for t in problem.penalties if t.origin in origins),
    )
    at_zero = elastic.value(elastic.arguments(np.zeros(problem.width)))
    if at_zero == 0:
        return None
    space = BareProblem(replace(elastic, objective_unit=at_zero, reference=at_zero))
    with budget.nested():
        certificate = search(space, preferred_solvers(elastic)[:2], 1e-4, budget).best.certificate
    # Each entry may be off by its tolerance, and together they must be off by more.
    pairs = zip(elastic.terms, certificate.solution.duals, strict=True)
    allowed = 1e-9 * max(sum(term.size * np.abs(alpha).sum() for term, alpha in pairs), 1.0)
    is_proof = certificate.lower_bound > allowed and not certificate.inconsistent
    return certificate if is_proof else None


def _conflicting_levels(problem: Problem, origin: str, proof: Certificate) -> list[str]:
    """Return the levels in a proof that this constraint cannot hold, the most involved first."""
    limited = next(t.limited for t in problem.terms if isinstance(t, Limit) and t.origin == origin)
    dual_sizes = np.abs(proof.solution.duals[1:]).sum(axis=0)
    order = np.argsort(-dual_sizes, kind="stable")[
        : np.count_nonzero(dual_sizes > 1e-3 * dual_sizes.max())
    ]
    return list(dict.fromkeys(limited.names[j % len(limited.names)] for j in limited.kept[order]))


def _explanation(task: Task, problem: Problem, origins: list[str], proof: Certificate) -> str:
    """Return the message that names the constraints or rows in conflict, and a remedy."""
    keys = {dotted(("constraints", k)): each for k, each in enumerate(task.spec.constraints)}
    named = [f"{key} ({each.formula()})" for key, each in keys.items() if key in origins]
    if "loss" not in origins:
        if len(origins) == 1 and isinstance(only := keys.get(origins[0]), Calibration):
            levels = listing(_conflicting_levels(problem, origins[0], proof))
            return (
                f"Infeasible: no coefficients satisfy {named[0]}, since the features cannot move "
                f"the means of {levels} apart as their targets need. Raise its `bound`, or make "
                f"{only.column!r} a categorical feature."
            )
        if len(named) == 1:
            return f"Infeasible: no coefficients satisfy {named[0]}. Loosen or remove it."
        return f"Infeasible: {' and '.join(named)} cannot hold together. Loosen or remove one."
    dual_sizes = np.abs(np.concatenate(proof.solution.duals[: len(problem.blocks)]))
    rows = np.flatnonzero(dual_sizes > 1e-6 * dual_sizes.max())
    if design := problem.per_output:
        rows = np.unique((rows if design.plus is None else design.plus[rows]) % design.n)
    table = task.training.table
    places = [table.where(int(row)).removeprefix(f"{table.source}, ") for row in rows[:6]]
    more = f" and {len(rows) - 6:,} more" if len(rows) > 6 else ""
    within = f" within {' and '.join(named)}" if named else ""
    if task.spec.loss.classifies:
        cause = "no hyperplane separates the classes with margin one"
        remedy = "`multiclass_hinge`" if task.schema.kind == "classes" else "`hinge`"
    else:
        cause = "no coefficients fit every row exactly"
        remedy = "`squared` or `absolute`"
    if task.kernel is not None:
        within += " to within the rounding of the kernel's values"
    return (
        f"Infeasible: {cause}{within}, as the {task.spec.loss.type} loss demands. The conflict is "
        f"in {table.source}, {', '.join(places)}{more}. Use {remedy}, which allows errors."
    )
