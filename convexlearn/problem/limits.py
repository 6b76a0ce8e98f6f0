"""The terms of a constraint on sums of the scores:  |Rv + constant| ≤ bound.

R is summed from the loss's own design, which is centred and scaled already. The constant, which
holds the origin, the offsets and any targets, goes into the kinks, so the terms have no shift.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, total
from convexlearn.features.operators import Dense, Explicit
from convexlearn.features.per_output import PerOutput
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.penalties.on_scores import Sums
from convexlearn.problem.terms import Problem, Term

# A sum that is this small beside its summands is zero, as in a balanced design. Left as it is, its
# rounding error would be a constraint.
_ROUNDING = 1e-13


class Limited(NamedTuple):
    """Every sum, output by output. The terms have the rows that are `kept`."""

    names: list[str]
    operator: Explicit
    constant: Array
    kept: Indices
    # Whether each output's sums add up to zero.
    balanced: bool

    def unreachable(self, bound: float, size: float) -> Indices:
        """Return the sums beyond the bound that no coefficient moves."""
        beyond = np.abs(self.constant) > bound + 1e-9 * size
        return np.flatnonzero(beyond & (self.operator.row_norms == 0))


@dataclass(frozen=True, eq=False)
class Limit(Term):
    """A term of such a constraint, which remembers the sums that it limits."""

    limited: Limited = field(kw_only=True)


def limited(
    problem: Problem, sums: Sequence[Sums], at_origin: Array, task: Indices | None, bound: float
) -> Limited:
    """Return the sums as an affine function of the problem's variables.

    `at_origin` has the values that are summed at v = 0, in a column for each of a row's scores.
    `sums` has one for all columns, or one for each. `task` says which output is each row's.
    """
    design = problem.per_output
    first = sums[0]
    operator: Explicit
    if design is None:
        operator = Dense(_summed(first, [block.operator for block in problem.blocks]))
    elif task is not None:
        groups = [np.flatnonzero(task == c) for c in range(design.k)]
        rows = np.hstack([first.of(design.base.matrix[group], group) for group in groups])
        operator = Dense(_cleared(rows, first, design.column_norms))
    else:
        base = Dense(np.vstack([_summed(each, [design.base]) for each in sums]))
        entries = np.arange(base.shape[0])
        places = entries // len(first.names) * len(entries) + entries
        operator = PerOutput(base, design.k, places if len(sums) > 1 else None)
    columns = np.split(at_origin, len(sums), axis=1)
    constant = np.hstack([s.of(values) for s, values in zip(sums, columns, strict=True)]).T.ravel()
    needed = (operator.row_norms > 0).reshape(-1, len(first.names))
    if first.level_fractions is not None and bound == 0:
        # The others' equations imply one of them, and solvers prefer independent equations.
        needed[np.arange(len(needed)), needed.argmax(axis=1)] = False
    kept = np.flatnonzero(needed)
    return Limited(first.names, operator, constant, kept, first.level_fractions is not None)


def _summed(sums: Sums, blocks: list[Any]) -> Array:
    ends = np.cumsum([0, *(block.shape[0] for block in blocks)]).tolist()
    pairs = zip(blocks, map(slice, ends, ends[1:]), strict=True)
    rows = total(sums.of(block.matrix, span) for block, span in pairs)
    return _cleared(rows, sums, np.sqrt(total(block.column_norms**2 for block in blocks)))


def _cleared(rows: Array, sums: Sums, column_norms: Array) -> Array:
    """Return the rows with exact zeros where only rounding error is left."""
    return np.where(np.abs(rows) <= _ROUNDING * np.outer(sums.lengths(), column_norms), 0.0, rows)


def limit_terms(sums: Limited, bound: float, origin: str, size: float) -> list[Term]:
    """Return the terms that keep the sums within the bound: an equation, or two inequalities."""
    if not len(sums.kept):
        return []
    constant = sums.constant[sums.kept]
    is_whole = len(sums.kept) == len(sums.constant)
    operator = sums.operator if is_whole else sums.operator.rows(sums.kept)
    pieces = [Piece(kink=-constant)]
    if bound > 0:
        pieces = [Piece(0.0, kink=bound - sign * constant, sign=sign) for sign in (-1.0, 1.0)]
    return [Limit(Piecewise(p), operator, 0.0, origin, size, limited=sums) for p in pieces]
