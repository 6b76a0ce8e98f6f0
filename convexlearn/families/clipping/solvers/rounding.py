"""Models for the clipped objective: fit the kept rows, keep the rows under the cap, and repeat.

Neither step raises the objective. Where it ends depends on where it starts.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, row_squares
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.outcome import SolveResult
from convexlearn.compiler.task import EncodedRows
from convexlearn.errors import UnboundedError
from convexlearn.families.clipping.formulation.objective import (
    ClippedObjective,
    ScoredModel,
    lowest_fraction,
)
from convexlearn.families.clipping.problem import ClippedRelaxation, ParameterMoments
from convexlearn.families.kernel.family import KernelFamily
from convexlearn.families.kernel.formulation import CACHE_FRACTION, kernel_problem
from convexlearn.families.kernel.linear_form import with_any_kernel
from convexlearn.features.gram import Gram
from convexlearn.kernels.pairs import Computed
from convexlearn.model.capabilities import AffinePredictor
from convexlearn.solvers.budget import Budget

# Every start gets two fits, and so many of the best go on until they settle.
_FINALISTS = 3
_MOST_FITS = 100
_FRACTIONS = (0.5, 0.75, 0.9)
# Draws from the relaxed distribution at each scale, of which the best is a start.
_DRAWS = 64
_SCALES = (1.0, 0.3, 0.1)


class Refit(NamedTuple):
    """A convex fit to some of the rows."""

    scored: ScoredModel
    kept: Mask
    outcome: SolveResult
    is_proved: bool


def base_task_on(clipped: ClippedObjective, kept: Indices) -> CompiledTask:
    """Return the base loss on the kept rows, with the features and the kernel as they are."""
    task = clipped.task
    spec = clipped.base_spec
    gram = clipped.gram
    (inputs, y, _, offset) = clipped.sample
    matrix = inputs.matrix[kept] if gram is None else inputs.matrix.take(kept)
    offset = offset[kept] if isinstance(offset, np.ndarray) else offset
    sample = EncodedRows(inputs._replace(matrix=matrix), y[kept], clipped.weight[kept], offset)
    task = replace(task.without_problem(), spec=spec, samples={"train": sample})
    if gram is None:
        return with_any_kernel(task)
    pairs = Computed((len(kept), len(kept)), lambda i, j: gram.block(kept[i], kept[j]))
    part = Gram(pairs, gram.diagonal[kept], CACHE_FRACTION * spec.solve.memory * 1e9 / 2)
    return KernelFamily.on_problem(task, kernel_problem(spec, task.schema, sample, [part]))


class Alternation:
    """The local search, and the best model that it has found.

    It begins with the fit to all rows, so its best is never worse than that.
    """

    def __init__(self, clipped: ClippedObjective, budget: Budget) -> None:
        self.clipped = clipped
        self.budget = budget
        self._seen: dict[bytes, ScoredModel | None] = {}
        everything = np.ones(len(clipped.weight), bool)
        self.best = self._refit(everything)
        self.plain = self.best.scored
        self._seen[np.packbits(everything).tobytes()] = self.plain

    def _refit(self, kept: Mask) -> Refit:
        task = base_task_on(self.clipped, np.flatnonzero(kept))
        with self.budget.nested():
            outcome = task.solve(self.budget)
        assert isinstance(outcome.predictor, AffinePredictor)
        scored = self.clipped.of_model(outcome.predictor)
        is_proved = outcome.attained and outcome.certificate.proves(task.spec.solve.tolerance)
        return Refit(scored, kept, outcome, is_proved)

    def _tried(self, kept: Mask) -> Refit | None:
        """Return the fit to these rows, or None if they have none or there is no time."""
        y = self.clipped.sample.y[kept]
        fades = not self.clipped.loss.function.attains_minimum
        if not len(y) or self.budget.spent:
            return None
        spec = self.clipped.task.spec
        if fades and spec.intercept and spec.loss.classifies and y.min() == y.max():
            return None
        try:
            return self._refit(kept)
        except UnboundedError:
            return None

    def _fit(self, kept: Mask) -> ScoredModel | None:
        """Return the model of these rows, which is fitted only once, and keep it if it is best."""
        if (key := np.packbits(kept).tobytes()) not in self._seen:
            refit = self._tried(kept)
            self._seen[key] = refit and refit.scored
            if refit and refit.is_proved and refit.scored.objective < self.best.scored.objective:
                self.best = refit
        return self._seen[key]

    def kept_by(self, scores: Array) -> Mask:
        """Return the rows whose loss at these scores is within the cap."""
        return self.clipped.losses(scores) <= self.clipped.loss.cap

    def _descend(self, scored: ScoredModel, max_fits: int) -> ScoredModel:
        for _ in range(max_fits):
            new = self._fit(self.kept_by(scored.scores))
            if new is None or not new.objective < scored.objective:
                break
            scored = new
        return scored

    def improve(self, starts: Iterable[Mask]) -> None:
        """Take two steps from each start, and follow the best few until they settle."""
        models = [self._descend(first, 1) for kept in starts if (first := self._fit(kept))]
        distinct = {each.objective: each for each in models}
        for objective in sorted(distinct)[:_FINALISTS]:
            self._descend(distinct[objective], _MOST_FITS)

    def settled(self) -> Refit:
        """Return the best model, as the fit to just those rows that it keeps under the cap."""
        best = self.best
        slack = 1 + self.clipped.task.spec.solve.tolerance
        for _ in range(_MOST_FITS):
            kept = self.kept_by(best.scored.scores)
            if (kept == best.kept).all() or (new := self._tried(kept)) is None:
                break
            limit = min(self.best.scored.objective * slack, self.plain.objective)
            if not new.is_proved or new.scored.objective > limit:
                break
            best = new
        return best

    def first_starts(self, central: Mask) -> Iterator[Mask]:
        """Yield starts that need no relaxation: the plain fit, the constant and central rows."""
        yield self.kept_by(self.plain.scores)
        yield lowest_fraction(
            self.clipped.losses(self.plain.scores), self.clipped.weight, _FRACTIONS[0]
        )
        yield self.kept_by(self.clipped.constant.scores)
        yield central

    def roundings(
        self, problem: ClippedRelaxation, point: ParameterMoments, seed: int | None
    ) -> Iterator[Mask]:
        """Yield starts from the relaxation: the rows of largest ρ, and those that its mean keeps.

        With a seed there are more of the first kind, and the rows that the best draws keep.
        """
        rho = problem.envelope(point).kept
        level = problem.shift - self.clipped.shift
        yield lowest_fraction(1 - rho, problem.weight, _FRACTIONS[0])
        yield self.kept_by(level + problem.X @ point.mean)
        if seed is None:
            return
        yield rho >= 0.5
        yield from (
            lowest_fraction(1 - rho, problem.weight, fraction) for fraction in _FRACTIONS[1:]
        )
        random = np.random.default_rng(seed)
        p = problem.n_features
        for scale in _SCALES:
            noise = random.standard_normal((_DRAWS, point.factor.shape[1])) @ point.factor.T
            draws = point.mean + scale * noise
            pairs = zip(draws, np.sqrt(row_squares(draws[:, :p])), strict=True)
            models = (self.clipped.scored(level + problem.X @ theta, size) for theta, size in pairs)
            yield self.kept_by(min(models, key=lambda each: each.objective).scores)
