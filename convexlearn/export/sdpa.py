"""Sparse SDPA:  minimise c'x  with  Σ xᵢFᵢ − F₀  semidefinite and block diagonal.

It has one kind of cone. Inequalities make a diagonal block, in which an equality is two of them. A
second-order cone ‖v‖ ≤ t is the block [[t, v'], [v, tI]]. The objective's constant is one more
variable, bounded below by that constant.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from convexlearn.export.program import Program, lines, triangle


def write(program: Program) -> Iterator[str]:
    k = program.cones
    n = len(program.cost)
    linear = k.zero + k.nonnegative
    n_rows = len(program.h)
    # For each entry of each block: the row that it is a multiple of, its place, and the factor.
    sources = np.concatenate([np.arange(linear), np.arange(k.zero), [n_rows]])
    signs = np.concatenate([np.ones(linear), -np.ones(k.zero), [1.0]])
    blocks = [(sources, np.arange(len(sources)), np.arange(len(sources)), signs)]
    sides = [-len(sources), *k.second_order, *k.semidefinite]
    first = linear
    for size in k.second_order:
        each = np.arange(size)
        zeros = np.zeros(size, int)
        arrow = np.append(zeros, each[1:]), np.append(each, each[1:]), np.append(each, zeros[1:])
        blocks.append((first + arrow[0], arrow[1], arrow[2], np.ones(2 * size - 1)))
        first += size
    for side in k.semidefinite:
        i, j, factors = triangle(side)
        blocks.append((first + np.arange(len(i)), i, j, factors))
        first += len(i)
    block = np.repeat(np.arange(len(blocks)), [len(each[0]) for each in blocks])
    sources, i, j, factors = map(np.concatenate, zip(*blocks, strict=True))

    rows, columns, values = program.entries()
    rows = np.append(rows, [n_rows, n_rows])
    columns = np.append(columns, [0, n + 1])
    values = np.append(values, [-program.constant, 1.0]) * np.where(columns == 0, -1.0, 1.0)
    stored = (
        sparse.csr_array((values, (rows, columns)), (n_rows + 1, n + 2))[sources].tocsc().tocoo()
    )
    at = stored.row

    yield from (f"* {comment}" for comment in program.comments)
    yield from (str(n + 1), str(len(sides)), " ".join(map(str, sides)))
    yield " ".join(map(str, [*program.cost.tolist(), 1.0]))
    yield from lines(stored.col, block[at] + 1, j[at] + 1, i[at] + 1, factors[at] * stored.data)
