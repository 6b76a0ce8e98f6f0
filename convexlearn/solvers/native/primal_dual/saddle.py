"""The saddle-point form  min over w, max over α  of  g(w) + α'Kw − h*(α).

The two sides have one shape. Each minimises over its own variable x

    Σ slope·x + ½·softness·x²  on  lower ≤ x ≤ upper,   plus norms,   less  force'x,

where the slope is `below` for x < 0 and `above` for x > 0. The force is −K'α on the primal side
and Kw on the dual side, where the terms' shifts are part of the slopes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, SparseMatrix, ends_of
from convexlearn.features.operators import Selection
from convexlearn.functions.norms import GroupNorm, MaxNorm
from convexlearn.functions.of_norm import OfNorm
from convexlearn.problem.groupwise import Groupwise, groupwise
from convexlearn.problem.terms import Problem, Term
from convexlearn.solvers.native.primal_dual.splitting import split

# The columns of `Norms.table`. A norm's prox has one threshold θ, which is either fixed or found
# where a falling function of θ meets INTERCEPT + SLOPE·θ.
IS_MAXIMUM, IS_FIXED, INTERCEPT, SLOPE, THRESHOLD = range(5)


@dataclass(frozen=True)
class Norms:
    """Functions of norms on one side's entries, which are listed group by group and norm by norm.

    Each norm is the sum or the maximum of its groups' weighted Euclidean lengths.
    """

    # For each listed entry, its place on the side, its weight and its group.
    places: Indices
    weights: Array
    groups: Indices
    # For each group, its norm's row in the table.
    owners: Indices
    table: Array

    def lengths(self, listed: Array) -> Array:
        """Return each group's Euclidean length, given a number for each listed entry."""
        return np.sqrt(np.bincount(self.groups, listed * listed, len(self.owners)))

    def levelled(self, steps: Array) -> Array:
        """Return steps at which step·weight² is constant in each group, as its prox requires."""
        squares = self.weights**2
        curvatures = np.bincount(self.groups, 1 / (steps[self.places] * squares))
        levelled = steps.copy()
        levelled[self.places] = (np.bincount(self.groups) / curvatures)[self.groups] / squares
        return levelled


@dataclass(frozen=True)
class Side:
    """The function that one side minimises. The dual side has the conjugates of its `norms`."""

    lower: Array
    upper: Array
    below: Array
    above: Array
    softness: Array
    norms: Norms
    is_dual: bool

    def subgradients(self, x: Array) -> tuple[Array, Array]:
        """Return the least and the greatest subgradient at x, leaving out the norms."""
        least = np.where(x > 0, self.above, self.below) + self.softness * x
        greatest = np.where(x < 0, self.below, self.above) + self.softness * x
        return np.where(x > self.lower, least, -np.inf), np.where(x < self.upper, greatest, np.inf)

    def excess_force(self, x: Array, force: Array, margin: Array | float = 0.0) -> Array:
        """Return by how much the force and a margin exceed what holds each entry where it is.

        That is negative for an entry that stays at its kink or bound.
        """
        least, greatest = self.subgradients(x)
        excess = np.maximum(force - greatest, least - force) + margin
        norms = self.norms
        if self.is_dual or not len(norms.places):
            return excess
        listed = excess[norms.places]
        pulls = norms.lengths(np.maximum(listed, 0.0) / norms.weights)
        rows = norms.table[norms.owners]
        is_held: Mask = (norms.lengths(x[norms.places]) == 0) & (rows[:, IS_MAXIMUM] == 0)
        beyond = (pulls - rows[:, THRESHOLD])[norms.groups] * norms.weights
        excess[norms.places] = np.where(is_held[norms.groups], np.minimum(listed, beyond), listed)
        return excess


class Iterate(NamedTuple):
    """A point (w, α), with the force on each side."""

    w: Array
    alpha: Array
    on_primal: Array
    on_dual: Array


class Saddle:
    """A problem in this form: the matrix K, stored by rows, and the two sides."""

    def __init__(self, problem: Problem) -> None:
        from scipy import sparse

        self.problem = problem
        self.terms = split(problem)
        self.entrywise_problem = replace(problem, penalties=self.terms.entrywise)
        parts = [term.operator.to_sparse() for term in self.terms.rows]
        self.matrix: SparseMatrix = parts[0] if len(parts) == 1 else sparse.vstack(parts, "csr")
        self.has_penalty_rows = len(self.terms.rows) > len(problem.blocks)
        self.squares: SparseMatrix = self.matrix.power(2)
        self.pivot = _fullest_free_column(self.matrix, problem.free_columns)
        # Where the rows of each term begin, and where the last ones end.
        self.ends = ends_of([part.shape[0] for part in parts])
        self.stated_primal = _primal_side(self.entrywise_problem, self.terms.norms)
        # The primal side that is solved, whose `l1` is weaker than stated by this fraction.
        self.primal = self.stated_primal
        self.weakening = 0.0
        self.dual = _dual_side(self.terms.rows, self.ends)

    def iterate_at(self, w: Array, alpha: Array) -> Iterate:
        """Return this point with its forces."""
        return Iterate(w, alpha, -(alpha @ self.matrix), self.matrix @ w)

    def weaken(self, fraction: float) -> None:
        """Make `l1` weaker than stated by this fraction."""
        self.weakening = fraction
        strengths = (1 - fraction) * self.stated_primal.above
        self.primal = replace(self.stated_primal, below=-strengths, above=strengths)


def _fullest_free_column(matrix: SparseMatrix, is_free: Mask) -> tuple[int | None, Array]:
    """Return the place and the entries of that column, or None and zeros if there is none."""
    counts = np.bincount(matrix.indices[matrix.data != 0], minlength=len(is_free)) * is_free
    if not counts.any():
        return None, np.zeros(matrix.shape[0])
    place = int(counts.argmax())
    return place, matrix @ (1.0 * (np.arange(len(is_free)) == place))


def _primal_side(entrywise: Problem, norms: Sequence[Term]) -> Side:
    penalty = groupwise(entrywise)
    assert isinstance(penalty, Groupwise)
    listed = []
    for term in norms:
        assert isinstance(term.function, OfNorm) and isinstance(term.operator, Selection)
        listed.append((term.function, term.operator.columns, term.operator.scale))
    box = penalty.lower, penalty.upper
    return Side(*box, -penalty.l1, penalty.l1, penalty.l2, _norms(listed), is_dual=False)


def _dual_side(terms: Sequence[Term], ends: Indices) -> Side:
    lower = np.full(ends[-1], -np.inf)
    upper = np.full(ends[-1], np.inf)
    below, above, softness = np.zeros((3, ends[-1]))
    listed = []
    for term, first, last in zip(terms, ends, ends[1:], strict=False):
        if isinstance(term.function, OfNorm):
            listed.append((term.function, np.arange(first, last), np.ones(last - first)))
            continue
        conjugate = term.function.separable_conjugate()
        assert conjugate is not None
        lower[first:last] = conjugate.lower
        upper[first:last] = conjugate.upper
        below[first:last] = conjugate.below - term.shift
        above[first:last] = conjugate.above - term.shift
        softness[first:last] = conjugate.softness
    return Side(lower, upper, below, above, softness, _norms(listed), is_dual=True)


def _norms(listed: Sequence[tuple[OfNorm, Indices, Array]]) -> Norms:
    """Gather functions of norms, each given with the places and the weights of its entries."""
    none = np.zeros(0, np.intp)
    sizes = [
        function.norm.sizes if isinstance(function.norm, GroupNorm) else np.ones_like(places)
        for function, places, _ in listed
    ]
    counts = np.array([len(each) for each in sizes], np.intp)
    return Norms(
        np.concatenate([none, *(places for _, places, _ in listed)]),
        np.concatenate([np.zeros(0), *(weights for _, _, weights in listed)]),
        np.repeat(np.arange(counts.sum()), np.concatenate([none, *sizes])),
        np.repeat(np.arange(len(listed)), counts),
        np.array([_table_row(function) for function, _, _ in listed], float).reshape(-1, 5),
    )


def _table_row(function: OfNorm) -> tuple[float, ...]:
    """Return how the threshold is found for a multiple of a norm, for its square or for a ball.

    The threshold of a sum is the norm's multiplier, and that of a maximum is the norm's value.
    """
    piece = function.outer.pieces[0]
    strength = float(piece.upper)
    radius = float(piece.kink)
    softness = float(piece.softness)
    if not isinstance(function.norm, MaxNorm):
        is_fixed = math.isfinite(strength)
        return (False, True, 0, 0, strength) if is_fixed else (False, False, radius, softness, 0)
    if math.isfinite(strength):
        return True, False, strength, 0, 0
    return (True, False, 0, 1 / softness, 0) if softness else (True, True, 0, 0, radius)
