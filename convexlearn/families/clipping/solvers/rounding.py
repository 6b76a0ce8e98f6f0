"""Models for the clipped objective: fit the kept rows, keep the rows under the cap, and repeat.

Neither step raises the objective. Where it ends depends on where it starts.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, row_squares
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.inputs.weights import loss_weights
from convexlearn.compiler.outcome import SolveResult
from convexlearn.compiler.task import EncodedRows, Task
from convexlearn.errors import UnboundedError
from convexlearn.families.clipping.formulation.design import strengths_of
from convexlearn.families.clipping.problem import ClippedRelaxation, ParameterMoments
from convexlearn.families.kernel.family import KernelFamily
from convexlearn.families.kernel.formulation import CACHE_FRACTION, kernel_problem
from convexlearn.families.kernel.linear_form import with_any_kernel
from convexlearn.features.gram import Gram
from convexlearn.kernels.pairs import Computed
from convexlearn.losses.clipping import RelaxedClipping
from convexlearn.model.kernel_expansion import KernelExpansion
from convexlearn.solvers.budget import Budget

# Every start gets two fits, and so many of the best go on until they settle.
_FINALISTS = 3
_MOST_FITS = 100
_SHARES = (0.5, 0.75, 0.9)
# Draws from the relaxed distribution at each scale, of which the best is a start.
_DRAWS = 64
_SCALES = (1.0, 0.3, 0.1)


class ScoredModel(NamedTuple):
    """A model on the training rows."""

    objective: float
    # Its scores without the offset, from the origin.
    scores: Array
    # ‖w‖, where the penalty is ½‖w‖².
    length: float


class Refit(NamedTuple):
    scored: ScoredModel
    kept: Mask
    outcome: SolveResult
    is_proved: bool


def least_share(values: Array, weight: Array, share: float) -> Mask:
    """The rows with the least values that hold this share of the weight, and any tied with them."""
    order = np.argsort(values, kind="stable")
    place = np.searchsorted(np.cumsum(weight[order]), share * weight.sum() * (1 - 1e-12))
    last = values[order[min(int(place), len(order) - 1)]]
    return values <= last + 1e-10 * abs(last)


class ClippedObjective:
    """The training rows under the clipped objective, and the convex problem on any of them."""

    def __init__(self, task: Task, gram: Gram | None) -> None:
        spec = task.spec
        sample = task.samples["train"]
        loss = task.spec.loss
        assert isinstance(loss, RelaxedClipping)
        self.task = task
        self.gram = gram
        self.sample = sample
        self.loss = loss.rowwise(sample.y)
        self.strengths = strengths_of(task)
        self.weight = loss_weights(spec, task.schema, sample.y, sample.weight)
        self.origin = loss.centre(sample.y, self.weight, sample.offset) if spec.intercept else 0.0
        self.shift = np.zeros(len(sample.y)) + (self.origin - loss.anchor(sample.y)) + sample.offset
        # The weights already hold the classes' and the reduction.
        self._plain = spec.model_copy(
            update={
                "loss": loss.base,
                "outputs": spec.outputs.model_copy(update={"class_weight": None}),
                "solve": spec.solve.model_copy(update={"solver": "auto", "form": "auto"}),
            }
        )

    @property
    def least_cap(self) -> float:
        """What the cheapest row costs when it is clipped."""
        return self.loss.cap * float(self.weight.min())

    def losses(self, scores: Array) -> Array:
        return self.loss.values(self.shift + scores)

    def scored(self, scores: Array, length: float) -> ScoredModel:
        objective = float(self.weight @ self.loss.clipped(self.shift + scores)) + length**2 / 2
        return ScoredModel(objective, scores, length)

    def of_model(
        self, coef: Array, intercept: float, machine: KernelExpansion | None
    ) -> ScoredModel:
        matrix = self.sample.inputs.matrix
        if machine is None or self.gram is None:
            products = matrix @ coef
            square = self.strengths @ coef**2
        else:
            A = np.zeros(len(self.weight))
            A[np.searchsorted(matrix.rows, machine.support.rows)] = coef
            products = self.gram @ A
            square = self.strengths[0] * max(A @ products, 0.0)
        return self.scored(products + (intercept - self.origin), float(np.sqrt(square)))

    @cached_property
    def constant(self) -> ScoredModel:
        """About the best constant. Far ones stand for those that clip a whole class."""
        n = len(self.weight)
        levels = [0.0]
        if self.task.spec.intercept:
            good = self.loss.inside - self.shift
            levels += [good[least_share(good, self.weight, k / 16)].max() for k in range(1, 16)]
            for step in self.loss.unit * np.exp2(np.arange(-1, 11)):
                levels += [good.min() - step, good.max() + step]
        found = [self.scored(np.full(n, level), 0.0) for level in levels]
        least = min(each.objective for each in found)
        return next(each for each in found if each.objective <= least * (1 + 1e-12))

    def on(self, kept: Indices) -> CompiledTask:
        """The base loss on these rows, with the features and the kernel as they are."""
        task = self.task
        spec = self._plain
        gram = self.gram
        (inputs, y, _, offset) = self.sample
        matrix = inputs.matrix[kept] if gram is None else inputs.matrix.take(kept)
        offset = offset[kept] if isinstance(offset, np.ndarray) else offset
        rows = EncodedRows(inputs._replace(matrix=matrix), y[kept], self.weight[kept], offset)
        task = replace(task.without_problem(), spec=spec, samples={"train": rows})
        if gram is None:
            return with_any_kernel(task)
        pairs = Computed((len(kept), len(kept)), lambda i, j: gram.block(kept[i], kept[j]))
        part = Gram(pairs, gram.diagonal[kept], CACHE_FRACTION * spec.solve.memory * 1e9 / 2)
        return KernelFamily.on_problem(task, kernel_problem(spec, task.schema, rows, [part]))


class Alternation:
    """It begins with the fit to all rows, so its best is never worse than that."""

    def __init__(self, rows: ClippedObjective, budget: Budget) -> None:
        self.rows = rows
        self.budget = budget
        self._seen: dict[bytes, ScoredModel | None] = {}
        self.best = self._refit(everything := np.ones(len(rows.weight), bool))
        self.plain = self._seen[np.packbits(everything).tobytes()] = self.best.scored

    def _refit(self, kept: Mask) -> Refit:
        task = self.rows.on(np.flatnonzero(kept))
        with self.budget.nested():
            outcome = task.solve(self.budget)
        assert isinstance(outcome.coef, np.ndarray)
        scored = self.rows.of_model(outcome.coef, float(outcome.intercept), outcome.machine)
        is_proved = outcome.attained and outcome.certificate.proves(task.spec.solve.tolerance)
        return Refit(scored, kept, outcome, is_proved)

    def _tried(self, kept: Mask) -> Refit | None:
        """None where these rows have no fit, or there is no time."""
        y = self.rows.sample.y[kept]
        fades = not self.rows.loss.function.attains_minimum
        if not len(y) or self.budget.spent:
            return None
        spec = self.rows.task.spec
        if fades and spec.intercept and spec.loss.classifies and y.min() == y.max():
            return None
        try:
            return self._refit(kept)
        except UnboundedError:
            return None

    def _fit(self, kept: Mask) -> ScoredModel | None:
        if (key := np.packbits(kept).tobytes()) not in self._seen:
            found = self._tried(kept)
            self._seen[key] = found and found.scored
            if found and found.is_proved and found.scored.objective < self.best.scored.objective:
                self.best = found
        return self._seen[key]

    def kept_by(self, scores: Array) -> Mask:
        return self.rows.losses(scores) <= self.rows.loss.cap

    def _descend(self, scored: ScoredModel, most: int) -> ScoredModel:
        for _ in range(most):
            new = self._fit(self.kept_by(scored.scores))
            if new is None or not new.objective < scored.objective:
                break
            scored = new
        return scored

    def improve(self, starts: Iterable[Mask]) -> None:
        found = [self._descend(first, 1) for kept in starts if (first := self._fit(kept))]
        distinct = {each.objective: each for each in found}
        for objective in sorted(distinct)[:_FINALISTS]:
            self._descend(distinct[objective], _MOST_FITS)

    def settled(self) -> Refit:
        """The best, as the fit to just those rows that it keeps under the cap."""
        best = self.best
        slack = 1 + self.rows.task.spec.solve.tolerance
        for _ in range(_MOST_FITS):
            kept = self.kept_by(best.scored.scores)
            if (kept == best.kept).all() or (new := self._tried(kept)) is None:
                break
            most = min(self.best.scored.objective * slack, self.plain.objective)
            if not new.is_proved or new.scored.objective > most:
                break
            best = new
        return best

    def first_starts(self, central: Mask) -> Iterator[Mask]:
        """Those that need no relaxation: the plain fit, the constant and the central rows."""
        yield self.kept_by(self.plain.scores)
        yield least_share(self.rows.losses(self.plain.scores), self.rows.weight, _SHARES[0])
        yield self.kept_by(self.rows.constant.scores)
        yield central

    def roundings(
        self, problem: ClippedRelaxation, point: ParameterMoments, seed: int | None
    ) -> Iterator[Mask]:
        """The rows with the largest ρ, and those that the mean keeps. With a seed there are more,
        and those that the best draws keep."""
        rho = problem.envelope(point).kept
        level = problem.shift - self.rows.shift
        yield least_share(1 - rho, problem.weight, _SHARES[0])
        yield self.kept_by(level + problem.X @ point.mean)
        if seed is None:
            return
        yield rho >= 0.5
        yield from (least_share(1 - rho, problem.weight, share) for share in _SHARES[1:])
        random = np.random.default_rng(seed)
        p = problem.n_features
        for scale in _SCALES:
            noise = random.standard_normal((_DRAWS, point.spread.shape[1])) @ point.spread.T
            draws = point.mean + scale * noise
            pairs = zip(draws, np.sqrt(row_squares(draws[:, :p])), strict=True)
            found = (self.rows.scored(level + problem.X @ theta, size) for theta, size in pairs)
            yield self.kept_by(min(found, key=lambda each: each.objective).scores)
