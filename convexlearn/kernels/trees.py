"""The tree kernel of Collins and Duffy (2001), on trees in brackets: (S (NP dogs) (VP bark)).

With C(a, b) = 0 unless nodes a and b have the same label and the same children's labels, and
otherwise decay·Π (1 + C(child of a, child of b)), the kernel is the sum of C over all pairs.
"""

from typing import Literal, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.data.readers.corpora import TREE_TOKEN
from convexlearn.kernels.base import TextKernel
from convexlearn.kernels.pairs import Computed, Pairs, RowIndex
from convexlearn.kernels.strings import Decay

_REMEDY = "Write one tree, as in (S (NP dogs) (VP bark))."


class _Node(NamedTuple):
    # Its label, and then its children's: a word as it is, and a node's after a bracket.
    production: tuple[str, ...]
    # The positions of those that are not words.
    children: list[int]


def _parse(text: str) -> list[_Node]:
    """Return the nodes, each after its children. Raises ValueError for bad text."""
    nodes: list[_Node] = []
    # The production and the children so far of each node whose bracket is open.
    stack: list[tuple[list[str], list[int]]] = []
    previous = ""
    for token in TREE_TOKEN.findall(text):
        if not stack and (nodes or token != "("):
            raise ValueError(f"{token!r} is outside the tree's brackets. {_REMEDY}")
        if token == "(":
            stack.append(([""], []))
        elif token == ")":
            production, children = stack.pop()
            # Treebanks wrap each tree in brackets with no label.
            is_wrapper = not production[0] and len(production) == 2 and children and not stack
            if not is_wrapper:
                nodes.append(_Node(tuple(production), children))
            if stack:
                stack[-1][0].append("(" + production[0])
                stack[-1][1].append(len(nodes) - 1)
        elif previous == "(":
            stack[-1][0][0] = token
        else:
            stack[-1][0].append(token)
        previous = token
    if stack:
        raise ValueError(f"a bracket is not closed. {_REMEDY}")
    if not nodes:
        raise ValueError(f"it is empty. {_REMEDY}")
    return nodes


class Forest(NamedTuple):
    """Trees as arrays. Children are numbered within their tree."""

    productions: Indices
    children: Indices
    child_ends: Indices
    tree_ends: Indices


def _forest(texts: list[str]) -> Forest:
    trees = list(map(_parse, texts))
    codes = dict[tuple[str, ...], int]()
    nodes = [node for tree in trees for node in tree]
    return Forest(
        np.array([codes.setdefault(node.production, len(codes)) for node in nodes], np.intp),
        np.array([child for node in nodes for child in node.children], np.intp),
        np.cumsum([0, *(len(node.children) for node in nodes)]),
        np.cumsum([0, *map(len, trees)]),
    )


class SubtreeKernel(TextKernel):
    """Pairs of equal fragments of two bracketed trees, each counting `decay` to the power of its
    inner nodes. A fragment has all of a node's children or none; with `complete`, it goes down to
    the words."""

    type: Literal["subtree"] = "subtree"
    decay: Decay = 0.5
    complete: bool = False
    positional = ("decay",)

    def check(self, text: str) -> None:
        _parse(text)

    def text_pairs(self, left: list[str], right: list[str]) -> Pairs:
        from convexlearn.kernels.recursions import fragments

        forest = _forest(left if left is right else left + right)
        first = len(forest.tree_ends) - 1 - len(right)
        left_ids = np.arange(len(left))
        right_ids = first + np.arange(len(right))
        stop = 0.0 if self.complete else 1.0

        def block(i: RowIndex, j: RowIndex) -> Array:
            return fragments(*forest, left_ids[i], right_ids[j], self.decay, stop)

        return Computed((len(left), len(right)), block)

    def text_diagonal(self, texts: list[str]) -> Array:
        return self.text_pairs(texts, texts).compute_diagonal()

    def plain_formula(self) -> str:
        parts = "complete subtrees" if self.complete else "tree fragments"
        return f"the {parts} in common, with decay {self.decay:g}"
