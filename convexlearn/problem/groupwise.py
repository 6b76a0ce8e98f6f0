"""Penalties that split over features, or over groups of them that do not overlap:

    Σ l1·|W| + ½·l2·W²  +  Σ_g ‖weight ⊙ W_g‖₂,        lower ≤ W ≤ upper.

W has a line for each output, and every output has the same penalties. A group holds all the outputs
of its features, and has no bounds. G is the loss's gradient, in the shape of W.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.features.operators import Selection
from convexlearn.functions.base import Function
from convexlearn.functions.norms import GroupNorm
from convexlearn.functions.of_norm import OfNorm, scaled
from convexlearn.functions.piecewise import Piece, Piecewise, as_quadratic
from convexlearn.problem.terms import Problem, Term


@dataclass(frozen=True)
class Groupwise:
    """Each array has an entry for every feature."""

    l1: Array
    l2: Array
    lower: Array
    upper: Array
    # Zero for a feature that is in no group.
    weight: Array
    # The first feature of its group, or else itself.
    leader: Indices
    has_groups: bool
    has_bounds: bool

    def on(self, features: Indices) -> Groupwise:
        """On these alone. They are whole groups, each listed without a break."""
        parts = self.l1, self.l2, self.lower, self.upper, self.weight
        leader = np.arange(len(features))
        if self.has_groups:
            begins = np.diff(self.leader[features], prepend=-1) != 0
            leader = np.flatnonzero(begins)[np.cumsum(begins) - 1]
        l1, l2, lower, upper, weight = (part[features] for part in parts)
        return Groupwise(l1, l2, lower, upper, weight, leader, bool(weight.any()), self.has_bounds)

    def in_runs(self, features: Indices) -> Indices:
        """The same features, with each group listed without a break."""
        if not self.has_groups:
            return features
        return features[np.argsort(self.leader[features], kind="stable")]

    def terms(self, k: int) -> tuple[Term, ...]:
        """As terms for k outputs. Each group must be listed without a break."""
        p = len(self.l1)
        found = []

        def add(function: Function, chosen: Mask, scale: Array) -> None:
            if len(features := np.flatnonzero(chosen)):
                places = (features[:, None] + p * np.arange(k)).ravel()
                operator = Selection(places, np.repeat(scale[features], k), k * p)
                found.append(Term(function, operator, origin="regularizer"))

        add(Piecewise(Piece(-1.0, 1.0)), self.l1 > 0, self.l1)
        add(Piecewise(Piece(softness=1.0)), self.l2 > 0, np.sqrt(self.l2))
        for end, sign in ((self.lower, -1.0), (self.upper, 1.0)):
            kink = sign * np.repeat(end[np.isfinite(end)], k)
            add(Piecewise(Piece(0.0, kink=kink, sign=sign)), np.isfinite(end), np.ones(p))
        sizes = np.unique(self.leader[self.weight > 0], return_counts=True)[1]
        add(scaled(GroupNorm(k * sizes), 1.0), self.weight > 0, self.weight)
        return tuple(found)

    @cached_property
    def threshold(self) -> Array:
        """The size of gradient at which a feature leaves zero."""
        return self.l1 + self.weight if self.has_groups else self.l1

    def over_groups(self, values: Array) -> Array:
        """For each feature, the sum over its group."""
        if not self.has_groups:
            return values
        return np.bincount(self.leader, values).view(np.float64)[self.leader]

    def lengths(self, W: Array) -> Array:
        return np.sqrt(self.over_groups(self.weight**2 * np.sum(W * W, axis=0)))

    def value(self, W: Array) -> float:
        value = float((np.abs(W) @ self.l1 + (W * W) @ self.l2 / 2).sum())
        if self.has_groups:
            value += float(self.lengths(W)[self.leader == np.arange(len(self.leader))].sum())
        return value

    def _beyond(self, G: Array) -> Array:
        """For each feature in a group: the dual norm of what `l1` leaves of the group's G."""
        left = np.maximum(np.abs(G) - self.l1, 0.0) if self.l1.any() else G
        squares = np.sum(left * left, axis=0) / np.where(self.weight > 0, self.weight, np.inf) ** 2
        return np.sqrt(self.over_groups(squares))

    def pull(self, G: Array, level: Array) -> Array:
        """For a feature at zero, how far G exceeds its threshold, in units of `level`. It is
        negative where the feature stays at zero."""
        size = np.abs(G)
        if self.has_bounds:
            size *= np.where(G > 0, self.lower < 0, self.upper > 0)
        pull = ((size[0] if len(G) == 1 else size.max(axis=0)) - self.l1) / level
        return np.where(self.weight > 0, self._beyond(G) - 1, pull) if self.has_groups else pull

    def violation(self, W: Array, G: Array) -> Array:
        """The least subgradient of the whole objective."""
        slope = G + self.l2 * W
        slope = np.where(
            W == 0,
            G - np.minimum(np.maximum(G, -self.l1), self.l1),
            slope + np.copysign(self.l1, W),
        )
        if self.has_bounds:
            slope *= np.where(slope > 0, self.lower < W, self.upper > W)
        if self.has_groups:
            lengths = self.lengths(W)
            slope += self.weight**2 * W / np.where(lengths > 0, lengths, 1.0)
            at_zero = (lengths == 0) & (self.weight > 0)
            slope *= np.where(at_zero, 1 - 1 / np.maximum(self._beyond(G), 1.0), 1.0)
        return slope

    def support(self, W: Array) -> Mask:
        """The features that are not zero, with the rest of their groups."""
        used = W[0] != 0 if len(W) == 1 else np.abs(W).max(axis=0) > 0
        return self.over_groups(used.astype(float)) > 0 if self.has_groups else used


def _radius(function: Function) -> float | None:
    """β, if the function is β times `l1` or a sum of Euclidean norms."""
    if isinstance(function, OfNorm) and isinstance(function.norm, GroupNorm):
        function = function.outer
    return function.radius if isinstance(function, Piecewise) else None


_known: WeakKeyDictionary[Problem, Groupwise | str] = WeakKeyDictionary()


def groupwise(problem: Problem) -> Groupwise | str:
    """The problem's penalties in this shape, or why they do not have it."""
    if (found := _known.get(problem)) is None:
        found = _gathered(problem)
        # The points of a path outlive their solves, and would each keep theirs.
        _known.clear()
        _known[problem] = found
    return found


def _gathered(problem: Problem) -> Groupwise | str:
    p = problem.per_output.p if problem.per_output else problem.width
    k = problem.width // p
    (l1, l2, weight) = np.zeros((3, p))
    leader = np.arange(p)
    lower, upper = np.broadcast_to([[-np.inf], [np.inf]], (2, p))
    has_groups = any(isinstance(term.function, OfNorm) for term in problem.penalties)
    if has_bounds := any(term.is_bound for term in problem.penalties):
        lower = lower.copy()
        upper = upper.copy()
    for term in problem.penalties:
        function = term.function
        operator = term.operator
        refusal = f"`{term.origin}` is not `l1`, `l2`, `bounds` or a sum of Euclidean norms"
        if not isinstance(operator, Selection):
            return refusal
        features = operator.columns[::k]
        scale = operator.scale[::k]

        if (square := as_quadratic(function)) is not None:
            l2 += operator.diagonal(1 / square.softness)[:p]
        elif term.is_bound:
            assert isinstance(function, Piecewise)
            least, most = function.interval(k * len(scale))
            np.maximum.at(lower, features, least[::k] / scale)
            np.minimum.at(upper, features, most[::k] / scale)
        elif (radius := _radius(function)) is None:
            return refusal
        elif isinstance(function, OfNorm):
            assert isinstance(function.norm, GroupNorm)
            if np.max(np.bincount(features, minlength=p) + (weight > 0)) > 1:
                return f"the groups of `{term.origin}` overlap each other or another norm's"
            sizes = function.norm.sizes // k
            weight[features] = radius * scale
            leader[features] = np.repeat(features[np.cumsum(sizes) - sizes], sizes)
        else:
            l1 += operator.adjoint(np.broadcast_to(radius, len(operator.columns)))[:p]
    if has_bounds and np.any((weight > 0) & (np.isfinite(lower) | np.isfinite(upper))):
        return "a group has `bounds`"
    return Groupwise(l1, l2, lower, upper, weight, leader, has_groups, has_bounds)


def penalty_duals(problem: Problem, w: Array, gradient: Array) -> list[Array]:
    """Duals for penalties of this shape that cancel the loss's gradient, as far as they can."""

    def turn(term: Term) -> int:
        """Squares, then `l1`, then groups and bounds."""
        is_last = term.is_bound or isinstance(term.function, OfNorm)
        return 0 if term.function.smooth else 1 + is_last

    duals = {}
    left = -gradient
    for term in sorted(problem.penalties, key=turn):
        function = term.function
        operator = term.operator
        z = term.operator.apply(w)
        assert isinstance(operator, Selection)
        alpha = function.clip(left[operator.places] / operator.scale)
        if turn(term) == 0:
            alpha = function.derivatives(z)[0]
        elif turn(term) == 1:
            used = np.flatnonzero(z != 0)
            alpha[used] = np.copysign(function.dual_box()[1], z[used])
        elif isinstance(function, OfNorm):
            assert isinstance(function.norm, GroupNorm)
            sizes = function.norm.sizes
            lengths = np.sqrt(np.add.reduceat(z * z, np.cumsum(sizes) - sizes)).repeat(sizes)
            np.divide(z * (_radius(function) or 0.0), lengths, out=alpha, where=lengths > 0)
        elif isinstance(function, Piecewise):
            alpha *= np.any([piece.residual(z) >= 0 for piece in function.pieces], axis=0)
        duals[term] = alpha
        if len(duals) < len(problem.penalties):
            left = left - operator.adjoint(alpha)
    return [duals[term] for term in problem.penalties]
