"""The `Explanation`: a task's problem in mathematics, with its route."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from convexlearn.errors import dotted, listing
from convexlearn.features.expanded import Expanded
from convexlearn.fit.bespoke import Bespoke
from convexlearn.fit.description import Route, Statement
from convexlearn.fit.explain.html import route_html, statement_html
from convexlearn.fit.explain.routes import first_route
from convexlearn.fit.fitting import on_fitted_rows
from convexlearn.fit.task import Task
from convexlearn.functions.conic import program_class
from convexlearn.html.markup import for_notebook, items, note
from convexlearn.kernels.combined import MultipleKernel
from convexlearn.printable import printable
from convexlearn.problem.boosting import Boosting
from convexlearn.problem.structured import StructuredProblem
from convexlearn.spec.tuning import choices_of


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
    # Choices that change the problem, and that the spec left open.
    defaults: list[str] = field(default_factory=list)
    _statement: Statement | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "_statement"}

    def _data(self) -> str:
        outputs = f", {self.outputs:,} outputs" * (self.outputs > 1)
        return f"{self.rows:,} rows, {self.features:,} features{outputs}"

    def _repr_html_(self) -> str:
        plain = Statement(self.objective, self.constraints, [self.notation], frozenset())
        route = Route(*(getattr(self, name) for name in Route._fields))
        return for_notebook(
            statement_html(self._statement or plain),
            note(" ".join([f"On {self._data()}.", *self.defaults])),
            items(self.warnings, class_="warnings"),
            route_html(route, self.program),
        )

    def __str__(self) -> str:
        size = ", ".join(
            f"{count:,} {name.replace('_', ' ')}" for name, count in (self.size or {}).items()
        )
        lines = [
            f"minimise    {self.objective}",
            *(f"subject to  {constraint}" for constraint in self.constraints),
            f"where       {self.notation}",
            "",
            f"Data        {self._data()}",
            f"Program     {self.program or 'no conic form'}" + f": {size}" * bool(size),
            f"Route       {self.solver}, {self.form} form: {self.reason}",
            *(f"Default     {each}" for each in self.defaults),
            "",
            "Rewrites",
            *(f"  {number}. {step}" for number, step in enumerate(self.rewrites, 1)),
            "",
            "Passed over",
            *(f"  {name:<22}{why}" for name, why in self.passed_over.items()),
        ]
        return "\n".join(map(printable, lines))


def statement_of(task: Task) -> Statement:
    spec = task.spec
    costs = [regularizer.formula() for regularizer in spec.regularizer]
    constraints = [constraint.formula() for constraint in spec.constraints]
    if spec.loss.ordered_variants():
        constraints.insert(0, "z rises with τ in every row")
    if isinstance(spec.kernel, MultipleKernel):
        price = spec.kernel.selection
        costs += [f"{price:g}·Σμ"] if price else []
        constraints.append("μ ≥ 0 and Σμ = 1" if price is None else "0 ≤ μ ≤ 1")
    if not spec.loss.is_constraint:
        costs.insert(0, _loss_formula(task))
    elif spec.structure:
        constraints.insert(0, "s(y) − s(ŷ) ≥ Δ(y, ŷ) for every example and output ŷ")
    else:
        constraints.insert(0, f"{spec.loss.formula()} in every row")
    parts = [*spec.regularizer, *spec.constraints, *filter(None, [task.kernel or spec.kernel])]
    names = {name for part in parts for name in _names_in(part.model_dump(exclude_none=True))}
    names |= {target.name for target in task.training.targets[:8]}
    usual = Statement(" + ".join(costs) or "0", constraints, _notation(task), frozenset(names))
    return task.posed.statement(task, usual) if isinstance(task.posed, Bespoke) else usual


def _names_in(value: Any, key: str = "") -> Iterator[str]:
    """The texts among a component's parameters."""
    if isinstance(value, str) and key != "type":
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _names_in(each)
    elif isinstance(value, dict):
        yield from map(str, value if key == "terms" else ())
        for its_key, each in value.items():
            yield from _names_in(each, its_key)


def explain_task(task: Task) -> Explanation:
    task = on_fitted_rows(task)
    spec, posed, statement = task.spec, task.posed, statement_of(task)
    generated = posed.learner.count if isinstance(posed, Boosting) else 0
    tuned = listing(list(map(dotted, choices_of(spec))))
    unsettled = (
        f"Cross-validation will choose {tuned}. This shows the first values, and 1 for auto."
    )
    searched = "The marginal likelihood will choose parameters. This shows their starting values."
    is_searched = bool(getattr(spec.uncertainty, "searched", ()))
    return Explanation(
        objective=statement.objective,
        constraints=statement.constraints,
        notation=", ".join(statement.notation),
        rows=posed.rows_in(task) if isinstance(posed, Bespoke) else task.training.table.n_rows,
        features=len(task.features.names) + generated,
        outputs=task.head.n_outputs,
        program=program_class(posed.needs),
        warnings=task.warnings + [unsettled] * bool(choices_of(spec)) + [searched] * is_searched,
        defaults=posed.defaults(task) if isinstance(posed, Bespoke) else [],
        _statement=statement,
        **first_route(task)._asdict(),
    )


def _loss_formula(task: Task) -> str:
    loss, weight, head = task.spec.loss, task.training.weight, task.head
    parts = task.parts["train"] if task.parts else None
    weighted = parts.is_weighted if parts else bool((weight != 1).any())
    weighted = weighted or task.spec.outputs.class_weight is not None
    summed = parts.total_weight if parts else weight.sum()
    by_output = head.kind == "targets" or (
        head.kind == "classes" and loss.across_classes == "never"
    )
    by_output = by_output and not task.spec.structure
    total = f"Σᵢ{'ₖ' * by_output} {'weightᵢ·' * weighted}{loss.formula()}"
    total = total if loss.sums_over_rows else loss.formula()
    divisor = "Σ weight" if task.spec.outputs.class_weight or task.spec.structure else f"{summed:g}"
    return f"(1/{divisor})·{total}" if loss.reduction == "mean" else total


_SCORES = {"single": "x·w", "tasks": "x·W[:, task]", "matrix": "W[row, column]"}


def _notation(task: Task) -> list[str]:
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
    if isinstance(task.posed, StructuredProblem) and (kind := task.spec.structure):
        shared, count = task.posed.structure.n_shared, task.posed.structure.n_examples
        cells = f"the entries of {score} that the output picks"
        parts = [cells] * (kind != "custom") + [f"its use of {shared:,} more weights"] * bool(
            shared
        )
        notes = [
            f"i runs over {count:,} examples of type {kind}",
            f"s adds up {' and '.join(parts)}",
        ]
    if kernel := task.kernel or task.spec.kernel:
        notes.append(f"x is mapped so that inner products are {kernel.formula()}")
    for part in task.features.parts:
        if isinstance(part, Expanded):
            steps = " then ".join(step.type for step in part.steps)
            notes.append(f"{listing(part.columns, most=4)} expanded by {steps}")
    if task.features.deviations is not None and task.spec.regularizer:
        notes.append("and regularizers see standardised w")
    return notes
