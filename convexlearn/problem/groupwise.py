"""Penalties that split over features, or over groups of them that do not overlap:

    Σ l1·|W| + ½·l2·W²  +  Σ_g ‖weight ⊙ W_g‖₂,        lower ≤ W ≤ upper.

W has a row for each output, and every output has the same penalties. A group holds all the outputs
of its features, and has no bounds. G is the loss's gradient, in the shape of W.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, for_each
from convexlearn.features.operators import Selection
from convexlearn.functions.base import Function
from convexlearn.functions.norms import GroupNorm
from convexlearn.functions.of_norm import OfNorm, scaled
from convexlearn.functions.piecewise import Piece, Piecewise, as_quadratic
from convexlearn.problem.terms import Problem, Term


@dataclass(frozen=True)
class Groupwise:
    """The penalties in this shape. Each array has an entry for every feature."""

    l1: Array
    l2: Array
    lower: Array
    upper: Array
    # Zero for a feature that is in no group.
    weight: Array
    # The first feature of its group, or else itself.
    group_head: Indices
    has_groups: bool
    has_bounds: bool

    def on(self, features: Indices) -> Groupwise:
        """Return the penalties of these features, which are whole groups, each in one run."""
        parts = self.l1, self.l2, self.lower, self.upper, self.weight
        group_head = np.arange(len(features))
        if self.has_groups:
            begins = np.diff(self.group_head[features], prepend=-1) != 0
            group_head = np.flatnonzero(begins)[np.cumsum(begins) - 1]
        l1, l2, lower, upper, weight = (part[features] for part in parts)
        return Groupwise(
            l1, l2, lower, upper, weight, group_head, bool(weight.any()), self.has_bounds
        )

    def in_runs(self, features: Indices) -> Indices:
        """Return the same features, with each group listed without a break."""
        if not self.has_groups:
            return features
        return features[np.argsort(self.group_head[features], kind="stable")]

    def terms(self, k: int) -> tuple[Term, ...]:
        """Return the penalties as terms for k outputs. Each group must be in one run."""
        p = len(self.l1)
        terms = []

        def add(function: Function, chosen: Mask, scale: Array) -> None:
            features = np.flatnonzero(chosen)
            if len(features):
                places = (features[:, None] + p * np.arange(k)).ravel()
                operator = Selection(places, np.repeat(scale[features], k), k * p)
                terms.append(Term(function, operator, origin="regularizer"))

        add(Piecewise(Piece(-1.0, 1.0)), self.l1 > 0, self.l1)
        add(Piecewise(Piece(softness=1.0)), self.l2 > 0, np.sqrt(self.l2))
        for end, sign in ((self.lower, -1.0), (self.upper, 1.0)):
            kink = sign * np.repeat(end[np.isfinite(end)], k)
            add(Piecewise(Piece(0.0, kink=kink, sign=sign)), np.isfinite(end), np.ones(p))
        sizes = np.unique(self.group_head[self.weight > 0], return_counts=True)[1]
        add(scaled(GroupNorm(k * sizes), 1.0), self.weight > 0, self.weight)
        return tuple(terms)

    @cached_property
    def threshold(self) -> Array:
        """The size of gradient at which a feature leaves zero."""
        return self.l1 + self.weight if self.has_groups else self.l1

    def over_groups(self, values: Array) -> Array:
        """Return for each feature the sum of the values over its group."""
        if not self.has_groups:
            return values
        return np.bincount(self.group_head, values).view(np.float64)[self.group_head]

    def lengths(self, W: Array) -> Array:
        """Return for each feature the weighted norm of its group."""
        return np.sqrt(self.over_groups(self.weight**2 * np.sum(W * W, axis=0)))

    def value(self, W: Array) -> float:
        """Return the penalties' value, leaving out the bounds."""
        value = float((np.abs(W) @ self.l1 + (W * W) @ self.l2 / 2).sum())
        if self.has_groups:
            value += float(
                self.lengths(W)[self.group_head == np.arange(len(self.group_head))].sum()
            )
        return value

    def _group_dual_norms(self, G: Array) -> Array:
        """Return for each feature in a group the dual norm of what `l1` leaves of its G."""
        remainder = np.maximum(np.abs(G) - self.l1, 0.0) if self.l1.any() else G
        squares = (
            np.sum(remainder * remainder, axis=0)
            / np.where(self.weight > 0, self.weight, np.inf) ** 2
        )
        return np.sqrt(self.over_groups(squares))

    def entry_scores(self, G: Array, level: Array) -> Array:
        """Return how far G exceeds each feature's threshold, in units of `level`.

        For a feature at zero, that is negative where it stays there.
        """
        size = np.abs(G)
        if self.has_bounds:
            # A gradient that presses a feature against its bound holds it there.
            can_move = np.where(G > 0, self.lower < 0, self.upper > 0)
            size = np.where(can_move, size, -size)
        scores = ((size[0] if len(G) == 1 else size.max(axis=0)) - self.l1) / level
        return (
            np.where(self.weight > 0, self._group_dual_norms(G) - 1, scores)
            if self.has_groups
            else scores
        )

    def violation(self, W: Array, G: Array) -> Array:
        """Return the least subgradient of the whole objective."""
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
            slope *= np.where(at_zero, 1 - 1 / np.maximum(self._group_dual_norms(G), 1.0), 1.0)
        return slope

    def support(self, W: Array) -> Mask:
        """Return the features that are not zero, with the rest of their groups."""
        used = W[0] != 0 if len(W) == 1 else np.abs(W).max(axis=0) > 0
        return self.over_groups(used.astype(float)) > 0 if self.has_groups else used


def norm_strength(function: Function) -> float | None:
    """Return β if the function is β times `l1` or a sum of Euclidean norms, or else None."""
    if isinstance(function, OfNorm) and isinstance(function.norm, GroupNorm):
        function = function.outer
    return function.radius if isinstance(function, Piecewise) else None


_known: WeakKeyDictionary[Problem, Groupwise | str] = WeakKeyDictionary()


def groupwise(problem: Problem) -> Groupwise | str:
    """Return the problem's penalties in this shape, or why they do not have it."""
    if (penalty := _known.get(problem)) is None:
        penalty = _gathered(problem)
        # The points of a path outlive their solves, and would each keep theirs.
        _known.clear()
        _known[problem] = penalty
    return penalty


def _gathered(problem: Problem) -> Groupwise | str:
    p = problem.per_output.p if problem.per_output else problem.width
    k = problem.width // p
    l1, l2, weight = np.zeros((3, p))
    group_head = np.arange(p)
    lower = for_each(-np.inf, p)
    upper = for_each(np.inf, p)
    has_groups = any(isinstance(term.function, OfNorm) for term in problem.penalties)
    has_bounds = any(term.is_bound for term in problem.penalties)
    if has_bounds:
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
        elif (radius := norm_strength(function)) is None:
            return refusal
        elif isinstance(function, OfNorm):
            assert isinstance(function.norm, GroupNorm)
            if np.max(np.bincount(features, minlength=p) + (weight > 0)) > 1:
                return f"the groups of `{term.origin}` overlap each other or another norm's"
            sizes = function.norm.sizes // k
            weight[features] = radius * scale
            group_head[features] = np.repeat(features[np.cumsum(sizes) - sizes], sizes)
        else:
            l1 += operator.adjoint(for_each(radius, len(operator.columns)))[:p]
    if has_bounds and np.any((weight > 0) & (np.isfinite(lower) | np.isfinite(upper))):
        return "a group has `bounds`"
    return Groupwise(l1, l2, lower, upper, weight, group_head, has_groups, has_bounds)


def penalty_duals(
    penalties: Sequence[Term], w: Array, gradient: Array, is_w_exact: bool = True
) -> list[Array]:
    """Return duals for penalties of this shape that cancel the loss's gradient, if they can.

    A group's dual points along w only if `is_w_exact`. An interior-point method's w has about half
    the digits of its duals.
    """

    def rank(term: Term) -> int:
        """Return 0 for a square, 1 for `l1`, and 2 for groups and bounds, which go last."""
        if term.function.smooth:
            return 0
        return 2 if term.is_bound or isinstance(term.function, OfNorm) else 1

    duals = {}
    remainder = -gradient
    for term in sorted(penalties, key=rank):
        function = term.function
        operator = term.operator
        z = term.operator.apply(w)
        assert isinstance(operator, Selection)
        alpha = function.clip(remainder[operator.places] / operator.scale)
        if rank(term) == 0:
            alpha = function.derivatives(z)[0]
        elif rank(term) == 1:
            used = np.flatnonzero(z != 0)
            alpha[used] = np.copysign(function.dual_box()[1], z[used])
        elif isinstance(function, OfNorm) and is_w_exact:
            assert isinstance(function.norm, GroupNorm)
            sizes = function.norm.sizes
            lengths = np.sqrt(np.add.reduceat(z * z, np.cumsum(sizes) - sizes)).repeat(sizes)
            np.divide(z * (norm_strength(function) or 0.0), lengths, out=alpha, where=lengths > 0)
        elif isinstance(function, Piecewise):
            alpha *= np.any([piece.residual(z) >= 0 for piece in function.pieces], axis=0)
        duals[term] = alpha
        if len(duals) < len(penalties):
            remainder = remainder - operator.adjoint(alpha)
    return [duals[term] for term in penalties]
