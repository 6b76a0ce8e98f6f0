"""The objective around its certified minimiser, over coefficients that are all written out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexlearn.arrays import Array, Indices, dense, total
from convexlearn.compiler.capabilities import HasCurvature
from convexlearn.compiler.family import CompiledTask, ExplicitTask
from convexlearn.compiler.inputs.weights import loss_weights
from convexlearn.compiler.outcome import duals_by_term
from convexlearn.evaluation.information import FLAT
from convexlearn.features.operators import Operator, Selection
from convexlearn.features.per_output import Contrasts, PerOutput
from convexlearn.functions.base import Function
from convexlearn.functions.curvature import Curvature, Diagonal
from convexlearn.functions.piecewise import Piecewise, as_quadratic
from convexlearn.model.state import ModelState
from convexlearn.problem.hessian import gram_of
from convexlearn.problem.terms import Problem, Term
from convexlearn.uncertainty.estimation.weights import likelihood_of, loss_scale
from convexlearn.uncertainty.prediction.coefficient_posterior import KernelBasis

# The most coefficients that a covariance is formed for.
MOST_COEFFICIENTS = 3000


@dataclass(frozen=True)
class LocalObjective:
    """The objective of a fitted model, with its derivatives at the minimiser `mode`."""

    # With a kernel, on the features of `basis`.
    task: CompiledTask
    record: ModelState
    problem: Problem
    mode: Array
    # One for each of the problem's penalties.
    duals: list[Array]
    basis: KernelBasis | None
    # A row for each direction that the family knows to change no prediction.
    idle_directions: Array | None

    @cached_property
    def loss_scale(self) -> float:
        """The objective's loss over the sum of the rows' losses at their likelihood weights."""
        return loss_scale(self.task)

    @cached_property
    def outputs(self) -> Indices:
        """The output that each entry of the mode belongs to."""
        design = self.problem.per_output
        return np.arange(self.problem.width) // (design.p if design else self.problem.width or 1)

    @cached_property
    def directions(self) -> Array | None:
        """Orthonormal columns that span the directions in which the coefficients may vary.

        They keep every equation, and leave out shifts of all classes together. None stands for all
        directions.
        """
        width = self.problem.width
        rows = [dense(t.operator.to_sparse()) for t in self.problem.penalties if is_equation(t)]
        if isinstance(design := self.problem.per_output, Contrasts):
            is_free = self.problem.free_columns[: design.p]
            rows.append(np.tile(np.eye(design.p)[is_free], design.k))
        if self.idle_directions is not None:
            rows.append(self.idle_directions)
        equations = np.vstack([np.zeros((0, width)), *rows])
        if not len(equations):
            return None
        from scipy.linalg import null_space

        return null_space(equations / np.linalg.norm(equations, axis=1, keepdims=True))

    def parameters(self, vectors: Array, are_changes: bool = True) -> Array:
        """Return vectors of the problem's variables as coefficients, laid out as moves."""
        coordinates = self.task.coordinates
        if are_changes:
            coordinates = replace(coordinates, origin=0 * coordinates.origin)
        shared = getattr(coordinates, "shared", lambda v: v[:0])

        def one(v: Array) -> Array:
            coef, intercept = coordinates.to_user(v)
            return np.concatenate([np.ravel(intercept), coef.ravel(), shared(v)])

        return np.array([one(v) for v in [self.mode, *vectors]])[1:]

    def slopes(self) -> list[Array]:
        """Return each block's slopes. Those of a loss with kinks are its certified duals."""
        blocks = self.problem.blocks
        if self.problem.loss.has_gradient:
            return [block.function.local(block.at(self.mode)).slope for block in blocks]
        return duals_by_term(self.problem, self.record.duals)[: len(blocks)]

    def scores(self) -> Array:
        """Return the scores at the mode, by output and row. Classes must not compete."""
        from_anchor = np.concatenate([block.at(self.mode) for block in self.problem.blocks])
        design = self.problem.per_output
        y = np.nan_to_num(self.task.samples["train"].y)
        anchors = np.transpose(self.task.spec.loss.anchor(y))
        return (from_anchor[None] if design is None else design.on_scores(from_anchor)) + anchors

    def curvatures(self, is_expected: bool) -> list[Curvature]:
        """Return each block's curvature, or its expectation over y, which is Fisher's."""
        blocks = self.problem.blocks
        if not is_expected:
            return [block.function.local(block.at(self.mode)).curvature() for block in blocks]
        task = self.task
        rows = task.samples["train"]
        weight = loss_weights(task.spec, task.schema, rows.y, rows.weight).T
        expected = (weight * likelihood_of(task).information(self.scores())).ravel()
        if (design := self.problem.per_output) is not None:
            expected = design.of_scores(expected)
        ends = np.cumsum([block.operator.shape[0] for block in blocks])
        return list(map(Diagonal, np.split(expected, ends[:-1])))

    def information(self, is_expected: bool) -> Array:
        """Return the loss's curvature, as a matrix over the coefficients."""
        pairs = zip(self.problem.blocks, self.curvatures(is_expected), strict=True)
        return total(gram_of(block.operator, curvature) for block, curvature in pairs)

    def gram(self, weight: Array) -> Array:
        """Return X′·diag(weight)·X for each output, from weights by output and row."""
        if (design := self.problem.per_output) is not None:
            return design.gram(design.of_scores(weight.ravel()))
        ends = np.cumsum([block.operator.shape[0] for block in self.problem.blocks])
        pairs = zip(self.problem.blocks, np.split(weight[0], ends[:-1]), strict=True)
        return total(block.operator.gram(part) for block, part in pairs)


def inverse_root(objective: LocalObjective, curvature: Array) -> tuple[Array, Array]:
    """Return R with RR′ = H⁻¹ within the equations, and the directions in which H is flat."""
    within = objective.directions
    H = curvature if within is None else within.T @ curvature @ within
    scale = np.sqrt(np.where(H.diagonal() > 0, H.diagonal(), 1.0))
    values, vectors = np.linalg.eigh((H + H.T) / (2 * scale * scale[:, None]))
    is_flat = values <= FLAT * values.max(initial=1.0)
    vectors = vectors / scale[:, None]
    vectors = vectors if within is None else within @ vectors
    return vectors[:, ~is_flat] / np.sqrt(values[~is_flat]), vectors[:, is_flat]


def is_equation(term: Term) -> bool:
    """Return whether the term is a linear equality constraint."""
    function = term.function
    is_hard = isinstance(function, Piecewise) and function.is_constraint
    return is_hard and all(piece.sides == 0 for piece in vars(function)["pieces"])


def is_twice_differentiable(function: Function) -> bool:
    """Return whether the function has a second derivative everywhere."""
    if isinstance(function, Piecewise):
        return as_quadratic(function) is not None
    curve = getattr(function, "curve", None)
    return function.has_gradient and (curve is None or curve.twice_differentiable)


def entry_outputs(operator: Operator, outputs: Indices) -> Indices:
    """Return the output that each of the operator's entries belongs to."""
    if isinstance(operator, Selection):
        return outputs[operator.columns]
    assert isinstance(operator, PerOutput)
    return (np.arange(operator.shape[0]) if operator.plus is None else operator.plus) // operator.n


def local_objective(
    task: CompiledTask, record: ModelState, max_coefficients: int = MOST_COEFFICIENTS
) -> LocalObjective:
    """Return the objective around a fitted model, for a task that `require_suitable` has passed."""
    assert isinstance(task, HasCurvature)
    form = task.local_form(record, max_coefficients)
    basis = None if form.kernel_features is None else KernelBasis(*form.kernel_features)
    return LocalObjective(
        form.task, record, form.problem, form.minimiser, form.duals, basis, form.idle_directions
    )


def on_few_features(task: CompiledTask) -> ExplicitTask | None:
    """Return the task as a linear model, if it is one whose covariance is small enough to form."""
    explicit = task.explicit
    if explicit is None or explicit.problem.width > MOST_COEFFICIENTS:
        return None
    return explicit
