"""An explanation as HTML, for a notebook and for the report."""

from convexlearn.compiler.description import Route, Statement
from convexlearn.html.markup import Html, items, joined, note, table, tag
from convexlearn.html.mathml import typeset

_MOST_CONSTRAINTS = 20
_LONGEST_FORMULA = 600


def statement_html(statement: Statement) -> Html:
    def line(formula: str) -> Html:
        short = formula if len(formula) <= _LONGEST_FORMULA else formula[:_LONGEST_FORMULA] + " …"
        return tag("div", typeset(short, statement.names))

    constraints = list(map(line, statement.constraints[:_MOST_CONSTRAINTS]))
    if (more := len(statement.constraints) - _MOST_CONSTRAINTS) > 0:
        constraints.append(note(f"and {more:,} more"))
    parts = {
        "minimise": [line(statement.objective)],
        "subject to": constraints,
        "where": list(map(line, statement.notation)),
    }
    pairs = (joined([tag("dt", word), tag("dd", *lines)]) for word, lines in parts.items() if lines)
    return tag("dl", *pairs, class_="statement")


def _coded(text: str) -> Html:
    """With what stands between backticks as code."""
    return joined(tag("code", part) if j % 2 else part for j, part in enumerate(text.split("`")))


def route_html(route: Route, program: str | None) -> Html:
    size = ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in (route.size or {}).items())
    rows = [
        ["Program", (f"{program}: {size}" if size else program) or "no conic form"],
        ["Route", _coded(f"{route.solver}, {route.form} form: {route.reason}")],
        *[["Rewrites", items(route.rewrites, "ol")]] * bool(route.rewrites),
    ]
    by_reason: dict[str, list[str]] = {}
    for name, why in route.passed_over.items():
        by_reason.setdefault(why, []).append(name)
    others = [
        joined([tag("b", ", ".join(who)), ": ", _coded(why)]) for why, who in by_reason.items()
    ]
    return table(
        [], rows + [["Passed over", items(others, class_="note")]] * bool(others), prose=True
    )
