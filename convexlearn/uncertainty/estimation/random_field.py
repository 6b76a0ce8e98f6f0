"""A conditional random field's loss as a plain smooth function of its weights."""

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.compiler.family import CompiledTask
from convexlearn.families.structured.formulation import StructuredCoordinates
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.features.operators import Selection
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Face, Function
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.curvature import General, Local
from convexlearn.model.state import ModelState
from convexlearn.problem.terms import Problem, Term

_STEP = 1e-6


class _LogPartition(Function):
    """Only its value and derivatives are known. The curvature is a difference of gradients."""

    needs = None
    differentiable = True

    def __init__(self, problem: StructuredProblem) -> None:
        self.problem = problem

    def value(self, z: Array) -> float:
        return self.problem.tangent(z)[0]

    def local(self, z: Array) -> Local:
        value, slope = self.problem.tangent(z)

        def times(lines: Array) -> Array:
            return np.array([self.problem.tangent(z + _STEP * d)[1] - slope for d in lines]) / _STEP

        return Local(value, slope, lambda: General(times, 1.0))

    def conjugate(self, alpha: Array) -> float:
        raise NotImplementedError

    def dual_box(self) -> tuple[Entrywise, Entrywise]:
        raise NotImplementedError

    def describe(self, form: ConicForm, z: Affine) -> None:
        raise NotImplementedError

    def face(self, z: Array, alpha: Array, ratio: Entrywise) -> Face:
        raise NotImplementedError


def as_plain_problem(
    task: CompiledTask, posed: StructuredProblem, record: ModelState
) -> tuple[Problem, Array]:
    """With the model's weights."""
    assert isinstance(task.coordinates, StructuredCoordinates) and record.structured is not None
    identity = Selection(np.arange(posed.width), np.ones(posed.width), posed.width)
    mode = task.coordinates.joined(record.dense_coef(), record.intercept, record.structured.shared)
    return posed.with_loss(Term(_LogPartition(posed), identity), 1.0), mode


def intercepts_of(task: CompiledTask, posed: StructuredProblem) -> slice:
    return slice(posed.first_shared - posed.k * task.spec.intercept, posed.first_shared)


def idle_directions(task: CompiledTask, posed: StructuredProblem) -> Array:
    """The entries that only fill up the last line, and a common shift of the intercepts."""
    assert isinstance(task.coordinates, StructuredCoordinates)
    first = posed.first_shared + posed.structure.n_shared
    shift = np.zeros((int(task.spec.intercept and task.coordinates.is_levelled), posed.width))
    shift[:, intercepts_of(task, posed)] = 1.0
    return np.vstack([np.eye(posed.width - first, posed.width, first), shift])
