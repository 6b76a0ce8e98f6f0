"""The arguments of a call in a formula, which are columns and literal values alone."""

import math

from convexlearn.errors import suggest
from convexlearn.spec.formula.syntax import Node

_BOOLEANS = {"TRUE": True, "True": True, "T": True, "FALSE": False, "False": False, "F": False}
_INFINITIES = ("Inf", "inf", "np.inf")


def arguments_of(call: Node, *names: str, **other_names: str) -> dict[str, Node]:
    """Return a call's arguments by their `names`, of which the first is required.

    As in R, those without a name fill in order what the others leave. Each of `other_names` is a
    further spelling of one.
    """
    arguments: dict[str, Node] = {}
    for node in (child for child in call.children if child.kind == "keyword"):
        name = other_names.get(node.text, node.text)
        if name not in names:
            raise node.fault(f"{call.text}() takes no {node.text!r:.40}. {suggest(name, names)}")
        if name in arguments:
            raise node.fault(f"`{name}` is given twice. Keep one.")
        arguments[name] = node.children[0]
    unnamed = [child for child in call.children if child.kind != "keyword"]
    free = [name for name in names if name not in arguments]
    if len(unnamed) > len(free):
        message = f"{call.text}() has too many arguments. It takes {', '.join(names)}."
        raise unnamed[len(free)].fault(message)
    arguments |= zip(free, unnamed, strict=False)
    if names[0] not in arguments:
        raise call.fault(f"{call.text}() needs its first argument, `{names[0]}`. Add it.")
    return arguments


def column_in(node: Node) -> str:
    """Return the name of a column, which may be written as patsy's Q("name")."""
    if node.is_call("Q") and [child.kind for child in node.children] == ["string"]:
        return node.children[0].text
    if node.kind != "name":
        raise node.fault(
            "a column's name is needed here, and a formula computes nothing else. Add the result "
            "to the data as a column, or put an unusual name in backquotes."
        )
    return node.text


def _is_negated(node: Node) -> bool:
    return node.is_chain("+") and node.operators == ("-",)


def number_in(node: Node) -> float:
    if _is_negated(node):
        return -number_in(node.children[0])
    if node.kind == "name" and node.text in _INFINITIES:
        return math.inf
    if node.kind != "number":
        raise node.fault("a plain number is needed here.")
    return float(node.text)


def whole_number_in(node: Node, least: int, most: int = 10_000) -> int:
    number = number_in(node)
    if not (least <= number <= most and number.is_integer()):
        raise node.fault(f"a whole number from {least} to {most:,} is needed, not {number:g}.")
    return int(number)


def boolean_in(node: Node) -> bool:
    if node.kind != "name" or node.text not in _BOOLEANS:
        raise node.fault("TRUE or FALSE is needed here.")
    return _BOOLEANS[node.text]


def label_in(node: Node) -> str:
    """Return a level as it is written: in quotes, or as a number or a bare word."""
    if _is_negated(node) and node.children[0].kind == "number":
        return f"-{node.children[0].text}"
    if node.kind not in ("string", "number", "name"):
        raise node.fault("a level is needed here. Put it in quotes.")
    return node.text


def is_list(node: Node) -> bool:
    return node.kind == "list" or node.is_call("c")


def items_in(node: Node) -> tuple[Node, ...]:
    """Return the items of c(1, 2) or [1, 2]. Anything else is one item."""
    return node.children if is_list(node) else (node,)
