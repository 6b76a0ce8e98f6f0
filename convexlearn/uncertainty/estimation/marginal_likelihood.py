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
from convexlearn.uncertainty.estimation.search_space import Values, kernel_at, searchable_parameters
from convexlearn.uncertainty.estimation.weights import (
    counts_of,
    kind_of_weights,
    likelihood_weights,
    loss_scale,
)
from convexlearn.uncertainty.prediction.base import without_warnings
from convexlearn.uncertainty.prediction.gaussian_process import (
    ConditionedProcess,
    condition_on_rows,
)

_STEP = 1e-6


class EvidenceTerms(NamedTuple):
    """Q, m and V, each by output."""

    squares: Array
    freedom: Array
    volume: Array


def by_observed_output(task: CompiledTask, values: Array) -> Array:
    """Return the rows' values once for each output, with zero where a row lacks that target."""
    rows = task.samples["train"]
    k = task.schema.n_outputs
    if rows.inputs.output is not None:
        return values * (rows.inputs.output == np.arange(k)[:, None])
    return np.where(np.isnan(rows.y.T.reshape(k, -1)), 0.0, values)


class MarginalLikelihood(ABC):
    """The marginal likelihood of a task, as a function of its strengths and kernel parameters."""

    def __init__(self, task: CompiledTask) -> None:
        self.task = task
        self.counts = by_observed_output(task, counts_of(task)).sum(axis=1)
        # The determinants are those of repeated rows. Precisions also narrow each row's density.
        logs = by_observed_output(task, np.log(task.training.weight)).sum(axis=1)
        self.log_precisions = logs if kind_of_weights(task) == "precision" else 0.0

    @abstractmethod
    def terms(self, values: Values) -> EvidenceTerms:
        """Return Q, m and V at these values of some keys. Raise LinAlgError if it is singular."""

    @abstractmethod
    def even_strengths(self, values: Values) -> Values:
        """Return the strengths at which the prior's scores vary about as much as the noise."""

    def slopes(self, values: Values, noise: Array) -> Array:
        """Return the slopes of −log p(y) in the logarithms of the values last given to `terms`."""
        here = self.cost(self.terms(values), noise)
        moved = (self.terms(values | {k: v * np.exp(_STEP)}) for k, v in values.items())
        return np.array([self.cost(each, noise) - here for each in moved]) / _STEP

    def pooled(self, by_output: Array) -> Array:
        """Return figures by noise: as they are, or summed for tasks, which have one noise."""
        return by_output.sum(keepdims=True) if self.task.schema.kind == "tasks" else by_output

    def likeliest_noise(self, terms: EvidenceTerms) -> Array:
        """Return the noise that maximises the marginal likelihood."""
        return self.pooled(terms.squares) / self.pooled(terms.freedom)

    def cost(self, terms: EvidenceTerms, noise: Array) -> float:
        """Return −log p(y) at this noise."""
        each = terms.squares / noise + terms.freedom * np.log(2 * np.pi * noise) + terms.volume
        return float(np.sum(each - self.log_precisions)) / 2


class OnFeatures(MarginalLikelihood):
    """The marginal likelihood of a linear model.

    V = log det(X′WX + P) − log det P over the penalised coefficients, in their own units.
    """

    def __init__(self, task: ExplicitTask) -> None:
        super().__init__(task)
        self.problem = task.problem
        self.unit = loss_scale(task)
        k = task.schema.n_outputs
        local = [
            (t.operator, t.function.local(t.at(np.zeros(self.problem.width))))
            for t in self.problem.blocks
        ]
        self.right_side = -total(
            operator.adjoint(at_zero.slope) for operator, at_zero in local
        ).reshape(k, -1)
        if (design := self.problem.per_output) is None:
            self.grams = total(
                gram_of(operator, at_zero.curvature()) for operator, at_zero in local
            )[None]
        else:
            self.grams = design.blocks(vars(local[0][1].curvature())["diagonal"])
        self.scale = np.append(task.coordinates.scale, 1.0)[: self.right_side.shape[1]]

    def _prior(self, values: Values) -> Array:
        """Return the diagonal of P at these strengths."""
        diagonal = np.zeros(self.problem.width)
        regularizers = self.task.spec.regularizer
        factors = {
            dotted(key[:2]): v / regularizers[int(key[1])].strength for key, v in values.items()
        }
        for term in self.problem.penalties:
            square = as_quadratic(term.function)
            assert square is not None
            diagonal += factors.get(term.origin, 1.0) * term.operator.diagonal(1 / square.softness)
        return diagonal[: len(self.scale)]

    def even_strengths(self, values: Values) -> Values:
        squares = self.grams.diagonal(0, 1, 2).sum(axis=0) / self.counts.sum()
        stated = searchable_parameters(self.task)
        strengths = {}
        for key, strength in stated.items():
            prior = self._prior(dict.fromkeys(stated, 0.0) | {key: strength})
            variance = np.sum(squares[prior > 0] / prior[prior > 0])
            strengths[key] = strength * float(variance or 1.0)
        return strengths

    def terms(self, values: Values) -> EvidenceTerms:
        prior = self._prior(values)
        blocks = self.problem.blocks
        precision = self.grams + np.diag(prior)
        is_flat = prior == 0
        volume = 2 * np.log(np.linalg.cholesky(precision / self.unit).diagonal(0, 1, 2)).sum(axis=1)
        volume += 2 * np.log(self.scale[is_flat]).sum() - np.log(prior[~is_flat] / self.unit).sum()
        self.mean: Array = np.linalg.solve(precision, self.right_side[..., None])[..., 0].astype(
            float
        )
        residuals = [block.at(self.mean.ravel()) for block in blocks]
        pairs = zip(blocks, residuals, strict=True)
        by_block = [r * block.function.derivatives(r)[0] for block, r in pairs]
        if (design := self.problem.per_output) is None:
            squares = np.array([sum(block.sum() for block in by_block)])
        else:
            squares = design.on_scores(by_block[0]).sum(axis=1)
        squares = (squares + self.mean**2 @ prior) / self.unit
        return EvidenceTerms(squares, self.counts - is_flat.sum(), np.resize(volume, len(squares)))


class OnKernel(MarginalLikelihood):
    """The marginal likelihood in kernel form.

    V = log det(I + WK/β), with a further factor for an intercept.
    """

    def __init__(self, task: CompiledTask, kernel: Kernel | None) -> None:
        super().__init__(task)
        rows = task.samples["train"]
        self.kernel = kernel or LinearKernel()
        self.points = rows.inputs.matrix
        if kernel is None:
            self.points = task.features.points(without_warnings(task.training.table), self.kernel)
        self.weight = by_observed_output(task, likelihood_weights(task))
        self.y = by_observed_output(task, (rows.y.T - rows.offset))
        self.fits: list[ConditionedProcess] = []

    def thinned(self, count: int) -> OnKernel:
        """Return the marginal likelihood of so many random rows, up to a constant."""
        random = np.random.default_rng([self.task.spec.seed, 4])
        rows = np.sort(random.choice(len(self.points), count, replace=False))
        subset = copy(self)
        subset.points = self.points.take(rows)
        subset.weight = self.weight[:, rows]
        subset.y = self.y[:, rows]
        subset.counts = by_observed_output(self.task, counts_of(self.task))[:, rows].sum(axis=1)
        return subset if subset.weight.any(axis=1).all() else self

    def detrended(self, leaf: Kernel) -> Array:
        """Return the targets less a cubic in each of the kernel's columns, by output and row."""
        columns = dense(self.points.numbers(leaf.columns))
        columns = (columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-300)
        cubics = np.polynomial.legendre.legvander(columns, 3).reshape(len(columns), -1)
        residuals = np.zeros(self.y.shape)
        for residual, y, is_seen in zip(residuals, self.y, self.weight > 0, strict=True):
            trend = np.linalg.lstsq(cubics[is_seen], y[is_seen])[0]
            residual[is_seen] = y[is_seen] - cubics[is_seen] @ trend
        return residuals

    def even_strengths(self, values: Values) -> Values:
        diagonal = kernel_at(self.kernel, values).diagonal(self.points)
        variance = np.sum(self.weight @ diagonal) / self.counts.sum() / self.strength({})
        stated = searchable_parameters(self.task).items()
        return {
            key: strength * float(variance or 1.0) for key, strength in stated if key[0] != "kernel"
        }

    def strength(self, values: Values) -> float:
        """Return β, the sum of the strengths at these values, beside a loss that is summed."""
        each = enumerate(self.task.spec.regularizer)
        strengths = (
            values.get(("regularizer", j, "strength"), regularizer.strength)
            for j, regularizer in each
        )
        return sum(strengths) / loss_scale(self.task)

    def _prior(self, values: Values) -> Array:
        prior = kernel_at(self.kernel, values).pairs(self.points, self.points).matrix()
        prior /= self.strength(values)
        return prior

    def terms(self, values: Values) -> EvidenceTerms:
        has_intercept = self.task.spec.intercept
        self.fits = []
        self.fits = condition_on_rows(self._prior(values), self.weight, self.y, has_intercept)
        squares, volume = np.empty((2, len(self.y)))
        for fit in self.fits:
            squares[fit.outputs] = fit.squares
            volume[fit.outputs] = fit.log_volume
        return EvidenceTerms(squares, self.counts - has_intercept, volume)

    def slopes(self, values: Values, noise: Array) -> Array:
        """Return ½ tr((P − αα′/σ²)·dK/β) for each value, with dK a difference of two matrices."""
        prior = self._prior(values)
        noise = np.resize(noise, len(self.y))
        sensitivity = np.zeros(prior.shape)
        for fit in self.fits:
            part = len(fit.outputs) * fit.precision() - fit.alpha / noise[fit.outputs] @ fit.alpha.T
            sensitivity[np.ix_(fit.rows, fit.rows)] += part / 2

        def slope(key: Key) -> float:
            if key[0] != "kernel":
                fraction = values[key] / loss_scale(self.task) / self.strength(values)
                return -fraction * float(np.vdot(sensitivity, prior))
            moved = self._prior(values | {key: values[key] * float(np.exp(_STEP))})
            return float(np.vdot(sensitivity, moved - prior)) / _STEP

        return np.array(list(map(slope, values)))
