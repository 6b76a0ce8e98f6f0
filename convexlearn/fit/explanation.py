"""What would be solved and how, without solving it."""

import re
from dataclasses import asdict, dataclass
from typing import Any

from convexlearn.fit.driver import plan_for
from convexlearn.fit.planner import passed_over
from convexlearn.fit.search import first_attempt, prepare
from convexlearn.fit.task import Task
from convexlearn.functions.conic import program_class
from convexlearn.printable import printable
from convexlearn.rewrite.lowering import size_of


@dataclass(frozen=True)
class Explanation:
    objective: str
    constraints: list[str]
    notation: str
    rows: int
    features: int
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
            f"Data        {self.rows:,} rows, {self.features:,} features",
            f"Program     {self.program}: {size}" if self.program else "Program     no conic form",
            f"Route       {self.solver}, {self.form} form: {self.reason}",
            "",
            "Rewrites",
            *(f"  {number}. {step}" for number, step in enumerate(self.rewrites, 1)),
            "",
            "Passed over",
            *(f"  {name:<16}{why}" for name, why in self.passed_over.items()),
        ]
        return "\n".join(map(printable, lines))


def explain_task(task: Task) -> Explanation:
    spec, problem, chosen = task.spec, task.problem, plan_for(task)
    prepared = first_attempt(prepare(problem))
    costs = [regularizer.formula() for regularizer in spec.regularizer]
    constraints = [constraint.formula() for constraint in spec.constraints]
    if problem.loss.is_constraint:
        constraints.insert(0, f"{spec.loss.formula()} in every row")
    else:
        costs.insert(0, _loss_formula(task))
    conditioning = "Centre and scale the columns" if spec.intercept else "Scale the columns"
    return Explanation(
        objective=" + ".join(costs) or "0",
        constraints=constraints,
        notation=_notation(task),
        rows=problem.n_rows,
        features=len(task.features.names),
        rewrites=[
            f"{conditioning} for numerical health; the answer is in the original units.",
            *prepared.steps,
            *chosen.routes[0].rewrite(prepared.problem).steps,
        ],
        program=program_class(problem.needs),
        size=None if problem.needs is None else size_of(problem),
        solver=chosen.routes[0].name,
        form="primal",
        reason=chosen.reason,
        passed_over=passed_over(problem, chosen),
        warnings=task.warnings,
    )


def _loss_formula(task: Task) -> str:
    loss, weight = task.spec.loss, task.training.weight
    weighted = bool((weight != 1).any())
    total = f"Σᵢ {'weightᵢ·' * weighted}{loss.formula()}" if loss.sums_over_rows else loss.formula()
    return f"(1/{weight.sum():g})·{total}" if loss.reduction == "mean" else total


def _notation(task: Task) -> str:
    score = "z = x·w" + " + b" * task.spec.intercept + " + offset" * bool(task.training.offset)
    target = f"y = {task.training.target.name}"
    if task.classes is not None:
        low, high = task.spec.loss.class_codes() or (-1, 1)
        negative, positive = task.classes.negative_and_positive()
        target = f"y = {high:g} for {positive!r} and {low:g} for {negative!r}"
    derived = {"m": "m = y·z", "r": "r = z − y"}
    symbols = re.findall("[a-z]+", task.spec.loss.formula())
    notes = [score, *(text for symbol, text in derived.items() if symbol in symbols), target]
    if task.features.deviations is not None and task.spec.regularizer:
        notes.append("and regularizers see standardised w")
    return ", ".join(notes)
