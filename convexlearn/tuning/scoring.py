"""The metric that judges candidates, and its value on a fold's held-out rows."""

import math

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.task import Task
from convexlearn.errors import listing
from convexlearn.evaluation.measures import metrics_of
from convexlearn.losses.clipping import RelaxedClipping
from convexlearn.model.metrics import measure
from convexlearn.model.state import ModelState
from convexlearn.spec.spec import error_in
from convexlearn.spec.tuning import choices_of

_LOWER_IS_BETTER = ("loss", "mse", "rmse", "mae", "pinball", "log_loss")


def sign_of(metric: str) -> float:
    """Times this, lower is better."""
    return 1.0 if metric in _LOWER_IS_BETTER else -1.0


def _has_own_loss(task: Task) -> bool:
    """Whether the loss can score held-out rows, and is the same for all candidates."""
    spec = task.spec
    loss = task.spec.loss
    is_fixed = all(key[0] != "loss" for key in choices_of(spec))
    is_plain = task.schema.kind in ("single", "tasks", "matrix") and not spec.has_oracle
    return is_fixed and is_plain and loss.sums_over_rows and not loss.is_constraint


def _with_mse(metrics: dict[str, float | None]) -> dict[str, float | None]:
    """Return the metrics with the mean squared error, if they have its root."""
    if "rmse" not in metrics:
        return metrics
    rmse = metrics["rmse"]
    return metrics | {"mse": None if rmse is None else rmse**2}


class Scorer:
    """Without a metric in the spec, it takes the one that suits the first model that it sees."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._has_own_loss = _has_own_loss(task)
        self.metric: str | None = task.spec.tune.metric if task.spec.tune else None

    def score(self, fold: Task, record: ModelState) -> float:
        """NaN where the held-out rows do not define it."""
        rows = fold.samples["test"]
        scores = record.scores_at(rows.inputs, rows.offset)
        if record.structured is None and fold.schema.kind != "codes":
            return self.of_scores(fold, scores)
        assert fold.test is not None
        return self._pick(_with_mse(metrics_of(record, fold.test, rows, scores)))

    def of_scores(self, fold: Task, scores: Array) -> float:
        rows = fold.samples["test"]
        loss = fold.spec.loss
        found = dict[str, float | None]()
        if self.metric != "loss" or not self._has_own_loss:
            found = _with_mse(measure(loss, fold.schema, scores, rows.y, rows.weight))
        if self._has_own_loss and self.metric not in found:
            z = scores - loss.anchor(rows.y)
            if isinstance(loss, RelaxedClipping):
                value = float(rows.weight @ loss.rowwise(rows.y).clipped(z))
            else:
                value = loss.function(rows.y, rows.weight).value(z)
            found["loss"] = value / float(np.sum(rows.weight))
        return self._pick(found)

    def _pick(self, found: dict[str, float | None]) -> float:
        self.metric = self.metric or self._default(list(found))
        if self.metric not in found:
            message = f"This model has no {self.metric!r}. Use {listing(list(found), most=12)}."
            raise error_in(self._task.spec, message, "tune", "metric")
        return math.nan if (value := found[self.metric]) is None else value

    def _default(self, names: list[str]) -> str:
        loss = self._task.spec.loss
        if loss.is_relaxed:
            # The held-out rows have outliers too.
            return next(name for name in ("loss", "accuracy", "mae", *names) if name in names)
        real = ["pinball", "loss", *["mae"] * (loss.type in ("huber", "quantile"))]
        real = [*real * (loss.type != "squared"), "mse"]
        return next(name for name in ("log_loss", "accuracy", *real, *names) if name in names)
