"""An explanation as HTML, for a notebook and for the report."""

from convexlearn.compiler.description import Route, Statement
from convexlearn.html.markup import Html, formula, items, joined, note, table, tag

_MOST_CONSTRAINTS = 20
_LONGEST_FORMULA = 600


def statement_html(statement: Statement) -> Html:
    """Return the objective, constraints and notation, with what is very long cut short."""
    constraints = list(map(_formula_line, statement.constraints[:_MOST_CONSTRAINTS]))
    n_hidden = len(statement.constraints) - _MOST_CONSTRAINTS
    if n_hidden > 0:
        constraints.append(note(f"and {n_hidden:,} more"))
    parts = {
        "minimise": [_formula_line(statement.objective)],
        "subject to": constraints,
        "where": list(map(_formula_line, statement.notation)),
    }
    pairs = (joined([tag("dt", word), tag("dd", *lines)]) for word, lines in parts.items() if lines)
    return tag("dl", *pairs, class_="statement")


def _formula_line(text: str) -> Html:
    if len(text) > _LONGEST_FORMULA:
        text = text[:_LONGEST_FORMULA] + " …"
    return tag("div", formula(text))


def _coded(text: str) -> Html:
    """Return the text, with what stands between backticks as code."""
    return joined(tag("code", part) if j % 2 else part for j, part in enumerate(text.split("`")))


def size_text(size: dict[str, int] | None) -> str:
    """Return a program's size in words, such as "12 variables, 30 constraints"."""
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in (size or {}).items())


def route_html(route: Route, program: str | None) -> Html:
    """Return a table of the program, the route, its rewrites, and the routes passed over."""
    size = size_text(route.size)
    rows = [
        ["Program", (f"{program}: {size}" if size else program) or "no conic form"],
        ["Route", _coded(f"{route.solver}, {route.form} form: {route.reason}")],
    ]
    if route.rewrites:
        rows.append(["Rewrites", items(route.rewrites, "ol")])
    by_reason: dict[str, list[str]] = {}
    for name, reason in route.passed_over.items():
        by_reason.setdefault(reason, []).append(name)
    passed_over = [
        joined([tag("b", ", ".join(solvers)), ": ", _coded(reason)])
        for reason, solvers in by_reason.items()
    ]
    if passed_over:
        rows.append(["Passed over", items(passed_over, class_="note")])
    return table([], rows, prose=True)
