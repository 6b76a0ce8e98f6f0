"""The metric that judges candidates, and its value on a fold's held-out rows."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.task import Task
from convexlearn.errors import listing
from convexlearn.evaluation.measures import metrics_of, outcomes_of
from convexlearn.evaluation.sample_metrics import SampleMetrics
from convexlearn.losses.clipping import RelaxedClipping
from convexlearn.model.metrics import TOTALS
from convexlearn.model.nuisance import Nuisance
from convexlearn.model.state import ModelState
from convexlearn.spec.spec import error_in
from convexlearn.spec.tuning import METRICS, choices_of

_LOWER_IS_BETTER = ("loss", "mse", "rmse", "mae", "pinball", "log_loss", "brier", "deviance")
# These measure by the loss itself, so they cannot compare one of its parameters' values to another.
_BY_THE_LOSS = ("loss", "deviance", "deviance_explained")
_OF_PARTIAL_LIKELIHOOD = ("deviance", "deviance_explained", "log_likelihood")

LazyNuisance: TypeAlias = Callable[[], Nuisance | None]


def sign_of(metric: str) -> float:
    """Return the sign that turns this metric into a cost, of which lower is better."""
    return 1.0 if metric in _LOWER_IS_BETTER else -1.0


def _loss_can_score(task: Task) -> bool:
    """Return whether the loss has a mean on held-out rows."""
    spec = task.spec
    is_plain = task.schema.kind in ("single", "tasks", "matrix") and not spec.has_oracle
    takes_rows = spec.loss.sums_over_rows or spec.loss.type == "pairwise"
    return is_plain and takes_rows and not spec.loss.is_constraint


def _with_mse(metrics: dict[str, float | None]) -> dict[str, float | None]:
    """Return the metrics with the mean squared error, if they have its root."""
    if "rmse" not in metrics:
        return metrics
    rmse = metrics["rmse"]
    return metrics | {"mse": None if rmse is None else rmse**2}


def _mean_loss(fold: Task, scores: Array) -> float:
    rows = fold.samples["test"]
    loss = fold.spec.loss
    z = scores - loss.anchor(rows.y)
    if isinstance(loss, RelaxedClipping):
        value = float(rows.weight @ loss.rowwise(rows.y).clipped(z))
    else:
        value = loss.function(rows.y, rows.weight).value(z)
    return value / float(np.sum(rows.weight))


def _mean_squared_errors(fold: Task, scores: Array) -> list[float]:
    """Return the error of each row of scores, which are those of one output."""
    rows = fold.samples["test"]
    errors = np.array([fold.spec.loss.mean(each) for each in scores]) - rows.y
    return (errors**2 @ (rows.weight / rows.weight.sum())).tolist()


def _training_scores(fold: Task, record: ModelState) -> Array:
    rows = fold.samples["train"]
    if fold.learner is not None:
        # Boosting's training rows lack the features that it went on to find.
        return record.scores_at(record.inputs(fold.training.table), rows.offset)
    return record.predictor.training_scores(rows.inputs, rows.offset)


class Scorer:
    """Scores fits on their held-out rows. A metric that is a total is divided by their weight.

    Without a metric in the spec, it takes the one that suits the first model that it sees.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self.metric: str | None = task.spec.tune.metric if task.spec.tune else None
        self._is_loss_tuned = any(key[0] == "loss" for key in choices_of(task.spec))
        # Whether a model has been seen to have the metric.
        self._is_checked = False

    def score(self, fold: Task, record: ModelState) -> float:
        """Return a model's metric on the fold's held-out rows, or NaN if they do not define it."""
        rows = fold.samples["test"]
        scores = record.scores_at(rows.inputs, rows.offset)
        if record.spec.structure is None and fold.schema.kind != "codes":
            nuisances = [lambda: record.predictor.nuisance]
            training = [_training_scores(fold, record)] if fold.spec.loss.type == "cox" else []
            return self.of_many(fold, scores[None], nuisances, training)[0]
        assert fold.test is not None
        metrics = _with_mse(metrics_of(record, fold.test, rows, scores))
        value = metrics[self._settled(list(metrics))]
        return math.nan if value is None else value

    def of_many(
        self,
        fold: Task,
        scores: Array,
        nuisances: Sequence[LazyNuisance] = (),
        training_scores: Sequence[Array] | Array = (),
    ) -> list[float]:
        """Return the metric of each model, given its linear scores of the fold's held-out rows.

        A loss that compares rows also needs each model's nuisance parameters, and `cox` its scores
        of the training rows.
        """
        rows = fold.samples["test"]
        sample = SampleMetrics(fold.spec, fold.schema, outcomes_of(rows))
        is_cox = fold.spec.loss.type == "cox"

        def nuisance(j: int) -> Nuisance | None:
            # No metric reads a baseline hazard.
            return nuisances[j]() if nuisances and not is_cox else None

        metric = self.metric
        if metric is None or not self._is_checked:
            metric = self._settled(self._usable(sample.of(scores[0], nuisance(0))))
        if metric == "loss":
            values = [_mean_loss(fold, each) for each in scores]
        elif metric == "mse" and scores.ndim == 2:
            values = _mean_squared_errors(fold, scores)
        elif metric == "mse":
            values = [sample.one("rmse", each) ** 2 for each in scores]
        elif is_cox and metric in _OF_PARTIAL_LIKELIHOOD:
            from convexlearn.tuning.partial_likelihood import AddedLikelihood

            added = AddedLikelihood(fold)
            pairs = zip(training_scores, scores, strict=True)
            values = [added.metrics(*pair)[metric] for pair in pairs]
        else:
            values = [sample.one(metric, each, nuisance(j)) for j, each in enumerate(scores)]
        divisor = float(rows.weight.sum()) if metric in TOTALS else 1.0
        return [float(value) / divisor if math.isfinite(value) else math.nan for value in values]

    def _usable(self, metrics: dict[str, float | None]) -> list[str]:
        """Return the metrics by which candidates that have these can be compared."""
        names = list(_with_mse(metrics))
        if self._task.spec.regularizer and "log_likelihood" in names and "deviance" not in names:
            # A least squares has it only at a strength of zero.
            names.remove("log_likelihood")
        if _loss_can_score(self._task):
            names.append("loss")
        if not self._is_loss_tuned:
            return names
        loss = self._task.spec.loss
        # The deviance of classes is a log loss, which means the same under every loss.
        unlike = ["loss"] if "log_loss" in names or loss.compares_rows else list(_BY_THE_LOSS)
        if not loss.variants():
            unlike.append("pinball")
        if self.metric in unlike and self.metric in names:
            message = (
                f"{self.metric!r} changes its meaning with the loss's own parameters, which are "
                f"tuned here. Use {_choices([name for name in names if name not in unlike])}."
            )
            raise error_in(self._task.spec, message, "tune", "metric")
        return [name for name in names if name not in unlike]

    def _settled(self, available: list[str]) -> str:
        """Return the metric, which must be one of these, and choose it if the spec has none."""
        metric = self.metric = self.metric or self._default_metric(available)
        if metric not in available:
            message = f"This model has no {metric!r}. Use {_choices(available)}."
            raise error_in(self._task.spec, message, "tune", "metric")
        self._is_checked = True
        return metric

    def _default_metric(self, available: list[str]) -> str:
        """Return the one of these metrics that best suits the loss."""
        loss = self._task.spec.loss
        if loss.compares_rows:
            preferred = ["log_loss", "deviance", "auc", "concordance"]
        elif loss.is_relaxed:
            # The held-out rows have outliers too.
            preferred = ["loss", "accuracy", "mae"]
        else:
            preferred = ["log_loss", "accuracy", "deviance"]
            if loss.type != "squared":
                preferred += ["pinball", "loss"]
            if loss.type == "negative_binomial":
                preferred.append("log_likelihood")
            if loss.type in ("huber", "quantile"):
                preferred.append("mae")
            preferred.append("mse")
        return next(name for name in preferred + available if name in available)


def _choices(names: list[str]) -> str:
    """Return those of a model's metrics that `tune.metric` takes, as text."""
    return listing([name for name in names if name in METRICS], most=len(METRICS))
