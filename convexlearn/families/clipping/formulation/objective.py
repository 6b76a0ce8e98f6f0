"""The clipped objective of any model on the training rows."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.compiler.inputs.weights import loss_weights
from convexlearn.compiler.task import Task
from convexlearn.families.clipping.formulation.design import strengths_of
from convexlearn.features.gram import Gram
from convexlearn.losses.clipping import RelaxedClipping
from convexlearn.model.capabilities import AffinePredictor


class ScoredModel(NamedTuple):
    """A model on the training rows."""

    objective: float
    # Its scores without the offset, from the origin.
    scores: Array
    # ‖w‖, where the penalty is ½‖w‖².
    length: float


def lowest_fraction(values: Array, weight: Array, fraction: float) -> Mask:
    """Return the rows of least value that hold this fraction of the weight, and any tied rows."""
    order = np.argsort(values, kind="stable")
    place = np.searchsorted(np.cumsum(weight[order]), fraction * weight.sum() * (1 - 1e-12))
    last = values[order[min(int(place), len(order) - 1)]]
    return values <= last + 1e-10 * abs(last)


class ClippedObjective:
    """The capped loss on the training rows, plus the ridge penalty."""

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
        # The spec of a refit. The weights already hold the classes' and the reduction.
        self.base_spec = spec.model_copy(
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
        """Return each row's base loss, before it is capped."""
        return self.loss.values(self.shift + scores)

    def scored(self, scores: Array, length: float) -> ScoredModel:
        """Return the model that has these scores and this ‖w‖, with its objective."""
        objective = float(self.weight @ self.loss.clipped(self.shift + scores)) + length**2 / 2
        return ScoredModel(objective, scores, length)

    def of_model(self, predictor: AffinePredictor) -> ScoredModel:
        """Return the scores and the objective of a linear or kernel model."""
        coef = predictor.dense_coef()
        intercept = float(predictor.intercept)
        expansion = predictor.expansion
        matrix = self.sample.inputs.matrix
        if expansion is None or self.gram is None:
            products = matrix @ coef
            square = self.strengths @ coef**2
        else:
            A = np.zeros(len(self.weight))
            A[np.searchsorted(matrix.rows, expansion.support.rows)] = coef
            products = self.gram @ A
            square = self.strengths[0] * max(A @ products, 0.0)
        return self.scored(products + (intercept - self.origin), float(np.sqrt(square)))

    @cached_property
    def constant(self) -> ScoredModel:
        """About the best constant model. Far ones stand for those that clip a whole class."""
        n = len(self.weight)
        levels = [0.0]
        if self.task.spec.intercept:
            good = self.loss.inside - self.shift
            levels += [good[lowest_fraction(good, self.weight, k / 16)].max() for k in range(1, 16)]
            for step in self.loss.unit * np.exp2(np.arange(-1, 11)):
                levels += [good.min() - step, good.max() + step]
        models = [self.scored(np.full(n, level), 0.0) for level in levels]
        least = min(each.objective for each in models)
        return next(each for each in models if each.objective <= least * (1 + 1e-12))
