"""The working set under any penalties whose sum has a prox: a subspace, priced by that prox.

Where penalties overlap, a coefficient has no threshold of its own, since several terms share the
work of holding it at zero or at its neighbour. But a proximal gradient step from a subproblem's
solution leaves the subspace exactly where that solution is not optimal, and its duals are those of
the whole problem. So the zeros and ties that the step breaks most are released.
"""

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Mask, total
from convexlearn.features.operators import Selection, as_array
from convexlearn.functions.norms import GroupNorm
from convexlearn.functions.of_norm import OfNorm
from convexlearn.problem.metric import natural_metric
from convexlearn.problem.spaces import has_short_rows
from convexlearn.problem.subspace import Subspace, kept_duals, may_vanish, possible_ties
from convexlearn.problem.terms import Problem, Solution
from convexlearn.solvers.native.composite.prox import CompositeProx
from convexlearn.solvers.subproblems import some_slope

_FIRST_SIZE = 100
# The lengths of the step, in natural units. A short one shows all that would leave the subspace.
_SHORT_STEP = 0.1
_LONGER_STEPS = 3.0, 1e2, 3e3, 1e5, 3e6
# The gradient is magnified by this factor to find what is close to leaving, too. The factor grows
# each round, since where duals are not unique the rounds would find a few features at a time.
_FORESIGHT = 1.15
_FORESIGHT_GROWTH = 1.04
# A score below this fraction of the largest, or below this size, is the prox's own error.
_NEGLIGIBLE_FRACTION = 1e-4
_NEGLIGIBLE = 1e-10
# How often a zero or a tie may be held again, which is limited so that the rounds end.
_MOST_DROPS = 2


class SubspaceIterate:
    """The point and duals of the whole problem, and which of its zeros and ties are released."""

    def __init__(self, problem: Problem, start: Solution | None) -> None:
        self.problem = problem
        # Smooth penalties count with the loss, since a long step's sweeps would crawl under them.
        self.nonsmooth = [term for term in problem.penalties if not term.function.smooth]
        self.prox = CompositeProx(self.nonsmooth, problem.width)
        metric = natural_metric(problem)
        self.mobility = 1 / np.maximum(metric, 1e-6 * metric.max() + 1e-300)
        self.ties = possible_ties(problem)
        self.n_outputs = problem.per_output.k if problem.per_output else 1
        # Each mask and score has an entry for every coefficient, and then one for every tie.
        self.always = np.append(
            self._in_any_output(_never_zero(problem)) > 0, np.zeros(len(self.ties.rows), bool)
        )
        self.released = self.always.copy()
        self.dropped = np.zeros(len(self.always))
        self.width = 0
        self.foresight = _FORESIGHT
        self.is_warm = start is not None
        self.may_drop = False
        n_blocks = len(problem.blocks)
        if start is None:
            self.w = np.zeros(problem.width)
            self.loss_duals = [some_slope(block, problem.score_unit) for block in problem.blocks]
        else:
            self.w = start.w
            self.loss_duals = start.duals[:n_blocks]
            dual_of = dict(zip(problem.terms, start.duals, strict=True))
            self.prox.start([dual_of[term] for term in self.nonsmooth])
        self._price(is_exact=False)
        self.released |= self._scores(self.w) > _NEGLIGIBLE

    @property
    def sweeps(self) -> int:
        """How many sweeps its pricing has taken."""
        return self.prox.sweeps

    def _price(self, is_exact: bool) -> None:
        """Score every zero and tie by how far a step against the loss's gradient breaks it."""
        problem = self.problem
        self.fixed_duals = dict(zip(problem.blocks, self.loss_duals, strict=True))
        for term in problem.penalties:
            if term.function.smooth:
                self.fixed_duals[term] = term.function.derivatives(term.at(self.w))[0]
        parts = parallel.each(
            lambda term: term.operator.adjoint(self.fixed_duals[term]), list(self.fixed_duals)
        )
        self.gradient = total(parts)
        root = np.sqrt(self.mobility)
        # The step that the steepest gradient would make, along each coefficient.
        self.level = _SHORT_STEP * root * (np.abs(self.gradient * root).max() + 1e-300)
        self.scores = self._scores(self._step(self.gradient, _SHORT_STEP, is_exact))
        self.duals = self.prox.duals()

    def _step(self, gradient: Array, length: float, is_exact: bool) -> Array:
        mobility = length * self.mobility
        accuracy, most_sweeps = (1e-9, 150) if is_exact else (1e-3, 30)
        return self.prox(self.w - mobility * gradient, mobility, self.w, accuracy, most_sweeps)

    def _scores(self, x: Array) -> Array:
        """Return how far x is from each zero and tie, in units of the level."""
        ties = self.ties
        of_ties = np.abs(ties.at(x)) / (ties.end_scales * self.level[ties.ends])
        return np.append(self._in_any_output(np.abs(x) / self.level), of_ties)

    def _in_any_output(self, scores: Array | Mask) -> Array:
        """Return for each coefficient its feature's highest score, since outputs share columns."""
        return np.tile(scores.reshape(self.n_outputs, -1).max(axis=0), self.n_outputs)

    def next_subproblem(self) -> tuple[Problem, Solution | None]:
        """Return the problem on the next subspace, and where to start on it."""
        p = self.problem.width
        # A ball's multiplier would grow with the whole gradient, and undo the foresight.
        is_magnified = ~self.released[:p] | bool(len(self.ties.rows))
        magnified = np.where(is_magnified, self.foresight, 1.0) * self.gradient
        self.foresight *= _FORESIGHT_GROWTH
        ahead = self._scores(self._step(magnified, _SHORT_STEP, is_exact=False))
        outside = np.where(self.released, 0.0, self.scores)
        least = max(_NEGLIGIBLE_FRACTION * outside.max(), _NEGLIGIBLE)
        scores = np.where(self.scores > least, self.scores + ahead, ahead)
        is_wanted = scores > least
        if self.may_drop:
            idle = self.released & ~is_wanted & ~self.always & (self.dropped < _MOST_DROPS)
            self.dropped += idle
            self.released &= ~idle
        candidates = np.where(is_wanted & ~self.released, scores, 0.0)
        count = max(self.width, _FIRST_SIZE * self.n_outputs)
        self.released[:p] |= self._best_features(candidates[:p], is_wanted, count)
        is_free = self.released[:p]
        ties = self.ties
        is_inside = is_free[ties.starts] & is_free[ties.ends]
        self.released[p:] |= _highest(candidates[p:] * is_inside, count)
        if not is_free.any():
            is_free[:: p // self.n_outputs] = True
            is_inside = is_free[ties.starts] & is_free[ties.ends]
        # A tie to a coefficient at zero would hold its neighbour there too.
        self.released[p:] |= is_free[ties.starts] != is_free[ties.ends]
        self.subspace = Subspace(~is_free, ties.where(is_inside & ~self.released[p:]))
        subproblem, kept = self.subspace.restricted(self.problem)
        self.width = subproblem.width
        duals = kept_duals(self.solution().duals, kept)
        start = Solution(self.subspace.coordinates(self.w), duals)
        return subproblem, start if self.is_warm else None

    def _best_features(self, candidates: Array, is_wanted: Mask, count: int) -> Mask:
        """Return about this many best candidates. Runs count as one, and groups are whole."""
        p = len(candidates)
        if len(self.ties.rows) and np.count_nonzero(candidates) > count:
            runs = Subspace(candidates == 0, self.ties.where(~is_wanted[p:]))
            by_run = np.zeros(runs.width + 1)
            np.maximum.at(by_run, runs.variable, candidates)
            chosen = _highest(by_run, count)[runs.variable]
        else:
            chosen = _highest(candidates, count)
        best = chosen.copy()
        for term in self.problem.penalties:
            norm = term.function.norm if isinstance(term.function, OfNorm) else None
            if isinstance(norm, GroupNorm) and len(norm.sizes) > 1:
                assert isinstance(term.operator, Selection)
                columns = term.operator.columns
                has_any = np.add.reduceat(chosen[columns], np.cumsum(norm.sizes) - norm.sizes) > 0
                best[columns[has_any.repeat(norm.sizes)]] = True
        return best & (candidates > 0)

    def adopt(self, solution: Solution, is_exact: bool) -> float:
        """Take over a subproblem's solution, and return the highest score left outside it."""
        self.is_warm = True
        self.may_drop = not is_exact
        self.w = self.subspace.point(solution.w)
        self.loss_duals = solution.duals[: len(self.problem.blocks)]
        self._price(is_exact)
        highest = float(np.max(self.scores, where=~self.released, initial=0.0))
        return min(highest, self._improve_duals()) if is_exact else highest

    def _improve_duals(self) -> float:
        """Lengthen the step for as long as its duals improve, and return about their gap.

        A short step's duals point along w, and so take over all its error. A long step's are free
        to cancel the gradient, but its sweeps converge only from nearby.
        """
        problem = self.problem
        arguments = problem.arguments(self.w)
        size = problem.size(problem.value(arguments))
        best = np.inf
        for length in _LONGER_STEPS:
            self._step(self.gradient, length, is_exact=True)
            residual = _SHORT_STEP * self.mobility * (self.gradient + self.prox.pull) / self.level
            gap = np.abs(residual).max() + self.prox.complementarity_gap(self.w) / size
            if not gap < best:
                break
            self.duals = self.prox.duals()
            has_halved = gap < best / 2
            best = gap
            if gap < _NEGLIGIBLE or not has_halved:
                break
        self.prox.start(self.duals)
        return float(best)

    def solution(self) -> Solution:
        dual_of = self.fixed_duals | dict(zip(self.nonsmooth, self.duals, strict=True))
        return Solution(self.w, [dual_of[term] for term in self.problem.terms])


def _highest(scores: Array, count: int) -> Mask:
    """Return where the highest of the positive scores are."""
    threshold = np.partition(scores, -count)[-count] if count < len(scores) else 0.0
    return (scores >= threshold) & (scores > 0)


def _never_zero(problem: Problem) -> Mask:
    """Return the coefficients that every subproblem has.

    Those are the ones that no penalty holds at zero, and the two that move each long row most.
    """
    always = ~may_vanish(problem)
    for term in problem.penalties:
        if not has_short_rows(term):
            rows = as_array(term.operator)
            always[rows.argmax(axis=1)] = True
            always[rows.argmin(axis=1)] = True
    return always
