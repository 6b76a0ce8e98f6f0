"""Sparse SDPA:  minimise c'x  with  Σ xᵢFᵢ − F₀  semidefinite and block diagonal.

It has one kind of cone. Inequalities make a diagonal block, in which an equality is two of them. A
second-order cone ‖v‖ ≤ t is the block [[t, v'], [v, tI]]. The objective's constant is one more
variable, bounded below by that constant.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from convexlearn.arrays import Array, Indices
from convexlearn.export.program import ExportedProgram, text_rows, triangle


class _Block(NamedTuple):
    """A diagonal block. Its entry (i, j) is a factor times one row of Gx + h, its source."""

    # Negative for a block that is itself diagonal, as the format has it.
    side: int
    sources: Indices
    i: Indices
    j: Indices
    factors: Array


def write(program: ExportedProgram) -> Iterator[str]:
    """Yield the lines of the file."""
    n = len(program.cost)
    n_rows = len(program.h)
    blocks = _blocks(program)
    block_of_entry = np.repeat(np.arange(len(blocks)), [len(block.sources) for block in blocks])
    sources = np.concatenate([block.sources for block in blocks])
    i = np.concatenate([block.i for block in blocks])
    j = np.concatenate([block.j for block in blocks])
    factors = np.concatenate([block.factors for block in blocks])

    # One more row bounds the last variable by the constant. F₀ is subtracted, so h changes sign.
    rows, columns, values = program.entries()
    rows = np.append(rows, [n_rows, n_rows])
    columns = np.append(columns, [0, n + 1])
    values = np.append(values, [-program.constant, 1.0]) * np.where(columns == 0, -1.0, 1.0)
    by_row = sparse.csr_array((values, (rows, columns)), (n_rows + 1, n + 2))
    stored = by_row[sources].tocsc().tocoo()
    entry = stored.row

    yield from (f"* {comment}" for comment in program.comments)
    yield from (str(n + 1), str(len(blocks)), " ".join(str(block.side) for block in blocks))
    yield " ".join(map(str, [*program.cost.tolist(), 1.0]))
    places = block_of_entry[entry] + 1, j[entry] + 1, i[entry] + 1
    yield from text_rows(stored.col, *places, factors[entry] * stored.data)


def _blocks(program: ExportedProgram) -> list[_Block]:
    """Return the block of the inequalities, and then one for each other cone."""
    cones = program.cones
    n_linear = cones.zero + cones.nonnegative
    sources = np.concatenate([np.arange(n_linear), np.arange(cones.zero), [len(program.h)]])
    signs = np.concatenate([np.ones(n_linear), -np.ones(cones.zero), [1.0]])
    diagonal = np.arange(len(sources))
    blocks = [_Block(-len(sources), sources, diagonal, diagonal, signs)]
    first = n_linear
    for size in cones.second_order:
        # The diagonal is t, and the rest of the first column is v.
        diagonal = np.arange(size)
        zeros = np.zeros(size, int)
        sources = first + np.append(zeros, diagonal[1:])
        i = np.append(diagonal, diagonal[1:])
        j = np.append(diagonal, zeros[1:])
        blocks.append(_Block(size, sources, i, j, np.ones(2 * size - 1)))
        first += size
    for side in cones.semidefinite:
        i, j, factors = triangle(side)
        blocks.append(_Block(side, first + np.arange(len(i)), i, j, factors))
        first += len(i)
    return blocks
