"""How new outcomes scatter around their scores."""

from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data import Table
from convexlearn.losses.base import Loss
from convexlearn.losses.likelihoods import Gaussian, Law, PoissonLaw
from convexlearn.losses.negative_binomial_law import NegativeBinomial
from convexlearn.spec.tables import role
from convexlearn.uncertainty.prediction.empirical_law import EmpiricalLaw
from convexlearn.uncertainty.prediction.scores import GaussianScores, SampledScores
from convexlearn.uncertainty.prediction.student import critical_value


class Outcomes(NamedTuple):
    """The laws of outcomes given their scores. Each field has an item for each score of a row."""

    # For a row of unknown weight. There are none where outcomes are not real numbers.
    laws: tuple[Law, ...] = ()
    # Where weights are precisions, for a row of weight one. One of weight w strays 1/√w as far.
    unit_laws: tuple[Law, ...] = ()
    # The degrees of freedom of the estimate of the scatter, for Student's intervals.
    freedom: list[float] | None = None

    def state(self) -> dict[str, Any]:
        """Return plain data and arrays, for the model file."""
        return {
            "laws": list(map(_state_of, self.laws)),
            "unit_laws": list(map(_state_of, self.unit_laws)),
            "freedom": self.freedom,
        }

    def summary(self, loss: Loss, scores: SampledScores, level: float, precisions: Array) -> Array:
        """Return the standard deviation and the limits, each by row and score.

        A row's precision is zero where it is unknown.
        """
        is_known = precisions > 0
        if not is_known.any():
            return self._summary(loss, self.laws, scores, level, None)
        scale = 1 / np.sqrt(np.where(is_known, precisions, 1.0))
        known = self._summary(loss, self.unit_laws, scores, level, scale)
        if is_known.all():
            return known
        unknown = self._summary(loss, self.laws, scores, level, None)
        return np.where(is_known[:, None], known, unknown)

    def entropy(self, scores: Array, precisions: Array) -> Array:
        """Return the entropy by row and score, with the scores taken as known."""
        entropy = np.transpose([law.entropy(z) for law, z in zip(self.laws, scores.T, strict=True)])
        rows = np.flatnonzero(precisions)
        for column, law in enumerate(self.unit_laws):
            entropy[rows, column] = law.entropy(scores[rows, column]) - np.log(precisions[rows]) / 2
        return entropy

    def _summary(
        self,
        loss: Loss,
        laws: tuple[Law, ...],
        scores: SampledScores,
        level: float,
        scale: Array | None,
    ) -> Array:
        squared_scale = 1.0 if scale is None else scale[:, None] ** 2
        if isinstance(scores, GaussianScores) and isinstance(laws[0], Gaussian):
            std = np.sqrt(scores.std**2 + squared_scale * np.array([law.noise for law in laws]))
            half_width = std * critical_value(level, self.freedom)
            return np.array([std, scores.mean - half_width, scores.mean + half_width])
        nodes, probabilities = scores.coarsened()
        widenings = np.resize(
            critical_value(level, self.freedom) / critical_value(level, None), len(laws)
        )
        chances = (1 - level) / 2, (1 + level) / 2
        summary = np.empty((3, *nodes.shape[:2]))
        for column, law in enumerate(laws):
            z = nodes[:, column]
            means = law.mean(z)
            mean = means @ probabilities
            variances = squared_scale * law.std(z) ** 2 + (means - mean[:, None]) ** 2
            if scale is None:
                limits = np.array([law.mixed_quantile(q, z, probabilities) for q in chances])
            else:
                limits = np.array(
                    [law.scaled_quantile(q, z, probabilities, scale) for q in chances]
                )
            if self.freedom is not None:
                centre = np.clip(mean, *limits)
                limits = centre + widenings[column] * (limits - centre)
                limits = np.clip(limits, *loss.target_range())
            if isinstance(law, PoissonLaw) or (isinstance(law, EmpiricalLaw) and law.is_whole):
                whole_numbers = [np.ceil(limits[0] - 1e-9), np.floor(limits[1] + 1e-9)]
                limits = np.sort(whole_numbers, 0) + 0.0
            summary[0, :, column] = np.sqrt(variances @ probabilities)
            summary[1:, :, column] = limits
        return summary


def _state_of(law: Law) -> Any:
    """Return what the model file keeps of a law. Its type shows in the shape of that."""
    if isinstance(law, NegativeBinomial):
        return {"noise": law.noise, "excess": law.excess}
    if isinstance(law, EmpiricalLaw):
        of_counts = {"residuals": law.residuals, "excess": law.excess, "is_whole": law.is_whole}
        return of_counts if law.excess or law.is_whole else law.residuals
    return law.noise


def stated_precisions(table: Table, given: Any, named: str | None) -> Array:
    """Return the weights that were passed, or else those of the spec's column if the table has it.

    A row whose weight is not stated gets zero.
    """
    weights = np.zeros(table.n_rows)
    if given is None and not (named and table.has(named)):
        return weights
    if isinstance(given, int | float):
        given = np.full(table.n_rows, given)
    column = role(table, given, named, "weight")
    assert column is not None
    if len(rows := np.flatnonzero(~column.missing())):
        weights[rows] = column.take(rows).numbers()
    if weights.min(initial=0.0) < 0:
        row = int(np.argmax(weights < 0))
        raise column.fault(row, f"the weight {weights[row]:g} is negative. Use zero or more.")
    return weights
