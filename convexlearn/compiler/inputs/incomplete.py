"""Leaving out the training rows that lack a feature, under `missing: drop`."""

from __future__ import annotations

import numpy as np

from convexlearn.arrays import Mask
from convexlearn.compiler.inputs.blocks import blocks_of, by_factors, policy_of
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.data import Table
from convexlearn.data.faults import NoRowsError
from convexlearn.errors import listing
from convexlearn.features.gaps import gaps_in
from convexlearn.penalties.on_scores import OnScores
from convexlearn.spec.arrangement import spec_of_edges
from convexlearn.spec.spec import Spec


def complete_rows(spec: Spec, examples: Dataset) -> Dataset:
    """Return the rows that have every feature whose policy is `drop`.

    An example of a structure is left out as a whole.
    """
    table = examples.table
    columns = _dropping(spec, examples)
    if spec.data.missing == "drop":
        named = [each.column for each in spec.constraints if isinstance(each, OnScores)]
        if spec.tune and spec.tune.by:
            named.append(spec.tune.by)
        columns += [table.find(name) for name in named if table.has(name)]
    if spec.outputs.edge_features:
        columns += _dropping(spec_of_edges(spec), examples)
    lacking, counts = _gaps(table, list(dict.fromkeys(columns)))
    if not lacking.any():
        return examples
    first = table.where(int(lacking.argmax()))
    names = sorted(counts, key=lambda c: -counts[c])
    if spec.structure not in (None, "multilabel") and examples.groups is not None:
        codes = examples.groups.levels().codes
        lacking = np.isin(codes, codes[lacking])
    if lacking.all():
        raise NoRowsError(
            f"{table.source}: `missing: drop` leaves no rows. Column {names[0]!r} alone lacks "
            f"{counts[names[0]]:,} of {table.n_rows:,} values. Leave it out with `exclude`, or use "
            "`missing: mean`, `median` or `indicator`."
        )
    table.warn(
        f"{first}: a feature is missing. {lacking.sum():,} of {table.n_rows:,} rows are left out "
        f"for gaps in {listing(names)}."
    )
    return examples.take(np.flatnonzero(~lacking))


def _dropping(spec: Spec, examples: Dataset) -> list[str]:
    """Return the columns whose policy is `drop`. In free text, an empty cell is no gap."""
    blocks, columns, *_ = blocks_of(spec, examples)
    factors = list(zip(blocks, columns, strict=True))
    for block in blocks:
        by_columns = ([examples.table.find(name)] for name in block.by_columns)
        factors += zip(by_factors(block), by_columns, strict=True)
    return [
        name
        for block, names in factors
        if policy_of(spec, block) == "drop" and not any(s.takes_text for s in block.steps())
        for name in names
    ]


def _gaps(table: Table, columns: list[str]) -> tuple[Mask, dict[str, int]]:
    """Return which rows have a gap, and how many gaps are in each column that has any."""
    lacking = np.zeros(table.n_rows, bool)
    counts = np.zeros(len(columns), int)
    if columns and table.is_in_one_array(columns):
        rows, places = gaps_in(table.matrix(columns, gaps=True))
        lacking[rows] = True
        counts = np.bincount(places)
    else:
        for j, missing in enumerate(map(table.missing, columns)):
            lacking = lacking | missing
            counts[j] = missing.sum()
    return lacking, {columns[j]: int(counts[j]) for j in np.flatnonzero(counts)}
