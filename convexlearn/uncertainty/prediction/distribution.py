"""A predictive distribution: any posterior of the scores, and then an outcome given its score."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.data import Table
from convexlearn.functions.smooth import sigmoid, xlogx
from convexlearn.model.predictor import Decoded
from convexlearn.uncertainty.prediction.base import (
    Forecast,
    Interval,
    UncertaintyModel,
    has_sets,
    probabilities_by_label,
    without_warnings,
)
from convexlearn.uncertainty.prediction.coefficient_posterior import (
    CoefficientPosterior,
    Posterior,
    score_changes,
)
from convexlearn.uncertainty.prediction.conformal import CalibrationScores
from convexlearn.uncertainty.prediction.outcomes import Outcomes, stated_precisions
from convexlearn.uncertainty.prediction.scores import SampledScores

if TYPE_CHECKING:
    from convexlearn.model.state import ModelState

# Rows are taken a few at a time, with about this many numbers.
_AT_ONCE = 2_000_000
# Each draw of a structure's weights costs a pass of inference.
_STRUCTURED_DRAWS = 50


@dataclass(frozen=True)
class PredictiveDistribution(UncertaintyModel):
    """The distribution of a new row's outcome, under every method but `conformal`."""

    posterior: Posterior | None = None
    outcomes: Outcomes = field(default_factory=Outcomes)
    # "average" over the posterior, a method of the laws, or None for the fit's own prediction.
    predictor: str | None = None
    # For rows that the fit had not seen, the chance that it gave to classes likelier than the true.
    ranking: CalibrationScores | None = None
    # The weights of the rows to forecast, where a caller passes them. They are not saved.
    precisions: Array | None = None

    @property
    def changes_predictions(self) -> bool:
        return self.predictor is not None

    def state(self) -> dict[str, Any]:
        return {
            "kind": "distribution",
            "spread": self.posterior and self.posterior.state(),
            "predictor": self.predictor,
            "ranking": self.ranking,
            **self.outcomes.state(),
        }

    def at_precisions(self, weight: Array) -> UncertaintyModel | None:
        return replace(self, precisions=weight) if self.outcomes.unit_laws else None

    def _score_distributions(
        self, record: ModelState, table: Table, scores: Array
    ) -> Iterator[SampledScores]:
        """Yield the distribution of the scores, for a batch of rows at a time."""
        scores = scores.reshape(len(scores), -1)
        if self.posterior is None:
            yield SampledScores(scores[..., None])
        elif record.spec.structure is not None:
            yield SampledScores(
                np.stack([each.probabilities for each in self._passes(record, table, scores)], 2)
            )
        else:
            step = max(_AT_ONCE // self.posterior.size(record), 16)
            for rows in np.split(np.arange(len(scores)), range(step, len(scores), step)):
                yield self.posterior.score_distribution(
                    record, without_warnings(table, rows), scores[rows]
                )

    def _passes(
        self, record: ModelState, table: Table, scores: Array, at_mean: bool = False
    ) -> Iterator[Any]:
        """Yield a structure's inference under each of some draws, or under their mean."""
        assert isinstance(self.posterior, CoefficientPosterior)
        moves = (
            self.posterior.mean_move[None]
            if at_mean
            else self.posterior.draw_moves(_STRUCTURED_DRAWS)
        )
        table = without_warnings(table)
        shared = record.affine.shared_weights
        changes = score_changes(record, table, moves, None)[0]
        for j, move in enumerate(moves):
            varied = record.decoder.with_shared_weights(shared + move[len(move) - len(shared) :])
            yield varied.decode(table, scores + changes[..., j])

    def decoded(self, record: ModelState, table: Table, scores: Array, plain: Decoded) -> Decoded:
        if self.predictor is None:
            return plain
        schema = record.schema
        columns = scores.reshape(len(scores), -1).T
        if self.predictor != "average":
            pairs = zip(self.outcomes.laws, columns, strict=True)
            each = [getattr(law, self.predictor)(z) for law, z in pairs]
            return Decoded(np.transpose(each).reshape(scores.shape))
        transfer = _transfer(record)
        batches = self._score_distributions(record, table, scores)
        with np.errstate(all="ignore"):
            mean = np.vstack([batch.moments(transfer)[0] for batch in batches]).reshape(
                scores.shape
            )
        if record.spec.structure is not None:
            return Decoded(next(self._passes(record, table, scores, True)).predictions, mean)
        if (two := schema.two_classes) is None:
            best = record.predictor.predictions(mean) if schema.kind == "classes" else mean
            return Decoded(best, None if schema.classes is None else mean)
        sides = [1 - mean, mean] if two.positive else [mean, 1 - mean]
        probabilities = mean if schema.kind == "targets" else np.column_stack(sides)
        as_scores = mean - 0.5 + record.spec.loss.threshold
        return Decoded(record.predictor.predictions(as_scores), probabilities)

    def forecast(self, record: ModelState, table: Table, scores: Array, level: float) -> Forecast:
        forecast = Forecast(record.schema.texts if scores.ndim == 2 else [])
        transfer = _transfer(record)
        possible = _possible_means(record)
        precisions = self._precisions_of(record, table)
        means = []
        outcomes = []
        first = 0
        with np.errstate(all="ignore"):
            for batch in self._score_distributions(record, table, scores):
                if self.posterior is not None:
                    limits = np.clip(batch.interval(transfer, level), *possible)
                    means.append([batch.moments(transfer)[1], *limits])
                if self.outcomes.laws:
                    of_batch = precisions[first : first + batch.n_rows]
                    outcomes.append(self.outcomes.summary(record.spec.loss, batch, level, of_batch))
                first += batch.n_rows

        def joined(parts: list[Any]) -> Interval | None:
            if not parts:
                return None
            return Interval(*np.concatenate(parts, axis=1).reshape(3, *scores.shape))

        forecast = replace(forecast, outcome=joined(outcomes), mean=joined(means))
        if record.schema.classes is not None:
            probabilities = record.decode(without_warnings(table), scores).probabilities
            return _with_classes(forecast, record, probabilities, level, self.ranking)
        if self.posterior is not None:
            return forecast
        entropy = self.outcomes.entropy(scores.reshape(len(scores), -1), precisions)
        return replace(forecast, entropy=entropy.reshape(scores.shape))

    def _precisions_of(self, record: ModelState, table: Table) -> Array:
        """Return each row's weight, or zero where it is unknown or is no precision."""
        if self.precisions is not None:
            return self.precisions
        if not self.outcomes.unit_laws:
            return np.zeros(table.n_rows)
        return stated_precisions(table, None, record.spec.data.weight)


def _possible_means(record: ModelState) -> tuple[float, float]:
    """Return the range that a mean, or a class's probability, must lie in."""
    if record.schema.classes is None:
        return record.spec.loss.target_range()
    has_chances = record.spec.loss.likelihood() is not None and record.spec.loss.classifies
    return (0.0, 1.0) if has_chances else (-np.inf, np.inf)


def _transfer(record: ModelState) -> Callable[[Array], Array]:
    """Return the map from scores to means or probabilities, or the identity if there are none."""
    if record.spec.structure is not None:
        return lambda probabilities: probabilities
    if record.schema.classes is None:
        return record.spec.loss.mean
    return partial(_chances, record)


def _chances(record: ModelState, z: Array) -> Array:
    """Return the class probabilities for scores by row, score and node."""
    if record.schema.two_classes is not None:
        return z if (odds := record.spec.loss.log_odds(z)) is None else sigmoid(odds)
    probabilities = record.predictor.probabilities(z.transpose(0, 2, 1).reshape(-1, z.shape[1]))
    return (
        z
        if probabilities is None
        else probabilities.reshape(len(z), -1, z.shape[1]).transpose(0, 2, 1)
    )


def _with_classes(
    forecast: Forecast,
    record: ModelState,
    probabilities: Array | None,
    level: float,
    ranking: CalibrationScores | None,
) -> Forecast:
    """Return the forecast with the entropy and the sets of these class probabilities."""
    if probabilities is None:
        return forecast
    p = probabilities_by_label(record, probabilities)
    schema = record.schema
    entropy = -xlogx(p).sum(axis=2) + 0.0
    forecast = replace(
        forecast,
        entropy=entropy if schema.kind == "targets" else entropy[:, 0],
        sets=_likeliest(p, level, ranking) if has_sets(record.schema) else None,
    )
    if forecast.mean is not None:
        return forecast
    of_class = probabilities if forecast.names else probabilities[:, 0]
    return replace(forecast, outcome=Interval(np.sqrt(np.maximum(of_class * (1 - of_class), 0.0))))


def chance_of_likelier(p: Array) -> Array:
    """Return, by row, label and class, the total chance of the classes that rank before it."""
    order = np.argsort(-p, axis=2, kind="stable")
    falling = np.take_along_axis(p, order, 2)
    return np.take_along_axis(falling.cumsum(axis=2) - falling, order.argsort(axis=2), 2)


def _likeliest(p: Array, level: float, ranking: CalibrationScores | None) -> Mask:
    """Return the fewest classes whose probabilities reach the level.

    There are more where rows that the fit had not seen needed more.
    """
    likelier = chance_of_likelier(p)
    if ranking is None:
        return likelier < level
    return (likelier < level) | (likelier <= ranking.threshold(level))
