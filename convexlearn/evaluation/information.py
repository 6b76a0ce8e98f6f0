"""Fisher's information at a plain likelihood fit, from which its classical errors follow.

The fit forms the matrix, which costs about one Newton step and holds no data. It is inverted when
somebody first asks for the errors.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from convexlearn.arrays import Array, SparseMatrix, dense_batches, total
from convexlearn.compiler.family import CompiledTask, ExplicitTask
from convexlearn.features.coordinates import Coordinates
from convexlearn.functions.base import Function
from convexlearn.functions.comparative.base import Comparative
from convexlearn.losses.likelihoods import Gaussian, Law, Likelihood
from convexlearn.model.classical import ClassicalErrors, Covariance
from convexlearn.model.deferred import deferred
from convexlearn.model.nuisance import Thresholds
from convexlearn.model.schema import OutputSchema
from convexlearn.model.state import ModelState
from convexlearn.problem.hessian import gram_of
from convexlearn.spec.spec import Spec

# Past these, the matrix would slow the fit or swell the model's file, so it must be asked for.
_MOST_COEFFICIENTS = 500
_MOST_PRODUCTS = 2e8
# On a unit diagonal, an eigenvalue below this fraction of the largest is rounding error.
FLAT = 1e-13
# Counts that vary this many times as much as Poisson's have errors a tenth too small.
_OVERDISPERSED = 1.2
# The losses that compare rows and are likelihoods, with what their errors rest on.
ASSUMPTIONS = {"cox": "hazards proportional", "ordinal": "odds proportional"}


def is_plain_likelihood(spec: Spec, schema: OutputSchema) -> bool:
    """Return whether the spec is of a generalised linear, Cox or ordinal model, and no more."""
    if spec.constraints or any(each.strength for each in spec.regularizer):
        return False
    if spec.kernel is not None or spec.has_oracle or spec.loss.is_relaxed:
        return False
    if spec.outputs.class_weight is not None or spec.outputs.latent or spec.outputs.is_matrix:
        return False
    if (likelihood := spec.loss.likelihood()) is None:
        return spec.loss.type in ASSUMPTIONS
    if schema.kind in ("classes", "shares") and spec.loss.across_classes == "never":
        return False
    return likelihood.is_exponential and (schema.classes is None or likelihood.of_classes)


def classical_errors(
    task: CompiledTask, record: ModelState, scores: Array
) -> ClassicalErrors | None:
    """Return the errors of an optimal fit with these scores, if they hold and are cheap."""
    explicit = task.explicit
    if (
        explicit is None
        or task.learner is not None
        or not is_plain_likelihood(task.spec, task.schema)
    ):
        return None
    likelihood = task.spec.loss.likelihood() or Likelihood()
    if not _is_affordable(explicit) or not (
        task.schema.kind == "single" or likelihood.is_canonical
    ):
        return None
    rows = task.samples["train"]
    coef = record.affine.dense_coef()
    # The objective's loss is minus the log likelihood over this.
    divisor = float(rows.weight.sum()) if task.spec.loss.reduction == "mean" else 1.0
    matrix = _information(task, explicit.coordinates.from_user(coef, record.intercept), scores)
    thresholds = None
    if isinstance(record.predictor.nuisance, Thresholds):
        response, root = threshold_response(explicit.problem.loss, scores, rows.inputs.matrix)
        thresholds = response, root / math.sqrt(divisor)
    information = _Information(
        matrix * divisor,
        explicit.coordinates,
        task.schema.n_outputs,
        likelihood,
        _pearson(task, likelihood, scores),
        thresholds,
        _notes(task, likelihood),
    )
    return ClassicalErrors(
        coef.copy(), np.array(record.intercept), deferred(information.covariance)
    )


def _is_affordable(task: ExplicitTask) -> bool:
    problem = task.problem
    if problem.width > _MOST_COEFFICIENTS:
        return False
    if problem.per_output is not None:
        return problem.per_output.n * problem.width**2 <= _MOST_PRODUCTS
    if isinstance(problem.loss, Comparative):
        return problem.n_rows * problem.width**2 <= _MOST_PRODUCTS
    stored = sum(block.operator.n_stored for block in problem.blocks)
    return stored**2 <= _MOST_PRODUCTS * problem.n_rows


def _information(task: CompiledTask, mode: Array, scores: Array) -> Array:
    """Return the loss's expected curvature, as a matrix over the problem's variables."""
    assert task.explicit is not None
    blocks = task.explicit.problem.blocks
    loss = task.spec.loss
    likelihood = loss.likelihood()
    if likelihood is None or likelihood.is_canonical:
        return total(gram_of(b.operator, b.function.local(b.at(mode)).curvature()) for b in blocks)
    weight = task.samples["train"].weight
    weight = weight / weight.sum() if loss.reduction == "mean" else weight
    ends = np.cumsum([block.operator.shape[0] for block in blocks])
    parts = np.split(weight * likelihood.information(scores), ends[:-1])
    return total(block.operator.gram(part) for block, part in zip(blocks, parts, strict=True))


def _pearson(
    task: CompiledTask, likelihood: Likelihood, scores: Array
) -> tuple[Array, Array] | None:
    """Return each target's Pearson statistic and number of rows, where they say something."""
    if task.schema.classes is not None or not isinstance(likelihood, Law):
        return None
    _, y, weight, _ = task.samples["train"]
    if y.ndim == 1:
        return np.array([likelihood.estimate(y, scores, weight, 1.0)]), np.array([len(y)])
    is_seen = ~np.isnan(y)
    columns = zip(y.T, scores.T, is_seen.T, strict=True)
    squares = [likelihood.estimate(t[seen], z[seen], weight[seen], 1.0) for t, z, seen in columns]
    return np.array(squares), is_seen.sum(axis=0)


def _notes(task: CompiledTask, likelihood: Likelihood) -> list[str]:
    assumption = ASSUMPTIONS.get(task.spec.loss.type, f"outcomes {likelihood.name}")
    notes = [f"The errors are classical: they hold if rows are independent, and {assumption}."]
    if (task.samples["train"].weight != 1).any():
        meaning = "a precision" if likelihood.has_noise else "so many rows, trials or exposures"
        notes.append(
            f"A weight counts as {meaning}. For other weights, set `uncertainty: standard_errors`."
        )
    return notes


def threshold_response(
    function: Function, scores: Array, design: Array | SparseMatrix
) -> tuple[Array, Array]:
    """Return how an ordinal loss's best thresholds move with each feature's coefficient.

    With that come moves of the thresholds alone, whose Gram matrix is their inverse curvature. The
    `design` must not be centred, since the thresholds take up any shift of the scores.
    """
    from convexlearn.functions.comparative.cumulative_logit import CumulativeLogit

    assert isinstance(function, CumulativeLogit)
    columns = design.T if isinstance(design, np.ndarray) else design.T.tocsr()
    parts = [function.threshold_derivatives(scores, batch) for batch in dense_batches(columns)]
    root = np.asarray(np.linalg.cholesky(parts[0][1]), float).T
    return np.vstack([moves for moves, _ in parts]), root


def with_thresholds(moves: Array, response: Array, root: Array) -> Array:
    """Return moves of one output that carry the thresholds along, and then those of `root`."""
    alone = np.hstack([np.zeros((len(root), moves.shape[1])), root])
    return np.vstack([np.hstack([moves, moves[:, 1:] @ response]), alone])


@dataclass(frozen=True)
class _Information:
    """All that the covariance follows from."""

    matrix: Array
    coordinates: Coordinates
    n_outputs: int
    likelihood: Likelihood
    pearson: tuple[Array, Array] | None
    # What `threshold_response` gives.
    thresholds: tuple[Array, Array] | None
    notes: list[str]

    def covariance(self) -> Covariance | None:
        """Return the covariance, or None if no residuals are left to give its dispersion."""
        if not np.isfinite(self.matrix).all():
            return None
        scale = np.sqrt(np.where(self.matrix.diagonal() > 0, self.matrix.diagonal(), 1.0))
        values, vectors = np.linalg.eigh(self.matrix / scale / scale[:, None])
        is_flat = values <= FLAT * values.max(initial=1.0)
        notes = self.notes.copy()
        freedom = None
        if self.pearson is not None:
            squares, counts = self.pearson
            leverages = np.sum(vectors[:, ~is_flat] ** 2, axis=1)
            residual = counts - np.round(leverages.reshape(len(counts), -1).sum(axis=1))
            dispersion = squares / np.maximum(residual, 1.0)
            if self.likelihood.has_noise:
                if residual.min() < 1 or not 0 < dispersion.min() <= dispersion.max() < np.inf:
                    return None
                scale = scale / np.sqrt(dispersion).repeat(len(scale) // len(counts))
                freedom = np.resize(residual, self.n_outputs).tolist()
            notes += self._notes_on(dispersion, residual)
        directions = vectors.T / scale
        factor = self._moves(directions[~is_flat] / np.sqrt(values[~is_flat, None]))
        flat = self._moves(directions[is_flat])
        if self.thresholds is not None:
            response, root = self.thresholds
            factor = with_thresholds(factor, response, root)
            flat = with_thresholds(flat, response, root[:0])
        return Covariance(factor, flat, freedom, notes)

    def _notes_on(self, dispersion: Array, residual: Array) -> list[str]:
        if len(dispersion) == 1 and self.likelihood.has_noise:
            name = "residual variance" if isinstance(self.likelihood, Gaussian) else "dispersion"
            return [f"The {name} is {dispersion[0]:.6g}, on {residual[0]:,.0f} degrees of freedom."]
        # Pearson's estimate has about this standard deviation, and may be three of them too high.
        by_chance = 1 + 3 * np.sqrt(2 / np.maximum(residual, 1.0))
        is_overdispersed = dispersion > np.maximum(by_chance, _OVERDISPERSED)
        if self.likelihood.has_noise or not is_overdispersed.any():
            return []
        return [
            f"Outcomes vary {dispersion.max():.3g} times as much as that, so these errors may be "
            "too small. `uncertainty: standard_errors` allows for it."
        ]

    def _moves(self, directions: Array) -> Array:
        """Return changes of the problem's variables as moves."""
        coordinates = replace(self.coordinates, origin=0 * self.coordinates.origin)
        moves = np.empty((len(directions), self.n_outputs * (1 + len(coordinates.scale))))
        for move, direction in zip(moves, directions, strict=True):
            coef, intercept = coordinates.to_user(direction)
            move[:] = np.append(intercept, coef)
        return moves
