"""The variables of a formula: a column, or a function of one, and the block that each stands for.

To add a function, write what gives its block's keys, and give that a row in `_FUNCTIONS`.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from convexlearn.errors import SpecError, suggest
from convexlearn.spec.formula.arguments import (
    arguments_of,
    boolean_in,
    column_in,
    is_list,
    items_in,
    label_in,
    number_in,
    whole_number_in,
)
from convexlearn.spec.formula.syntax import Node
from convexlearn.spec.sections import MOST_FACTORS, Block


class Variable(NamedTuple):
    """One factor of a term. Two spellings of the same thing are equal."""

    columns: tuple[str, ...]
    # The other keys of its block, as JSON.
    recipe: str = "{}"
    # The k of I(x^k).
    power: int = 1

    @staticmethod
    def of(column: str, **keys: Any) -> "Variable":
        return Variable((column,), json.dumps(keys, sort_keys=True))

    @property
    def keys(self) -> dict[str, Any]:
        """The keys of its block beside the columns."""
        keys: dict[str, Any] = json.loads(self.recipe)
        return keys


# The columns that the formula does not name, and that have no other role.
REST = Variable(())


def polynomial(column: str, degree: int) -> Variable:
    """Return the powers of a column up to this degree."""
    if degree == 1:
        return Variable.of(column)
    return Variable.of(column, expand={"type": "polynomial", "degree": degree})


def variable_in(node: Node) -> Variable:
    """Return the variable that a name or a call stands for."""
    if node.kind != "call" or node.text == "Q":
        return Variable.of(column_in(node))
    if node.text in ("offset", "strata"):
        raise node.fault(f"{node.text}() stands alone, in no product. Add it to the other terms.")
    if node.text not in _FUNCTIONS:
        advice = _REFUSED.get(node.text) or f"{suggest(node.text, _SUGGESTED)} {_NOT_COMPUTED}"
        raise node.fault(f"a formula has no function {node.text!r:.40}. {advice}")
    variable = _FUNCTIONS[node.text](node)
    try:
        Block(columns=list(variable.columns), **variable.keys)
    except SpecError as error:
        raise node.fault(f"in {node.text}(), {error}") from None
    return variable


def _category(call: Node) -> Variable:
    """Read patsy's C(x, Treatment("a"), levels=[...]) or R's factor(x, levels=c(...))."""
    others = ("contrast", "levels") if call.text == "C" else ("levels",)
    given = arguments_of(call, "x", *others, "reference", ref="reference")
    keys: dict[str, Any] = {"categorical": True}
    if "levels" in given:
        keys["levels"] = list(map(label_in, items_in(given["levels"])))
    if contrast := given.get("contrast"):
        if contrast.text != "Treatment":
            raise contrast.fault("only treatment contrasts are made. Write Treatment('LEVEL').")
        if contrast.children:
            given |= arguments_of(contrast, "reference")
    if "reference" in given:
        keys["reference"] = label_in(given["reference"])
    return Variable.of(column_in(given["x"]), **keys)


def _relevel(call: Node) -> Variable:
    given = arguments_of(call, "x", "ref")
    if "ref" not in given or given["ref"].kind != "string":
        raise call.fault("relevel() needs the reference level in quotes, as in ref = '2'.")
    inner = variable_in(given["x"])
    if inner.power > 1 or ("expand" in inner.keys and inner.keys["expand"]["type"] != "bins"):
        raise call.fault("relevel() takes a category. Name one, or use factor() or bins().")
    keys = inner.keys or {"categorical": True}
    return Variable.of(inner.columns[0], **keys | {"reference": given["ref"].text})


def _logarithm(call: Node) -> Variable:
    """Read log(x), log(x + 1) or log1p(x)."""
    x = arguments_of(call, "x")["x"]
    shift = 1.0 if call.text.endswith("1p") else 0.0
    if x.is_chain("+") and len(x.children) == 2:
        signed = sorted(zip(x.children, x.operators, strict=True), key=_is_number)
        (column, column_sign), (number, sign) = signed
        if number.kind == "number" and column_sign == "+":
            shift += number_in(number) if sign == "+" else -number_in(number)
            x = column
    return Variable.of(column_in(x), expand={"type": "log", "shift": shift})


def _is_number(signed: tuple[Node, str]) -> bool:
    return signed[0].kind == "number"


def _b_splines(call: Node) -> Variable:
    """Read R's bs(), whose `df` counts the features."""
    names = "x", "df", "knots", "degree", "intercept"
    given = arguments_of(call, *names, include_intercept="intercept")
    degree = whole_number_in(given["degree"], 1, 10) if "degree" in given else 3
    has_constant = "intercept" in given and boolean_in(given["intercept"])
    step: dict[str, Any] = {"type": "spline", "knots": 0, "degree": degree}
    if "df" in given and "knots" in given:
        raise call.fault("bs() takes `df` or `knots`, not both. Remove one.")
    if "knots" in given:
        step["knots"] = list(map(number_in, items_in(given["knots"])))
    if "df" in given:
        least = degree + has_constant
        step |= {"knots": whole_number_in(given["df"], least) - least, "interpolated": True}
    if not has_constant:
        step["constant"] = False
    return Variable.of(column_in(given["x"]), expand=step)


def _poly(call: Node) -> Variable:
    given = arguments_of(call, "x", "degree", "raw")
    if "raw" in given:
        boolean_in(given["raw"])
    degree = whole_number_in(given["degree"], 1, 50) if "degree" in given else 1
    return polynomial(column_in(given["x"]), degree)


def _power(call: Node) -> Variable:
    x = arguments_of(call, "x")["x"]
    if not x.is_chain("^") or len(x.children) != 2:
        raise call.fault(f"I() takes only a power of a column, as in I(x^2). {_NOT_COMPUTED}")
    base, exponent = x.children
    return Variable((column_in(base),), power=whole_number_in(exponent, 1, MOST_FACTORS))


def _bins(call: Node) -> Variable:
    """Read bins(x, 4) or bins(x, c(25, 40)), which cut at quantiles or at edges."""
    given = arguments_of(call, "x", "edges", "count", "closed")
    step: dict[str, Any] = {"type": "bins"}
    is_bare = not any(each.kind == "keyword" and each.text == "edges" for each in call.children)
    if "edges" in given and "count" not in given and is_bare and not is_list(given["edges"]):
        given["count"] = given.pop("edges")
    if "edges" in given:
        edges = items_in(given["edges"])
        step["edges"] = [edge.text if edge.kind == "string" else number_in(edge) for edge in edges]
    if "count" in given:
        step["count"] = whole_number_in(given["count"], 2)
    if "closed" in given:
        step["closed"] = label_in(given["closed"])
    return Variable.of(column_in(given["x"]), expand=step)


_FUNCTIONS: dict[str, Callable[[Node], Variable]] = {
    **dict.fromkeys(("C", "factor", "as.factor"), _category),
    "relevel": _relevel,
    **dict.fromkeys(("log", "np.log", "log1p", "np.log1p"), _logarithm),
    "bs": _b_splines,
    "poly": _poly,
    "I": _power,
    "bins": _bins,
}
_SUGGESTED = ("C", "factor", "log", "bs", "poly", "bins", "standardize", "offset")
_NOT_COMPUTED = "For anything else, add the result to the data as a column."
_REFUSED = {
    "s": "For a smooth curve, use bs(x, df=6).",
    **dict.fromkeys(("te", "ti", "t2", "tensor"), "For a smooth surface, use bs(x)*bs(z)."),
    **dict.fromkeys(("ns", "cr", "cc", "rcs", "pspline"), "For a spline, use bs(x, df=6)."),
    "cut": "Use bins(x, c(25, 40)) with the inner edges, or bins(x, 4) for quantiles.",
    **dict.fromkeys(
        ("scale", "center"),
        "Use standardize(x), which scales x for the regularizers and reports its own units.",
    ),
    "cluster": "For errors by group, write `uncertainty: {type: standard_errors, group: COLUMN}`.",
    "Surv": "It goes before the `~`.",
}
