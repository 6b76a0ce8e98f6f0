"""The edges between the rows of a sequence, tree, graph or grid, and their features."""

import re
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Indices, SparseMatrix, dense
from convexlearn.data import Table, label_text, match_levels
from convexlearn.data.numerals import MISSING
from convexlearn.features.columns import standardised
from convexlearn.features.fitted import Features
from convexlearn.spec.arrangement import placing_columns
from convexlearn.spec.spec import Spec
from convexlearn.spec.tables import Role

_DIRECTIONS = {"right": (0, 1), "down": (1, 0)}
# What a parent column may hold for a root, unless an item has that name.
_NOBODY = MISSING | {"", "0", "-1", "root"}


class Edges(NamedTuple):
    """Directed edges between the rows of a table."""

    # Rows of the table.
    first: Indices
    second: Indices
    # Which set of weights each one has.
    directions: Indices


def edges_in(spec: Spec, table: Table) -> Edges:
    """Return the edges that the spec's structure has among these rows."""
    places = table.places
    assert places is not None
    if spec.structure == "grid":
        ahead = np.concatenate([places.shifted(offset) for offset in _DIRECTIONS.values()])
        directions, first = np.divmod(np.flatnonzero(ahead >= 0), table.n_rows)
        return Edges(first, ahead[ahead >= 0], directions)
    if spec.structure == "sequence":
        later = np.delete(np.arange(table.n_rows), places.ends[:-1])
        first = places.rows[later - 1]
        second = places.rows[later]
    elif spec.structure == "tree":
        second, first = _links(spec, table, "parent")
    else:
        first, second = _links(spec, table, "neighbours")
    return Edges(first, second, np.zeros(len(first), np.intp))


def _links(spec: Spec, table: Table, key: str) -> tuple[Indices, Indices]:
    """Return each row with each of those that it names, in its column of parents or neighbours."""
    ids, references = (Role(table, table.find(placing_columns(spec)[k])) for k in ("id", key))
    assert table.places is not None
    names, codes = ids.levels()
    examples = table.places.example_of.tolist()
    row_of: dict[tuple[int, int], int] = {}
    for row, place in enumerate(zip(examples, codes.tolist(), strict=True)):
        if row_of.setdefault(place, row) != row:
            name = label_text(names[place[1]])
            raise ids.fault(row, f"another item of this example is {name!r} too. Rename one.")
    texts = [text.strip() for text in table.texts(references.name)]
    named = [[text] if key == "parent" else re.findall(r"[^\s,;\[\]]+", text) for text in texts]
    distinct = list({name for of_row in named for name in of_row})
    code_of = dict(zip(distinct, match_levels(distinct, names).tolist(), strict=True))
    links = []
    for row, of_row in enumerate(named):
        for name in of_row:
            named_row = row_of.get((examples[row], code_of[name]))
            if named_row is not None:
                if named_row != row:
                    links.append((row, named_row))
            elif name.lower().removesuffix(".0") not in _NOBODY:
                message = f"no item of this example has the {ids.name!r} {name[:40]!r}. Correct it."
                raise references.fault(row, message)
    rows, others = np.array(links, np.intp).reshape(-1, 2).T
    if key == "parent":
        # A root is its own ancestor, and after enough doublings so is every ancestor.
        ancestor = np.arange(table.n_rows)
        ancestor[rows] = others
        for _ in range(table.n_rows.bit_length()):
            ancestor = ancestor[ancestor]
        looping = np.intersect1d(ancestor, rows)
        if len(looping):
            message = "its parents lead back to it. Correct them, or use `type: graph`."
            raise references.fault(int(looping[0]), message)
    return rows, others


def _rule(spec: Spec) -> str:
    """Return how an edge's features come from those of its two rows."""
    return spec.outputs.edge_values or ("both" if spec.structure in ("graph", "grid") else "second")


def edge_names(spec: Spec, features: Features | None) -> list[str]:
    """Return the names of the edges' features, the constant first."""
    names = ["(constant)"]
    rule = _rule(spec)
    if features is not None:
        deviations = (
            np.ones(len(features.names)) if features.deviations is None else features.deviations
        )
        columns = [
            name if deviation == 1 else f"std({name})"
            for name, deviation in zip(features.names, deviations, strict=True)
        ]
        templates = {"second": ["{}"], "both": ["first {}", "second {}"]}.get(rule, [rule + "({})"])
        names += [template.format(name) for template in templates for name in columns]
    if spec.structure == "grid":
        return [f"{way}: {name}" for way in _DIRECTIONS for name in names]
    return names


def edge_values(spec: Spec, features: Features | None, table: Table, edges: Edges) -> SparseMatrix:
    """Return a row of features for each edge. In a grid each direction has its own columns."""
    from scipy import sparse

    blocks = [np.ones((len(edges.first), 1))]
    rule = _rule(spec)
    if features is not None:
        values = sparse.csr_array(standardised(features.matrix(table), None, features.deviations))
        first = values[edges.first]
        second = values[edges.second]
        if rule == "similarity":
            blocks.append(np.exp(-(dense(first - second) ** 2)))
        elif rule == "second":
            blocks.append(second)
        elif rule == "both":
            blocks += [first, second]
        else:
            blocks.append(abs(first - second))
    matrix = sparse.hstack(list(map(sparse.csr_array, blocks)), format="coo")
    width = matrix.shape[1]
    ways = len(_DIRECTIONS) if spec.structure == "grid" else 1
    places = matrix.row, matrix.col + width * edges.directions[matrix.row]
    return sparse.csr_array((matrix.data, places), shape=(matrix.shape[0], ways * width))
