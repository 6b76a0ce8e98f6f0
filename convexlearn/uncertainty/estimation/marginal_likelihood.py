"""A Gaussian process's marginal likelihood.

For each output, with Q twice the least objective and m observations less the flat coefficients,

    −2·log p(y) = Q/σ² + m·log(2πσ²) + V,

where V is the logarithm of a determinant. So the best σ² is Q/m.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from copy import copy
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, dense, total
from convexlearn.compiler.family import CompiledTask, ExplicitTask
from convexlearn.errors import dotted
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.kernels.base import Kernel
from convexlearn.kernels.numeric import LinearKernel
from convexlearn.problem.hessian import gram_of
from convexlearn.spec.yaml_text import Key
from convexlearn.uncertainty.estimation.search_space import Values, kernel_at, parameters_of
from convexlearn.uncertainty.estimation.weights import (
    counts_of,
    likelihood_weights,
    objective_scale,
    reading_of,
)
from convexlearn.uncertainty.prediction.base import without_warnings
from convexlearn.uncertainty.prediction.gaussian_process import ConditionedProcess, conditioned

_STEP = 1e-6


class EvidenceTerms(NamedTuple):
    """Q, m and V, each by output."""

    squares: Array
    freedom: Array
    volume: Array


def observed(task: CompiledTask, values: Array) -> Array:
    """With a line for each output, which is zero on the rows that lack its target."""
    rows = task.samples["train"]
    k = task.schema.n_outputs
    if rows.inputs.output is not None:
        return values * (rows.inputs.output == np.arange(k)[:, None])
    return np.where(np.isnan(rows.y.T.reshape(k, -1)), 0.0, values)


class MarginalLikelihood(ABC):
    def __init__(self, task: CompiledTask) -> None:
        self.task = task
        self.counts = observed(task, counts_of(task)).sum(axis=1)
        # The determinants are those of repeated rows. Precisions also narrow each row's density.
        logs = observed(task, np.log(task.training.weight)).sum(axis=1)
        self.narrowing = logs if reading_of(task) == "precision" else 0.0

    @abstractmethod
    def parts(self, values: Values) -> EvidenceTerms:
        """At these values of some of the spec's keys. Raises LinAlgError where it is singular."""

    @abstractmethod
    def even_strengths(self, values: Values) -> Values:
        """Return the strengths at which the prior's scores vary about as much as the noise."""

    def slopes(self, values: Values, noise: Array) -> Array:
        """Those of −log p(y) in the logarithms of the values that `parts` was last given."""
        here = self.cost(self.parts(values), noise)
        moved = (self.parts(values | {k: v * np.exp(_STEP)}) for k, v in values.items())
        return np.array([self.cost(each, noise) - here for each in moved]) / _STEP

    def pooled(self, by_output: Array) -> Array:
        """Tasks share one noise."""
        return by_output.sum(keepdims=True) if self.task.schema.kind == "tasks" else by_output

    def likeliest_noise(self, parts: EvidenceTerms) -> Array:
        return self.pooled(parts.squares) / self.pooled(parts.freedom)

    def cost(self, parts: EvidenceTerms, noise: Array) -> float:
        each = parts.squares / noise + parts.freedom * np.log(2 * np.pi * noise) + parts.volume
        return float(np.sum(each - self.narrowing)) / 2


class OnFeatures(MarginalLikelihood):
    """V = log det(X′WX + P) − log det P over the penalised coefficients, in their own units."""

    def __init__(self, task: ExplicitTask) -> None:
        super().__init__(task)
        self.problem = task.problem
        self.unit = objective_scale(task)
        k = task.schema.n_outputs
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

    def _prior(self, values: Values) -> Array:
        found = np.zeros(self.problem.width)
        regularizers = self.task.spec.regularizer
        factors = {
            dotted(key[:2]): v / regularizers[int(key[1])].strength for key, v in values.items()
        }
        for term in self.problem.penalties:
            square = as_quadratic(term.function)
            assert square is not None
            found += factors.get(term.origin, 1.0) * term.operator.diagonal(1 / square.softness)
        return found[: len(self.scale)]

    def even_strengths(self, values: Values) -> Values:
        squares = self.grams.diagonal(0, 1, 2).sum(axis=0) / self.counts.sum()
        stated = parameters_of(self.task)
        found = {}
        for key, strength in stated.items():
            prior = self._prior(dict.fromkeys(stated, 0.0) | {key: strength})
            variance = np.sum(squares[prior > 0] / prior[prior > 0])
            found[key] = strength * float(variance or 1.0)
        return found

    def parts(self, values: Values) -> EvidenceTerms:
        prior = self._prior(values)
        blocks = self.problem.blocks
        whole = self.grams + np.diag(prior)
        is_flat = prior == 0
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
        return EvidenceTerms(squares, self.counts - is_flat.sum(), np.resize(volume, len(squares)))


class OnKernel(MarginalLikelihood):
    """V = log det(I + WK/β), with a further factor for an intercept."""

    def __init__(self, task: CompiledTask, kernel: Kernel | None) -> None:
        super().__init__(task)
        rows = task.samples["train"]
        self.kernel = kernel or LinearKernel()
        self.points = rows.inputs.matrix
        if kernel is None:
            self.points = task.features.points(without_warnings(task.training.table), self.kernel)
        self.weight = observed(task, likelihood_weights(task))
        self.y = observed(task, (rows.y.T - rows.offset))
        self.fits: list[ConditionedProcess] = []

    def thinned(self, count: int) -> OnKernel:
        """Return the evidence of so many random rows, up to a constant."""
        random = np.random.default_rng([self.task.spec.seed, 4])
        rows = np.sort(random.choice(len(self.points), count, replace=False))
        own = copy(self)
        own.points = self.points.take(rows)
        own.weight = self.weight[:, rows]
        own.y = self.y[:, rows]
        own.counts = observed(self.task, counts_of(self.task))[:, rows].sum(axis=1)
        return own if own.weight.any(axis=1).all() else self

    def detrended(self, leaf: Kernel) -> Array:
        """Return the targets less a cubic in each of the kernel's columns, by output and row."""
        columns = dense(self.points.numbers(leaf.columns))
        columns = (columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-300)
        cubics = np.polynomial.legendre.legvander(columns, 3).reshape(len(columns), -1)
        found = np.zeros(self.y.shape)
        for line, y, is_seen in zip(found, self.y, self.weight > 0, strict=True):
            trend = np.linalg.lstsq(cubics[is_seen], y[is_seen])[0]
            line[is_seen] = y[is_seen] - cubics[is_seen] @ trend
        return found

    def even_strengths(self, values: Values) -> Values:
        diagonal = kernel_at(self.kernel, values).diagonal(self.points)
        variance = np.sum(self.weight @ diagonal) / self.counts.sum() / self.strength({})
        stated = parameters_of(self.task).items()
        return {key: own * float(variance or 1.0) for key, own in stated if key[0] != "kernel"}

    def strength(self, values: Values) -> float:
        each = enumerate(self.task.spec.regularizer)
        strengths = (values.get(("regularizer", j, "strength"), own.strength) for j, own in each)
        return sum(strengths) / objective_scale(self.task)

    def _prior(self, values: Values) -> Array:
        prior = kernel_at(self.kernel, values).pairs(self.points, self.points).matrix()
        prior /= self.strength(values)
        return prior

    def parts(self, values: Values) -> EvidenceTerms:
        has_intercept = self.task.spec.intercept
        self.fits = []
        self.fits = conditioned(self._prior(values), self.weight, self.y, has_intercept)
        squares, volume = np.empty((2, len(self.y)))
        for fit in self.fits:
            squares[fit.outputs], volume[fit.outputs] = fit.squares, fit.log_volume
        return EvidenceTerms(squares, self.counts - has_intercept, volume)

    def slopes(self, values: Values, noise: Array) -> Array:
        """½ tr((P − αα′/σ²)·dK/β), with dK a difference of two matrices."""
        prior = self._prior(values)
        noise = np.resize(noise, len(self.y))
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
