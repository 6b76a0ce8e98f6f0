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
from convexlearn.uncertainty.prediction.student import multiples


class Outcomes(NamedTuple):
    """Each field has an entry for each of a row's scores."""

    # For a row of unknown weight. There are none where outcomes are not real numbers.
    laws: tuple[Law, ...] = ()
    # Where weights are precisions, for a row of weight one. One of weight w strays 1/√w as far.
    unit_laws: tuple[Law, ...] = ()
    # Those of the estimate of the scatter, for Student's intervals.
    freedom: list[float] | None = None

    def state(self) -> dict[str, Any]:
        return {
            "laws": list(map(_state_of, self.laws)),
            "unit_laws": list(map(_state_of, self.unit_laws)),
            "freedom": self.freedom,
        }

    def summary(self, loss: Loss, cloud: SampledScores, level: float, precisions: Array) -> Array:
        """Return the standard deviation and the limits, each by row and score.

        A row's precision is zero where it is unknown.
        """
        is_known = precisions > 0
        if not is_known.any():
            return self._summary(loss, self.laws, cloud, level, None)
        scale = 1 / np.sqrt(np.where(is_known, precisions, 1.0))
        known = self._summary(loss, self.unit_laws, cloud, level, scale)
        if is_known.all():
            return known
        unknown = self._summary(loss, self.laws, cloud, level, None)
        return np.where(is_known[:, None], known, unknown)

    def entropy(self, scores: Array, precisions: Array) -> Array:
        """Return the entropy by row and score, with the scores taken as known."""
        found = np.transpose([law.entropy(z) for law, z in zip(self.laws, scores.T, strict=True)])
        rows = np.flatnonzero(precisions)
        for column, law in enumerate(self.unit_laws):
            found[rows, column] = law.entropy(scores[rows, column]) - np.log(precisions[rows]) / 2
        return found

    def _summary(
        self,
        loss: Loss,
        laws: tuple[Law, ...],
        cloud: SampledScores,
        level: float,
        scale: Array | None,
    ) -> Array:
        squared_scale = 1.0 if scale is None else scale[:, None] ** 2
        if isinstance(cloud, GaussianScores) and isinstance(laws[0], Gaussian):
            std = np.sqrt(cloud.std**2 + squared_scale * np.array([law.noise for law in laws]))
            reach = std * multiples(level, self.freedom)
            return np.array([std, cloud.mean - reach, cloud.mean + reach])
        nodes, shares = cloud.coarse()
        stretches = np.resize(multiples(level, self.freedom) / multiples(level, None), len(laws))
        chances = (1 - level) / 2, (1 + level) / 2
        found = np.empty((3, *nodes.shape[:2]))
        for column, law in enumerate(laws):
            z = nodes[:, column]
            means = law.mean(z)
            mean = means @ shares
            variances = squared_scale * law.std(z) ** 2 + (means - mean[:, None]) ** 2
            if scale is None:
                limits = np.array([law.mixed_quantile(q, z, shares) for q in chances])
            else:
                limits = np.array([law.scaled_quantile(q, z, shares, scale) for q in chances])
            if self.freedom is not None:
                centre = np.clip(mean, *limits)
                limits = centre + stretches[column] * (limits - centre)
                limits = np.clip(limits, *loss.target_range())
            if isinstance(law, PoissonLaw) or (isinstance(law, EmpiricalLaw) and law.is_whole):
                limits = np.sort([np.ceil(limits[0] - 1e-9), np.floor(limits[1] + 1e-9)], 0) + 0.0
            found[0, :, column] = np.sqrt(variances @ shares)
            found[1:, :, column] = limits
        return found


def _state_of(law: Law) -> Any:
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
    found = np.zeros(table.n_rows)
    if given is None and not (named and table.has(named)):
        return found
    if isinstance(given, int | float):
        given = np.full(table.n_rows, given)
    column = role(table, given, named, "weight")
    assert column is not None
    if len(rows := np.flatnonzero(~column.missing())):
        found[rows] = column.take(rows).numbers()
    if found.min(initial=0.0) < 0:
        row = int(np.argmax(found < 0))
        raise column.fault(row, f"the weight {found[row]:g} is negative. Use zero or more.")
    return found
