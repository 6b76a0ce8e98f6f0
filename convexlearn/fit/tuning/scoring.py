"""The metric that judges candidates, and its value on a fold's held-out rows."""

import math
from dataclasses import replace

import numpy as np

from convexlearn.errors import listing
from convexlearn.fit.driver import measured
from convexlearn.fit.task import Task
from convexlearn.losses.base import ResidualLoss
from convexlearn.model.record import Record
from convexlearn.spec.spec import error_in
from convexlearn.spec.tuning import choices_of

_LOWER_IS_BETTER = ("loss", "mse", "rmse", "mae", "pinball", "log_loss")


def sign_of(metric: str) -> float:
    """Times this, lower is better."""
    return 1.0 if metric in _LOWER_IS_BETTER else -1.0


def _has_own_loss(task: Task) -> bool:
    """Whether the loss can score held-out rows, and is the same for all candidates."""
    spec, loss = task.spec, task.spec.loss
    is_fixed = all(key[0] != "loss" for key in choices_of(spec))
    is_plain = task.head.kind in ("single", "tasks", "matrix") and not spec.has_oracle
    return is_fixed and is_plain and loss.sums_over_rows and not loss.is_constraint


class Judge:
    """Without a metric in the spec, it takes the one that suits the first model that it sees."""

    def __init__(self, task: Task) -> None:
        self._task, self._has_own_loss = task, _has_own_loss(task)
        self.metric: str | None = task.spec.tune.metric if task.spec.tune else None

    def score(self, fold: Task, record: Record) -> float:
        """NaN where these rows do not define it."""
        if self.metric == "loss" and self._has_own_loss:
            rows, loss = fold.samples["test"], fold.spec.loss
            z = record.scores_at(rows.inputs, rows.offset) - loss.anchor(rows.y)
            return loss.function(rows.y, rows.weight).value(z) / float(np.sum(rows.weight))
        held_out = replace(fold, samples={"test": fold.samples["test"]})
        found = measured(held_out, record, {}).result.metrics["test"]
        if "rmse" in found:
            found["mse"] = None if found["rmse"] is None else found["rmse"] ** 2
        names = [*found, *["loss"] * self._has_own_loss]
        if self.metric is None:
            self.metric = self._default(names)
            return self.score(fold, record)
        if self.metric not in names:
            message = f"This model has no {self.metric!r}. Use {listing(names, most=12)}."
            raise error_in(self._task.spec, message, "tune", "metric")
        return math.nan if (value := found[self.metric]) is None else value

    def _default(self, names: list[str]) -> str:
        loss = self._task.spec.loss
        is_robust = isinstance(loss, ResidualLoss) and loss.type in (
            "absolute",
            "huber",
            "quantile",
        )
        real = (
            ["mse"] if loss.type == "squared" else ["pinball", "loss", *["mae"] * is_robust, "mse"]
        )
        return next(name for name in ("log_loss", "accuracy", *real, *names) if name in names)
