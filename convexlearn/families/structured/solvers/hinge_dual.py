"""What the forms of a structured hinge's dual share: the weights, their anchors and their mean.

The dual point spreads each example's weight over its outputs. With θ the negated sum of their
slopes, the weights are the gradient of the penalty's conjugate at θ. Steps on that dual are slow
where the square on a weight is weak, and undefined where it has none. Such a weight gets a further
square about an *anchor*, which then follows it: the proximal method of multipliers.
"""

from abc import ABC, abstractmethod

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.separable_penalty import SeparablePenalty
from convexlearn.families.structured.solvers import sweeps
from convexlearn.families.structured.solvers.sweeps import INVERSE_L2, WeightState
from convexlearn.families.structured.structures.base import StructuredOutputs
from convexlearn.solvers.budget import Budget

# Every so many passes visit all the blocks. The others sample them by their gaps.
_FULL_PASS_EVERY = 5
# Anchors need passes to travel, whatever the gap about them. Each round gives them this many more.
_MORE_PASSES = 3
_MOST_PROXIMAL_PASSES = 100
# The fraction of the way to the weights that anchors go after a pass. One pass does not solve the
# problem about them, and at the whole way the two fall into a cycle.
_FOLLOWING = 0.5
_LEAST_FOLLOWING = 0.05
# Steps are doubled where the dual point's infeasibility is this many times the rest of the gap.
_IMBALANCE = 5
_MOST_STRETCH = 2**12
# Anchors rule out the sampling of blocks, so they must shorten a step by this factor to pay.
_WORTH_ANCHORS = 2


class HingeDual(ABC):
    """A dual point of all the examples, the weights that it gives, and their running mean."""

    def __init__(self, problem: StructuredProblem, penalty: SeparablePenalty) -> None:
        self.problem = problem
        self.penalty = penalty
        self.random = np.random.default_rng(0)
        width = problem.width
        self.state = WeightState(
            np.zeros(width),
            np.zeros(width),
            np.hstack([0 * penalty.l2, penalty.l1, penalty.rate, penalty.lower, penalty.upper]),
            problem.k,
            np.zeros((0, 0)),
            np.zeros(width),
            np.empty(width + 1, np.intp),
        )
        # The mean square of the feature of each row of W.
        design = problem.design
        self._squares = np.zeros(width // problem.k)
        self._squares[: design.shape[1]] = np.ones(design.shape[0]) @ (design * design)
        self._squares /= max(design.shape[0], 1)
        # What the anchors add to the state's θ.
        self._pull = np.zeros(width)
        self._following = _FOLLOWING
        # The factor on all the steps of a linear program, and the two parts of its latest gap.
        self._stretch = 1.0
        self._gap_about_anchors = 0.0
        self._gap_of_excess = 0.0
        self._rounds = 0
        self._sum = np.zeros(width + problem.n_coupled)
        self._sum_of_weights = 0.0
        self._limit_step(np.inf)
        self._anchor_at(np.zeros(width))

    @abstractmethod
    def resume(self, start: StructuredSolution) -> None:
        """Begin at these outputs and masses, with the anchors at its weights."""

    @abstractmethod
    def ask_oracle(self, may_sample: bool) -> bool:
        """Ask the oracle at the mean of the weights. Return whether it saw every example."""

    @abstractmethod
    def _sweep(self, number: int) -> float:
        """Make this pass of a round, add to the mean, and return the gap over the working set."""

    @abstractmethod
    def _masses(self) -> Array:
        """Return the dual variables as they stand."""

    @abstractmethod
    def _settle(self, masses: Array) -> None:
        """Take these dual variables as those to be certified."""

    @abstractmethod
    def _loss_and_gap(self) -> tuple[float, float]:
        """Return the loss at the mean, and how far below it the dual point's cut is there."""

    @abstractmethod
    def _mixture(self) -> tuple[StructuredOutputs, Array]:
        """Return the dual point's outputs and their masses."""

    def _limit_step(self, longest: float) -> None:
        """Anchor the rows of W that have no curvature, or so little that their step is too long."""
        problem = self.problem
        rate = self.penalty.rate[:, 0]
        own = np.where(rate > 0, rate**2 / 2, self.penalty.l2[:, 0])
        self._longest = longest
        curvature = self._raised(own, longest) / self._stretch
        # The strength of the square about the anchor, for each row of W.
        self._proximal = curvature - own
        self._proximal[: problem.n_coupled // problem.k] = 0.0
        self._anchored = np.flatnonzero(self._proximal)
        # Whether more than the intercepts have anchors. These then move after every pass, and only
        # the mean of the dual points is near feasible.
        self.is_proximal = len(self._anchored) > 1 and problem.gram is None and not rate.any()
        self.state.parameters[:, INVERSE_L2] = 1 / curvature
        self.state.theta[:] -= self._pull
        self._pull[:] = 0.0
        self._move_anchors(self.state.w, 1.0)
        sweeps.refresh(self.state, problem.n_coupled)

    def _raised(self, curvature: Array, longest: float) -> Array:
        """Return the rows' curvatures, raised to give this step where theirs is much longer.

        The intercepts, and any rows that are left with none, take a step of about what all the
        other weights give to a score.
        """
        problem = self.problem
        raised = np.where(curvature * _WORTH_ANCHORS < 1 / longest, 1 / longest, curvature)
        if np.count_nonzero(curvature == 0) == 1:
            raised[curvature == 0] = 0.0
        is_flat = raised == 0
        if problem.gram is not None:
            step = float(problem.gram.diagonal.mean()) / problem.strength / 2 or 1.0
        else:
            of_others = float(self._squares[~is_flat] @ (1 / raised[~is_flat]))
            step = (of_others or 1 / problem.weight.mean()) / (1 + self._squares[is_flat].sum())
        return np.where(is_flat, 1 / step, raised)

    def _move_anchors(self, w: Array, fraction: float) -> None:
        sweeps.move_anchors(self.state, self._pull, self._proximal, w, fraction)

    def damp(self) -> None:
        """Make the anchors follow more slowly, in case they and the passes are in a cycle."""
        self._following = max(self._following / 2, _LEAST_FOLLOWING)

    def _anchor_at(self, w: Array) -> None:
        """Move the anchors to these weights, and begin the means there."""
        self._move_anchors(w, 1.0)
        sweeps.refresh(self.state, self.problem.n_coupled)
        # The weights jitter from step to step, so the oracle is asked at a mean of them.
        self.mean = self._current()
        # That of the dual point to be certified.
        self.theta = self.state.theta - self._pull

    def improve(self, passes: int, enough: float, budget: Budget) -> None:
        """Pass over the working set, until the gap over it is down to `enough`."""
        self._rounds += 1
        if self.is_proximal:
            self._balance()
            passes = min(_MORE_PASSES * self._rounds, max(passes, _MOST_PROXIMAL_PASSES))
            self._follow_anchors(passes, budget)
        else:
            self._move_anchors(self.mean, 1.0)
            for number in range(passes):
                if self._sweep(number) <= enough or budget.spent:
                    break
            self._settle_as_it_stands()
        self.update_mean()

    def _balance(self) -> None:
        """Lengthen a linear program's steps while the anchors' pace is what holds its gap open."""
        if self.penalty.l2.any():
            return
        if self._gap_of_excess > _IMBALANCE * self._gap_about_anchors:
            factor = 2.0
        elif self._gap_of_excess < self._gap_about_anchors / 2:
            factor = 0.5
        else:
            return
        if 1 <= self._stretch * factor <= _MOST_STRETCH:
            self._stretch_steps(factor)

    def _stretch_steps(self, factor: float) -> None:
        """Multiply the step of every weight by this factor."""
        self._stretch *= factor
        self._limit_step(self._longest)

    def _settle_as_it_stands(self) -> None:
        """Take the latest dual point as the one to be certified."""
        self.theta = self.state.theta - self._pull
        self._settle(self._masses())

    def _follow_anchors(self, passes: int, budget: Budget) -> None:
        """Move the anchors after each pass, and settle on the mean of the dual points."""
        state = self.state
        theta = np.zeros(len(state.theta))
        masses: Array | float = 0.0
        total = 0
        for number in range(passes):
            self._sweep(number)
            theta += (number + 1) * (state.theta - self._pull)
            masses = masses + (number + 1) * self._masses()
            total += number + 1
            self._move_anchors(state.w, self._following)
            if budget.spent:
                break
        self.theta = theta / total
        self._settle(np.divide(masses, total))

    def blocks_to_visit(self, gaps: Array, number: int) -> tuple[Indices, float]:
        """Return the blocks of this pass in their order, and the gap that is not worth a step."""
        # A block that is passed over falls behind the moving anchors, and the mean with it.
        if self.is_proximal or number % _FULL_PASS_EVERY == 0:
            return self.random.permutation(len(gaps)), 0.0
        return self.random.permutation(sample_by_gap(gaps, self.random)), 0.02 * float(gaps.mean())

    def add_to_mean(self, weight: float) -> None:
        """Count the weights as they stand towards the next mean."""
        self._sum += weight * self._current()
        self._sum_of_weights += weight

    def update_mean(self) -> None:
        """Make `mean` that of the weights added since the last time, or else those that stand."""
        self.mean = self._sum / self._sum_of_weights if self._sum_of_weights else self._current()
        self._sum = np.zeros(len(self.mean))
        self._sum_of_weights = 0.0

    def _current(self) -> Array:
        """Return the image of w, and then any coefficients of the kernel."""
        return np.append(
            self.state.w, self.state.theta[: self.problem.n_coupled] / (self.problem.strength or 1)
        )

    def _penalty(self, point: Array) -> float:
        problem = self.problem
        image, A = np.split(point, [self.problem.width])
        of_kernel = problem.strength * float(A @ image[: len(A)]) / 2
        return self.penalty.value(image.reshape(-1, problem.k)) + of_kernel

    def gap(self) -> tuple[float, float]:
        """Return the absolute and the relative gap at the mean, as far as the oracle has told."""
        problem = self.problem
        width = problem.width
        penalty = self._penalty(self.mean)
        loss, gap = self._loss_and_gap()
        theta, mean = (each[:width].reshape(-1, problem.k) for each in (self.theta, self.mean))
        # The penalty has the slope θ at these weights.
        touching = self._current()
        rows = slice(None) if self.is_proximal else self._anchored
        on_rows = SeparablePenalty(*(each[rows] for each in self.penalty))
        touching[:width].reshape(mean.shape)[rows] = on_rows.with_slope(theta[rows], mean[rows])
        rise = penalty - self._penalty(touching)
        gap += abs(rise - float(self.theta @ (self.mean - touching)[:width]))
        # The certificate shrinks the whole dual point until it is feasible.
        excess = on_rows.excess(theta[rows])
        self._gap_about_anchors = gap
        self._gap_of_excess = (loss + penalty) * excess / (1 + excess)
        gap += self._gap_of_excess
        return gap, gap / max(loss + penalty, 1e-7 * problem.reference)

    def solution(self) -> StructuredSolution:
        """Return the mean of the weights, with the outputs that have mass."""
        image, A = np.split(self.mean, [self.problem.width])
        w = np.append(A, image[len(A) :])
        # Steps that cancel leave rounding errors behind.
        w[np.abs(w) < 1e-15 * np.abs(w).max()] = 0.0
        return StructuredSolution(w, *self._mixture())


def sample_by_gap(gaps: Array, random: np.random.Generator) -> Indices:
    """Return a sample in which a larger gap is likelier. No gap is trusted to be zero."""
    probabilities = 0.1 + gaps / (gaps.mean() + 1e-300)
    return np.flatnonzero((random.random(len(gaps)) < probabilities) | (gaps == gaps.max()))
