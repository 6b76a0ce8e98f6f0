"""Linear conditions under which a column's fitted curve rises over its training range.

A polynomial rises on an interval if its Bernstein coefficients there do. That asks a little more
than is necessary, by an amount that falls with the square of the interval's length, so each
polynomial piece is cut up first. Other curves are compared at many points.
"""

import math
from itertools import product

import numpy as np

from convexlearn.arrays import Array, SparseMatrix, dense
from convexlearn.coded_matrix import written_out
from convexlearn.data import Label, Table, as_table
from convexlearn.errors import SpecError
from convexlearn.expansions.base import Pieces
from convexlearn.features.columns import Columns
from convexlearn.features.crossed import Crossed, encoder_of
from convexlearn.features.fitted import FeaturePart, Features
from convexlearn.features.level_order import no_order

_LEAST_CELLS = 64
_LEAST_CUTS = 4
_GRID_POINTS = 1000
_MOST_VALUES = 250
_MOST_CURVES = 2000


def rises(features: Features, column: str, table: Table) -> SparseMatrix:
    """Return rows R of length one, such that the column's curve rises where Rw ≥ 0."""
    from scipy import sparse

    column = features.spelling(column)
    if column not in features.columns:
        raise SpecError(f"{column!r} is a feature. Name the column that it is made from.")
    chosen = features.select([column])
    parts = [part for part in features.parts if column in part.columns]
    settings = _levels_with_own_curves(parts, column)
    points: Array | list[Label]
    if all(column in encoder_of(part).levels for part in parts):
        points = _ordered_levels(parts, column)
        degree = 1
    elif table.is_numeric(column):
        values = np.unique(table.take(np.flatnonzero(~table.missing(column))).numbers(column))
        points, degree = _points(values, _all_pieces(parts, column))
    else:
        raise SpecError(f"{column!r} is free text, which has no order. Remove this constraint.")
    if not len(points):
        return sparse.csr_array((0, len(features.names)))
    curves = [
        sparse.hstack([_curve(part, column, points, levels) for part in parts], format="csr")
        for levels in settings
    ]
    if degree == 1:
        rows = sparse.vstack([curve[1:] - curve[:-1] for curve in curves])
    else:
        steps = sparse.kron(sparse.eye_array(len(points) // (degree + 1)), _bernstein_steps(degree))
        rows = sparse.vstack([steps @ curve for curve in curves])
    # What is left of a difference between equal values is rounding error.
    floor = 1e-13 * dense(abs(sparse.vstack(curves)).max(axis=0)).ravel()
    rows = sparse.csr_array(rows)
    rows.data *= np.abs(rows.data) > floor[rows.indices]
    rows.eliminate_zeros()
    rows = rows[np.diff(rows.indptr) > 0]
    rows = sparse.diags_array(1 / np.sqrt(rows.power(2).sum(axis=1))) @ rows
    # Neighbouring cells share the slope at their common end.
    differs = (rows[1:] - rows[:-1]).power(2).sum(axis=1) > 1e-18
    is_new = np.append(True, differs)[: rows.shape[0]]
    return rows[is_new] @ sparse.eye_array(len(features.names), format="csr")[chosen]


def _levels_with_own_curves(parts: list[FeaturePart], column: str) -> list[dict[str, Label]]:
    """Return each choice of levels of the categories that `by` gives the column a curve for."""
    levels: dict[str, list[Label]] = {}
    for part in parts:
        categories = part.inputs.levels if isinstance(part, Crossed) else {}
        for feature in (each for each in part.features if column in each.sources):
            others = [name for name in feature.sources if name != column]
            if not all(map(categories.__contains__, others)):
                raise SpecError(
                    f"The curve of {column!r} depends on other columns, through {feature.name!r}. "
                    "Give the column a block of its own, or a polynomial `interactions: false`."
                )
            levels |= {name: categories[name] for name in others}
    if (count := math.prod(map(len, levels.values()))) > _MOST_CURVES:
        raise SpecError(
            f"{column!r} has {count:,} curves, and {_MOST_CURVES:,} can be kept monotone. Use "
            "categories with fewer levels in `by`."
        )
    return [dict(zip(levels, choice, strict=True)) for choice in product(*levels.values())]


def _bernstein_steps(degree: int) -> Array:
    """Return the map from equally spaced values to the differences of Bernstein coefficients."""
    t = np.linspace(0, 1, degree + 1)[:, None]
    k = np.arange(degree + 1)
    bernstein = [math.comb(degree, i) for i in k] * t**k * (1 - t) ** (degree - k)
    return np.diff(np.linalg.inv(bernstein), axis=0)


def monotonicity_note(features: Features, column: str) -> str | None:
    """Return a note on how those conditions differ from a rising curve, or None if they do not."""
    column = features.spelling(column)
    pieces = _all_pieces([part for part in features.parts if column in part.columns], column)
    degrees = [np.inf if each is None else each.degree for each in pieces]
    if max(degrees) <= (1 if 0 in degrees else 2):
        return None
    if 0 in degrees or np.inf in degrees:
        how = "at many points, and not between them"
    else:
        how = "by its Bernstein coefficients, which asks slightly more than it must"
    return f"The curve of {column!r} is kept monotone {how}. The certificate is for that problem."


def _ordered_levels(parts: list[FeaturePart], column: str) -> list[Label]:
    for encoder in map(encoder_of, parts):
        levels = encoder.levels[column]
        if column in encoder.orders:
            return [levels[j] for j in encoder.orders[column].tolist()]
    if len(levels) > 1:
        raise no_order(column, levels, "`monotone` needs one")
    return levels


def _all_pieces(parts: list[FeaturePart], column: str) -> list[Pieces | None]:
    """Return the pieces of each part. A logarithm alone rises where a straight line does."""
    if len(parts) == 1 and isinstance(parts[0], Columns) and column in parts[0].logs:
        return [Pieces(np.zeros(0), 1)]
    return [_pieces(part, column) for part in parts]


def _pieces(part: FeaturePart, column: str) -> Pieces | None:
    """Return the polynomial pieces of a part's curve, in the column's own units, if it has any."""
    if isinstance(part, Crossed):
        factors = [factor for factor in part.factors if column in factor.columns]
        return _pieces(factors[0], column) if len(factors) == 1 else None
    encoder = encoder_of(part)
    if column in encoder.levels:
        return Pieces(np.zeros(0), 0)
    if column in encoder.logs:
        return None
    if isinstance(part, Columns):
        return Pieces(np.zeros(0), 1)
    index = encoder.names.index(column)
    pieces = part.steps[0].pieces(part.states[0], index) if len(part.steps) == 1 else None
    if pieces is None or encoder.deviations is None:
        return pieces
    mean = 0.0 if encoder.means is None else encoder.means[index]
    return pieces._replace(breaks=pieces.breaks[1:-1] * encoder.deviations[index] + mean)


def _points(values: Array, pieces: list[Pieces | None]) -> tuple[Array, int]:
    """Return the points at which to look at the curve, and its degree between them.

    They come in runs of degree + 1 on each cell, or at degree one simply in order.
    """
    known = [each for each in pieces if each is not None]
    if len(known) == len(pieces) and all(each.degree == 0 for each in known):
        return values, 1
    if any(each.degree == 0 for each in known):
        # Steps lie midway between values, and the rest of the curve must rise up to each.
        middles = (values[:-1] + values[1:]) / 2
        sliver = 1e-9 * np.diff(values)
        return np.sort(np.concatenate([values, middles - sliver, middles + sliver])), 1
    if len(known) < len(pieces):
        spaced = values[np.linspace(0, len(values) - 1, _MOST_VALUES).astype(int)]
        grid = np.union1d(spaced, np.linspace(values[0], values[-1], _GRID_POINTS))
        return grid[np.append(True, np.diff(grid) > 1e-6 * np.ptp(grid))], 1
    ends = np.unique(np.concatenate([values[[0, -1]], *(each.breaks for each in known)]))
    degree = max(each.degree for each in known)
    if degree == 1 or len(ends) == 1:
        return ends, 1
    # A quadratic's slope is straight, so its ends settle the matter.
    cuts = 1 if degree == 2 else max(_LEAST_CELLS // (len(ends) - 1), _LEAST_CUTS)
    ends = np.append(np.linspace(ends[:-1], ends[1:], cuts, endpoint=False).T, ends[-1])
    return np.linspace(ends[:-1], ends[1:], degree + 1).T.ravel(), degree


def _some_value(encoder: Columns, column: str) -> Label:
    """Return a value that the column may have."""
    if levels := encoder.levels.get(column):
        return levels[0]
    return 1.0 + abs(2 * encoder.logs[column]) if column in encoder.logs else 0.0


def _curve(
    part: FeaturePart, column: str, points: Array | list[Label], levels: dict[str, Label]
) -> SparseMatrix:
    """Return the part's features of this column at these values of it, and these other levels."""
    from scipy import sparse

    encoder = encoder_of(part)
    filler = {c: [levels.get(c, _some_value(encoder, c))] * len(points) for c in encoder.columns}
    matrix = written_out(part.matrix(as_table(filler | {column: points})))
    of_column = [j for j, each in enumerate(part.features) if column in each.sources]
    return sparse.csr_array(matrix[:, of_column])
