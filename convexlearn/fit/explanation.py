"""What would be solved and how, without solving it."""

import re
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from convexlearn.features.per_output import Contrasts
from convexlearn.fit.driver import plan_for
from convexlearn.fit.planner import passed_over
from convexlearn.fit.search import first_attempt, prepare
from convexlearn.fit.task import Task
from convexlearn.functions.conic import program_class
from convexlearn.printable import printable
from convexlearn.problem.completion import LOW_RANK, Completion
from convexlearn.rewrite.lowering import size_of
from convexlearn.solvers.native import low_rank
from convexlearn.solvers.registry import SOLVERS


@dataclass(frozen=True)
class Explanation:
    objective: str
    constraints: list[str]
    notation: str
    rows: int
    features: int
    outputs: int
    rewrites: list[str]
    program: str | None
    # Of the conic form before any rewrite: variables, constraints, and cones by kind.
    size: dict[str, int] | None
    solver: str
    form: str
    reason: str
    passed_over: dict[str, str]
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        size = ", ".join(
            f"{count:,} {name.replace('_', ' ')}" for name, count in (self.size or {}).items()
        )
        lines = [
            f"minimise    {self.objective}",
            *(f"subject to  {constraint}" for constraint in self.constraints),
            f"where       {self.notation}",
            "",
            f"Data        {self.rows:,} rows, {self.features:,} features"
            + f", {self.outputs:,} outputs" * (self.outputs > 1),
            f"Program     {self.program}: {size}" if self.program else "Program     no conic form",
            f"Route       {self.solver}, {self.form} form: {self.reason}",
            "",
            "Rewrites",
            *(f"  {number}. {step}" for number, step in enumerate(self.rewrites, 1)),
            "",
            "Passed over",
            *(f"  {name:<22}{why}" for name, why in self.passed_over.items()),
        ]
        return "\n".join(map(printable, lines))


class _Route(NamedTuple):
    rewrites: list[str]
    size: dict[str, int] | None
    solver: str
    reason: str
    passed_over: dict[str, str]


def explain_task(task: Task) -> Explanation:
    spec, posed = task.spec, task.posed
    costs = [regularizer.formula() for regularizer in spec.regularizer]
    constraints = [constraint.formula() for constraint in spec.constraints]
    if spec.loss.ordered_variants():
        constraints.insert(0, "z rises with τ in every row")
    if isinstance(posed, Completion) or not posed.loss.is_constraint:
        costs.insert(0, _loss_formula(task))
    else:
        constraints.insert(0, f"{spec.loss.formula()} in every row")
    route = _on_factors(posed) if isinstance(posed, Completion) else _route(task)
    return Explanation(
        objective=" + ".join(costs) or "0",
        constraints=constraints,
        notation=_notation(task),
        rows=task.training.table.n_rows,
        features=len(task.features.names),
        outputs=task.head.n_outputs,
        program=program_class(posed.needs),
        form="primal",
        warnings=task.warnings,
        **route._asdict(),
    )


def _route(task: Task) -> _Route:
    problem, chosen = task.problem, plan_for(task)
    prepared = first_attempt(prepare(problem))
    conditioning = "Centre and scale the columns" if task.spec.intercept else "Scale the columns"
    steps = [f"{conditioning} for numerical health; the answer is in the original units."]
    if isinstance(problem.per_output, Contrasts):
        steps.append("Measure each class's score from that of the row's own class.")
    steps += prepared.steps + chosen.routes[0].rewrite(prepared.problem).steps
    size = None if problem.needs is None else size_of(problem)
    return _Route(steps, size, chosen.routes[0].name, chosen.reason, passed_over(problem, chosen))


def _on_factors(problem: Completion) -> _Route:
    size, side = None, sum(problem.shape)
    if problem.needs is not None:
        size, entries = size_of(problem.scalar), side * (side + 1) // 2
        size["variables"] += entries
        size["constraints"] += entries
        size |= {"semidefinite_cones": 1, "rows_in_the_largest_matrix": side}
    steps = ["Write W as UV′, and its trace norm as the least (‖U‖² + ‖V‖²)/2."]
    others = dict.fromkeys(SOLVERS, "it would hold every cell of the matrix")
    return _Route(steps, size, LOW_RANK, low_rank.MERIT, others)


def _loss_formula(task: Task) -> str:
    loss, weight, head = task.spec.loss, task.training.weight, task.head
    weighted = bool((weight != 1).any()) or task.spec.outputs.class_weight is not None
    by_output = head.kind == "targets" or (
        head.kind == "classes" and loss.across_classes == "never"
    )
    total = f"Σᵢ{'ₖ' * by_output} {'weightᵢ·' * weighted}{loss.formula()}"
    total = total if loss.sums_over_rows else loss.formula()
    divisor = "Σ weight" if task.spec.outputs.class_weight else f"{weight.sum():g}"
    return f"(1/{divisor})·{total}" if loss.reduction == "mean" else total


_SCORES = {"single": "x·w", "tasks": "x·W[:, task]", "matrix": "W[row, column]"}


def _notation(task: Task) -> str:
    head, loss = task.head, task.spec.loss
    score = f"z = {_SCORES.get(head.kind, 'x·W')}" + " + b" * task.spec.intercept
    score += " + offset" * bool(task.training.offset)
    target = f"y = {', '.join(each.name for each in task.training.targets[:8])}"
    target += ", …" * (len(task.training.targets) > 8)
    low, high = loss.class_codes() or (-1, 1)
    derived = {"m": "m = y·z", "r": "r = z − y"}
    if head.two_classes is not None:
        negative, positive = head.two_classes.negative_and_positive()
        target = f"y = {high:g} for {positive!r} and {low:g} for {negative!r}"
    elif head.kind == "classes" and loss.across_classes == "never":
        target = f"y = {high:g} for the row's class and {low:g} for each other"
    elif head.kind == "classes":
        derived["m"] = "m = z_y − zₖ for each other class k"
    symbols = re.findall("[a-z]+", loss.formula())
    notes = [score, *(text for symbol, text in derived.items() if symbol in symbols), target]
    if task.features.deviations is not None and task.spec.regularizer:
        notes.append("and regularizers see standardised w")
    return ", ".join(notes)
