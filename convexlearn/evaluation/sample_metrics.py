"""The metrics of one sample of rows in memory, for any number of models' scores."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.losses.likelihoods import Gaussian, Likelihood
from convexlearn.model.metrics import TOTALS, defined, measure, two_class_log_loss
from convexlearn.model.nuisance import Nuisance
from convexlearn.model.schema import OutputSchema
from convexlearn.model.scoring import Observations
from convexlearn.spec.spec import Spec

if TYPE_CHECKING:
    from convexlearn.model.likelihood_metrics import Baseline

# Sums are taken over this many rows at a time, which stay in the cache.
_ROWS_AT_ONCE = 2**15


class _InMemory(NamedTuple):
    """Rows that are all at hand, as `Parts`."""

    sample: Observations
    is_sampled: bool = False

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        starts = range(0, len(self.sample.y), _ROWS_AT_ONCE)
        parts = (self.sample.rows(slice(start, start + _ROWS_AT_ONCE)) for start in starts)
        return sum(function(part, *arguments) for part in parts)


class SampleMetrics:
    """Measures scores of these rows. What depends on the rows alone is worked out once."""

    def __init__(self, spec: Spec, schema: OutputSchema, rows: Observations) -> None:
        self._spec = spec
        self._schema = schema
        self._rows = rows

    def of(self, scores: Array, nuisance: Nuisance | None = None) -> dict[str, float | None]:
        """Return every metric of these scores, with `aic` left as None."""
        y, weight, _ = self._rows
        usual = measure(self._spec.loss, self._schema, scores, y, weight, nuisance)
        with np.errstate(all="ignore"):
            of_likelihood = self._of_likelihood(scores, usual)
        return joined(self._spec, self._schema, usual, of_likelihood)

    def one(self, name: str, scores: Array, nuisance: Nuisance | None = None) -> float:
        """Return one of the metrics, or NaN. The usual ones for tuning take none of the others."""
        y, weight, _ = self._rows
        loss = self._spec.loss
        has_one_score = scores.ndim == 1 and not loss.compares_rows
        with np.errstate(all="ignore"):
            if has_one_score and name == "log_loss":
                value: float | None = two_class_log_loss(loss, scores, y, weight / weight.sum())
            elif has_one_score and name == "deviance":
                value = self._baselines[0][2].deviance(self._rows, scores)
            elif name in (*TOTALS, "deviance_explained", "gini"):
                value = self.of(scores, nuisance)[name]
            else:
                value = measure(loss, self._schema, scores, y, weight, nuisance)[name]
        return value if value is not None and math.isfinite(value) else math.nan

    @cached_property
    def _baselines(self) -> list[tuple[Any, Observations, Baseline]]:
        """For each target column: where its scores are, its rows, and their baseline."""
        loss = self._spec.loss
        law = baseline_law(self._spec, self._schema)
        if law is None:
            return []
        from convexlearn.model.likelihood_metrics import Baseline

        columns: list[tuple[Any, Observations]] = [(slice(None), self._rows)]
        if self._schema.kind == "targets":
            observed = [np.flatnonzero(~np.isnan(y)) for y in self._rows.y.T]
            columns = [
                ((kept, j), self._rows._replace(y=self._rows.y[:, j]).rows(kept))
                for j, kept in enumerate(observed)
                if len(kept)
            ]
        return [
            (place, rows, Baseline(loss, self._schema, law, _InMemory(rows)))
            for place, rows in columns
        ]

    @cached_property
    def _comparisons(self) -> Any:
        from convexlearn.model.rank_metrics import ComparativeLikelihood

        return ComparativeLikelihood(self._spec.loss, self._rows)

    def _of_likelihood(self, scores: Array, usual: dict[str, float | None]) -> dict[str, float]:
        if self._spec.loss.compares_rows:
            return self._comparisons.metrics(scores, usual.get("log_loss"))
        by_column = [
            self._of_column(baseline, rows, scores[place], usual)
            for place, rows, baseline in self._baselines
        ]
        if len(by_column) < 2:
            return by_column[0] if by_column else {}
        metrics = {name: sum(each[name] for each in by_column) for name in by_column[0]}
        metrics["deviance_explained"] = 1 - np.divide(metrics["deviance"], metrics["null_deviance"])
        if "gini" in metrics:
            finite = [each["gini"] for each in by_column if math.isfinite(each["gini"])]
            metrics["gini"] = sum(finite) / len(finite) if finite else math.nan
        return metrics

    def _of_column(
        self, baseline: Baseline, rows: Observations, scores: Array, usual: dict[str, float | None]
    ) -> dict[str, float]:
        if baseline.has_classes and self._schema.kind != "targets":
            value = baseline.deviance_of_classes(usual["log_loss"])
        else:
            value = baseline.deviance(rows, scores)
        histograms = baseline.histograms(rows, scores, None) if baseline.has_gini else None
        return baseline.metrics(value, histograms)


def is_maximum_likelihood(spec: Spec, schema: OutputSchema) -> bool:
    """Return whether nothing but the loss and the rows' own weights decides the fit of one target.

    Only then does each coefficient cost one degree of freedom.
    """
    if spec.constraints or any(getattr(each, "strength", 1) for each in spec.regularizer):
        return False
    is_plain = spec.kernel is None and spec.outputs.class_weight is None
    return is_plain and schema.kind in ("single", "classes", "shares")


def baseline_law(spec: Spec, schema: OutputSchema) -> Likelihood | None:
    """Return the likelihood of which the loss is half the deviance, if the model has its metrics.

    A Gaussian's add nothing to `rmse` and `r2`, unless the model has an AIC.
    """
    loss = spec.loss
    law = loss.likelihood()
    if law is None or not law.is_exponential or schema.kind in ("codes", "clusters"):
        return None
    if schema.classes is not None:
        is_against_the_rest = schema.two_classes is None and loss.across_classes == "never"
        return law if law.of_classes and not is_against_the_rest else None
    return None if isinstance(law, Gaussian) and not is_maximum_likelihood(spec, schema) else law


def are_dear(spec: Spec, schema: OutputSchema) -> bool:
    """Return whether the metrics would take a good part of a fit's time.

    Those of rates, shares and comparisons do, as they sort the rows and fit a null model.
    """
    if (law := baseline_law(spec, schema)) is None:
        return spec.loss.compares_rows
    from convexlearn.model.likelihood_metrics import has_gini_of_amounts

    return has_gini_of_amounts(spec.loss, schema, law)


def joined(
    spec: Spec,
    schema: OutputSchema,
    usual: dict[str, float | None],
    of_likelihood: dict[str, float],
) -> dict[str, float | None]:
    """Return both kinds of metric, with those that suit the loss first.

    Where the model has an `aic`, that is None until `with_aic` fills it in for the training rows.
    """
    further = defined(of_likelihood)
    if "log_likelihood" in further and is_maximum_likelihood(spec, schema):
        further["aic"] = None
    is_led_by_deviance = "deviance" in further and "r2" in usual
    return further | usual if is_led_by_deviance else usual | further


def with_aic(
    metrics: dict[str, float | None], count_parameters: Callable[[], float]
) -> dict[str, float | None]:
    """Return the training rows' metrics with Akaike's criterion, if they have a place for it."""
    if "aic" not in metrics or (log_likelihood := metrics["log_likelihood"]) is None:
        return metrics
    return metrics | defined({"aic": 2 * (count_parameters() - log_likelihood)})
