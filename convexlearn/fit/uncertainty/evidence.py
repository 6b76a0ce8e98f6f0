"""A Gaussian process's marginal likelihood, and a local search for its highest value.

For each output, with Q twice the least objective and m observations less the flat coefficients,

    −2·log p(y) = Q/σ² + m·log(2πσ²) + V,

where V is the logarithm of a determinant. So the best σ² is Q/m.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, total
from convexlearn.errors import dotted
from convexlearn.fit.compiling import recompiled
from convexlearn.fit.task import Task
from convexlearn.fit.uncertainty.weighting import (
    counts_of,
    likelihood_weights,
    objective_scale,
    reading_of,
)
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.kernels.base import Kernel
from convexlearn.kernels.combined import SumKernel
from convexlearn.kernels.numeric import LinearKernel
from convexlearn.model.uncertainty.belief import quietly
from convexlearn.model.uncertainty.process import Conditioned, conditioned
from convexlearn.problem.hessian import gram_of
from convexlearn.solvers.budget import Budget
from convexlearn.spec.tuning import settled
from convexlearn.spec.yaml_text import Key

# No parameter moves by more than this factor.
REACH = 1e6
_KERNEL_PARAMETERS = ("gamma", "length_scale", "period", "coef0")
_STEP = 1e-6


class Parts(NamedTuple):
    """Q, m and V, each by output."""

    squares: Array
    freedom: Array
    volume: Array


def observed(task: Task, values: Array) -> Array:
    """With a line for each output, which is zero on the rows that lack its target."""
    rows, k = task.samples["train"], task.head.n_outputs
    if rows.inputs.output is not None:
        return values * (rows.inputs.output == np.arange(k)[:, None])
    return np.where(np.isnan(rows.y.T.reshape(k, -1)), 0.0, values)


class Evidence(ABC):
    def __init__(self, task: Task) -> None:
        self.task, self.counts = task, observed(task, counts_of(task)).sum(axis=1)
        # The determinants are those of repeated rows. Precisions also narrow each row's density.
        logs = observed(task, np.log(task.training.weight)).sum(axis=1)
        self.narrowing = logs if reading_of(task) == "precision" else 0.0

    @abstractmethod
    def parts(self, values: dict[Key, float]) -> Parts:
        """At these values of some of the spec's keys. Raises LinAlgError where it is singular."""

    def slopes(self, values: dict[Key, float], noise: Array) -> Array:
        """Those of −log p(y) in the logarithms of the values that `parts` was last given."""
        here = self.cost(self.parts(values), noise)
        moved = (self.parts(values | {k: v * np.exp(_STEP)}) for k, v in values.items())
        return np.array([self.cost(each, noise) - here for each in moved]) / _STEP

    def pooled(self, by_output: Array) -> Array:
        """Tasks share one noise."""
        return by_output.sum(keepdims=True) if self.task.head.kind == "tasks" else by_output

    def likeliest_noise(self, parts: Parts) -> Array:
        return self.pooled(parts.squares) / self.pooled(parts.freedom)

    def cost(self, parts: Parts, noise: Array) -> float:
        each = parts.squares / noise + parts.freedom * np.log(2 * np.pi * noise) + parts.volume
        return float(np.sum(each - self.narrowing)) / 2


class OnFeatures(Evidence):
    """V = log det(X′WX + P) − log det P over the penalised coefficients, in their own units."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.problem, self.unit, k = task.problem, objective_scale(task), task.head.n_outputs
        local = [
            (t.operator, t.function.local(t.at(np.zeros(self.problem.width))))
            for t in self.problem.blocks
        ]
        self.pull = -total(operator.adjoint(own.slope) for operator, own in local).reshape(k, -1)
        if (design := self.problem.per_output) is None:
            self.grams = total(gram_of(operator, own.curvature()) for operator, own in local)[None]
        else:
            self.grams = design.blocks(vars(local[0][1].curvature())["diagonal"])
        self.scale = np.append(task.coordinates.scale, 1.0)[: self.pull.shape[1]]

    def _prior(self, values: dict[Key, float]) -> Array:
        found, regularizers = np.zeros(self.problem.width), self.task.spec.regularizer
        factors = {
            dotted(key[:2]): v / regularizers[int(key[1])].strength for key, v in values.items()
        }
        for term in self.problem.penalties:
            square = as_quadratic(term.function)
            assert square is not None
            found += factors.get(term.origin, 1.0) * term.operator.diagonal(1 / square.softness)
        return found[: len(self.scale)]

    def parts(self, values: dict[Key, float]) -> Parts:
        prior, blocks = self._prior(values), self.problem.blocks
        whole, is_flat = self.grams + np.diag(prior), prior == 0
        volume = 2 * np.log(np.linalg.cholesky(whole / self.unit).diagonal(0, 1, 2)).sum(axis=1)
        volume += 2 * np.log(self.scale[is_flat]).sum() - np.log(prior[~is_flat] / self.unit).sum()
        self.mean: Array = np.linalg.solve(whole, self.pull[..., None])[..., 0].astype(float)
        residuals = [block.at(self.mean.ravel()) for block in blocks]
        each = [r * b.function.derivatives(r)[0] for b, r in zip(blocks, residuals, strict=True)]
        if (design := self.problem.per_output) is None:
            squares = np.array([sum(own.sum() for own in each)])
        else:
            squares = design.on_scores(each[0]).sum(axis=1)
        squares = (squares + self.mean**2 @ prior) / self.unit
        return Parts(squares, self.counts - is_flat.sum(), np.resize(volume, len(squares)))


class OnKernel(Evidence):
    """V = log det(I + WK/β), with a further factor for an intercept."""

    def __init__(self, task: Task, kernel: Kernel | None) -> None:
        super().__init__(task)
        rows, self.kernel = task.samples["train"], kernel or LinearKernel()
        self.points = rows.inputs.matrix
        if kernel is None:
            self.points = task.features.points(quietly(task.training.table), self.kernel)
        self.weight = observed(task, likelihood_weights(task))
        self.y = observed(task, (rows.y.T - rows.offset))
        self.fits: list[Conditioned] = []

    def strength(self, values: dict[Key, float]) -> float:
        each = enumerate(self.task.spec.regularizer)
        strengths = (values.get(("regularizer", j, "strength"), own.strength) for j, own in each)
        return sum(strengths) / objective_scale(self.task)

    def _prior(self, values: dict[Key, float]) -> Array:
        own = {key[1:]: value for key, value in values.items() if key[0] == "kernel"}
        kernel = settled(self.kernel, own) if own else self.kernel
        prior = kernel.pairs(self.points, self.points).matrix()
        prior /= self.strength(values)
        return prior

    def parts(self, values: dict[Key, float]) -> Parts:
        has_intercept, self.fits = self.task.spec.intercept, []
        self.fits = conditioned(self._prior(values), self.weight, self.y, has_intercept)
        squares, volume = np.empty((2, len(self.y)))
        for fit in self.fits:
            squares[fit.outputs], volume[fit.outputs] = fit.squares, fit.log_volume
        return Parts(squares, self.counts - has_intercept, volume)

    def slopes(self, values: dict[Key, float], noise: Array) -> Array:
        """½ tr((P − αα′/σ²)·dK/β), with dK a difference of two matrices."""
        prior, noise = self._prior(values), np.resize(noise, len(self.y))
        pull = np.zeros(prior.shape)
        for fit in self.fits:
            own = len(fit.outputs) * fit.precision() - fit.alpha / noise[fit.outputs] @ fit.alpha.T
            pull[np.ix_(fit.rows, fit.rows)] += own / 2

        def slope(key: Key) -> float:
            if key[0] != "kernel":
                share = values[key] / objective_scale(self.task) / self.strength(values)
                return -share * float(np.vdot(pull, prior))
            moved = self._prior(values | {key: values[key] * float(np.exp(_STEP))})
            return float(np.vdot(pull, moved - prior)) / _STEP

        return np.array(list(map(slope, values)))


def parameters_of(task: Task) -> dict[Key, float]:
    """All that a search may choose, as they stand."""
    each = enumerate(task.spec.regularizer)
    found: dict[Key, float] = {
        ("regularizer", j, "strength"): r.strength for j, r in each if r.strength
    }
    return found | (dict(_of_kernel(task.kernel, ("kernel",))) if task.kernel else {})


def _of_kernel(kernel: Kernel, at: Key) -> Iterator[tuple[Key, float]]:
    """The strength stands for the scale of the whole, and so of a sum's first part."""
    yield from (((*at, name), v) for name in _KERNEL_PARAMETERS if (v := getattr(kernel, name, 0)))
    for j, part in enumerate(getattr(kernel, "kernels", ())):
        if j and isinstance(kernel, SumKernel):
            yield (*at, "kernels", j, "scale"), part.scale
        yield from _of_kernel(part, (*at, "kernels", j))


def at_chosen(task: Task, chosen: dict[str, float]) -> Task:
    keys = parameters_of(task) if chosen else {}
    if not (values := {key: chosen[dotted(key)] for key in keys if dotted(key) in chosen}):
        return task
    own = recompiled(task, settled(task.spec, values), task.training, task.test)
    return replace(own, warnings=task.warnings, timings=task.timings, tuning=task.tuning)


def search(
    evidence: Evidence, start: dict[Key, float], noise: Array | None, budget: Budget
) -> dict[Key, float]:
    """L-BFGS on the logarithms. Without `noise`, that is at its best throughout."""
    from scipy.optimize import minimize

    first, best = np.array(list(start.values())), (np.inf, start)

    def cost(moves: Array) -> tuple[float, Array]:
        nonlocal best
        if budget.spent:
            raise StopIteration
        values = dict(zip(start, (first * np.exp(moves)).tolist(), strict=True))
        try:
            parts = evidence.parts(values)
            own = evidence.likeliest_noise(parts) if noise is None else noise
            value, slopes = evidence.cost(parts, own), evidence.slopes(values, own)
        except np.linalg.LinAlgError:
            value, slopes = np.nan, np.zeros(len(first))
        budget.report(None)
        if not np.isfinite([value, *slopes]).all():
            return best[0] / size + 10.0, np.zeros(len(first))
        best = (value, values) if value < best[0] else best
        return value / size, slopes / size

    size, reach = float(evidence.counts.sum()), np.log(REACH)
    options: Any = {"maxiter": 200, "ftol": 1e-11, "gtol": 1e-7}
    budget.begin("marginal likelihood")
    with suppress(StopIteration):
        limits = [(-reach, reach)] * len(first)
        minimize(cost, 0 * first, method="L-BFGS-B", jac=True, bounds=limits, options=options)
    return best[1]
