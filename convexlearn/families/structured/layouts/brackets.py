"""Trees as a column of the brackets around each word, `(S(NP*` and `*))`, and as binary trees.

A symbol is the labels of the phrases on one span, outermost first, so a bare word's is empty. The
rest of a long phrase after its first child is a symbol too, which starts with the empty label.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from convexlearn.spec.tables import Role

Symbol: TypeAlias = tuple[str, ...]
_BRACKETS = re.compile(r"((?:\([^\s()*]+)*)\*(\)*)")
_REMEDY = (
    "Write the brackets that open before each word, *, and those that close, as in (S(NP* and *))."
)


class Node(NamedTuple):
    """A phrase of a binary tree."""

    # Counted within its sentence.
    first: int
    length: int
    symbol: Symbol
    children: tuple["Node", ...] = ()

    def nodes(self) -> Iterator["Node"]:
        """Yield this node and all those below it."""
        waiting = [self]
        while waiting:
            node = waiting.pop()
            yield node
            waiting += node.children


def name_of(symbol: Symbol) -> str:
    """Return a symbol as text."""
    if not symbol:
        return "(word)"
    return "+".join(symbol) if symbol[0] else f"…{symbol[1]}"


def labels_of(symbol: Symbol) -> Symbol:
    """Return the labels of the real phrases that a symbol stands for."""
    return symbol if symbol and symbol[0] else ()


def tree_of(target: Role, texts: list[str], rows: list[int]) -> Node:
    """Return the binary tree of the sentence on these rows, or refuse its brackets."""
    stack: list[tuple[str, list[Node]]] = [("", [])]
    for position, row in enumerate(rows):
        match = _BRACKETS.fullmatch(texts[row].replace(" ", ""))
        if not match:
            raise target.fault(row, f"{texts[row][:40]!r} is no part of a tree. {_REMEDY}")
        stack += [(label, []) for label in match[1].split("(")[1:]]
        stack[-1][1].append(Node(position, 1, ()))
        if len(match[2]) >= len(stack):
            raise target.fault(row, f"a bracket closes that was never opened. {_REMEDY}")
        for _ in match[2]:
            label, children = stack.pop()
            stack[-1][1].append(_phrase(label, children))
    ends = "the sentence ends here, and"
    if len(stack) > 1:
        raise target.fault(rows[-1], f"{ends} a bracket is left open. {_REMEDY}")
    # A file of trees can have this fault too, so the remedy is in neither notation.
    if len(stack[0][1]) > 1:
        remedy = "Put it in one phrase that has a label, such as S."
        raise target.fault(rows[-1], f"{ends} no labelled bracket spans the whole. {remedy}")
    return stack[0][1][0]


def _phrase(label: str, children: list[Node]) -> Node:
    """Return a phrase with these children as a binary tree that branches to the right."""
    node = children[-1]
    for child in children[-2::-1]:
        node = Node(child.first, child.length + node.length, ("", label), (child, node))
    return node._replace(symbol=(label, *labels_of(node.symbol)))


def brackets_of(phrases: list[tuple[int, int, Symbol]], size: int) -> list[str]:
    """Return each word's brackets, from (first word, length, symbol) with outer phrases first."""
    opening = [""] * size
    closing = [""] * size
    for first, length, symbol in phrases:
        opening[first] += "".join(f"({label}" for label in labels_of(symbol))
        closing[first + length - 1] += ")" * len(labels_of(symbol))
    return [f"{before}*{after}" for before, after in zip(opening, closing, strict=True)]
