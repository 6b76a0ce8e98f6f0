"""The `Explanation`: a task's problem in mathematics, with its route."""

from dataclasses import asdict, dataclass, field
from typing import Any

from convexlearn.compiler.description import Route, Statement
from convexlearn.compiler.family import CompiledTask
from convexlearn.components.base import estimated_in
from convexlearn.errors import dotted, listing
from convexlearn.explain.blocks import block_lines, short_keys
from convexlearn.explain.html import route_html, size_text, statement_html
from convexlearn.explain.routes import first_route
from convexlearn.explain.statement import statement_of
from convexlearn.functions.conic import program_class
from convexlearn.html.markup import for_notebook, items, note
from convexlearn.pipeline import on_fitted_rows
from convexlearn.printable import printable
from convexlearn.spec.tuning import choices_of


@dataclass(frozen=True)
class Explanation:
    """What a task's problem is, and how `solve` would go about it. Print it to read it."""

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
    # The spec's formula, if it has one, and the blocks of features that this compiles to.
    formula: str | None = None
    blocks: list[dict[str, Any]] = field(default_factory=list)
    _statement: Statement | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return what `convexlearn explain --json` prints."""
        return {key: value for key, value in asdict(self).items() if key != "_statement"}

    def _data_size(self) -> str:
        text = f"{self.rows:,} rows, {self.features:,} features"
        return f"{text}, {self.outputs:,} outputs" if self.outputs > 1 else text

    def _formula_lines(self) -> list[str]:
        if self.formula is None:
            return []
        first, *others = block_lines(self.blocks) or ["none"]
        formula = " ".join(self.formula.split())
        indented = (f"            {line}" for line in others)
        return [f"Formula     {formula}", f"Blocks      {first}", *indented, ""]

    def _repr_html_(self) -> str:
        plain = Statement(self.objective, self.constraints, [self.notation])
        route = Route(*(getattr(self, name) for name in Route._fields))
        return for_notebook(
            statement_html(self._statement or plain),
            note(" ".join([f"On {self._data_size()}.", *self.defaults])),
            items(block_lines(self.blocks)),
            items(self.warnings, class_="warnings"),
            route_html(route, self.program),
        )

    def __str__(self) -> str:
        program = self.program or "no conic form"
        if self.size:
            program += f": {size_text(self.size)}"
        lines = [
            f"minimise    {self.objective}",
            *(f"subject to  {constraint}" for constraint in self.constraints),
            f"where       {self.notation}",
            "",
            *self._formula_lines(),
            f"Data        {self._data_size()}",
            f"Program     {program}",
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


def explain_task(task: CompiledTask) -> Explanation:
    """Return the explanation of a task, without solving it."""
    task = on_fitted_rows(task)
    spec = task.spec
    statement = statement_of(task)
    n_generated = 0 if task.learner is None else task.learner.count
    warnings = list(task.warnings)
    estimated = estimated_in(spec)
    if estimated:
        keys = listing(list(map(dotted, estimated)))
        warnings.append(f"Maximum likelihood will estimate {keys}. This shows it at 1.")
    if choices := [key for key in choices_of(spec) if key not in estimated]:
        keys = listing(list(map(dotted, choices)))
        warnings.append(
            f"Cross-validation will choose {keys}. This shows the first values, and 1 for auto."
        )
    if getattr(spec.uncertainty, "searched", ()):
        warnings.append(
            "The marginal likelihood will choose parameters. This shows their starting values."
        )
    return Explanation(
        objective=statement.objective,
        constraints=statement.constraints,
        notation=", ".join(statement.notation),
        rows=task.n_rows,
        features=len(task.features.names) + n_generated,
        outputs=task.schema.n_outputs,
        program=program_class(task.needs),
        warnings=warnings,
        defaults=task.defaults(),
        formula=spec.formula,
        blocks=[short_keys(block) for block in spec.features or () if spec.formula],
        _statement=statement,
        **first_route(task)._asdict(),
    )
