"""A conditional random field's loss as a plain smooth function of its weights."""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.capabilities import CurvatureTerms, LocalForm
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.outcome import duals_by_term
from convexlearn.families.structured.loss_over_parts import ThroughOracle
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.features.coordinates import StructuredCoordinates
from convexlearn.features.operators import Selection
from convexlearn.functions.curvature import General, Local
from convexlearn.model.state import ModelState
from convexlearn.problem.terms import Problem, Term

_STEP = 1e-6


class _LogPartition(ThroughOracle):
    """The loss, of which only the value and the gradient are known.

    Its curvature is a difference of gradients.
    """

    needs = None
    differentiable = True

    def __init__(self, problem: StructuredProblem) -> None:
        self.problem = problem

    def value(self, z: Array) -> float:
        return self.problem.tangent(z)[0]

    def local(self, z: Array) -> Local:
        value, slope = self.problem.tangent(z)

        def times(directions: Array) -> Array:
            slopes = np.array([self.problem.tangent(z + _STEP * d)[1] for d in directions])
            return (slopes - slope) / _STEP

        return Local(value, slope, lambda: General(times, 1.0))


def curvature_terms(task: CompiledTask, problem: StructuredProblem) -> CurvatureTerms:
    """Return the smooth loss with the penalties, which must cover all but the intercepts."""
    is_unpenalised = problem.free.copy()
    is_unpenalised[_intercepts(task, problem)] = False
    refusal = None
    if is_unpenalised.any():
        refusal = "needs a prior on all of a structure's weights. Add `l2`"
    return CurvatureTerms(_with_smooth_loss(problem), refusal)


def local_form(task: CompiledTask, problem: StructuredProblem, model: ModelState) -> LocalForm:
    """Return the smooth loss with the penalties, around the model's weights."""
    assert isinstance(task.coordinates, StructuredCoordinates)
    weights = task.coordinates.joined(
        model.affine.dense_coef(), model.intercept, model.affine.shared_weights
    )
    smooth = _with_smooth_loss(problem)
    duals = duals_by_term(smooth, model.duals)[len(smooth.blocks) :]
    return LocalForm(task, smooth, weights, duals, _idle_directions(task, problem))


def _with_smooth_loss(problem: StructuredProblem) -> Problem:
    identity = Selection(np.arange(problem.width), np.ones(problem.width), problem.width)
    return problem.with_loss(Term(_LogPartition(problem), identity), 1.0)


def _intercepts(task: CompiledTask, problem: StructuredProblem) -> slice:
    count = problem.k if task.spec.intercept else 0
    return slice(problem.first_shared - count, problem.first_shared)


def _idle_directions(task: CompiledTask, problem: StructuredProblem) -> Array:
    """Return the entries that only pad the last row of W, and a common shift of the intercepts."""
    assert isinstance(task.coordinates, StructuredCoordinates)
    first = problem.first_shared + problem.structure.n_shared
    padding = np.eye(problem.width - first, problem.width, first)
    if not (task.spec.intercept and task.coordinates.is_levelled):
        return padding
    shift = np.zeros(problem.width)
    shift[_intercepts(task, problem)] = 1.0
    return np.vstack([padding, shift])
