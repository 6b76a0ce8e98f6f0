"""The Weisfeiler-Lehman subtree kernel (Shervashidze and others 2011).

A graph is a cell such as `C C O; 0-1 1-2`: its nodes' labels, and its edges by node number.
"""

import re
from collections.abc import Hashable, Iterable
from typing import Annotated, Literal

from pydantic import Field

from convexlearn.components.values import Count
from convexlearn.kernels.base import CountingKernel

_EDGE = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")
_REMEDY = "Write the nodes' labels and then the edges, as in `C C O; 0-1 1-2`."


def _parse(text: str) -> tuple[list[str], list[set[int]]]:
    """Return each node's label and its set of neighbours. Raises ValueError for bad text."""
    nodes, semicolon, edges = text.partition(";")
    labels = nodes.split()
    if not labels or not semicolon:
        raise ValueError(f"this is not a graph. {_REMEDY}")
    neighbours: list[set[int]] = [set() for _ in labels]
    for edge in edges.split():
        match = _EDGE.fullmatch(edge)
        if not match:
            raise ValueError(f"{edge[:40]!r} is not an edge. {_REMEDY}")
        a, b = map(int, match.groups())
        if max(a, b) >= len(labels):
            raise ValueError(
                f"the edge {edge} leaves the nodes. Number them 0 to {len(labels) - 1}."
            )
        neighbours[a].add(b)
        neighbours[b].add(a)
    return labels, neighbours


class WeisfeilerLehmanKernel(CountingKernel):
    """Pairs of nodes of two graphs whose labels are equal, counted at the start and after each of
    `iterations` that join a node's label with its neighbours'."""

    type: Literal["weisfeiler_lehman"] = "weisfeiler_lehman"
    iterations: Annotated[Count, Field(le=100)] = 3
    positional = ("iterations",)

    def check(self, text: str) -> None:
        _parse(text)

    def parts(self, text: str, codes: dict[Hashable, int]) -> Iterable[Hashable]:
        names, neighbours = _parse(text)
        labels = [codes.setdefault(name, len(codes)) for name in names]
        all_labels = labels.copy()
        for _ in range(self.iterations):
            joined = [
                (labels[a], *sorted(labels[b] for b in adjacent))
                for a, adjacent in enumerate(neighbours)
            ]
            labels = [codes.setdefault(label, len(codes)) for label in joined]
            all_labels += labels
        return all_labels

    def plain_formula(self) -> str:
        return f"the node labels in common over {self.iterations} Weisfeiler-Lehman iterations"
