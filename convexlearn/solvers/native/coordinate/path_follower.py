"""Following the minimiser of a smooth loss in one output, along a `PenaltyPath`.

Several strengths are solved on one working set before any feature outside it is looked at. The set
comes from a strong rule (Tibshirani and others 2012) in which each feature's gradient is
extrapolated along the path. Nothing here checks the rule: the certificate computes the gradients,
and a point that it does not prove is solved again with what they show. For a sum of squares, all
the strengths on one set take one call of the compiled loop, which never visits the data.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.problem.groupwise import Groupwise
from convexlearn.problem.penalty_path import PenaltyPath
from convexlearn.problem.terms import Problem
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.coordinate.chord_steps import ChordSteps
from convexlearn.solvers.native.coordinate.penalty_rows import Penalties
from convexlearn.solvers.native.coordinate.proximal_newton import ProximalNewton
from convexlearn.solvers.native.coordinate.work import LEAST_COSTLY, Work
from convexlearn.solvers.native.coordinate.working_gram import WorkingGram

# Up to this width, and given enough rows, all the features are in the working set.
_WIDEST_WHOLE = 1000
_ALWAYS_WHOLE = 64
# The points of one batch have at most about this many scores and coefficients in all.
_NUMBERS_AT_ONCE = 1_000_000
# One working set serves strengths down to this fraction of its first: for squares, and otherwise.
_SPAN_OF_SQUARES = 0.65
_SPAN = 0.75
# A feature joins the set once it is expected within this fraction of its threshold.
_JOINING = 0.04
_LEAVING = 0.12
_LEAST_GROWTH = 200
# A start is extrapolated at most this many times as far as the last step went.
_FURTHEST = 1.5
# While features are left out by some fraction, this multiple of its square is left of the gap.
_ROUGH_EXCESS = 0.004
# Thresholds are lowered by at most this fraction, however little that adds to the gap.
_MOST_MARGIN = 5e-4
# It gives up on a point after this many rounds, or this many in which only digits were lacking.
_MOST_ROUNDS = 60
_MOST_TIGHTENINGS = 3


def can_follow(problem: Problem, path: PenaltyPath) -> bool:
    """Return whether the working sets of this path will be small enough to pay."""
    n_selectable = int(np.count_nonzero(path.at(1.0).threshold))
    return _is_narrow(problem) or 2 * n_selectable >= problem.width


def _is_narrow(problem: Problem) -> bool:
    """Return whether a Gram matrix of all the features is cheap beside a path."""
    least_rows = problem.width if as_quadratic(problem.loss) else 2 * problem.width
    return problem.width <= _WIDEST_WHOLE and problem.n_rows >= least_rows


class _Gradient(NamedTuple):
    """The loss's gradient in all features, at the fit for one factor."""

    factor: float
    G: Array


class Proposal(NamedTuple):
    """Points of a path, one in each row."""

    W: Array
    # The loss's duals block by block, where they are better than its slopes.
    duals: list[Array] | None = None


class PathFollower:
    """Proposes the minimisers at falling factors, and is told what the certificate made of them."""

    def __init__(
        self, problem: Problem, path: PenaltyPath, tolerance: float, budget: Budget
    ) -> None:
        self._problem = problem
        self._path = path
        self._tolerance = tolerance
        self._work = Work(np.inf, budget)
        penalty = path.at(1.0)
        self._newton = newton = ProximalNewton(problem, penalty, self._work, is_on_path=True)
        newton.move_to(np.clip(np.zeros((1, problem.width)), penalty.lower, penalty.upper))
        self._n_features = problem.width - newton.has_free
        n_stored = sum(block.operator.n_stored for block in problem.blocks)
        self._is_cheap = n_stored < LEAST_COSTLY
        is_filled = 4 * n_stored > problem.n_rows * problem.width or not penalty.threshold.any()
        self._is_whole = not penalty.has_groups and (
            problem.width <= _ALWAYS_WHOLE or (_is_narrow(problem) and is_filled)
        )
        if self._is_whole:
            newton.columns.take_first(self._n_features)
        # The gradient at the present point, and up to two to extrapolate through.
        self._present: _Gradient | None = None
        self._known: list[_Gradient] = []
        # The last two factors that were solved one at a time, with their fits.
        self._fits: list[tuple[float, Array]] = []
        # The fraction of the tolerance that the violations are held to.
        self._tightness = 0.4
        self._was_rough = False
        self._n_rounds = 0
        self._n_tightenings = 0

    @property
    def is_lost(self) -> bool:
        """Whether the next point should be left to another solver."""
        return self._n_rounds > _MOST_ROUNDS or self._n_tightenings > _MOST_TIGHTENINGS

    def propose(self, factors: Array) -> Proposal:
        """Return the minimisers at one or more of the first factors, one in each row."""
        problem = self._problem
        newton = self._newton
        factors = factors[: max(_NUMBERS_AT_ONCE // (problem.n_rows + problem.width), 1)]
        left_out = 0.0
        if not self._is_whole:
            span = _SPAN_OF_SQUARES if newton.is_quadratic else _SPAN
            factors = factors[: np.count_nonzero(factors >= span * factors[0])]
            left_out = self._choose(factors)
        self._was_rough = left_out > 0
        if self._was_rough:
            # With features still to be found, more points or more digits would be wasted.
            factors = factors[:1]
        path = self._path.on(newton.columns.penalised_as)
        penalties = path.at(factors[:, None])
        allowed = np.maximum(
            self._allowances(penalties, factors), 0.2 * left_out * penalties.threshold
        )
        takes_gram = newton.is_quadratic or problem.loss.compares_rows
        gram = newton.gram() if takes_gram and not penalties.has_groups else None
        if gram is not None and not newton.is_quadratic:
            if len(W := self._by_chords(gram, path, factors, allowed)):
                return Proposal(W)
        elif gram is not None:
            rows = Penalties(penalties.l1, penalties.l2, allowed, penalties.lower, penalties.upper)
            self._fits = []
            return Proposal(self._along_gram(gram, rows))
        points = []
        duals = []
        for factor, allowance in zip(factors.tolist(), allowed, strict=True):
            penalty = path.at(factor)
            self._extrapolate(penalty, factor)
            if problem.loss.compares_rows:
                penalty, allowance = self._aimed_inside(
                    penalty, allowance, newton.W[0, newton.columns.features]
                )
            newton.solve(penalty, allowance, max(self._excess, _ROUGH_EXCESS * left_out**2))
            points.append(newton.W[0].copy())
            duals.append(newton.duals)
            self._fits = [*self._fits[-1:], (factor, points[-1])]
            if self._work.is_spent or not newton.has_converged:
                break
        return Proposal(np.array(points), [np.array(each) for each in zip(*duals, strict=True)])

    def _by_chords(
        self, gram: WorkingGram, path: PenaltyPath, factors: Array, allowed: Array
    ) -> Array:
        """Return as many minimisers as steps with no line search reach, one in each row."""
        features = self._newton.columns.features
        last_step = np.zeros(len(features))
        if len(self._fits) == 2:
            last_step = (self._fits[1][1] - self._fits[0][1])[features]
        steps = ChordSteps(self._newton, gram, last_step)
        W = np.zeros((len(factors), self._problem.width))
        for j, factor in enumerate(factors.tolist()):
            aim = self._aimed_inside(path.at(factor), allowed[j], steps.x)
            if self._work.is_spent or not steps.advance(*aim, self._step_ratio(factor)):
                steps.hand_back()
                return W[:j]
            W[j, features] = steps.x
            self._fits = [*self._fits[-1:], (factor, W[j].copy())]
        return W

    def _step_ratio(self, factor: float) -> float:
        """Return the step to this factor over the last step, in logarithms, or zero if unknown."""
        if len(self._fits) < 2:
            return 0.0
        (first, _), (last, _) = self._fits
        if not first > last > factor:
            return 0.0
        return min(math.log(last / factor) / math.log(first / last), _FURTHEST)

    def _aimed_inside(
        self, penalty: Groupwise, allowed: Array, x: Array
    ) -> tuple[Groupwise, Array]:
        """Return thresholds that are a little lower, and violations that are as much larger.

        A tangent's slope that passes a threshold costs its bound that fraction of the whole loss.
        One that falls short costs only that fraction of the penalty, which is far less.
        """
        newton = self._newton
        value = penalty.value(x[None])
        if not value:
            # This may be λ_max, at which a lower threshold would let a feature in.
            return penalty, allowed
        margin = min(self._tightness * self._tolerance * newton.size / (2 * value), _MOST_MARGIN)
        lowered = replace(
            penalty, l1=(1 - margin) * penalty.l1, weight=(1 - margin) * penalty.weight
        )
        return lowered, allowed + margin * penalty.threshold

    def _extrapolate(self, penalty: Groupwise, factor: float) -> None:
        """Start from the line through the last two fits, drawn against the factor's logarithm."""
        if not (ratio := self._step_ratio(factor)):
            return
        (_, earlier), (_, latest) = self._fits
        newton = self._newton
        features = newton.columns.features
        x = latest[features]
        guess = x + ratio * (x - earlier[features])
        # What is zero, or would cross a kink, is zero. A group has no kink at one entry's zero.
        guess[(x == 0) | ((guess * x < 0) & (penalty.l1 > 0))] = 0.0
        W = latest[None].copy()
        W[0, features] = np.clip(guess, penalty.lower, penalty.upper)
        if newton.has_free:
            W[0, -1] += ratio * (latest[-1] - earlier[-1])
        newton.try_point(penalty, W)

    @property
    def _excess(self) -> float:
        """The part of the relative gap that may be left to errors of second order."""
        return self._tightness * self._tolerance * (1e-4 if self._is_cheap else 1.0)

    def _allowances(self, penalties: Groupwise, factors: Array) -> Array:
        """Return for each point the violations that leave its gap within the tolerance.

        A violation adds to the gap in proportion beside a threshold, and by its square under `l2`.
        """
        newton = self._newton
        goal = self._tightness * self._tolerance
        lengths = newton.lengths[newton.columns.features]
        natural = newton.typical_slope * np.where(lengths > 0, lengths, 1.0)
        threshold = penalties.threshold
        allowed = goal * np.where(threshold > 0, threshold, 0.01 * natural)
        if penalties.l2.any():
            # The objective is concave in the factor, and so falls no faster than the factor does.
            falls = np.maximum(factors / factors[0], 0.01)[:, None]
            share = self._excess * newton.size * falls / max(len(natural), 1) / 2
            under_ridge = np.sqrt(2 * share * penalties.l2)
            allowed = np.maximum(
                allowed,
                np.where(threshold > 0, np.minimum(under_ridge, 1e-3 * threshold), under_ridge),
            )
        return np.maximum(allowed, 1e-15 * natural)

    def _along_gram(self, gram: WorkingGram, penalties: Penalties) -> Array:
        """Return the minimisers of a sum of squares, whose one model is exact."""
        newton = self._newton
        columns = newton.columns
        slopes = newton.slopes()
        (on_free,) = columns.along_free(slopes)
        gradient = columns.adjoint(slopes)[0] - on_free * gram.centre
        start = newton.W[0, columns.features]
        x = start.copy()
        X = newton.models.minimisers(gram, penalties, x, gradient)
        X = X if len(X) else x[None]
        W = np.zeros((len(X), self._problem.width))
        W[:, columns.features] = X
        if newton.has_free:
            W[:, -1] = newton.W[0, -1] - on_free / gram.free_curvature - (X - start) @ gram.centre
        return W

    def learn(
        self, factors: Array, W: Array, arguments: list[Array], gradients: Array, n_proved: int
    ) -> None:
        """Go on from the first of the proposed points that was not proved, or else the last.

        `arguments` are the loss's at those points, block by block.
        """
        place = min(n_proved, len(W) - 1)
        self._newton.move_to(W[place : place + 1].copy(), [Z[place] for Z in arguments])
        self._present = _Gradient(factors[place], gradients[place])
        last = _Gradient(factors[-1], gradients[-1])
        earlier = [*self._known, _Gradient(factors[0], gradients[0])]
        self._known = [*[each for each in earlier if each.factor > 1.01 * last.factor][-1:], last]
        if n_proved:
            self._n_rounds = 0
            self._n_tightenings = 0
        if n_proved == len(W):
            return
        self._fits = []
        self._n_rounds += 1
        if not self._was_rough and not self._misses_features():
            self._n_tightenings += 1
            self._tightness = max(self._tightness / (3 if self._n_tightenings == 1 else 30), 1e-6)

    def _entry_scores(self, factor: float, G: Array) -> Array:
        """Return by what fraction each feature's gradient exceeds its threshold."""
        penalty = self._path.at(factor)
        threshold = penalty.threshold
        scores = penalty.entry_scores(G[None], np.where(threshold > 0, threshold, 1e-300))
        return scores[: self._n_features]

    def _misses_features(self) -> bool:
        """Return whether some feature outside the working set should leave zero."""
        assert self._present is not None
        scores = self._entry_scores(*self._present)
        scores[self._newton.columns.features] = 0.0
        return bool(scores.max(initial=0.0) > 0)

    def _expected_scores(self, factors: Array) -> Array:
        """Return each feature's highest entry score that is expected over these factors."""
        newton = self._newton
        if self._present is None:
            return self._entry_scores(factors[-1], newton.full_gradient()[0])
        *earlier, last = self._known
        G = last.G
        if earlier:
            (first,) = earlier
            G = G + (G - first.G) * ((factors[-1] - last.factor) / (last.factor - first.factor))
        return np.maximum(self._entry_scores(factors[-1], G), self._entry_scores(*self._present))

    def _choose(self, factors: Array) -> float:
        """Renew the working set, and return the highest entry score that is left out."""
        newton = self._newton
        columns = newton.columns
        penalty = self._path.fixed
        scores = self._expected_scores(factors)
        used = penalty.support(newton.W)[: self._n_features]
        n_used = int(np.count_nonzero(used))
        scores[used] = np.inf
        idle = scores[columns.features] < -_LEAVING
        if np.count_nonzero(idle) > 0.15 * len(idle) + 20:
            columns.keep(np.flatnonzero(~idle))
        scores[columns.features] = -np.inf
        near = np.flatnonzero(scores > -_JOINING)
        wanted = max(n_used, _LEAST_GROWTH)
        left_out = 0.0
        if len(near) > wanted:
            cut = np.partition(scores[near], -wanted)[-wanted]
            is_taken = scores[near] >= min(cut, 1e100)
            left_out = float(scores[near].max(where=~is_taken, initial=0.0))
            near = near[is_taken]
        columns.extend(penalty.in_runs(near))
        return min(left_out, 1.0)
