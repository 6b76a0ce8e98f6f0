"""The metric that judges candidates, and its value on a fold's held-out rows."""

import math

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.task import Task
from convexlearn.errors import listing
from convexlearn.evaluation.measures import metrics_of
from convexlearn.losses.clipping import RelaxedClipping
from convexlearn.model.metrics import measure
from convexlearn.model.nuisance import Nuisance
from convexlearn.model.state import ModelState
from convexlearn.spec.spec import error_in
from convexlearn.spec.tuning import choices_of

_LOWER_IS_BETTER = ("loss", "mse", "rmse", "mae", "pinball", "log_loss", "deviance")


def sign_of(metric: str) -> float:
    """Return the sign that turns this metric into a cost, of which lower is better."""
    return 1.0 if metric in _LOWER_IS_BETTER else -1.0


def _loss_can_score(task: Task) -> bool:
    """Return whether the loss can score held-out rows, and is the same for all candidates."""
    spec = task.spec
    is_fixed = all(key[0] != "loss" for key in choices_of(spec))
    is_plain = task.schema.kind in ("single", "tasks", "matrix") and not spec.has_oracle
    takes_rows = spec.loss.sums_over_rows or spec.loss.type == "pairwise"
    return is_fixed and is_plain and takes_rows and not spec.loss.is_constraint


def _with_mse(metrics: dict[str, float | None]) -> dict[str, float | None]:
    """Return the metrics with the mean squared error, if they have its root."""
    if "rmse" not in metrics:
        return metrics
    rmse = metrics["rmse"]
    return metrics | {"mse": None if rmse is None else rmse**2}


class Scorer:
    """Scores fits on their held-out rows.

    Without a metric in the spec, it takes the one that suits the first model that it sees.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self._loss_can_score = _loss_can_score(task)
        self.metric: str | None = task.spec.tune.metric if task.spec.tune else None

    def score(self, fold: Task, record: ModelState) -> float:
        """Return a model's metric on the fold's held-out rows, or NaN if they do not define it."""
        rows = fold.samples["test"]
        scores = record.scores_at(rows.inputs, rows.offset)
        if record.spec.structure is None and fold.schema.kind != "codes":
            return self.of_scores(fold, scores, record.predictor.nuisance)
        assert fold.test is not None
        return self._pick(_with_mse(metrics_of(record, fold.test, rows, scores)))

    def of_scores(self, fold: Task, scores: Array, nuisance: Nuisance | None = None) -> float:
        """Return the metric of these linear scores of the fold's held-out rows."""
        rows = fold.samples["test"]
        loss = fold.spec.loss
        metrics: dict[str, float | None] = {}
        if self.metric != "loss" or not self._loss_can_score:
            metrics = _with_mse(measure(loss, fold.schema, scores, rows.y, rows.weight, nuisance))
        if self._loss_can_score and self.metric not in metrics:
            z = scores - loss.anchor(rows.y)
            if isinstance(loss, RelaxedClipping):
                value = float(rows.weight @ loss.rowwise(rows.y).clipped(z))
            else:
                value = loss.function(rows.y, rows.weight).value(z)
            metrics["loss"] = value / float(np.sum(rows.weight))
        return self._pick(metrics)

    def of_many(self, fold: Task, scores: Array) -> list[float]:
        """Return `of_scores` for each row of scores, which are those of one output."""
        # The first settles the metric, and checks that the model has it.
        first = self.of_scores(fold, scores[0])
        if self.metric != "mse":
            return [first, *(self.of_scores(fold, each) for each in scores[1:])]
        rows = fold.samples["test"]
        errors = (
            np.reshape([fold.spec.loss.mean(each) for each in scores[1:]], (-1, len(rows.y)))
            - rows.y
        )
        means = errors**2 @ (rows.weight / rows.weight.sum())
        return [first, *np.where(np.isfinite(means), means, math.nan).tolist()]

    def _pick(self, metrics: dict[str, float | None]) -> float:
        self.metric = self.metric or self._default_metric(list(metrics))
        if self.metric not in metrics:
            message = f"This model has no {self.metric!r}. Use {listing(list(metrics), most=12)}."
            raise error_in(self._task.spec, message, "tune", "metric")
        value = metrics[self.metric]
        return math.nan if value is None else value

    def _default_metric(self, available: list[str]) -> str:
        """Return the one of these metrics that best suits the loss."""
        loss = self._task.spec.loss
        if loss.compares_rows:
            preferred = ["log_loss", "deviance", "auc", "concordance"]
        elif loss.is_relaxed:
            # The held-out rows have outliers too.
            preferred = ["loss", "accuracy", "mae"]
        else:
            preferred = ["log_loss", "accuracy"]
            if loss.type != "squared":
                preferred += ["pinball", "loss"]
            if loss.type in ("huber", "quantile"):
                preferred.append("mae")
            preferred.append("mse")
        return next(name for name in preferred + available if name in available)
